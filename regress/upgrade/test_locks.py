"""pg_hoist sizes both lock tables, and leaves no trace of that in pg_control."""

import re
import shlex

import pytest

from harness import majors
from harness.sources import Source
from harness.upgrade import Tool
from rig import MakeRig, Rig, Server, assert_replayed, configure, needs_major, own_lines, slow

TABLES = 2000
MANY = Source("many", f"""
    SELECT format('CREATE TABLE t%s ()', i) FROM generate_series(1, {TABLES}) i \\gexec
""", analyze=False)

# Shrinks the lock table until a cluster that is quick to build overflows it.
CRAMPED = {"max_locks_per_transaction": 40, "max_connections": 10, "max_wal_senders": 0,
           "max_worker_processes": 0, "autovacuum_max_workers": 1, "shared_buffers": "8MB"}


def cramp(rig: Rig, **other: int) -> list[dict[str, str]]:
    """Returns what the two pg_control files then record."""
    for cluster in (rig.old, rig.new):
        configure(cluster, CRAMPED | other)
        with cluster.running():
            pass
    return recorded(rig)


def recorded(rig: Rig) -> list[dict[str, str]]:
    return [rig.old.recorded_settings(), rig.new.recorded_settings()]


def assert_all_tables(rig: Rig) -> None:
    with rig.new.running():
        assert rig.new.psql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'",
                            "app") == str(TABLES)


def test_stock_runs_out_of_locks(make_rig: MakeRig) -> None:
    """Otherwise the other tests here would prove nothing."""
    rig = make_rig(MANY, tool="stock")
    cramp(rig)
    assert rig.run(check=False).status == 1
    assert re.search("out of shared memory.*LOCK TABLE", rig.logs(), re.DOTALL)


@pytest.mark.parametrize("tool, jobs", [("hoist", 4), ("wrap", 2), slow("hoist", 1)])
def test_no_tuning_is_needed(make_rig: MakeRig, tool: Tool, jobs: int) -> None:
    """A raised setting in pg_control pauses the old standbys, and keeps new ones from starting."""
    rig = make_rig(MANY, tool=tool, jobs=jobs)
    before = cramp(rig)
    outcome = rig.run()
    if tool == "hoist":
        assert_replayed(outcome)
    assert recorded(rig) == before
    assert_all_tables(rig)


@pytest.mark.slow
@pytest.mark.parametrize("old, new", [(10, 15), (13, 16), (17, 18), (18, 18)])
def test_no_tuning_across_majors(make_rig: MakeRig, old: int, new: int) -> None:
    """The settings that enlarge the old lock table have other names and limits in each."""
    rig = make_rig(MANY, pair=(majors.find(old), majors.find(new)))
    before = cramp(rig)
    assert_replayed(rig.run())
    assert recorded(rig) == before
    assert_all_tables(rig)


def test_more_jobs_than_the_servers_take(make_rig: MakeRig) -> None:
    rig = make_rig(MANY, jobs=32)
    before = cramp(rig)
    assert_replayed(rig.run())
    assert recorded(rig) == before


@pytest.mark.parametrize("tool, connections", [("hoist", 10), slow("wrap", 10), slow("hoist", 80)])
def test_large_lock_table_adds_few_slots(make_rig: MakeRig, tool: Tool, connections: int) -> None:
    """Each slot slows every strong lock down, which would make a large restore quadratic."""
    rig = make_rig(MANY, tool=tool, jobs=4)
    needs_major(18, "autovacuum_worker_slots")
    before = cramp(rig, max_connections=connections)
    running, gate = rig.start_until("globals")
    locks, slots = map(int, Server.of(rig.new).psql(
        "SELECT setting FROM pg_settings WHERE name IN ('max_locks_per_transaction',"
        " 'autovacuum_worker_slots') ORDER BY name DESC", "template1").split())
    gate.open()
    running.wait()
    needed = TABLES + 4 * 3000
    assert locks > 40 and slots <= 256 + 16
    assert needed < locks * (slots + connections) < 1.2 * needed
    assert recorded(rig) == before


def test_old_server_never_runs_with_other_recorded_settings(make_rig: MakeRig) -> None:
    """Setting them back later would be too late: the change is in the WAL that standbys replay."""
    rig = make_rig(MANY)
    before = cramp(rig)
    running, _ = rig.start_until("checks")
    assert rig.old.recorded_settings() == before[0]
    assert Server.of(rig.old).psql("SHOW max_locks_per_transaction") == "40"
    running.process.terminate()
    running.wait(check=False, timeout=20)
    assert rig.old.recorded_settings() == before[0]


def test_new_wrap_directory_alone_names_the_option_to_pass(make_rig: MakeRig) -> None:
    """The old server is started by the old directory's pg_ctl, which is then the stock one."""
    rig = make_rig(MANY, tool="wrap")
    before = cramp(rig)
    rig.add("-b", rig.old.major.bindir)
    assert rig.run(check=False).status == 1
    option = re.search(r"""-o ('[^']+'|"[^"]+")""", own_lines(rig.logs()))
    assert option, rig.logs()
    rig.add(*shlex.split(option[0]))
    rig.run()
    assert recorded(rig) == before
    assert_all_tables(rig)
