"""A cutover ends with one server in service, and that has every acknowledged commit."""

import os
import signal
from collections.abc import Callable

import pytest

from bindir import HOOK, quote
from cutting import QUICK, cutover_rig, rollback, serving, status
from harness import majors
from harness.cluster import PORT
from harness.cutover import Writer
from harness.process import CHECKOUT, Command, make_dir
from harness.upgrade import Outcome
from rig import WITH_TABLESPACES, MakeRig, Rig, configure, last_lines, needs_major, slow, wait_until
from staging import UNQUALIFIED_CALL, assert_staged, assert_switched, check_stage


def note_commands(rig: Rig) -> Callable[[], list[str]]:
    """Gives a pause and a resume command. Returns what they have seen so far."""
    notes = rig.root / "notes"
    for name in "pause", "resume":
        rig.add(f"--{name}-command", f"echo {name} $PG_HOIST_SERVING >> {quote(notes)}")
    return lambda: notes.read_text().splitlines() if notes.exists() else []


@pytest.mark.parametrize("old, new, mode", [
    pytest.param(15, 18, "--link", marks=pytest.mark.sanitize), slow(10, 17, "--copy"),
    slow(17, 18, "--swap"), slow(9.6, 15, "--link"), slow(18, 19, "--link")])
def test_cutover(make_rig: MakeRig, old: float, new: int, mode: str) -> None:
    """The check comes first, and the run builds on it."""
    slots = {"wal_level": "replica", "max_replication_slots": 5} if old < 10 else {}
    rig = cutover_rig(make_rig, mode,
                      settings={"work_mem": "7MB", "cluster_name": "it's $HOME", **slots},
                      pair=(majors.find(old), majors.find(new)), root="it's here" * (old == 15))
    notes, process = note_commands(rig), rig.old.postmaster_pid()
    rig.old.psql("SELECT pg_create_physical_replication_slot('standby', true);"
                 "ALTER SYSTEM SET temp_buffers = '9MB'; CREATE TABLE fresh AS SELECT 1 AS a;"
                 + "CREATE EXTENSION hstore VERSION '1.4'" * (old >= 10), "app")
    with Writer(rig.old).writing() as writer:
        checked = check_stage(rig)
        print(checked.output)
        assert checked.status == 0 and "expected outage" in checked.output
        assert ("no way back" in checked.output) == (mode == "--swap")
        assert (rig.old.postmaster_pid(), notes()) == (process, [])
        outcome = rig.run()
    print(outcome.output)
    assert_switched(outcome, old >= 10)
    assert (serving(rig), notes()) == (rig.new.data, ["pause old", "resume new"])
    assert rig.old.psql("SHOW work_mem; SHOW temp_buffers; SHOW cluster_name;"
                        "SELECT slot_name FROM pg_replication_slots WHERE restart_lsn IS NOT NULL;"
                        "SELECT DISTINCT tablename FROM pg_stats WHERE tablename IN"
                        " ('items', 'fresh') ORDER BY 1", "app").split("\n") == [
        "7MB", "9MB", "it's $HOME", "standby", "fresh", "items"]
    outage = outcome.report["outage"]
    assert outcome.report["serving"] == "new"
    assert 0 < outage["end"] - outage["start"] < writer.longest_gap + 2
    assert ("ALTER EXTENSION" in last_lines(outcome.output)) == (old >= 10)
    for left in "base backup", 'drop slot "standby"', "remove the old cluster":
        assert left in last_lines(outcome.output)
    manual = (CHECKOUT / "docs" / "report.md").read_text()
    assert [key for key in [*outcome.report, *status(rig)] if f"`{key}`" not in manual] == []
    assert not (rig.new.data / "pg_hoist.stage").exists() and not list(rig.tmp.iterdir())

    again = rig.run(check=False)
    assert again.status == 1 and "has finished already" in again.output
    assert (status(rig)["live"], rollback(rig).returncode) == ("new", 1)
    assert "slots" not in status(rig)["next"]
    assert serving(rig) == rig.new.data


def failing(option: str, command: str = "exit 3") -> Callable[[Rig], None]:
    return lambda rig: rig.add(f"--{option}-command", command)


def fail_after_stopping(rig: Rig) -> None:
    rig.add("--stop-command",
            '"$PG_HOIST_OLD_BINDIR/pg_ctl" stop -D "$PG_HOIST_OLD_DATADIR"; false')


def restart_old_meanwhile(rig: Rig) -> None:
    rig.add("--no-pipeline")
    rig.bin.before("pg_resetwal", f"for step in start stop; do"
                   f" {quote(rig.old.major.bindir / 'pg_ctl')} $step -l /dev/null"
                   f" -D {quote(rig.old.data)}"
                   f" -o '-c listen_addresses= -k {rig.root}'; done", "-l*")


OLD_PSQL = '"$PG_HOIST_OLD_BINDIR/psql" -h "$PG_HOIST_HOST" -p "$PG_HOIST_PORT" -U postgres'

# What causes each fault, and what its error says.
FAULTS: dict[str, tuple[Callable[[Rig], None], str]] = {
    "pause": (failing("pause"), "the pause command exited with status 3"),
    "pause hangs": (lambda rig: rig.add("--pause-command", "sleep 100", "--timeout", "1"),
                    "the pause command has not ended"),
    "prepared": (lambda rig: rig.add("--timeout", "3", "--pause-command",
                                     OLD_PSQL + " -c \"BEGIN; PREPARE TRANSACTION 'late'\""),
                 'prepared transaction "late"'),
    "stop": (failing("stop"), "the stop command exited with status 3"),
    "stop does nothing": (lambda rig: rig.add("--stop-command", "true", "--timeout", "1"),
                          "has left the old server running"),
    "stop fails late": (fail_after_stopping, "the stop command exited with status 1"),
    "dump": (lambda rig: rig.bin.before("pg_dump", "exit 1"), "could not dump database"),
    "restore": (lambda rig: rig.bin.edit_dump("app", HOOK, "SELECT 1 / 0;"), "division by zero"),
    "transfer": (lambda rig: rig.bin.before("pg_resetwal", "exit 1", "-o*"), "Setting next OID"),
    "old is restarted": (restart_old_meanwhile, "has been started during the upgrade"),
    "start": (failing("start"), "the start command exited with status 3"),
    "start does nothing": (lambda rig: rig.add("--start-command", "true", "--timeout", "1"),
                           "has answered within"),
}


def assert_went_back(rig: Rig, outcome: Outcome, notes: list[str], expected: int = 1) -> None:
    print(outcome.output)
    assert (outcome.status, outcome.report["serving"]) == (expected, "old")
    assert "The old server is in service again" in last_lines(outcome.output)
    assert (serving(rig), notes[-1]) == (rig.old.data, "resume old")
    assert rig.old.psql("SHOW work_mem") == "7MB"


@pytest.mark.parametrize("faults", [
    pytest.param(list(FAULTS), id="all"),
    *(pytest.param([name], id=name, marks=pytest.mark.slow) for name in FAULTS)])
def test_fault_and_second_attempt(make_rig: MakeRig, faults: list[str]) -> None:
    """Each attempt starts from what the one before has left, and must get as far as its fault."""
    rig = cutover_rig(make_rig, *QUICK, source=WITH_TABLESPACES,
                      settings={"work_mem": "7MB", "max_prepared_transactions": 1})
    notes = note_commands(rig)
    arguments = rig.upgrade.args
    with Writer(rig.old).writing() as writer:
        for fault in faults:
            print(f"fault: {fault}")
            earlier = len(notes())
            cause, error = FAULTS[fault]
            cause(rig)
            outcome = rig.run(check=False)
            assert_went_back(rig, outcome, notes()[earlier:])
            assert error in outcome.report["error"]
            writer.wait_for_commit()
            if fault == "prepared":
                rig.old.psql("ROLLBACK PREPARED 'late'")
            rig.reset(arguments)
        rig.run()
    assert serving(rig) == rig.new.data
    assert rig.old.psql("SELECT count(label) FROM items", "other") == "100"


@pytest.mark.parametrize("moment, number", [
    ("transferred", signal.SIGTERM), slow("dump", signal.SIGINT), slow("restore", signal.SIGTERM),
    slow("pause", signal.SIGINT), slow("stop", signal.SIGINT)])
def test_signal(make_rig: MakeRig, moment: str, number: signal.Signals) -> None:
    rig = cutover_rig(make_rig, *QUICK, settings={"work_mem": "7MB"})
    notes = note_commands(rig)
    gate = rig.bin.gate(moment) if moment in ("pause", "stop") else rig.hold(moment)
    if moment in ("pause", "stop"):
        rig.add(f"--{moment}-command",
                gate.shell + '; "$PG_HOIST_OLD_BINDIR/pg_ctl" stop -D "$PG_HOIST_OLD_DATADIR"')
    with Writer(rig.old).writing():
        running = rig.start()
        gate.wait(running)
        os.killpg(running.process.pid, number)
        if moment == "stop":
            gate.open()
        assert_went_back(rig, running.wait(check=False), notes(), 128 + number)


def test_goes_on_without_its_terminal(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    reading, writing = os.pipe()
    running, gate = rig.start_until("analyze", stdout=writing)
    os.close(reading)
    os.close(writing)
    os.killpg(running.process.pid, signal.SIGHUP)
    gate.open()
    running.wait()
    assert serving(rig) == rig.new.data


@pytest.mark.parametrize("moment", ["transferred", slow("checks"), slow("restore")])
def test_sigkill_then_rollback(make_rig: MakeRig, moment: str) -> None:
    rig = cutover_rig(make_rig, *QUICK, settings={"work_mem": "7MB"})
    with Writer(rig.old).writing():
        running, _ = rig.start_until(moment)
        assert status(rig)["busy"]
        running.process.kill()
        running.process.wait()
        result = rollback(rig)
        assert result.returncode == 0 and status(rig)["live"] == "old"
        advice = result.stderr.partition("or with: ")[2].partition("\n")[0]
        Command(["sh", "-c", advice], rig.root).run()
    assert (serving(rig), rig.old.psql("SHOW work_mem")) == (rig.old.data, "7MB")


@pytest.mark.slow
def test_status_names_what_a_killed_cutover_has_left_undone(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--pause-command", "true")
    rig.old.psql("SELECT pg_create_physical_replication_slot('standby', true)")
    gate = rig.bin.gate("start")
    rig.add("--start-command", gate.shell)
    running = rig.start()
    gate.wait(running)
    running.process.kill()
    running.process.wait()
    gate.open()
    wait_until(lambda: not status(rig)["busy"], "the guardian")
    assert "reserved: standby. If the clients are still paused" in status(rig)["next"]


@pytest.mark.slow
def test_failed_resume_leaves_the_new_server(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--resume-command", "echo no pooler; exit 1 # secret")
    outcome = rig.run(check=False)
    assert (outcome.status, outcome.report["serving"]) == (3, "new")
    assert "no pooler" in outcome.output and "secret" not in outcome.output
    assert "Do not start the old server" in last_lines(outcome.output)
    assert serving(rig) == rig.new.data


@pytest.mark.slow
def test_no_way_back_after_swap(make_rig: MakeRig) -> None:
    needs_major(18, "--swap")
    rig = cutover_rig(make_rig, "--swap", "--no-rehearsal", "--start-command", "false")
    notes = note_commands(rig)
    outcome = rig.run(check=False)
    assert (outcome.status, outcome.report["serving"], notes()) == (1, None, ["pause old"])
    assert (status(rig)["live"], rollback(rig).returncode) == ("new", 1)


@pytest.mark.parametrize("spoil, message", [
    (lambda rig: (rig.old.data / "patroni.dynamic.json").touch(), "--stop-command"),
    slow(lambda rig: rig.old.psql(UNQUALIFIED_CALL, "app"), "path_across"),
    slow(lambda rig: configure(rig.old, {"work_mem": "lots"}), "work_mem"),
    slow(lambda rig: rig.add("--standby-kit", rig.root / "absent" / "kit"), "kit"),
    (lambda rig: rig.bin.before("pg_dump", "exit 1"), "--no-rehearsal")])
def test_refusal_leaves_production_untouched(make_rig: MakeRig, spoil: Callable[[Rig], None],
                                             message: str) -> None:
    rig = cutover_rig(make_rig, "--link")
    notes, process = note_commands(rig), rig.old.postmaster_pid()
    spoil(rig)
    outcome = rig.run(check=False)
    assert outcome.status == 1 and message in last_lines(outcome.output)
    assert (rig.old.postmaster_pid(), notes()) == (process, [])


@pytest.mark.slow
def test_commands_from_the_file_and_the_operators_own_cluster(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--link", "--config", "hoist.conf")
    rig.store.empty(rig.new.major).copy(rig.new.root)
    configure(rig.new, {"temp_buffers": "11MB", "port": PORT, "listen_addresses": "",
                        "unix_socket_directories": rig.old.root})
    (rig.root / "hoist.conf").write_text(
        "start_command = '\"$PG_HOIST_NEW_BINDIR/pg_ctl\" -W start -D \"$PG_HOIST_NEW_DATADIR\"'\n")
    assert_staged(rig.run())
    assert rig.old.psql("SHOW temp_buffers") == "11MB"


@pytest.mark.slow
def test_old_directory_that_holds_a_tablespace_is_not_to_be_removed(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    rig.old.psql(f"CREATE TABLESPACE inside LOCATION '{make_dir(rig.old.data / 'inside')}'")
    output = rig.run().output
    assert "do not remove" in last_lines(output) and "remove the old cluster" not in output


@pytest.mark.slow
def test_edited_configuration_is_not_dropped_in_silence(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--start-command", "false")
    assert check_stage(rig).status == 0
    configure(rig.new, {"temp_buffers": "11MB"})
    assert "prepare the new cluster again" in last_lines(rig.run(check=False).output)
