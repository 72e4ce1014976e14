"""The new cluster's configuration may be a copy of production's, archive_command included."""

import pytest

from bindir import quote
from harness import majors
from harness.process import make_dir
from harness.upgrade import Tool
from rig import MakeRig, configure, slow


@pytest.mark.parametrize("tool, args", [("hoist", []), ("wrap", []), ("hoist", ["--check"]),
                                        slow("wrap", ["--check"])])
def test_new_cluster_archives_nothing(make_rig: MakeRig, tool: Tool, args: list[str]) -> None:
    rig = make_rig(args=args, tool=tool)
    archives = {}
    for side, cluster in ("old", rig.old), ("new", rig.new):
        archives[side] = make_dir(rig.root / f"{side}-archive")
        configure(cluster, {"archive_mode": "on",
                            "archive_command": f"cp %p {quote(archives[side])}/%f"})
    rig.run()
    assert list(archives["new"].iterdir()) == []

    # A gap in this one would spoil the backups after a rollback.
    assert list(archives["old"].iterdir()) != []
    with rig.new.running():
        assert rig.new.psql("SHOW archive_mode") == "on"


def test_start_for_logical_slots_archives_nothing(make_rig: MakeRig) -> None:
    rig = make_rig(pair=(majors.find(17), majors.find(18)))
    archive = make_dir(rig.root / "archive")
    configure(rig.old, {"wal_level": "logical"})
    configure(rig.new, {"wal_level": "logical", "archive_mode": "on",
                        "archive_command": f"cp %p {quote(archive)}/%f"})
    with rig.old.running():
        rig.old.psql("SELECT pg_create_logical_replication_slot('kept', 'pgoutput')")
    assert "Restoring logical replication slots" in rig.run().output
    assert list(archive.iterdir()) == []


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_used_cluster_keeps_what_it_has_yet_to_archive(make_rig: MakeRig, tool: Tool) -> None:
    """pg_upgrade starts it before it refuses it."""
    rig = make_rig(tool=tool)
    configure(rig.new, {"archive_mode": "on", "archive_command": "false"})
    with rig.new.running():
        rig.new.psql("CREATE TABLE a (); SELECT pg_switch_wal();"
                     "CREATE TABLE b (); SELECT pg_switch_wal()")
    waiting = [path.stem for path in rig.new.data.glob("pg_wal/archive_status/*.ready")]
    assert len(waiting) >= 2
    assert rig.run(check=False).status == 1
    assert all((rig.new.data / "pg_wal" / name).exists() for name in waiting)
