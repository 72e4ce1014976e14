"""Whatever goes wrong before the file transfer, the old cluster survives and nothing lingers.

The faults hit one old cluster, one after the other. After the last, its upgrade must succeed.
"""

import itertools
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from bindir import HOOK, Bindir, dump_of, quote
from harness import majors
from harness.cluster import discard
from harness.majors import Major
from harness.process import make_dir, scratch_dir
from harness.sources import Source
from harness.store import Store
from harness.upgrade import Outcome
from rig import (WITH_TABLESPACES, MakeRig, Rig, Server, last_lines, own_lines, slow, unshare,
                 wait_until)

MOMENTS = ("checks", "dump", "analyze", "counters", "globals", "restore")
ORDER_ARGS: dict[str, list[str]] = {"pipeline": [], "serial": ["--no-pipeline"], "old10": []}
PROMPTLY = 10


def matrix(*axes: Iterable[str], quick: Iterable[str] = ()) -> list[Any]:
    """Every combination, in both orders and from 10. Those that `quick` does not name are slow."""
    cases = list(itertools.product(*axes, ORDER_ARGS))
    assert set(quick) <= {" ".join(case) for case in cases}
    return [case if " ".join(case) in quick else slow(*case) for case in cases]


class Victim(Rig):
    recovered = False

    def recover(self, advice: str | None) -> None:
        """Makes it ready for the next fault, or for the attempt that must succeed."""
        self.follow_advice(advice)
        self.recovered = True


MakeVictim = Callable[[str], Victim]


@pytest.fixture(scope="module")
def survivors() -> Iterator[dict[Major, Victim]]:
    """By old major. A failure of the last attempt shows as an error of the file's last test."""
    rigs: dict[Major, Victim] = {}
    yield rigs
    for rig in rigs.values():
        rig.assert_plain_attempt_succeeds()
        discard(rig.root)


@pytest.fixture
def victim(store: Store, survivors: dict[Major, Victim]) -> Iterator[MakeVictim]:
    """The clusters of a test that has failed are not used again."""
    taken: list[Victim] = []

    def take(order: str) -> Victim:
        old, new = majors.default_pair()
        if order == "old10":
            # Before 12, pg_ctl leaves the postmaster in pg_upgrade's process group.
            old = majors.find(10)
        rig = survivors.pop(old, None) or Victim(store, scratch_dir("v", store.root.parent),
                                                 WITH_TABLESPACES, pair=(old, new))
        print(f"working in {rig.root}")
        rig.reset(["--link", *ORDER_ARGS[order]])
        rig.recovered, rig.upgrade.jobs, rig.upgrade.pg_hoist = False, 2, store.pg_hoist()
        taken.append(rig)
        return rig

    yield take
    for rig in taken:
        rig.close()
        if rig.recovered:
            survivors[rig.old.major] = rig


def assert_recoverable(rig: Victim, outcome: Outcome, status: int = 1) -> None:
    rig.assert_failed_safely(outcome, status)
    rig.assert_old_shut_down()
    rig.recover(last_lines(outcome.output))


@pytest.mark.parametrize("name, moment, order", matrix(
    ("SIGINT", "SIGTERM", "SIGHUP"), MOMENTS,
    quick=["SIGINT dump old10", "SIGTERM restore pipeline", "SIGHUP analyze serial"]))
def test_signal(victim: MakeVictim, name: str, moment: str, order: str) -> None:
    """pg_upgrade handles no signals, and pg_ctl has detached the servers from it.

    A terminal sends SIGINT to the whole process group, and kill sends the others to one process.
    """
    rig, number = victim(order), signal.Signals[name]
    running, _ = rig.start_until(moment)
    (os.killpg if name == "SIGINT" else os.kill)(running.process.pid, number)
    assert_recoverable(rig, running.wait(False, PROMPTLY), 128 + number)


@pytest.mark.parametrize("target, moment, order", matrix(
    ("process", "group"), MOMENTS, quick=["process restore pipeline", "group dump serial",
                                          "group checks old10"]))
def test_sigkill(victim: MakeVictim, target: str, moment: str, order: str) -> None:
    """Something must outlive pg_hoist to stop the servers, the old one never in immediate mode."""
    rig = victim(order)
    running, _ = rig.start_until(moment)
    (os.killpg if target == "group" else os.kill)(running.process.pid, signal.SIGKILL)
    assert running.wait(False, PROMPTLY).status == -signal.SIGKILL
    rig.assert_nothing_left()
    rig.assert_old_shut_down()
    rig.recover(None)


def test_impatient_signals(victim: MakeVictim) -> None:
    """The second Ctrl-C must not cut the clean-up short."""
    rig = victim("pipeline")
    running, _ = rig.start_until("restore")
    for _ in range(20):
        running.process.send_signal(signal.SIGINT)
        time.sleep(0.01)
    assert_recoverable(rig, running.wait(False, PROMPTLY), 128 + signal.SIGINT)


@pytest.mark.parametrize("name, order", matrix(("SIGTERM", "SIGKILL"), quick=["SIGTERM pipeline"]))
def test_killed_backend(victim: MakeVictim, name: str, order: str) -> None:
    rig = victim(order)
    running, gate = rig.start_until("restore")
    backend = gate.wait(running)
    os.kill(backend, signal.Signals[name])
    wait_until(lambda: not Path(f"/proc/{backend}").exists(), "the backend to end")
    gate.open()
    outcome = running.wait(False, 2 * PROMPTLY)
    assert "app" in own_lines(outcome.output)
    assert_recoverable(rig, outcome)


@pytest.mark.parametrize("side, moment, order", [
    *matrix(("new",), ("analyze", "globals", "restore"), quick=["new restore pipeline"]),
    *matrix(("old",), ("checks", "dump"), quick=["old dump pipeline"])])
def test_crashed_server(victim: MakeVictim, side: str, moment: str, order: str) -> None:
    """Even when every dump is complete: only a clean shutdown shows the old cluster's counters."""
    rig = victim(order)
    # Keeps the shared memory that a killed server leaves behind inside the test's directory.
    rig.add("-o" if side == "old" else "-O", "-c dynamic_shared_memory_type=mmap")
    running, gate = rig.start_until(moment)
    if moment == "dump" and order != "serial":
        # The dumps begin early. Until this line, pg_upgrade and pg_hoist also query the server.
        running.wait_for_output("Performing Upgrade")
    cluster = rig.old if side == "old" else rig.new
    postmaster = Server.of(cluster).pid
    os.kill(postmaster, signal.SIGKILL)
    # Until init has reaped it, the pid file counts as that of a live server.
    wait_until(lambda: not Path(f"/proc/{postmaster}").exists(), "the postmaster to be reaped")
    gate.open()
    outcome = running.wait(False, 2 * PROMPTLY)
    rig.assert_failed_safely(outcome)
    if side == "new":
        rig.assert_old_shut_down()
    assert ("unlogged tables" in outcome.output) == (side == "old")
    rig.recover(last_lines(outcome.output))


REFUSED = Source("refused", "CREATE TABLE b (p regproc);"
                 "CREATE UNLOGGED TABLE u AS SELECT generate_series(1, 100)")


@pytest.mark.parametrize("args, name", [
    ([], None), (["--check"], "SIGKILL"), slow(["--check"], None), slow(["--check"], "SIGTERM")])
def test_old_10_keeps_its_unlogged_rows(make_rig: MakeRig, args: list[str],
                                        name: str | None) -> None:
    """--check has no stand-ins, so nothing can take its server out of pg_upgrade's group."""
    rig = make_rig(REFUSED, args, pair=(majors.find(10), majors.default_pair()[1]))
    old_bin = Bindir(rig.old.major.bindir, rig.root / "old-bin")
    gate = old_bin.gate("start")
    old_bin.after("pg_ctl", gate.shell if name else ":", "*start")
    rig.add("-b", old_bin.folder)
    running = rig.start()
    if name:
        gate.wait(running)
        running.process.send_signal(signal.Signals[name])
    assert running.wait(False, 2 * PROMPTLY).status != 0
    rig.assert_nothing_left()
    rig.assert_old_shut_down()
    with rig.old.running():
        assert rig.old.psql("SELECT count(*) FROM u", "app") == "100"


@pytest.mark.parametrize("program, when", [("postgres", "--single*"), slow("pg_controldata", "*")])
def test_signal_ends_work_that_holds_up_the_loop(victim: MakeVictim, program: str,
                                                 when: str) -> None:
    """The new cluster is read when pg_upgrade asks for the first dump."""
    rig = victim("pipeline")
    rig.upgrade.args = []
    dumping = rig.bin.folder / "dumping"
    rig.bin.after("pg_dumpall", f"touch {quote(dumping)}")
    gate = rig.bin.hold(program, when, f"[ -e {quote(dumping)} ] && rm {quote(dumping)}")
    running = rig.start()
    gate.wait(running)
    running.process.terminate()
    assert_recoverable(rig, running.wait(False, PROMPTLY), 128 + signal.SIGTERM)


DUMP_FAILURES = {
    "cut": 'head -c 700 "$archive"; echo "pg_dump: error: out of luck" >&2; exit 1',
    "complete": 'cat "$archive"; exec >&-; sleep 1; echo "pg_dump: error: out of luck" >&2; exit 1',
    "killed": 'head -c 700 "$archive"; kill -KILL $$',
    "cut_with_status_0": 'head -c 700 "$archive"',
    "empty_with_status_0": "true",
}


@pytest.mark.parametrize("failure, database, order", matrix(
    DUMP_FAILURES, ("template1", "app"),
    quick=["cut app serial", "complete app pipeline", "cut_with_status_0 app pipeline"]))
@pytest.mark.sanitize
def test_failing_dump(victim: MakeVictim, failure: str, database: str, order: str) -> None:
    rig = victim(order)
    rig.bin.filter_dump(database, DUMP_FAILURES[failure])
    outcome = rig.run(check=False)
    assert database in own_lines(outcome.output)
    if "out of luck" in DUMP_FAILURES[failure]:
        assert "out of luck" in outcome.output + rig.logs()
    if failure == "cut_with_status_0":
        assert "byte 700" in own_lines(outcome.output)
    assert_recoverable(rig, outcome)


def test_dump_fails_while_another_database_is_restored(victim: MakeVictim) -> None:
    rig = victim("pipeline")
    rig.upgrade.jobs = 3
    dump = rig.bin.hold_dump("other", then="exit 1")
    running, _ = rig.start_until("restore")
    dump.wait(running)
    dump.open()
    outcome = running.wait(False, PROMPTLY)
    assert "other" in own_lines(outcome.output)
    assert_recoverable(rig, outcome)


@pytest.mark.parametrize("order", ["pipeline", slow("serial")])
def test_failing_statement(victim: MakeVictim, order: str) -> None:
    """It shares a batch with other entries, and the message must still name the right one."""
    rig = victim(order)
    rig.bin.edit_dump("other", HOOK, "COMMENT ON TABLE public.absent IS 'the statement';")
    outcome = rig.run(check=False)
    for part in ("other", "hook", 'relation "public.absent" does not exist'):
        assert part in own_lines(outcome.output)
    assert "COMMENT ON TABLE public.absent IS 'the statement'" in outcome.output
    assert len(rig.new_tablespace_dirs()) == 2
    assert_recoverable(rig, outcome)


REMOTE = Source("remote", """
    CREATE FOREIGN DATA WRAPPER nothing;
    CREATE SERVER far FOREIGN DATA WRAPPER nothing OPTIONS (password 'sesame');
    CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (password 'sesame');""", analyze=False)


@pytest.mark.parametrize("kind", ["SERVER", "USER MAPPING"])
def test_failing_statement_with_a_password_is_withheld(make_rig: MakeRig, kind: str) -> None:
    rig = make_rig(REMOTE)
    rig.bin.edit_dump("app", f"CREATE {kind} ", r"SELECT 1 / 0; \g<0>")
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert f"could not restore {kind}" in outcome.output and "division by zero" in outcome.output
    assert "sesame" not in outcome.output + str(outcome.report)


@pytest.mark.parametrize("program, order", matrix(
    ("pg_dumpall", "vacuumdb", "psql"), quick=["vacuumdb pipeline", "pg_dumpall old10"]))
def test_pg_upgrade_fails_by_itself(victim: MakeVictim, program: str, order: str) -> None:
    """It believes that it has stopped the old server, which is still up for the dumps."""
    rig = victim(order)
    if order != "serial":
        rig.bin.hold("pg_dump", dump_of("other"))
    rig.bin.before(program, "exit 1")
    outcome = rig.start().wait(False, 3 * PROMPTLY)
    assert "Failure, exiting" in outcome.output
    assert_recoverable(rig, outcome)


@pytest.mark.parametrize("moment, order", matrix(
    ("checks", "analyze", "globals"), quick=["analyze pipeline"]))
def test_closed_stdout(victim: MakeVictim, moment: str, order: str) -> None:
    """As when the reader of `pg_hoist upgrade | head` has gone."""
    rig = victim(order)
    running, gate = rig.start_until(moment, stdout=subprocess.PIPE)
    assert running.process.stdout
    running.process.stdout.close()
    gate.open()
    outcome = running.wait(False, 2 * PROMPTLY)
    assert outcome.status in (1, 128 + signal.SIGPIPE)
    assert_recoverable(rig, outcome, outcome.status)


@pytest.mark.parametrize("program, order", matrix(
    ("pg_dumpall", "vacuumdb", "psql"), quick=["pg_dumpall pipeline", "psql serial"]))
def test_full_disk(victim: MakeVictim, program: str, order: str) -> None:
    """The new cluster lies on a small file system, which fills up when `program` has run."""
    rig = victim(order)
    rig.upgrade.args = ORDER_ARGS[order]
    disk = make_dir(rig.root / "disk")
    mount = 'mount -t tmpfs -o size=100m tmpfs "$1" && cp -a "$2" "$1" && shift 2 && exec "$@"'
    rig.add("-D", disk / "data")
    rig.bin.after(program, f"head -c 100M /dev/zero >> {quote(disk)}/filler 2> /dev/null; true")
    prefix = [*unshare(rig.root, "--mount"), "sh", "-c", mount, "sh", disk, rig.new.data]
    outcome = rig.start(prefix).wait(False, 3 * PROMPTLY)
    assert_recoverable(rig, outcome)
