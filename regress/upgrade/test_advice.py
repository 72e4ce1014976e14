"""The last lines of a failed run are followed to the letter, so they must rest on proof."""

import contextlib
import os
import re
import signal

import pytest

from harness import majors
from harness.cluster import discard
from harness.upgrade import Outcome
from rig import (WITH_TABLESPACES, MakeRig, Rig, Server, assert_replayed, assert_rows, slow,
                 wait_until)

HARMFUL = re.compile(r"\brename\b|(?<!is not )\bempty\b|also remove|is intact", re.IGNORECASE)


def advice(outcome: Outcome) -> str:
    assert outcome.status == 1
    return outcome.output[outcome.output.index("pg_hoist: error"):]


def upgrade_and_write(rig: Rig) -> None:
    rig.run()
    with rig.new.running():
        rig.new.psql("INSERT INTO hook VALUES (1)", "app")


@pytest.mark.parametrize("args, serving", [
    (["--link"], False), (["--link"], True), ([], False), slow([], True), (["--swap"], False)])
def test_repeating_a_finished_upgrade(make_rig: MakeRig, args: list[str], serving: bool) -> None:
    rig = make_rig(WITH_TABLESPACES, args)
    upgrade_and_write(rig)
    if serving:
        rig.new.start()
    for again in args, [*args, "--no-such-option"], [*args, "--initdb"]:
        rig.upgrade.args = again
        text = advice(rig.run(check=False))
        assert "has been used" in text and "Touch nothing" in text
        assert not HARMFUL.search(text)
    assert bool(rig.new.postmaster_pid()) == serving


def test_repeating_it_into_another_directory(make_rig: MakeRig) -> None:
    """The cluster that shares the old one's files is not the one in -D."""
    rig = make_rig(args=["--link"])
    upgrade_and_write(rig)
    rig.add("-D", rig.store.empty(rig.new.major).copy(rig.root / "second").data)
    text = advice(rig.run(check=False))
    assert "An earlier upgrade has disabled the old cluster" in text
    assert not HARMFUL.search(text)


def test_mistyped_option_costs_no_initdb(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--lnik"])
    text = advice(rig.run(check=False))
    assert "needs no new initdb" in text and "empty" not in text
    rig.upgrade.args = []
    assert_replayed(rig.run())


def test_running_old_server_is_not_said_to_need_a_start(make_rig: MakeRig) -> None:
    rig = make_rig()
    with rig.old.running():
        text = advice(rig.run(check=False))
    assert "its server is running" in text and "can be started" not in text


def test_new_cluster_with_work_of_its_own_is_not_to_be_emptied(make_rig: MakeRig) -> None:
    """pg_upgrade's checks look only for tables."""
    rig = make_rig()
    with rig.new.running():
        rig.new.psql("CREATE FUNCTION mine() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    rig.bin.before("psql", "exit 1")
    text = advice(rig.run(check=False))
    assert "The old cluster is intact" in text and "Remove nothing" in text and "empty" not in text


def test_new_server_started_during_the_run_forbids_the_way_back(make_rig: MakeRig) -> None:
    """As a service manager might, once the files are linked."""
    rig = make_rig(args=["--link"])
    running, gate = rig.start_until("transferred")
    with rig.new.running():
        gate.open()
        text = advice(running.wait(check=False))
    assert "has been used" in text and not HARMFUL.search(text)


def test_tables_count_even_if_the_oid_counter_is_low(make_rig: MakeRig) -> None:
    """As after an upgrade that was stopped before it had set that counter."""
    rig = make_rig(args=["--initdb"])
    discard(rig.new.root)
    rig.store.old(rig.source, rig.new.major).copy(rig.new.root)
    assert_rows(rig.new)
    rig.new.command("pg_resetwal", "-o", "14000", rig.new.data).run()
    assert "has been used" in advice(rig.run(check=False))


def test_tablespace_of_a_live_cluster_is_not_the_cause_to_fix(make_rig: MakeRig) -> None:
    rig = make_rig(WITH_TABLESPACES)
    upgrade_and_write(rig)
    rig.add("--initdb", "-D", rig.root / "second")
    assert "may be the live one. Do not remove it" in advice(rig.run(check=False))


def test_disabled_cluster_is_named_when_initdb_cannot_read_it(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link"])
    rig.run()
    rig.add("--initdb", "-D", rig.root / "second")
    assert "An earlier upgrade has disabled" in advice(rig.run(check=False))


@pytest.mark.parametrize("mismatch", [True, False])
def test_directory_with_other_files_is_not_to_be_emptied(make_rig: MakeRig, mismatch: bool) -> None:
    rig = make_rig()
    (rig.new.data / "backup.dump").touch()
    if mismatch:
        rig.new.command("pg_checksums", "--disable", rig.new.data).run()
    else:
        rig.bin.before("psql", "exit 1")
    text = advice(rig.run(check=False))
    assert "Remove nothing" in text and "empty" not in text.lower()


def test_swapped_options_are_named(make_rig: MakeRig) -> None:
    rig = make_rig(pair=(majors.find(15), majors.find(18)))
    rig.add("-d", rig.new.data, "-D", rig.old.data)
    text = advice(rig.run(check=False))
    assert "swapped" in text and not HARMFUL.search(text)


@pytest.mark.slow
def test_used_cluster_that_is_slow_to_stop_is_not_crashed(make_rig: MakeRig) -> None:
    rig = make_rig()
    with rig.new.running():
        rig.new.psql("CREATE UNLOGGED TABLE u AS SELECT 1")
    gate = rig.bin.gate("start")
    rig.bin.after("pg_ctl", gate.shell, "*start")
    running = rig.start()
    gate.wait(running)
    server = Server.of(rig.new)
    writer = int(server.psql("SELECT pid FROM pg_stat_activity"
                             " WHERE backend_type = 'checkpointer'"))
    os.kill(writer, signal.SIGSTOP)
    gate.open()
    wait_until(lambda: "stopping" in (rig.new.data / "postmaster.pid").read_text(), "the stop")

    # The clean-up gives up only after it has tried every signal that it is willing to send.
    try:
        running.wait_for_output("a server of this upgrade is still shutting down", 120)
        assert rig.new.postmaster_pid() == server.pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(writer, signal.SIGCONT)
    assert "has been used" in advice(running.wait(check=False))
    wait_until(lambda: not rig.new.postmaster_pid(), "the end of the stop")
    assert rig.new.controldata()["Database cluster state"] == "shut down"
