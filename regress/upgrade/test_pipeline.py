"""The dumps overlap with the preparation of the new cluster and with the restores."""

import re
import subprocess

from harness.process import hand_over
from harness.sources import Source
from harness.upgrade import Outcome, Report
from rig import (ORDERS, SAMPLE, MakeRig, Server, assert_replayed, assert_rows, configure,
                 wait_until)

# pg_upgrade drops and recreates these two, each from a connection to the other.
EVERYWHERE = Source("everywhere", f"""{SAMPLE.script}
    \\connect template1
    SELECT format('CREATE TABLE t%s (x serial)', i) FROM generate_series(1, 150) i \\gexec
    \\connect postgres
    SELECT format('CREATE TABLE p%s (x serial)', i) FROM generate_series(1, 150) i \\gexec
""")

# The largest database is the one that pg_upgrade asks for last.
UNEVEN = Source("uneven", r"""
    \connect postgres
    SELECT format('CREATE DATABASE small%s', i) FROM generate_series(1, 3) i \gexec
    CREATE DATABASE large;
    \connect large
    SELECT format('CREATE TABLE t%s (x serial)', i) FROM generate_series(1, 300) i \gexec
""", analyze=False)


def by_name(outcome: Outcome) -> dict[str, Report]:
    return {each["name"]: each for each in outcome.report["databases"]}


def test_restore_runs_while_another_database_is_dumped(make_rig: MakeRig) -> None:
    """Both servers are then up, although the caller has given them one port."""
    rig = make_rig(args=["-p", "50123", "-P", "50123", "--link"])
    dump = rig.bin.hold_dump("other")
    running, restore = rig.start_until("restore")
    dump.wait(running)
    assert Server.of(rig.old).psql("SELECT count(*) FROM pg_database") == "5"
    restore.open()
    new = Server.of(rig.new)
    wait_until(lambda: new.psql("SELECT count(*) FROM pg_constraint WHERE contype = 'f'", "app")
               == "1", "the restore of app")
    assert "Linking" not in rig.upgrade.output()
    dump.open()
    outcome = running.wait()
    assert_replayed(outcome)
    databases = by_name(outcome)
    assert databases["app"]["restore"]["start"] < databases["other"]["dump"]["end"]
    assert_rows(rig.new)


def test_no_pipeline_keeps_stocks_order(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--no-pipeline"])
    running, gate = rig.start_until("analyze")
    assert not rig.old.postmaster_pid()
    gate.open()
    databases = by_name(running.wait()).values()
    assert (max(each["dump"]["end"] for each in databases)
            < min(each["restore"]["start"] for each in databases))


def test_restores_wait_for_pg_upgrade_and_for_template1(make_rig: MakeRig) -> None:
    """The roles come first, 18 flushes template0 next, and others connect through template1.

    By the time that the last restore has succeeded, the old server is down.
    """
    rig = make_rig(EVERYWHERE, jobs=8)
    globals_done, restored = rig.bin.gate("psql"), rig.hold("restored")
    rig.bin.after("psql", globals_done.shell)
    running = rig.start()
    globals_done.wait(running)
    wait_until(lambda: len(list(rig.new.data.glob("pg_upgrade_output.d/*/dump/*.survey"))) == 4,
               "the dumps")
    # A line of progress names this phase only while pg_hoist neither dumps nor restores.
    seen = len(rig.upgrade.output())
    wait_until(lambda: re.search(r"pg_hoist: prepare, .* so far", rig.upgrade.output()[seen:]),
               "pg_hoist to say that it is idle")
    assert Server.of(rig.new).psql("SELECT count(*) FROM pg_database") == "3"
    globals_done.open()
    restored.wait(running)
    assert not rig.old.postmaster_pid()
    rig.assert_old_shut_down()
    restored.open()
    outcome = running.wait()
    assert_replayed(outcome)
    databases = by_name(outcome)
    first = databases.pop("template1")["restore"]["end"]
    assert first <= min(each["restore"]["start"] for each in databases.values())
    rig.assert_equals_stock()


def test_largest_database_goes_first(make_rig: MakeRig) -> None:
    """With one job, so that it is restored before pg_upgrade has asked for it."""
    outcome = make_rig(UNEVEN, jobs=1).run()
    assert_replayed(outcome)
    databases = by_name(outcome)
    assert databases["large"]["restore"]["start"] < min(
        databases[f"small{number}"]["restore"]["start"] for number in (1, 2, 3))


def test_old_server_is_kept_small(make_rig: MakeRig) -> None:
    """A host that was sized for one server has to hold both."""
    rig = make_rig()
    configure(rig.old, {"shared_buffers": "2GB"})
    running, gate = rig.start_until("checks")
    assert Server.of(rig.old).psql(
        "SELECT pg_size_bytes(current_setting('shared_buffers')) <= 512 * 1024 * 1024") == "t"
    gate.open()
    assert_replayed(running.wait())


@ORDERS
def test_stale_pid_file(make_rig: MakeRig, order: list[str]) -> None:
    """pg_upgrade then starts and stops the server once more, and that stop cannot be deferred."""
    rig = make_rig(args=order)
    with subprocess.Popen(["true"]) as gone:
        pass
    # That start names no socket directory, and the default is shared with the whole machine.
    rig.upgrade.env = {**rig.upgrade.env, "PGHOST": str(rig.old.root)}
    for cluster in (rig.old, rig.new):
        configure(cluster, {"unix_socket_directories": rig.old.root})
        (cluster.data / "postmaster.pid").write_text(f"{gone.pid}\n{cluster.data}\n")
        hand_over(cluster.data / "postmaster.pid")
    assert_replayed(rig.run())
    rig.assert_nothing_left()
    assert_rows(rig.new)


def test_new_cluster_is_refused_while_dumps_run(make_rig: MakeRig) -> None:
    """pg_upgrade looks at the new cluster only when it believes that the old server is down."""
    rig = make_rig()
    with rig.new.running():
        rig.new.psql("CREATE TABLE squatter ()")
    rig.bin.hold_dump("app")
    outcome = rig.start().wait(False, 30)
    assert outcome.status == 1
    assert "is not empty" in outcome.output and "has been used" in outcome.output
    rig.assert_nothing_left()
    rig.assert_old_shut_down()
