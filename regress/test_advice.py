"""The last lines of a failed run are followed to the letter, so they must rest on proof."""

import re

import pytest

from harness.cluster import discard
from harness.upgrade import Outcome
from rig import WITH_TABLESPACES, MakeRig, Rig, assert_replayed, assert_rows, slow

HARMFUL = re.compile(r"\brename\b|\bempty\b|also remove|is intact", re.IGNORECASE)


def advice(outcome: Outcome) -> str:
    assert outcome.status == 1
    return outcome.output[outcome.output.index("pg_hoist: error"):]


def upgrade_and_write(rig: Rig) -> None:
    rig.run()
    with rig.new.running():
        rig.new.psql("INSERT INTO hook VALUES (1)", "app")


@pytest.mark.parametrize("args, serving", [
    (["--link"], False), (["--link"], True), ([], False), slow([], True), slow(["--swap"], False)])
def test_repeating_a_finished_upgrade(make_rig: MakeRig, args: list[str], serving: bool) -> None:
    rig = make_rig(WITH_TABLESPACES, args)
    upgrade_and_write(rig)
    if serving:
        rig.new.start()
    for more in [], ["--no-such-option"], ["--initdb"]:
        rig.upgrade.args = [*args, *more]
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
