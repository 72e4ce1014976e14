"""The comparison must notice each class of damage. These tests use stock pg_upgrade only."""

from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster
from harness.diff import describe, differing
from harness.health import check_health, verify
from harness.process import HarnessError
from harness.snapshot import Snapshot, inspecting, read_contents
from harness.sources import Source
from harness.store import Store

SOURCE = Source("oracle", """
    CREATE ROLE reader;
    CREATE TYPE mood AS ENUM ('low', 'high');
    CREATE TABLE a (id serial PRIMARY KEY, gone int, v text DEFAULT 'x' CHECK (v <> ''));
    INSERT INTO a (v) SELECT 'v' || i % 3 FROM generate_series(1, 20) i;
    ALTER TABLE a DROP gone, ADD late int DEFAULT 7;
    CREATE TABLE b (x int REFERENCES a, y int REFERENCES a);
    CREATE TABLE heir () INHERITS (a);
    CREATE TABLE p (k int REFERENCES a) PARTITION BY LIST (k);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    GRANT SELECT ON a TO reader;
    COMMENT ON TABLE a IS 'first';
    SELECT lo_from_bytea(100, 'content');
""")

# A name, the section that must differ, and the damage.
DAMAGE = [
    ("definition", "dump", "ALTER TABLE b ALTER x SET STATISTICS 5"),
    ("role", "pg_authid", "ALTER ROLE reader LOGIN"),
    ("database", "pg_database", "UPDATE pg_database SET datfrozenxid = '3' WHERE datname = 'app'"),
    ("frozen xid", "pg_class", "UPDATE pg_class SET relfrozenxid = '3' WHERE relname = 'b'"),
    ("size", "pg_class", "UPDATE pg_class SET reltuples = 99 WHERE relname = 'b'"),
    ("flag", "pg_class", "UPDATE pg_class SET relhassubclass = true WHERE relname = 'b'"),
    ("privilege", "pg_class", "REVOKE SELECT ON a FROM reader"),
    ("inherited column", "pg_attribute",
     "UPDATE pg_attribute SET attinhcount = 2 WHERE attrelid = 'heir'::regclass AND attname = 'v'"),
    ("dropped column", "pg_attribute", "UPDATE pg_attribute SET attalign = 'd' WHERE attisdropped"),
    ("missing value", "pg_attribute",
     "UPDATE pg_attribute SET atthasmissing = false, attmissingval = NULL WHERE attname = 'late'"),
    ("type", "pg_type", "UPDATE pg_type SET typname = '__a' WHERE typname = '_a'"),
    ("enum", "pg_enum", "UPDATE pg_enum SET enumsortorder = 9 WHERE enumlabel = 'high'"),
    ("index", "pg_index", "UPDATE pg_index SET indcheckxmin = true WHERE indrelid = 'a'::regclass"),
    ("dependency", "pg_depend",
     "DELETE FROM pg_depend WHERE objid = (SELECT min(oid) FROM pg_trigger)"
     " AND classid = 'pg_trigger'::regclass"),
    ("shared dependency", "pg_shdepend", "DELETE FROM pg_shdepend WHERE objid = 'a'::regclass"),
    ("initial privilege", "pg_init_privs",
     "DELETE FROM pg_init_privs WHERE objoid = 'pg_am'::regclass"),
    ("inheritance", "pg_inherits", "UPDATE pg_inherits SET inhseqno = 2"),
    ("constraint", "pg_constraint",
     "UPDATE pg_constraint SET conparentid = 0 WHERE conrelid = 'p1'::regclass"),
    ("internal trigger", "pg_trigger", "UPDATE pg_trigger SET tgparentid = 0"),
    ("firing order", "trigger order",
     "ALTER TABLE b DROP CONSTRAINT b_x_fkey, ADD FOREIGN KEY (x) REFERENCES a"),
    ("default", "pg_attrdef", "ALTER TABLE heir ALTER v SET DEFAULT 'y'"),
    ("partitioning", "pg_partitioned_table",
     "UPDATE pg_partitioned_table SET partdefid = 'p1'::regclass"),
    ("statistics", "pg_statistic", "UPDATE a SET v = 'same'; ANALYZE a"),
    ("large object owner", "pg_largeobject_metadata", "ALTER LARGE OBJECT 100 OWNER TO reader"),
    ("large object content", "pg_largeobject", "SELECT lo_put(100, 0, 'C')"),
    ("sequence", "sequences", "SELECT nextval('a_id_seq')"),
    ("comment", "pg_description", "COMMENT ON TABLE a IS 'second'"),
    ("row", "rows", "UPDATE a SET v = 'other' WHERE id = 20"),
]


@pytest.fixture
def expected(store: Store) -> Snapshot:
    return store.stock_snapshot(SOURCE, *majors.default_pair())


@pytest.fixture
def upgraded(store: Store, workdir: Path) -> Cluster:
    """A private copy of a second stock upgrade, made with other options than the first."""
    old, new = majors.default_pair()
    root = store.once("oracle",
                      lambda root: store.prepare(SOURCE, old, new, root, "stock", jobs=4).run())
    return Cluster.at(new, root / "new").copy(workdir)


def test_two_stock_upgrades_agree(upgraded: Cluster, expected: Snapshot) -> None:
    verify(upgraded, expected)


def test_analyzed_catalogs_are_no_difference(upgraded: Cluster, expected: Snapshot) -> None:
    with upgraded.running():
        upgraded.psql("ANALYZE pg_class, pg_attribute, pg_depend", "app")
        actual = read_contents(upgraded)
    assert describe({key: expected[key] for key in actual}, actual) == ""


@pytest.mark.parametrize("section, sql", [pytest.param(section, sql, id=name.replace(" ", "_"))
                                          for name, section, sql in DAMAGE])
def test_damage_is_seen(upgraded: Cluster, expected: Snapshot, section: str, sql: str) -> None:
    with inspecting(upgraded):
        upgraded.psql(sql, "app")
        actual = read_contents(upgraded, ["app"])
    expected = {key: expected[key] for key in actual}
    assert section in {name for _, name in differing(expected, actual)}
    assert f"{section} of " in describe(expected, actual)


def test_raised_setting_is_seen(upgraded: Cluster, expected: Snapshot) -> None:
    with upgraded.running({"max_locks_per_transaction": 999}):
        pass
    with pytest.raises(HarnessError, match=r"max_locks_per_xact setting: value -64 \+999"):
        verify(upgraded, expected)


def test_frozen_xid_in_the_future_is_seen(upgraded: Cluster, expected: Snapshot) -> None:
    with upgraded.running():
        upgraded.psql("UPDATE pg_class SET relfrozenxid = '1000000' WHERE relname = 'pg_type';"
                      "CREATE TYPE unfrozen AS ENUM ()", "app")
        with pytest.raises(HarnessError, match="pg_amcheck:\n.*pg_type"):
            check_health(upgraded, expected)


def test_catalog_row_missing_from_an_index_is_seen(upgraded: Cluster, expected: Snapshot) -> None:
    ready = "UPDATE pg_index SET indisready = {} WHERE indexrelid = '{}'::regclass"
    index = "pg_description_o_c_o_index"
    with upgraded.running():
        # A session for each step, since a catalog's indexes are cached until it ends.
        for sql in (ready.format(False, index), "COMMENT ON TABLE b IS 'unindexed'",
                    ready.format(True, index)):
            upgraded.psql(sql, "app")
        with pytest.raises(HarnessError, match="lacks matching index tuple"):
            check_health(upgraded, expected)
