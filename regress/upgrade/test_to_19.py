"""What is different when the new major is 19."""

from dataclasses import dataclass

import pytest

from bindir import quote
from harness import majors
from harness.cluster import Cluster
from harness.process import Command
from harness.sources import DATABASE, Source
from harness.store import Store
from restoring import new_server
from rig import MakeRig, assert_replayed, own_lines, slow
from staging import assert_switched, staged, use_stage

STATISTICS = r"""
    CREATE TABLE t (a int, b text, c float8, d int[], e int4range);
    CREATE TABLE child (LIKE t);
    INSERT INTO t SELECT i % 9, CASE WHEN i % 3 > 0 THEN E'"q\\,''\n' || i % 3 END, i % 7 / 3.0,
        ARRAY[i % 4, i % 5], int4range(i, i + i % 3) FROM generate_series(1, 300) i;
    INSERT INTO child SELECT * FROM t WHERE a < 3;
    CREATE SCHEMA "odd ""name";
    CREATE STATISTICS "odd ""name".every ON a, b, c FROM t;
    CREATE STATISTICS counts (ndistinct) ON a, c FROM t;
    CREATE TABLE unrelated AS SELECT i % 2 a, i % 3 b FROM generate_series(1, 60) i;
    CREATE STATISTICS no_dependency (dependencies) ON a, b FROM unrelated;
    SELECT current_setting('server_version_num')::int >= 140000 AS v14 \gset
    \if :v14
        ALTER TABLE child INHERIT t;
        CREATE STATISTICS expressions ON a, (b || 'x'), (d || 1), (c * 2), (e * e) FROM t;
        CREATE STATISTICS one_expression ON (a + 1) FROM t;
    \endif
    ANALYZE;
    CREATE STATISTICS never_analyzed ON b, c FROM t;
"""

OBJECTS = Source("objects", """
    CREATE ROLE keeper; CREATE ROLE reader;
    SELECT lo_from_bytea(9000 + i, 'early') FROM generate_series(1, 4) i;
    ALTER LARGE OBJECT 9001 OWNER TO keeper; GRANT SELECT ON LARGE OBJECT 9002 TO reader;
    COMMENT ON LARGE OBJECT 9003 IS 'early';
""")

OF_19 = Source("of_19", """
    CREATE TABLE kept (id serial PRIMARY KEY); CREATE TABLE hidden (id int NOT NULL);
    CREATE PUBLICATION numbers FOR ALL SEQUENCES;
    CREATE PUBLICATION most FOR ALL TABLES EXCEPT (TABLE hidden);
    ALTER TABLE kept ADD CONSTRAINT positive CHECK (id > 0) NOT ENFORCED;
    ALTER TABLE kept ALTER CONSTRAINT positive ENFORCED;
    CREATE TABLE wide (id oid8, home regdatabase);
    INSERT INTO wide VALUES ('5000000000', 'app');
    CREATE EXTENSION postgres_fdw;
    CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '/nonexistent');
    CREATE USER MAPPING FOR postgres SERVER far;
    CREATE SUBSCRIPTION feed SERVER far PUBLICATION most WITH (connect = false);
""")


@dataclass(frozen=True, kw_only=True)
class Locked(Source):
    """Its rows are locked or updated under multixacts, whose numbers begin at `first`."""

    first: int

    def fill(self, cluster: Cluster) -> None:
        with cluster.running():
            cluster.command("vacuumdb", "--all", "--freeze").run()
        for segment in f"offsets/{self.first >> 16:04X}", f"members/{self.first // 52352:04X}":
            Command(["truncate", "--size=256K", cluster.data / "pg_multixact" / segment],
                    cluster.root).run()
        cluster.command("pg_resetwal", "-m", f"{self.first},{self.first}", "-O", str(self.first),
                        cluster.data).run()
        with cluster.running():
            cluster.psql(f"UPDATE pg_database SET datminmxid = '{self.first}', datallowconn = true")
            for database in cluster.databases():
                cluster.psql(f"UPDATE pg_class SET relminmxid = '{self.first}'"
                             " WHERE relkind IN ('r', 't')", database)
            cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
        super().fill(cluster)


def locked(first: int) -> Locked:
    actions = ["UPDATE t SET n = 1 WHERE id = {0}; COMMIT", "DELETE FROM t WHERE id = {0}; COMMIT",
               "UPDATE t SET n = 2 WHERE id = {0}; ROLLBACK",
               "SELECT FROM t WHERE id = {0} FOR NO KEY UPDATE; COMMIT"]
    script = """CREATE TABLE t (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = off);
                INSERT INTO t SELECT i, 0 FROM generate_series(0, 99) i;"""
    for i in range(100):
        script += (f"BEGIN; SELECT FROM t WHERE id = {i} FOR SHARE; SAVEPOINT s;"
                   f" {actions[i % 4].format(i)};\n")
    return Locked(f"locked-{first}", script, analyze=False, first=first)


def to_19(old: int) -> tuple[majors.Major, majors.Major]:
    return majors.find(old), majors.find(19)


@pytest.mark.parametrize("old, args", [
    slow(10, []), slow(13, []), slow(14, []), (15, []), slow(18, []), slow(19, []),
    slow(17, ["--no-shortcuts"])])
def test_extended_statistics(make_rig: MakeRig, old: int, args: list[str]) -> None:
    rig = make_rig(Source("extended", STATISTICS, analyze=False), args, pair=to_19(old))
    assert_replayed(rig.run())
    rig.assert_equals_stock()
    dump = rig.store.stock_snapshot(rig.source, *to_19(old))[DATABASE, "dump"]
    assert any("'n_distinct', '[" in line for line in dump.lines)


@pytest.mark.parametrize("first", [slow(70_000), 2**32 - 40], ids=["plain", "wraparound"])
def test_rows_under_multixacts(make_rig: MakeRig, first: int) -> None:
    rig = make_rig(locked(first), pair=to_19(17))
    assert int(rig.old.controldata()["Latest checkpoint's NextMultiXactId"]) in range(
        (first + 100) % 2**32, (first + 300) % 2**32)
    assert_replayed(rig.run())
    rig.assert_equals_stock()
    with rig.new.running():
        assert rig.new.psql("SELECT count(*), sum(n) FROM t", DATABASE) == "75|25"


def test_lost_multixacts_fail_the_upgrade(make_rig: MakeRig) -> None:
    rig = make_rig(locked(2**32 - 40), pair=to_19(17))
    rig.bin.after("psql", f"rm {quote(rig.new.data / 'pg_multixact/offsets/1FFFF')}")
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert "offsets/1FFFF\" is missing" in own_lines(outcome.output)


@pytest.mark.parametrize("switches", [False, slow(True)], ids=["reuse", "switch"])
@pytest.mark.parametrize("old", [slow(15), 17])
def test_large_objects_after_staging(store: Store, make_rig: MakeRig, old: int,
                                     switches: bool) -> None:
    """From 16 on their metadata comes as files, whose numbers VACUUM FULL changes."""
    traffic = """
        SELECT lo_unlink(9001), lo_from_bytea(9005, 'late');
        ALTER LARGE OBJECT 9005 OWNER TO reader;"""
    if not switches:
        traffic += "COMMENT ON LARGE OBJECT 9003 IS 'late'; VACUUM FULL pg_largeobject_metadata"
    rig = make_rig(staged(store, OBJECTS, traffic, new=majors.find(19)), pair=to_19(old))
    use_stage(rig)
    assert_switched(rig.run(), switches)
    rig.assert_equals_stock(leeway="earlier")


@pytest.mark.parametrize("old", [15, slow(17)])
def test_large_objects_through_wrap_directories(make_rig: MakeRig, old: int) -> None:
    rig = make_rig(OBJECTS, tool="wrap", pair=to_19(old))
    rig.run()
    rig.assert_equals_stock()


def test_objects_of_19(make_rig: MakeRig) -> None:
    rig = make_rig(OF_19, ["--swap"], pair=to_19(19))
    assert_replayed(rig.run())
    rig.assert_equals_stock("--swap")


def test_restore_of_its_archive(store: Store) -> None:
    with new_server(store, major=19) as server:
        archive = server.archive_of(STATISTICS + "SELECT lo_from_bytea(9001, 'a');", "--statistics")
        server.compare(archive)
        server.compare(archive, "--schema-only")
        plan = Command([store.pg_hoist(), "plan", archive], server.cluster.root).run()
        assert "EXTENDED STATISTICS DATA" in plan.stdout
