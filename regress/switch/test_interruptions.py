"""Whichever step of a switch is the last, production's files are unchanged, and the advice of
status leads to a server. The new cluster is either complete or cannot be mistaken for that."""

import hashlib
import itertools
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from cutting import cutover_rig, rollback, serving, shown, status
from harness.cluster import Cluster, discard
from harness.sources import Source
from harness.store import Store
from power import Disk, Image
from rig import WITH_TABLESPACES, MakeRig, Rig, slow, wait_until
from staging import staged, use_stage
from switching import assemblies, linked_files

# It needs a private start of the stage, in which a table gets another file number.
LATE = "TRUNCATE hook; INSERT INTO hook VALUES (7); SELECT lo_from_bytea(9000, 'late')"
ROWS = ("SELECT count(label), sum(id) FROM items; SET enable_seqscan = off;"
        "SELECT label FROM items WHERE id = 100")


def source(store: Store) -> Source:
    return staged(store, WITH_TABLESPACES, LATE)


def fault(store: Store, number: int, kills: bool) -> dict[str, str]:
    """Every step of a switch takes effect by a rename."""
    folder = store.once("fail-rename", lambda target: subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", "-o",
         target / "fail_rename.so", Path(__file__).with_name("fail_rename.c")], check=True))
    return {"LD_PRELOAD": str(folder / "fail_rename.so"), "FAULT_AT": str(number),
            **({"FAULT_KILLS": "1"} if kills else {})}


def contents(old: Cluster) -> dict[str, str]:
    """A disabled control file counts as the control file."""
    folders = [old.data / name for name in ("base", "global", "pg_xact", "pg_multixact")]
    folders += old.tablespace_dir.glob(f"*/PG_{old.major.number}_*")
    return {str(path).removesuffix(".old"): hashlib.md5(path.read_bytes()).hexdigest()
            for folder in folders for path in folder.rglob("*") if path.is_file()}


def assert_has_rows(cluster: Cluster) -> None:
    for database in "app", "other":
        assert cluster.psql(ROWS, database) == "100|5050\nitem 2"
    assert cluster.psql("SELECT item, lo_get(9000) FROM hook", "app") == "7|\\x6c617465"


def assert_serves(cluster: Cluster) -> None:
    with cluster.running():
        assert_has_rows(cluster)


def recover(rig: Rig, before: dict[str, str]) -> str:
    """Goes back, after trying a copy of a new cluster that is ready. Returns that one's state."""
    wait_until(lambda: not status(rig)["busy"], "the clean-up")
    answer = status(rig)
    assert answer["live"] == "old" and answer["can_roll_back"]
    assert contents(rig.old) == before
    if all((each.data / "global/pg_control").exists() for each in (rig.old, rig.new)):
        shared = {path.stat().st_ino for path in linked_files(rig.old)}
        visible = [*rig.new.data.glob("base/*/*"), *rig.new.data.glob("pg_tblspc/*/PG_*/*/*")]
        assert [path for path in visible if path.stat().st_ino in shared
                and f"/PG_{rig.old.major.number}_" not in str(path)] == []
    if answer["new"] == "ready":
        assert_serves(rig.new.copy(rig.root / "tried"))
    if "pg_hoist rollback" in answer["next"]:
        assert rollback(rig).returncode == 0
    assert assemblies(rig) == [] and rig.new_tablespace_dirs() == []
    assert_serves(rig.old)
    return str(answer["new"])


@pytest.mark.parametrize("mode, stride", [("--link", 7), slow("--link", 1), slow("--copy", 3)])
def test_sigkill(store: Store, make_rig: MakeRig, mode: str, stride: int) -> None:
    states = set()
    for number in itertools.count(stride, stride):
        rig = make_rig(source(store), [mode], root=str(number))
        use_stage(rig)
        before = contents(rig.old)
        rig.upgrade.env = {**rig.upgrade.env, **fault(store, number, kills=True)}
        outcome = rig.run(check=False)
        print(outcome.output)
        rig.upgrade.env = {"TMPDIR": str(rig.tmp)}
        assert outcome.status == (-9 if "fault:" in outcome.output else 0)
        states.add(recover(rig, before))
        if outcome.status == 0:
            break
        discard(rig.root)
    assert outcome.report["switched"] and {"unfinished", "ready"} <= states


@pytest.mark.slow
def test_cutover_goes_back_after_a_failed_step(store: Store, make_rig: MakeRig) -> None:
    failures = 0
    for number in itertools.count(1):
        rig = cutover_rig(make_rig, "--link", "--no-rehearsal", source=source(store),
                          root=str(number))
        use_stage(rig)
        rig.upgrade.env = {**rig.upgrade.env, **fault(store, number, kills=False)}
        outcome = rig.run(check=False)
        print(outcome.output)
        assert_has_rows(rig.old)
        assert serving(rig) == (rig.new if outcome.status == 0 else rig.old).data
        assert assemblies(rig) == []
        if "fault:" not in outcome.output:
            break
        if outcome.status != 0:
            failures += 1
            assert rig.new_tablespace_dirs() == []
        discard(rig.root)
    assert outcome.report["switched"] and failures > 15


@pytest.mark.parametrize("mode, thorough", [slow("--link", False), slow("--link", True),
                                            slow("--copy", False)])
def test_power_cut(store: Store, make_rig: MakeRig, mode: str, thorough: bool) -> None:
    """The power is cut as each step becomes durable, or also as any directory is put in place."""
    rig = make_rig(source(store), [mode], root="disk")
    rig.upgrade.sync = True
    use_stage(rig)
    before, disk, command = contents(rig.old), Disk(store, rig.root), rig.upgrade.command()
    assert shown(replace(command, env={**command.env, **disk.env})).returncode == 0
    assert rig.upgrade.report()["switched"]
    old, new = rig.old.data, rig.new.data

    def aspect(image: Image) -> object:
        seen: list[object] = [image.read(new / "pg_hoist.record")]
        seen += [(data, name) for data in (old, new) for name in image.names(data / "global")
                 if name.startswith("pg_control")]
        if thorough:
            seen += image.read(new / "global/pg_control"), image.read(new / "postmaster.opts")
            seen += [image.names(folder) for folder in (
                new, new / "base", new / "base/1", new / "pg_tblspc", new / "pg_xact",
                rig.old.tablespace_dir / "near", rig.old.tablespace_dir / "far")]
        return seen

    states = []
    for image in disk.cuts(aspect):
        print(f"--- the power is cut at {image.start}, after a sync of {image.last_sync}")
        image.restore()
        states.append(recover(rig, before))
    assert [state for state, _ in itertools.groupby(states)] == ["unused", "unfinished", "ready"]
