"""Every upgrade is compared with the old cluster before any file is transferred."""

import os
import re
from pathlib import Path

import pytest

from bindir import quote
from harness import majors
from harness.cluster import Cluster, discard
from harness.process import hand_over
from harness.sources import Source
from harness.store import Store
from rig import (ORDERS, SAMPLE, MakeRig, Rig, Server, assert_replayed, assert_rows, own_lines,
                 slow)

FACTS = Source("facts", r"""
    \set location :tablespace_dir
    CREATE TABLESPACE faraway LOCATION :'location';
    CREATE ROLE keeper;
    CREATE TABLE plain_table (plain_column integer);
    CREATE TABLE placed_table (x int) TABLESPACE faraway;
    CREATE TABLE toasted_table (x text);
    CREATE TABLE reshaped_table (x int, gone int, y int);
    INSERT INTO reshaped_table VALUES (1, 2, 3);
    ALTER TABLE reshaped_table DROP gone, ADD late int DEFAULT 4711;
    CREATE TYPE mood AS ENUM ('low', 'high');
    CREATE TABLE ancestor (x int);
    CREATE TABLE heir () INHERITS (ancestor);
    CREATE TABLE whole (x int NOT NULL) PARTITION BY LIST (x);
    CREATE TABLE piece PARTITION OF whole FOR VALUES IN (1);
    CREATE INDEX whole_index ON whole (x);
    CREATE SEQUENCE counter;
    SELECT setval('counter', 8150);
    SELECT lo_from_bytea(424242, 'content');
    GRANT SELECT ON LARGE OBJECT 424242 TO keeper;
    CREATE TABLE referenced (x int PRIMARY KEY);
    CREATE TABLE referring (x int CONSTRAINT the_key REFERENCES referenced);
    CREATE FUNCTION lonely() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE POLICY secrecy ON plain_table USING (true);
    CREATE TRIGGER watcher BEFORE UPDATE ON plain_table
        FOR EACH ROW EXECUTE PROCEDURE suppress_redundant_updates_trigger();
""")

# Within one entry, which holds no zero byte.
SAME = r"[^\x00]*?"


def setter(function: str, name: str) -> tuple[str, str]:
    """Puts a 9 before the number that the entry of `name` passes to a binary-upgrade function."""
    return rf"""(set_next_{function}\(')(?={SAME}CREATE \w+ "public"."{name}")""", r"\g<1>9"


def frozen(name: str, column: str) -> tuple[str, str]:
    return rf"""(CREATE TABLE "public"."{name}"{SAME}{column} = ')\d+""", r"\g<1>55"


def without(statement: str) -> tuple[str, str]:
    return rf"{statement}{SAME};", "SELECT;"


def lost_trigger(table: str) -> tuple[str, str]:
    return (rf'ADD CONSTRAINT "the_key"{SAME};',
            r"\g<0> DELETE FROM pg_trigger WHERE oid = (SELECT min(oid) FROM pg_trigger"
            f" WHERE tgrelid = 'public.{table}'::regclass);")


# What the message must name, as a pattern, and the edit of the archive.
DAMAGE = {
    "relation_oid": ("plain_table", setter("heap_pg_class_oid", "plain_table")),
    "file_number": ("plain_table", setter("heap_relfilenode", "plain_table")),
    "tablespace": ("placed_table", (r"(?<=\0)faraway", "")),
    "toast_link": ("toasted_table|pg_toast_", setter("toast_pg_class_oid", "toasted_table")),
    "frozen_xid": ("plain_table", frozen("plain_table", "relfrozenxid")),
    "column_type": ("plain_table", ('"plain_column" integer', '"plain_column" bigint')),
    "dropped_column": ("reshaped_table", (r"(attlen = |dropped\.2\.+', )4", r"\g<1>8")),
    "missing_value": ("reshaped_table", (r"\{4711\}", "{4712}")),
    "type_oid": ("mood", setter("pg_type_oid", "mood")),
    "enum_oid": ("mood", (r"set_next_pg_enum_oid\('", r"\g<0>9")),
    "inheritance": ("heir", without('ALTER TABLE ONLY "public"."heir" INHERIT')),
    "index_validity": ("whole_index", (
        rf'ALTER INDEX "public"."whole_index" ATTACH{SAME};',
        r"\g<0> UPDATE pg_index SET indisvalid = false"
        " WHERE indexrelid = 'public.whole_index'::regclass;")),
    "partition_not_null": ("whole.x", (rf'(CREATE TABLE "public"."whole"{SAME}) NOT NULL', r"\1")),
    "sequence_value": ("counter", ("8150, true", "8149, true")),
    "large_object": ("424242|large object", without("GRANT SELECT ON LARGE OBJECT")),
    "foreign_key_trigger": ("the_key|referenced", lost_trigger("referenced")),
    "function_count": ("lonely|function|pg_proc", (
        rf'CREATE FUNCTION "public"."lonely"{SAME};',
        r"\g<0> CREATE FUNCTION public.lonely(int) RETURNS int LANGUAGE sql AS 'SELECT 1';")),
    "minimum_multixact": ("plain_table", frozen("plain_table", "relminmxid")),
    "toast_file_number": ("toasted_table|pg_toast_", setter("toast_relfilenode", "toasted_table")),
    "toast_frozen_xid": ("toasted_table|pg_toast_", (
        rf"""(CREATE TABLE "public"."toasted_table"{SAME}toast's{SAME}relfrozenxid = ')\d+""",
        r"\g<1>55")),
    "database_frozen_xid": ("app", (r"(datfrozenxid = ')\d+", r"\g<1>55")),
    "column_order": ("reshaped_table", (rf'"x"( integer,\n{SAME}dropped{SAME})"y"', r'"y"\1"x"')),
    "array_type_oid": ("mood", setter("array_pg_type_oid", "mood")),
    "enum_order": ("mood", (
        "ADD VALUE 'high';",
        r"\g<0> UPDATE pg_enum SET enumsortorder = 0 WHERE enumlabel = 'high';")),
    "index_attachment": ("whole_index|piece_x_idx", without('ALTER INDEX "public"."whole_index"')),
    "sequence_called": ("counter", ("8150, true", "8150, false")),
    "large_object_owner": ("424242|large object", (
        rf"GRANT SELECT ON LARGE OBJECT{SAME};",
        r"\g<0> ALTER LARGE OBJECT 424242 OWNER TO keeper;")),
    "referring_trigger": ("the_key|referring", lost_trigger("referring")),
    "policy_count": ("secrecy|polic", without("CREATE POLICY")),
    "trigger_count": ("watcher|trigger", without("CREATE TRIGGER")),
}

SEGMENT_BYTES = 256 << 10
XIDS_PER_SEGMENT = 1 << 20
MULTIXACTS_PER_SEGMENT = 1 << 16


def assert_nothing_transferred(rig: Rig) -> None:
    assert "Linking user relation files" not in rig.upgrade.output()
    assert (rig.old.data / "global/pg_control").exists()


def test_objects_made_in_single_user_mode_pass(make_rig: MakeRig, store: Store) -> None:
    """Right after initdb they get OIDs below 16384, and are dumped all the same."""
    rig = make_rig()
    discard(rig.old.root)
    store.empty(rig.old.major).copy(rig.old.root)
    rig.old.command("postgres", "--single", "-D", rig.old.data, "postgres").run(
        "CREATE FUNCTION public.early() RETURNS int LANGUAGE sql AS 'SELECT 1'\n")
    assert_replayed(rig.run())


def test_undamaged_facts_pass(make_rig: MakeRig) -> None:
    assert_replayed(make_rig(FACTS).run())


def test_each_damage_is_found(make_rig: MakeRig) -> None:
    """Each in a database of its own. As warnings, so that one upgrade shows them all."""
    rig = make_rig(FACTS, ["--link", "--verify=warn"])
    # From 19 on, the archive has no GRANT on a large object that could be edited.
    databases = {f"app{number:02}": name for number, name in enumerate(DAMAGE)
                 if rig.new.major.number < 19 or not name.startswith("large_object")}
    with rig.old.running():
        rig.old.psql("".join(f"CREATE DATABASE {each} TEMPLATE app;" for each in databases))
    for database, name in databases.items():
        rig.bin.edit_dump(database, *DAMAGE[name][1])
    # pg_upgrade goes on, and then stops by itself at the changed OID.
    warnings = rig.run(check=False).report["warnings"]
    assert {each["database"] for each in warnings} == databases.keys()
    for database, name in databases.items():
        first = next(each["message"] for each in warnings if each["database"] == database)
        assert "does not match the old cluster" in first, name
        assert re.search(DAMAGE[name][0], first), name


# A changed value, a missing row, an extra row, and a broken invariant.
FATAL = ("file_number", "inheritance", "function_count", "foreign_key_trigger")


@pytest.mark.parametrize("name", [name if name in FATAL else slow(name) for name in DAMAGE])
def test_damage_fails_the_upgrade(make_rig: MakeRig, name: str) -> None:
    named, change = DAMAGE[name]
    rig = make_rig(FACTS, ["--link"])
    rig.bin.edit_dump("app", *change)
    outcome = rig.run(check=False)
    rig.assert_failed_safely(outcome)
    assert "does not match the old cluster" in own_lines(outcome.output)
    assert re.search(named, own_lines(outcome.output))
    assert_nothing_transferred(rig)


@ORDERS
def test_write_to_the_old_server_fails_the_upgrade(make_rig: MakeRig, order: list[str]) -> None:
    """-b does not make a server read-only, and pg_upgrade has read the counters by then."""
    rig = make_rig(args=["--link", *order])
    running, gate = rig.start_until("dump")
    Server.of(rig.old).psql("INSERT INTO hook VALUES (1)", "app")
    gate.open()
    outcome = running.wait(check=False, timeout=60)
    rig.assert_failed_safely(outcome)
    assert "background worker" in own_lines(outcome.output)
    assert_nothing_transferred(rig)


def test_no_user_table_is_read(make_rig: MakeRig) -> None:
    """Reading sets hint bits and prunes pages, which can use up transaction IDs and WAL."""
    rig = make_rig()
    with rig.old.running():
        rig.old.psql("UPDATE items SET label = label", "app")
        path = rig.old.data / rig.old.psql("SELECT pg_relation_filepath('items')", "app")
    before = path.read_bytes()
    assert_replayed(rig.run())
    assert path.read_bytes() == before


def add_segments(folder: Path, last: int) -> None:
    for number in range(last + 1):
        path = folder / f"{number:04X}"
        path.touch(0o600)
        os.truncate(hand_over(path), SEGMENT_BYTES)


@pytest.fixture
def aged(store: Store, make_rig: MakeRig) -> Rig:
    """Only the database called other still needs the first segments of pg_xact."""
    old = majors.default_pair()[0]

    def build(root: Path) -> None:
        cluster = store.old(SAMPLE, old).copy(root)
        with cluster.running():
            # Never read afterwards, so the rows have no hint bits.
            cluster.psql("UPDATE items SET label = label", "other")
            cluster.psql("""
                CREATE TABLE whole (x int REFERENCES items) PARTITION BY LIST (x);
                SELECT format('CREATE TABLE p%s PARTITION OF whole FOR VALUES IN (%1$s)', i)
                FROM generate_series(1, 120) i \\gexec""", "app")
        add_segments(cluster.data / "pg_xact", 3)
        add_segments(cluster.data / "pg_multixact/offsets", 2)
        cluster.command("pg_resetwal", "-x", str(3 * XIDS_PER_SEGMENT + 10),
                        "-m", f"{2 * MULTIXACTS_PER_SEGMENT + 10},1", cluster.data).run()
        with cluster.running():
            cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
            for database in ("app", "postgres", "template0", "template1"):
                cluster.psql("VACUUM FREEZE", database)
            cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")

    rig = make_rig(args=["--link"], jobs=1)
    discard(rig.old.root)
    Cluster.at(old, store.once("aged", build)).copy(rig.old.root)
    return rig


def test_transaction_status_of_the_oldest_database_survives(aged: Rig) -> None:
    """Until that database exists in the new cluster, any VACUUM there would truncate pg_xact."""
    aged.add("--retain", "-O", "-c log_statement=all")
    assert_replayed(aged.run())
    assert sorted(os.listdir(aged.new.data / "pg_xact")) == ["0000", "0001", "0002", "0003"]
    log = aged.upgrade.logs()["pg_upgrade_server.log"]
    restore = log[log.index('CREATE DATABASE "template1"'):]
    assert not re.search(r"(: |;|\t)\s*VACUUM\b", restore, re.IGNORECASE)
    assert_rows(aged.new)


@pytest.mark.parametrize("segment", ["pg_xact/0001", "pg_multixact/offsets/0001"])
def test_lost_status_file_fails_the_upgrade(aged: Rig, segment: str) -> None:
    aged.bin.after("psql", f"rm {quote(aged.new.data / segment)}")
    outcome = aged.run(check=False)
    aged.assert_failed_safely(outcome)
    assert segment.partition("/")[0] in own_lines(outcome.output)
    assert "0001" in own_lines(outcome.output)
    assert_nothing_transferred(aged)
