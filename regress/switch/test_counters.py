"""The counters after a switch, where the stage's and the old cluster's lie far apart or wrap."""

from dataclasses import dataclass

import pytest

from cutting import cutover_rig
from harness import majors
from harness.cluster import Cluster
from harness.process import Command
from harness.sources import Source
from rig import MakeRig, Rig, slow
from switching import assert_sound, cut_over

XIDS_PER_SEGMENT = 2**20
MULTIXACTS_PER_SEGMENT = 2**16
MEMBERS_PER_SEGMENT = 52352

ROWS = """CREATE TABLE t (id int PRIMARY KEY, n int);
          INSERT INTO t SELECT i, 0 FROM generate_series(0, 199) i;
          CREATE TABLE unvisited AS SELECT 1 AS id; SELECT lo_from_bytea(9000, 'early');"""

FREEZE_ALL = "".join(f"\\connect {database}\nVACUUM FREEZE;\n"
                     for database in ("template0", "template1", "postgres", "app"))


@dataclass(frozen=True, kw_only=True)
class Advanced(Source):
    """Its counters begin at these values, which is possible once every row is frozen."""

    xid: int = 1000
    multixact: int = 1
    offset: int = 0

    @property
    def key(self) -> str:
        return f"{super().key}-{self.xid}-{self.multixact}-{self.offset}"

    def fill(self, cluster: Cluster) -> None:
        with cluster.running():
            cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
            cluster.command("vacuumdb", "--all", "--freeze").run()
        for segment in (f"pg_xact/{self.xid // XIDS_PER_SEGMENT:04X}",
                        f"pg_multixact/offsets/{self.multixact // MULTIXACTS_PER_SEGMENT:04X}",
                        f"pg_multixact/members/{self.offset // MEMBERS_PER_SEGMENT:04X}"):
            # A cluster that had come this far would have removed its first segment long ago.
            (cluster.data / segment).with_name("0000").unlink(missing_ok=True)
            Command(["truncate", "--size=256K", cluster.data / segment], cluster.root).run()
        cluster.command("pg_resetwal", f"-x{self.xid}", f"-u{self.xid}", f"-O{self.offset}",
                        f"-m{self.multixact},{self.multixact}", cluster.data).run()
        with cluster.running():
            cluster.psql(f"UPDATE pg_database SET datfrozenxid = '{self.xid}',"
                         f" datminmxid = '{self.multixact}'")
            for database in cluster.databases():
                cluster.psql(f"UPDATE pg_class SET relfrozenxid = '{self.xid}', relminmxid ="
                             f" '{self.multixact}' WHERE relkind IN ('r', 't')", database)
            cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
        super().fill(cluster)


def advanced_rig(make_rig: MakeRig, pair: tuple[int, int] | None, **counters: int) -> Rig:
    return cutover_rig(make_rig, "--link", pair=pair and tuple(map(majors.find, pair)),
                       source=Advanced("advanced", ROWS, analyze=False, **counters))


def use_xids_until(xid: int) -> str:
    """Each of them writes a row."""
    return ("SELECT 'UPDATE t SET n = n + 1 WHERE id = 199'"
            f" FROM generate_series(txid_current() + 2, {xid}) \\gexec\n")


def multixacts(first: int, count: int) -> str:
    """One for each row. Of four rows, one is updated and one is deleted."""
    actions = ["UPDATE t SET n = 1 WHERE id = {0}; COMMIT", "DELETE FROM t WHERE id = {0}; COMMIT",
               "UPDATE t SET n = 2 WHERE id = {0}; ROLLBACK",
               "SELECT FROM t WHERE id = {0} FOR NO KEY UPDATE; COMMIT"]
    return "".join(f"BEGIN; SELECT FROM t WHERE id = {i} FOR SHARE; SAVEPOINT s;"
                   f" {actions[i % 4].format(i)};\n" for i in range(first, first + count))


def next_xid(cluster: Cluster) -> int:
    epoch, xid = cluster.controldata()["Latest checkpoint's NextXID"].split(":")
    return int(epoch) << 32 | int(xid)


@pytest.mark.parametrize("boundary", [slow(5 * XIDS_PER_SEGMENT), 2**32],
                         ids=["segment", "epoch"])
def test_idle_old_server(make_rig: MakeRig, boundary: int) -> None:
    """Only the stage has crossed the boundary, so the old pg_xact lacks the next XID's segment."""
    rig = advanced_rig(make_rig, None, xid=boundary - 200)
    rig.old.psql(use_xids_until(boundary - 5), "app")
    result = cut_over(rig)
    result.assert_switched()
    assert next_xid(result.stopped) < boundary < next_xid(result.unserved)
    result.assert_equals_stock()
    assert_sound(rig)


@pytest.mark.slow
@pytest.mark.parametrize("pair", [None, (13, 17)], ids=str)
def test_xids_wrap_around_after_staging(make_rig: MakeRig, pair: tuple[int, int] | None) -> None:
    rig = advanced_rig(make_rig, pair, xid=2**32 - 2000)
    result = cut_over(rig, use_xids_until(2**32 + 500) + "TRUNCATE unvisited")
    result.assert_switched()
    assert 2**32 < next_xid(result.stopped) <= next_xid(result.unserved)
    result.assert_equals_stock()
    assert_sound(rig)


@pytest.mark.slow
@pytest.mark.parametrize("pair, multixact, offset", [
    (None, 2**32 - 120, 2**32 - 240), ((15, 19), 1, 0), ((17, 19), 2**32 - 120, 70_000),
    ((13, 19), 70_000, 2**32 - 240), ((18, 19), 2**32 - 40, 2**32 - 40)], ids=str)
def test_multixacts(make_rig: MakeRig, pair: tuple[int, int] | None, multixact: int,
                    offset: int) -> None:
    """80 come before the stage and 80 after it. 19 has them in another format."""
    rig = advanced_rig(make_rig, pair, multixact=multixact, offset=offset)
    rig.old.psql(multixacts(0, 80), "app")
    result = cut_over(rig, multixacts(80, 80))
    result.assert_switched()
    used = int(result.stopped.controldata()["Latest checkpoint's NextMultiXactId"]) - multixact
    assert used % 2**32 in range(160, 400)
    assert rig.old.psql("SELECT count(*), sum(n) FROM t;" + multixacts(160, 40)
                        + "SELECT count(*), sum(n) FROM t", "app").split() == ["160|40", "150|50"]
    result.assert_equals_stock()
    assert_sound(rig)


@pytest.mark.slow
@pytest.mark.parametrize("pair", [None, (13, 16), (17, 19)], ids=str)
def test_status_is_truncated_after_staging(make_rig: MakeRig, pair: tuple[int, int] | None) -> None:
    """The stage's frozen XIDs and multixacts then lie in segments that are gone."""
    xid = 5 * XIDS_PER_SEGMENT
    rig = advanced_rig(make_rig, pair, xid=xid - 2000, multixact=2 * MULTIXACTS_PER_SEGMENT - 60,
                       offset=2 * MEMBERS_PER_SEGMENT - 120)
    rig.old.psql(multixacts(0, 20), "app")
    allow = "ALTER DATABASE template0 ALLOW_CONNECTIONS"
    result = cut_over(rig, f"{multixacts(20, 80)} {use_xids_until(xid + 500)} {allow} true;\n"
                           f"{FREEZE_ALL} {allow} false; {multixacts(100, 20)}")
    result.assert_switched()
    assert not (result.stopped.data / "pg_xact/0004").exists()
    assert not (result.stopped.data / "pg_multixact/offsets/0001").exists()
    result.assert_equals_stock()
    assert_sound(rig)
