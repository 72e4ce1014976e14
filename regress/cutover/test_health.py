"""Exit status 0 means that the whole service works, and a fault leaves a server in service."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from bindir import quote
from cutting import PSQL, QUICK, cutover_rig, health, on_clusters, serving, status
from harness.cluster import PORT
from harness.cutover import Writer
from harness.process import Command, hand_over, make_dir
from replicating import address
from rig import MakeRig, Rig, assert_rows, configure, last_lines, needs_major, slow, wait_until


def test_synchronous_standby(make_rig: MakeRig) -> None:
    """Refused; then a failed pause; then the ready command upgrades the standby."""
    rig = cutover_rig(make_rig, *QUICK, "--standby-kit", "kit")
    old, new = (type(rig.old).at(each.major, make_dir(rig.root / name))
                for each, name in ((rig.old, "standby"), (rig.new, "standby-new")))
    rig.old.command("pg_basebackup", "-d", address(rig.old), "-D", old.data, "-NR", "-cfast").run()
    configure(old, {"cluster_name": "s1"})
    old.start()
    rig.old.psql("CREATE TABLE fresh AS SELECT 1 AS a;"
                 "ALTER SYSTEM SET synchronous_standby_names = 's1'; SELECT pg_reload_conf()")
    process = rig.old.postmaster_pid()

    refusal = last_lines(rig.run(check=False).output)
    assert "would wait for a synchronous standby" in refusal and "--standby-command" in refusal
    assert "resume command" not in refusal and rig.old.postmaster_pid() == process

    # The standby comes back a second after the resume command, however long that takes to come.
    held = rig.root / "held"
    held.touch()
    rig.add("--resume-command", f'[ "$PG_HOIST_SERVING" = old ] || rm {held}')
    rig.add("--ready-command",
            f"{old.command('pg_ctl', 'stop', '-D', old.data)} &&"
            f" {on_clusters(rig, 'standby', '--kit', 'kit', old=old, new=new)} &&"
            f" (while [ -e {held} ]; do sleep 0.05; done; sleep 1;"
            f" {new.command('pg_ctl', 'start', '-D', new.data, '-l', new.log)}"
            f" -o '-k {new.root} -p {PORT} -c listen_addresses=') >/dev/null 2>&1 &"
            f" until [ -e {new.data}/global/pg_control ]; do sleep 0.05; done")
    with Writer(rig.old).writing() as writer:
        rig.add("--pause-command", "false")
        assert rig.run(check=False).status == 1 and old.postmaster_pid()
        rig.add("--pause-command", "true")
        outcome = rig.run()
    print(outcome.output)
    seconds = outcome.report["outage"]["end"] - outcome.report["outage"]["start"]
    resumed = [phase["end"] for phase in outcome.report["phases"] if phase["name"] == "resume"]
    assert outcome.report["outage"]["end"] > resumed[0] + 0.5 and seconds > writer.longest_gap - 1
    assert "until a synchronous standby followed" in outcome.output
    assert health(outcome) == {"ready command": True, "commit": True}
    assert rig.old.psql("SELECT sync_state FROM pg_stat_replication") == "sync"


def test_what_does_not_work_afterwards_gives_status_3(make_rig: MakeRig) -> None:
    """No standby follows, the ready command fails, and the archive refuses the new version."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "2", "--ready-command", "echo no ssh; false",
                      settings={"archive_mode": "on"})
    rig.add("--resume-command", f"touch {quote(rig.root / 'resumed')}")
    rig.old.psql(f"CREATE TABLE fresh AS SELECT 1 AS a; ALTER SYSTEM SET archive_command = 'grep"
                 f" -qx {rig.old.major.number} PG_VERSION || ! echo wrong stanza # secret';"
                 "ALTER SYSTEM SET synchronous_standby_names = 's1'; SELECT pg_reload_conf()")
    outcome = rig.run(check=False)
    print(outcome.output)
    assert (outcome.status, outcome.report["serving"], serving(rig)) == (3, "new", rig.new.data)
    assert health(outcome) == {"ready command": False, "commit": False, "archive": False}
    assert outcome.report["outage"]["end"] is None and (rig.root / "resumed").exists()
    assert "wrong stanza" in outcome.report["health"][2]["detail"]
    assert "no ssh" in outcome.output and "secret" not in outcome.output
    assert "has not archived WAL segment" in outcome.output.splitlines()[-2]
    assert rig.old.psql("SELECT count(*) FROM pg_stats WHERE tablename = 'fresh'") == "1"


@pytest.mark.slow
@pytest.mark.parametrize("failing_before", [False, True])
def test_archive_that_fails_early_or_late(make_rig: MakeRig, workdir: Path,
                                          failing_before: bool) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "2", "--ready-command",
                      f"sleep 1; touch {workdir}/full",
                      settings={"archive_mode": "on", "archive_command": f"! ls {workdir}/full"})
    if failing_before:
        Command(["touch", "full"], workdir).run()
        rig.old.psql("CREATE TABLE fresh (); SELECT pg_switch_wal()")
    outcome = rig.run(check=False)
    print(outcome.output)
    assert outcome.status == (0 if failing_before else 3)
    tasks = [line for line in outcome.output.splitlines() if "to do: " in line]
    assert any("the old server fails to archive" in task for task in tasks) == failing_before


def test_commands_are_checked(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--check")
    (rig.root / "plain").touch()
    for command, message in [
            ("no_such_program secret", "program no_such_program of the resume command"),
            (f"PGPASSWORD=secret {PSQL} -c 'a; b' 2>&1 && ./absent", "program ./absent"),
            ('"$PG_HOIST_NEW_BINDIR/pg_ctrl" start', "pg_ctrl"), ("./plain", "executable"),
            ("echo 'secret", "syntax error")]:
        rig.add("--resume-command", command)
        outcome = rig.run(check=False)
        assert outcome.status == 1 and message in outcome.output and "secret" not in outcome.output
    rig.add("--resume-command", "cd /usr && ./bin/true", "--pause-command", "f() { :; }; f",
            "--ready-command", "date >&2 | cat; X=true; $X", "--stop-command", "$(echo true)")
    rig.run()


@pytest.fixture
def small_disk(workdir: Path) -> Iterator[Path]:
    folder = make_dir(workdir / "disk")
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", folder],
                             capture_output=True, text=True)
    if mounted.returncode != 0:
        pytest.skip(f"a small file system cannot be mounted: {mounted.stderr.strip()}")
    yield hand_over(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_disk_fills_during_the_outage(make_rig: MakeRig, small_disk: Path) -> None:
    rig = cutover_rig(make_rig, *QUICK, root=small_disk.name)
    rig.upgrade.env = {"TMPDIR": str(small_disk.parent)}
    rig.bin.before("pg_resetwal", f"cat /dev/zero >> {quote(small_disk / 'filler')}; exit 1", "-o*")
    try:
        with Writer(rig.old).writing():
            assert rig.upgrade.command().run(check=False).returncode == 1
        assert serving(rig) == rig.old.data
    finally:
        if rig.old.postmaster_pid():
            rig.old.stop("immediate")


def start_old_after_the_last_restore(rig: Rig, first: str, last: str = ":") -> None:
    restored = f'[ "$(ls {quote(rig.new.data / "base")} | wc -l)" -gt 3 ]'
    start = rig.old.command("pg_ctl", "start", "-D", rig.old.data, "-l", rig.old.log, "-o",
                            f"-k {rig.old.root} -p {PORT} -c listen_addresses=")
    once = quote(rig.root / "tried")
    rig.bin.before("pg_ctl", f"if {restored} && mkdir {once}; then {first}; {start}; {last}; fi",
                   "*stop")


@pytest.mark.parametrize("command, forced", [
    ("upgrade", False), ("upgrade", True), slow("cutover", False), slow("cutover", True)])
def test_old_server_is_started_after_the_last_restore(make_rig: MakeRig, command: str,
                                                      forced: bool) -> None:
    """A supervisor that forces the start removes the lock file first."""
    rig = cutover_rig(make_rig, *QUICK) if command == "cutover" else make_rig(args=["--link"])
    start_old_after_the_last_restore(rig, f"rm {rig.old.data}/postmaster.pid" if forced else ":")
    outcome = rig.run(check=False)
    print(outcome.output)
    assert (rig.root / "tried").exists()
    assert (outcome.status, bool(rig.old.postmaster_pid())) == (int(forced), forced)
    if forced:
        assert "the old server has been started during the upgrade" in outcome.output
        assert not (rig.new.data / "global" / "pg_control").exists()
        wait_until(lambda: status(rig)["live"] == "old", "the status")
        rig.old.stop()
        assert_rows(rig.old)
    else:
        assert not (rig.old.data / "postmaster.pid").exists()


def test_old_server_has_run_before_the_swap(make_rig: MakeRig) -> None:
    needs_major(18, "--swap")
    rig = cutover_rig(make_rig, "--swap", "--no-rehearsal")
    stop = rig.old.command("pg_ctl", "stop", "-D", rig.old.data)
    start_old_after_the_last_restore(rig, f"rm {rig.old.data}/postmaster.pid", str(stop))
    outcome = rig.run(check=False)
    print(outcome.output)
    assert outcome.status == 1 and not rig.new.postmaster_pid()
    assert "the old server has been started during the upgrade" in outcome.output


STALE = ("CREATE TABLE words AS SELECT md5(i::text) AS body FROM generate_series(1, 30000) i;"
         "CREATE INDEX stale ON words USING gin (to_tsvector('english', body));")


@pytest.mark.slow
def test_kill_during_swap_leaves_a_script_for_the_rest(make_rig: MakeRig) -> None:
    needs_major(18, "--swap")
    rig = cutover_rig(make_rig, "--swap", "--no-rehearsal")
    rig.old.psql(f"{STALE} SELECT pg_replication_origin_create('feed')")
    running, gate = rig.start_until("transferred")
    running.process.kill()
    running.process.wait()
    gate.open()
    wait_until(lambda: not status(rig)["busy"], "the guardian")
    Command(["sh", status(rig)["next"].split('"')[1]], rig.root).run()
    with rig.new.running():
        assert rig.new.psql("SELECT roname, indisvalid FROM pg_replication_origin, pg_index"
                            " WHERE indexrelid = 'stale'::regclass") == "feed|f"


def test_rebuilt_index_harms_neither_slots_nor_the_way_back_of_a_copy(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--copy", "--no-rehearsal", "--start-command", "false",
                      settings={"max_slot_wal_keep_size": "1MB"})
    rig.old.psql(f"{STALE} SELECT pg_create_physical_replication_slot('standby')")
    assert "could invalidate the replication slots" in last_lines(rig.run(check=False).output)
    rig.old.psql("SELECT pg_drop_replication_slot('standby')")
    outcome = rig.run(check=False)
    assert "rebuilding 1 index" in outcome.output
    assert (outcome.status, serving(rig)) == (1, rig.old.data)
