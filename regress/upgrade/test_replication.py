"""Standbys, logical slots and subscriptions come through an upgrade as they do with stock."""

import shutil
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster, discard
from harness.process import Command, make_dir
from harness.store import Store
from replicating import APPLYING, LOGICAL, assert_cannot_apply, follow, subscribe, wait_for_rows
from rig import MakeRig, Server, assert_replayed, configure, slow


def replicate(primary: Cluster, standby: Cluster, count: int) -> None:
    """One more row reaches the standby. The primary stops first, as the manual demands."""
    primary.start()
    with standby.running():
        primary.psql("INSERT INTO items (label) VALUES ('more')", "app")
        wait_for_rows(standby, "items", count)
        primary.stop()


@pytest.mark.parametrize("new", [18, slow(19)])
def test_standby_is_upgraded_by_rsync(make_rig: MakeRig, workdir: Path, new: int) -> None:
    """The manual's method. A standby refuses to start below the settings in its pg_control."""
    if not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    rig = make_rig(args=["--link"], root="primary", pair=(majors.find(15), majors.find(new)))
    remote = make_dir(workdir / "standby")
    old_standby = rig.old.copy(remote / "old")
    follow(old_standby, rig.old)
    replicate(rig.old, old_standby, 101)
    location = "Latest checkpoint location"
    assert old_standby.controldata()[location] == rig.old.controldata()[location]

    assert_replayed(rig.run())
    Command(["rsync", "--archive", "--delete", "--hard-links", "--size-only", "--no-inc-recursive",
             rig.old.root, rig.new.root, remote], workdir).run()
    standby = Cluster.at(rig.new.major, remote / "new")
    follow(standby, rig.new)
    replicate(rig.new, standby, 102)


def test_old_standby_follows_after_a_rollback(make_rig: MakeRig, workdir: Path) -> None:
    """It pauses when the WAL says that the primary ran with a higher limit than its own."""
    rig = make_rig()
    standby = rig.old.copy(workdir / "standby")
    follow(standby, rig.old)
    assert_replayed(rig.run())
    replicate(rig.old, standby, 101)
    assert "insufficient parameter settings" not in standby.log.read_text()


def test_subscriber_applies_nothing_during_the_upgrade(store: Store, make_rig: MakeRig) -> None:
    """Before 17, -b leaves the apply workers running, after pg_upgrade has read the counters."""
    rig = make_rig(pair=(majors.find(15), majors.default_pair()[1]))
    subscribe(store, rig)
    running, gate = rig.start_until("checks")
    assert_cannot_apply(Server.of(rig.old))
    gate.open()
    assert_replayed(running.wait())
    for cluster in (rig.old, rig.new):
        with cluster.running():
            assert cluster.psql("SELECT count(*) FROM feed", "app") == "1"


@pytest.mark.parametrize("new", [18, slow(19)])
def test_slots_and_subscriptions_from_17(store: Store, make_rig: MakeRig, new: int) -> None:
    pair = majors.find(17), majors.find(new)
    rig, stock = make_rig(pair=pair), make_rig(pair=pair, tool="stock", root="stock")
    publisher = subscribe(store, rig)
    for cluster in (rig.old, rig.new, stock.new):
        configure(cluster, LOGICAL)
    with rig.old.running():
        rig.old.psql("SELECT pg_create_logical_replication_slot('tap', 'test_decoding', false,"
                     " true)", "other")
    discard(stock.old.root)
    rig.old.copy(stock.old.root)
    stock.run()
    assert_replayed(rig.run())

    state = """
        SELECT slot_name, plugin, database, two_phase, failover FROM pg_replication_slots;
        SELECT subname, subenabled, subslotname, subconninfo FROM pg_subscription;
        SELECT srrelid::regclass, srsubstate, srsublsn FROM pg_subscription_rel;
        SELECT remote_lsn FROM pg_replication_origin_status"""
    with stock.new.running():
        expected = stock.new.psql(state, "app")
    assert len(expected.splitlines()) == 4
    with rig.new.running():
        assert rig.new.psql(state, "app") == expected
    with rig.new.running(APPLYING):
        publisher.psql("INSERT INTO feed VALUES (3)")
        wait_for_rows(rig.new, "feed", 3)
        rig.new.psql("INSERT INTO hook VALUES (7)", "other")
        assert "item[integer]:7" in rig.new.psql(
            "SELECT data FROM pg_logical_slot_get_changes('tap', NULL, NULL)", "other")
