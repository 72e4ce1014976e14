"""status and rollback, after plain upgrades. A rollback acts only on proof."""

import contextlib
import os
import signal
import subprocess

import pytest

from bindir import quote
from cutting import cutover_rig, on_clusters, rollback, shown, status
from harness.cluster import Cluster, discard
from harness.process import CHECKOUT, Command, make_dir
from harness.upgrade import Upgrade
from rig import (WITH_TABLESPACES, MakeRig, Rig, assert_replayed, assert_rows, needs_major,
                 processes_in, slow, wait_until)


def stands(rig: Rig, **clusters: Cluster) -> tuple[str, str, bool]:
    answer = status(rig, **clusters)
    return answer["live"], answer["new"], answer["can_roll_back"]


def assert_refused(rig: Rig, **clusters: Cluster) -> None:
    before = sorted(rig.root.glob("*/*/global/pg_control*"))
    result = rollback(rig, **clusters)
    assert result.returncode == 1 and "no safe way back" in result.stderr
    assert sorted(rig.root.glob("*/*/global/pg_control*")) == before


def assert_second_attempt(rig: Rig) -> None:
    assert rollback(rig).returncode == 0
    assert rollback(rig).returncode == 0
    assert_rows(rig.old)
    rig.upgrade.args = ["--initdb", "--link"]
    assert_replayed(rig.run())
    assert_rows(rig.new)


@pytest.mark.parametrize("mode", [pytest.param("--link", marks=pytest.mark.sanitize),
                                  slow("--copy")])
def test_before_and_after_the_new_server_has_run(make_rig: MakeRig, mode: str) -> None:
    rig = make_rig(WITH_TABLESPACES, [mode])
    assert stands(rig) == ("old", "unused", True)
    rig.run()
    assert stands(rig) == ("old", "ready", True)
    assert_second_attempt(rig)
    [abandoned] = rig.new.root.glob("abandoned.*")
    assert not (abandoned / "global" / "pg_control").exists()

    assert stands(rig) == ("new", "used", False)
    assert_refused(rig)

    # A later pg_upgrade writes "-b" into postmaster.opts again.
    options = rig.new.data / "postmaster.opts"
    options.write_text(options.read_text().rstrip() + ' "-b"\n')
    assert_refused(rig)


def kill_everything(rig: Rig) -> None:
    """All are stopped before any is killed, so that nothing cleans up."""
    while left := processes_in(rig.root):
        for line in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(line.split()[0]), signal.SIGSTOP)
        for line in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(line.split()[0]), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["checks", "dump", "analyze", "counters", "globals", "restore",
                                    "restored", "transferred"])
def test_every_process_is_killed(make_rig: MakeRig, moment: str) -> None:
    """Every write survives here. test_power_cut.py has the opposite, where only synced ones do."""
    rig = make_rig(WITH_TABLESPACES, ["--link"])
    running, _ = rig.start_until(moment)
    kill_everything(rig)
    running.process.wait()
    wait_until(lambda: not status(rig)["busy"], "the lock")
    assert status(rig)["live"] == "old"
    for stale in rig.root.glob("*/data/postmaster.pid"):
        wait_until(lambda: not os.path.exists(f"/proc/{stale.read_text().split()[0]}"), "its end")
    assert_second_attempt(rig)


@pytest.mark.slow
def test_unfinished_cluster_that_was_started(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link"])
    rig.bin.before("pg_resetwal", "exit 1", "-o*")
    assert "pg_hoist rollback" in rig.run(check=False).output
    assert stands(rig) == ("old", "unfinished", True)
    assert_rows(rig.new)
    assert stands(rig) == ("unknown", "unknown", False)
    assert_refused(rig)


@pytest.mark.slow
def test_another_upgrade_has_disabled_the_old_cluster(make_rig: MakeRig) -> None:
    """The first was undone by hand, and its record still says that it has never run."""
    rig = make_rig(args=["--link"])
    rig.run()
    (rig.old.data / "global/pg_control.old").rename(rig.old.data / "global/pg_control")
    second = Cluster.at(rig.new.major, make_dir(rig.root / "second"))
    Upgrade(rig.old, second, rig.root, "hoist", rig.upgrade.pg_hoist, ["--initdb", "--link"]).run()
    assert_rows(second)
    assert_refused(rig)
    assert_refused(rig, new=Cluster.at(rig.new.major, rig.root / "absent"))


def test_standby_or_copy_does_not_pass_for_the_old_cluster(make_rig: MakeRig) -> None:
    """They have its system identifier. A rollback to one would leave the real one disabled."""
    rig = make_rig(args=["--link"])
    backup = rig.old.copy(rig.root / "backup")
    standby = rig.old.copy(rig.root / "standby")
    (standby.data / "standby.signal").touch()
    rig.run()
    for other in backup, standby:
        assert stands(rig, old=other) == ("unknown", "unknown", False)
        assert f'upgraded from "{rig.old.data}"' in status(rig, old=other)["obstacle"]
        assert_refused(rig, old=other)

    # On the standby's own host there is no record.
    absent = Cluster.at(rig.new.major, rig.root / "absent")
    assert status(rig, old=standby, new=absent)["next"].startswith("-d names a standby")
    assert "has done nothing to its primary" in rollback(rig, old=standby, new=absent).stderr

    moved = Cluster.at(rig.old.major, make_dir(rig.root / "moved"))
    rig.old.data.rename(moved.data)
    assert_refused(rig, old=backup)
    standby.data.rename(rig.old.data)
    assert_refused(rig)
    assert rollback(rig, old=moved).returncode == 0
    assert_rows(moved)


@pytest.mark.slow
def test_swapped_cluster_is_not_given_up_for_a_copy(make_rig: MakeRig) -> None:
    """The new cluster has the only files with every commit."""
    needs_major(18, "--swap")
    rig = make_rig(args=["--swap"])
    backup = rig.old.copy(rig.root / "backup")
    rig.run()
    (rig.old.data / "global/pg_control.old").rename(rig.old.data / "global/pg_control")
    assert_refused(rig)
    discard(rig.old.data)
    backup.data.rename(rig.old.data)
    assert_refused(rig)


@pytest.mark.slow
def test_new_cluster_that_is_not_mounted(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--copy"])
    rig.run()
    assert_rows(rig.new)
    rig.new.data.rename(rig.root / "elsewhere")
    assert stands(rig) == ("unknown", "unknown", False)
    assert_refused(rig)


@pytest.mark.slow
def test_tablespaces_of_a_later_attempt_stay(make_rig: MakeRig) -> None:
    rig = make_rig(WITH_TABLESPACES, ["--copy"])
    rig.bin.before("pg_resetwal", "exit 1", "-o*")
    assert rig.run(check=False).status != 0
    for link in rig.new.tablespace_links():
        discard(next(link.glob(f"PG_{rig.new.major.number}_*")))
    second = Cluster.at(rig.new.major, make_dir(rig.root / "second"))
    Upgrade(rig.old, second, rig.root, "hoist", rig.upgrade.pg_hoist, ["--initdb"]).run()
    rollback(rig)
    assert_rows(second)


@pytest.mark.slow
def test_swap_that_outlives_pg_hoist(make_rig: MakeRig) -> None:
    needs_major(18, "--swap")
    rig = make_rig(args=["--swap"])
    running, gate = rig.start_until("transferred")
    running.process.kill()
    running.process.wait()
    gate.open()
    wait_until(lambda: not status(rig)["busy"], "the guardian")
    assert stands(rig) == ("new", "ready", False)
    assert_rows(rig.new)


def test_without_a_usable_record(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link"], tool="stock")
    rig.run()
    assert_refused(rig)
    (rig.new.data / "pg_hoist.record").write_text("pg_hoist record\t3\nstep\tupgraded\nend\n")
    assert "later pg_hoist" in status(rig)["obstacle"]
    assert_refused(rig)
    swapped = shown(on_clusters(rig, "rollback", old=rig.new, new=rig.old))
    assert swapped.returncode == 1 and "-b and -d are for the old cluster" in swapped.stderr


def test_going_back_leaves_nothing_that_harms_the_old_cluster(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link", "--standby-kit", "kit"])
    rig.run()
    left = [rig.root / "delete_old_cluster.sh", rig.root / "kit"]
    assert all(path.exists() for path in left)
    assert rollback(rig).returncode == 0
    assert not any(path.exists() for path in left)


def preload(rig: Rig, **switches: str) -> None:
    library = rig.root / "file_system.so"
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
                    CHECKOUT / "regress/support/file_system.c"], check=True)
    rig.upgrade.env = {**rig.upgrade.env, "LD_PRELOAD": str(library), **switches}


@pytest.mark.parametrize("mode", ["--swap", slow("--link")])
def test_last_start_is_synced_before_the_control_file(make_rig: MakeRig, mode: str) -> None:
    if mode == "--swap":
        needs_major(18, mode)
    rig = make_rig(args=[mode])
    log, mark = rig.root / "syncs", rig.root / "last-start"
    preload(rig, SYNC_LOG=str(log))
    rig.bin.before("pg_ctl", f"rm -f {quote(log)}; sleep 0.02; touch {quote(mark)}", "*start")
    rig.run()
    control = rig.new.data / "global/pg_control"
    written = {str(path) for path in rig.new.data.glob("*/**/*")
               if path.stat().st_mtime_ns >= mark.stat().st_mtime_ns}
    assert str(rig.new.data / "pg_wal" / rig.new.controldata()[
        "Latest checkpoint's REDO WAL file"]) in written
    synced = log.read_text().splitlines()
    assert written - set(synced[:synced.index(str(control))]) == {str(control)}


def test_damaged_record_and_unknown_birth_times(make_rig: MakeRig) -> None:
    rig = make_rig(WITH_TABLESPACES, ["--link"])
    rig.run()
    record = rig.new.data / "pg_hoist.record"
    whole = record.read_text()
    control, last = whole.index("new_control\t") + 20, len(whole) - len("0\nend\n")
    for place in control, whole.index("\n") - 1, last:
        record.write_text(whole[:place] + "10"[whole[place] == "1"] + whole[place + 1:])
        assert stands(rig) == ("unknown", "unknown", False)
        assert "checksum is wrong" in status(rig)["obstacle"]
    assert_refused(rig)

    # Format 1 is the same without the checksum.
    record.write_text(whole.partition("checksum\t")[0].replace("\t2\n", "\t1\n", 1) + "end\n")
    assert stands(rig) == ("old", "ready", True)

    preload(rig, NO_BIRTH_TIMES="1")
    theirs = rig.new_tablespace_dirs()
    result = rollback(rig)
    assert result.returncode == 0 and len(theirs) == 2
    assert all(folder.exists() and str(folder) in result.stderr for folder in theirs)
    assert_rows(rig.old)


def test_status_of_a_killed_cutover(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--link", "--no-rehearsal", "--resume-command", "true")
    rig.add("--pause-command", "kill -KILL $PPID")
    assert rig.run(check=False).status != 0
    wait_until(lambda: not status(rig)["busy"], "the guardian")
    advice = status(rig)["next"]
    assert "may go on serving" in advice and "still paused" in advice

    def assert_out_of_service() -> None:
        advice = status(rig)["next"]
        assert advice.startswith("No server is in service.") and "still paused" in advice
        assert "may go on serving" not in advice

    # A client holds up a smart shutdown.
    pid_file = rig.old.data / "postmaster.pid"
    with rig.old.psql_command().spawn(subprocess.PIPE, subprocess.PIPE) as client:
        assert client.stdin and client.stdout
        client.stdin.write(b"\\echo connected\n")
        client.stdin.flush()
        client.stdout.readline()
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGTERM)
        wait_until(lambda: "stopping" in pid_file.read_text(), "the shutdown")
        assert_out_of_service()
        assert "is shutting down" in rollback(rig).stderr
    wait_until(lambda: not pid_file.exists(), "its end")

    # What is left when the guardian is killed too, while pg_upgrade has the old server.
    Command([rig.old.major.program("pg_ctl"), "-w", "start", "-l", rig.root / "private.log",
             "-D", rig.old.data, "-o", f"-b -c listen_addresses= -k {rig.root}"], rig.root).run()
    assert_out_of_service()
    assert rollback(rig).returncode == 0 and not pid_file.exists()
