"""A rehearsal finds what would fail, and leaves the live server and the host as they were."""

import os
import pwd
import re
import signal
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, SUPERUSER, Cluster
from harness.process import Command, hand_over, make_dir
from harness.sources import Source
from harness.store import Store
from harness.upgrade import Outcome
from replicating import assert_cannot_apply, follow, subscribe
from rig import WITH_TABLESPACES, MakeRig, Rig, Server, assert_replayed, slow, wait_until
from staging import UNQUALIFIED_CALL, Rehearsal, assert_staged, assert_switched, listing

PROMPTLY = 15
OTHER_SESSIONS = ("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
                  " AND pid <> pg_backend_pid()")
NEXT_XID = "SELECT txid_snapshot_xmax(txid_current_snapshot())"

FAILING = Source("failing", f"""
    {UNQUALIFIED_CALL}
    CREATE DATABASE other;
    \\connect other
    {UNQUALIFIED_CALL}""", analyze=False)


def scratch_server(rig: Rig) -> Server:
    [scratch] = rig.tmp.glob("*/scratch")
    return Server.of(Cluster.at(rig.new.major, scratch))


def assert_refused(rig: Rig, outcome: Outcome, message: str) -> None:
    assert outcome.status == 1
    assert message in outcome.output
    assert outcome.report["status"] == "failed"
    assert message in outcome.report["error"]
    assert list(rig.tmp.iterdir()) == []


def test_rehearsal_stays_in_its_directory(make_rig: MakeRig) -> None:
    """The dump of the globals holds production's tablespace locations.

    A scratch server that used them would leave directories there that block the real upgrade.
    No -O may give it TCP, an archive or subscription workers. Its preloaded libraries may start
    workers of their own, so they are reported.
    """
    rig = make_rig(WITH_TABLESPACES)
    gate = rig.bin.hold_restore("other")
    tablespaces = "SELECT oid, spcname FROM pg_tablespace ORDER BY 1"
    with rig.old.running():
        files, xid = listing(rig.old.tablespace_dir), rig.old.psql(NEXT_XID)
        running = Rehearsal(
            rig.upgrade, "-B", rig.bin.folder, "-O", "-c shared_preload_libraries=auto_explain",
            "-O", "-c listen_addresses=localhost -c archive_mode=on",
            "-O", "-c max_logical_replication_workers=4").start()
        gate.wait(running)
        server = scratch_server(rig)
        assert b"-b" in Path(f"/proc/{server.pid}/cmdline").read_bytes().split(b"\0")
        assert server.psql("SHOW listen_addresses; SHOW archive_mode;"
                           "SHOW max_logical_replication_workers", "template1") == "\noff\n0"
        assert server.psql(tablespaces, "template1") == rig.old.psql(tablespaces)
        assert [link.resolve().is_relative_to(rig.tmp)
                for link in server.cluster.tablespace_links()] == [True, True]
        gate.open()
        outcome = running.wait()
        assert listing(rig.old.tablespace_dir) == files
        assert rig.old.psql(NEXT_XID) == xid
    rig.assert_nothing_left()

    assert "warning" not in outcome.output
    for line in ("Rehearsal passed", "Locks:", "Memory:", "Disk:", "auto_explain",
                 "Expected downtime:", "Basis:"):
        assert line in outcome.output
    report, found = outcome.report, outcome.report["rehearsal"]
    assert (report["status"], report["failures"]) == ("ok", [])
    assert {database["name"] for database in report["databases"]} == {
        "template1", "postgres", "app", "other"}
    assert {"initdb", "checks", "globals", "dump", "restore", "transfer", "sync"} <= {
        phase["name"] for phase in report["phases"] if 0 <= phase["start"] <= phase["end"]}
    assert found["preloaded_libraries"] == "auto_explain"
    assert found["dump_locks"] == 0 < found["lock_capacity"]
    assert min(found["disk_bytes"], found["expected_downtime_seconds"]) > 0
    assert found["expected_downtime_with_stage_seconds"] is None


def test_every_failure_is_reported(make_rig: MakeRig) -> None:
    """Neither a refusal by pg_upgrade's checks nor a failing object hides the ones after it.

    The superuser is left for pg_hoist to find, where it has the name of the system user.
    """
    rig = make_rig(FAILING)
    with rig.old.running():
        rig.old.psql("CREATE TABLE odd (odd_column regproc)", "app")
        rehearsal = Rehearsal(rig.upgrade, "--stage", rig.root / "stage")
        if pwd.getpwuid(rig.old.data.stat().st_uid).pw_name == SUPERUSER:
            plain = rehearsal.command()
            rehearsal._command = Command([word for word in plain.argv
                                          if word not in ("-U", SUPERUSER)], plain.cwd, plain.env)
        outcome = rehearsal.run(check=False)
    assert_refused(rig, outcome, "the upgrade would fail, for 5 reasons")
    assert "Rehearsal FAILED" in outcome.output and "Expected downtime" not in outcome.output
    checks, *objects = outcome.report["failures"]
    assert checks["database"] is None
    assert "odd_column" in checks["detail"] and "odd_column" in outcome.output
    assert sorted((failure["database"], *re.findall(r"path_a\w+", failure["message"]))
                  for failure in objects) == [("app", "path_across"), ("app", "path_along"),
                                              ("other", "path_across"), ("other", "path_along")]
    for failure in objects:
        assert "function step(integer) does not exist" in failure["message"]
        assert failure["message"] in outcome.output
    assert listing(rig.root / "stage") == []


@pytest.mark.slow
def test_trigger_that_pg_dump_disables_too_early(make_rig: MakeRig) -> None:
    """The dump has no entry for the middle table's trigger, and loses the dependency with it."""
    source = Source("early-trigger", """
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TABLE top (a int) PARTITION BY RANGE (a);
        CREATE TABLE middle PARTITION OF top DEFAULT PARTITION BY RANGE (a);
        CREATE TABLE leaf PARTITION OF middle DEFAULT;
        CREATE TRIGGER t AFTER UPDATE ON top FOR EACH ROW EXECUTE FUNCTION pass();
        ALTER TABLE leaf DISABLE TRIGGER t""")
    cause = 'trigger "t" for table "leaf" does not exist'
    stock, rig = make_rig(source, tool="stock", root="stock"), make_rig(source, root="hoist")
    assert stock.run(check=False).status == 1 and cause in stock.logs()
    with rig.old.running():
        assert cause in Rehearsal(rig.upgrade).run(check=False).output
        rig.old.psql("ALTER TABLE leaf ENABLE TRIGGER t", "app")
        Rehearsal(rig.upgrade).run()


@pytest.mark.slow
def test_stock_finds_that_failure_only_in_the_outage(make_rig: MakeRig) -> None:
    """Otherwise the test above would prove nothing."""
    rig = make_rig(FAILING, tool="stock")
    outcome = rig.run(check=False)
    assert outcome.status == 1 and "Restoring database schemas" in outcome.output
    assert "function step(integer) does not exist" in rig.logs()


@pytest.mark.slow
def test_database_that_cannot_be_created(make_rig: MakeRig) -> None:
    """Its locale is missing here. That must not hide the failures in other databases."""
    rig = make_rig(FAILING)
    rig.bin.edit_dump("app", "LOCALE = 'C'", "LOCALE = 'nowhere'")
    with rig.old.running():
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder).run(check=False)
    assert_refused(rig, outcome, "the upgrade would fail, for 3 reasons")
    assert sorted((failure["database"], "nowhere" in failure["message"])
                  for failure in outcome.report["failures"]) == [
                      ("app", True), ("other", False), ("other", False)]


def test_stage_from_a_standby(make_rig: MakeRig, workdir: Path) -> None:
    """A standby's dump has no values for unlogged sequences, so they come from the real one."""
    rig = make_rig(args=["--stage", str(workdir / "stage")])
    kind = "UNLOGGED" if rig.old.major.number >= 15 else ""
    with rig.old.running():
        rig.old.psql(f"CREATE {kind} SEQUENCE fleeting; SELECT setval('fleeting', 77)", "app")
    standby = rig.old.copy(workdir / "standby")
    follow(standby, rig.old)
    with rig.old.running(), standby.running():
        assert standby.psql("SELECT pg_is_in_recovery()") == "t"
        Rehearsal(rig.upgrade, "-d", standby.data, "--stage", workdir / "stage").run()
    assert_staged(rig.run())
    with rig.new.running():
        assert rig.new.psql("SELECT nextval('fleeting'), count(*) FROM items", "app") == "78|100"


def test_no_subscription_starts(store: Store, make_rig: MakeRig) -> None:
    """Dumps from 17 on enable subscriptions. A scratch worker would consume production's slot."""
    rig = make_rig(pair=(majors.find(17), majors.find(18)))
    publisher = subscribe(store, rig)
    publisher.psql("ALTER SYSTEM SET log_connections = on; SELECT pg_reload_conf()")
    gate = rig.bin.hold("pg_ctl", "*stop", '[ "$(ls data/base | wc -l)" -gt 3 ]')
    with rig.old.running():
        running = Rehearsal(rig.upgrade, "-B", rig.bin.folder,
                            "-O", "-c max_logical_replication_workers=4").start()
        gate.wait(running)
        assert_cannot_apply(scratch_server(rig))
        gate.open()
        running.wait()
    assert "connection received" not in publisher.log.read_text()


def test_login_trigger_does_not_fire(make_rig: MakeRig) -> None:
    """It would write to production on each of the rehearsal's connections."""
    rig = make_rig(pair=(majors.find(17), majors.find(18)))
    with rig.old.running():
        rig.old.psql("""
            CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO public.hook VALUES (1); END';
            CREATE EVENT TRIGGER note ON login EXECUTE FUNCTION note()""", "app")
        xid = rig.old.psql(NEXT_XID)
        Rehearsal(rig.upgrade).run()
        assert rig.old.psql(NEXT_XID) == xid


@pytest.mark.parametrize("name, moment, staging", [
    ("SIGINT", "dump", False), ("SIGKILL", "restore", True), slow("SIGTERM", "restore", True),
    ("SIGHUP", "globals", False), slow("SIGKILL", "dump", False),
    slow("SIGKILL", "globals", True), slow("SIGINT", "checks", True)])
def test_signal(make_rig: MakeRig, name: str, moment: str, staging: bool) -> None:
    """pg_ctl has detached the servers of the copy and of the scratch cluster."""
    rig, number = make_rig(WITH_TABLESPACES), signal.Signals[name]
    gate = rig.bin.hold("pg_ctl", "*stop") if moment == "checks" else rig.hold(moment)
    stage = make_dir(rig.root / "stage")
    with rig.old.running():
        live = rig.old.postmaster_pid()
        running = Rehearsal(rig.upgrade, "-B", rig.bin.folder,
                            *(["--stage", str(stage)] if staging else [])).start(new_session=True)
        gate.wait(running)
        (os.killpg if name == "SIGINT" else os.kill)(running.process.pid, number)
        outcome = running.wait(False, PROMPTLY)
        assert outcome.status == (-number if name == "SIGKILL" else 128 + number)
        assert outcome.report["status"] == "failed"
        wait_until(lambda: rig.old.psql(OTHER_SESSIONS) == "0", "its sessions to end")
        assert rig.old.postmaster_pid() == live
    rig.assert_nothing_left()
    assert listing(stage) == []
    assert rig.new_tablespace_dirs() == []


def test_needs_the_server_of_the_data_directory(make_rig: MakeRig, workdir: Path) -> None:
    """With another server's port, it would vouch for a cluster that it has not seen."""
    rig = make_rig()
    assert_refused(rig, Rehearsal(rig.upgrade).run(check=False), "no server is running")
    twin = rig.old.copy(workdir / "twin")
    with rig.old.running(), twin.running():
        outcome = Rehearsal(rig.upgrade, "-s", twin.root, "-p", str(PORT)).run(check=False)
    assert_refused(rig, outcome, "is not the one of")


@pytest.mark.parametrize("names", [["notes"], ["2024", "2025"], ["2024", "manifest"]], ids="+".join)
def test_other_directory_is_not_taken_for_a_stage(make_rig: MakeRig, names: list[str]) -> None:
    """An earlier stage is replaced, and a mistyped path must not be emptied in its place."""
    rig = make_rig()
    folder = make_dir(rig.root / "precious")
    for name in names:
        (folder / name).write_text("not pg_hoist's\n")
        hand_over(folder / name)
    with rig.old.running():
        outcome = Rehearsal(rig.upgrade, "--stage", folder).run(check=False)
    assert listing(folder) == names
    assert outcome.status == 1 and "is not a stage" in outcome.output


@pytest.mark.slow
def test_new_stage_replaces_a_stale_one(make_rig: MakeRig) -> None:
    """A rehearsal that is refused at the start has no reason to destroy the earlier stage."""
    rig = make_rig()
    folder = rig.root / "stage"
    rehearsal = Rehearsal(rig.upgrade, "--stage", folder)
    with rig.old.running():
        rehearsal.run()
    files = listing(folder)
    assert rehearsal.run(check=False).status == 1
    assert listing(folder) == files
    with rig.old.running():
        rig.old.psql("DROP DATABASE other; ALTER TABLE items ADD price int", "app")
        rehearsal.run()
    assert len(list(folder.glob("*/archive"))) == 3
    rig.add("--stage", folder)
    assert_switched(rig.run())


@pytest.mark.slow
@pytest.mark.parametrize("old, new", [(10, 15), (13, 16), (15, 17), (17, 18)])
def test_upgrade_follows_a_rehearsal(make_rig: MakeRig, old: int, new: int) -> None:
    rig = make_rig(WITH_TABLESPACES, pair=(majors.find(old), majors.find(new)))
    with rig.old.running():
        assert "warning" not in Rehearsal(rig.upgrade).run().output
    assert_replayed(rig.run())
    rig.assert_equals_stock()


@pytest.mark.sanitize
def test_pg_restore_that_cannot_be_run(make_rig: MakeRig) -> None:
    """Its job ends inside the call that starts it, and takes the database's restore with it."""
    rig = make_rig()
    rig.bin.filter_dump("app", r"""printf 'PGDMP\001\143'; tail -c +8 "$archive" """)
    rig.bin.after("psql", f"rm {rig.bin.folder}/pg_restore")
    with rig.old.running():
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder).run(check=False)
    assert outcome.status == 1 and "Sanitizer" not in outcome.output
    assert [each["database"] for each in outcome.report["failures"]] == ["app"]
    assert "could not run" in outcome.report["failures"][0]["message"]


def test_database_that_fails_early_counts_once(make_rig: MakeRig) -> None:
    rig = make_rig()
    rig.bin.edit_dump("app", "CREATE DATABASE", "CREATE NOTHING")
    with rig.old.running():
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder).run(check=False)
    assert outcome.report["error"] == "the upgrade would fail, for 1 reason listed above"
