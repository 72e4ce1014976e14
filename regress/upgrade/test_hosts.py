"""pg_hoist's server settings must fit every host that stock's fit."""

import pytest

from bindir import quote
from harness.process import make_dir
from harness.sources import shape
from harness.upgrade import Tool
from rig import MakeRig, Server, assert_replayed, assert_rows, configure, unshare


def test_small_wal_volume(make_rig: MakeRig) -> None:
    """The restore writes several times what the volume holds."""
    rig = make_rig(shape("serial", 4000))
    for cluster in rig.old, rig.new:
        configure(cluster, {"min_wal_size": "2MB", "max_wal_size": "4MB"})
        cluster.command("pg_resetwal", "--wal-segsize=1", cluster.data).run()
    mount = ('cp -a "$1" "$2" && mount -t tmpfs -o size=24m,mode=700 tmpfs "$1"'
             ' && cp -a "$2"/pg_wal/. "$1" && shift 2 && exec "$@"')
    prefix = [*unshare(rig.root, "--mount"), "sh", "-c", mount, "sh", rig.new.data / "pg_wal",
              make_dir(rig.root / "aside")]
    assert_replayed(rig.start(prefix).wait())


def test_io_uring_with_few_descriptors(make_rig: MakeRig) -> None:
    """It takes one for each backend slot, and pg_hoist adds slots."""
    rig = make_rig(jobs=24)
    configure(rig.new, {"io_method": "io_uring"})
    limit = ["prlimit", "--nofile=1024"]
    probe = rig.new.command("postgres", "--single", "-D", rig.new.data, "postgres").run(check=False)
    if probe.returncode != 0:
        pytest.skip(f"this server or kernel lacks io_uring: {probe.stderr.splitlines()[0]}")
    outcome = rig.start(limit).wait()
    assert_replayed(outcome)
    assert outcome.report["warnings"] == []


@pytest.mark.parametrize("tool", ["hoist", "wrap"])
def test_server_that_cannot_take_the_settings_starts_without(make_rig: MakeRig, tool: Tool) -> None:
    """Whatever the host lacks: here, any room for more slots."""
    rig = make_rig(args=["--retain"], tool=tool)
    programs = rig.bin if tool == "hoist" else rig.wrapped_bin()
    programs.before("pg_ctl", 'echo "FATAL: out of luck" >&2; exit 1', "*autovacuum_*start")
    output = rig.run().output
    assert "the new server did not start with pg_hoist's settings" in output + rig.logs()
    assert_rows(rig.new)


def test_reserved_huge_pages_are_not_exceeded(make_rig: MakeRig) -> None:
    """This host has none, so only the starts that pg_hoist sizes can succeed with the setting."""
    rig = make_rig()
    file = quote(rig.new.data / "postgresql.conf")
    rig.bin.before("pg_resetwal", f"echo 'huge_pages = on' >> {file}", "-f\\ -x*")
    rig.start_until("globals")
    assert Server.of(rig.new).psql("SHOW huge_pages") == "off"


def test_no_limit_of_the_operator_is_raised(make_rig: MakeRig) -> None:
    rig = make_rig()
    for cluster in rig.old, rig.new:
        configure(cluster, {"shared_buffers": "8MB", "max_wal_size": "64MB"})
    held = rig.bin.hold_dump("other")
    running, _ = rig.start_until("globals")
    held.wait(running)
    for cluster in rig.old, rig.new:
        assert Server.of(cluster).psql("SHOW shared_buffers; SHOW max_wal_size") == "8MB\n64MB"


def test_report_says_when_there_was_no_pipeline(make_rig: MakeRig) -> None:
    """The link to the old server's socket cannot be made where a file has its name."""
    rig = make_rig()
    (rig.root / ".s.PGSQL.50432").touch()
    rig.add("-s", rig.root)
    outcome = rig.run()
    assert outcome.report["settings"]["pipeline"] is False
    assert "overlap" not in outcome.output
