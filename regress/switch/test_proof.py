"""The proof can fail, and what was changed in the last moment then arrives."""

import re
from pathlib import Path

import pytest

from cutting import PSQL, cutover_rig, serving
from following import stopped_standby
from harness import majors
from harness.cluster import Cluster, discard
from harness.store import Store
from harness.upgrade import Upgrade
from rig import SAMPLE, MakeRig, Rig, assert_rows, last_lines, slow, wait_until
from staging import Rehearsal, stage_of, staged, use_stage
from switching import Session, assemblies, cut_over, linked_files

CATALOGS = ("SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace"
            " AND relkind = 'r' ORDER BY 1")

# A stage's statistics may be out of date. Large objects are taken from the stopped cluster.
NOT_PROVEN = {"pg_statistic", "pg_statistic_ext_data", "pg_largeobject", "pg_largeobject_metadata"}

# Unlike any DDL, this changes a single catalog: it removes a row, or adds one if there is none.
ONE_ROW = r"""
    SELECT CASE WHEN EXISTS (TABLE {0})
        THEN 'DELETE FROM {0} WHERE ctid = (SELECT ctid FROM {0} ORDER BY ctid DESC LIMIT 1)'
        ELSE 'INSERT INTO {0} VALUES (' || string_agg(CASE
            WHEN NOT attnotnull THEN 'NULL' WHEN atttypid = 'pg_lsn'::regtype THEN '''0/0'''
            WHEN atttypid = 'pg_node_tree'::regtype THEN '(SELECT ev_qual FROM pg_rewrite LIMIT 1)'
            WHEN format_type(atttypid, NULL) ~ '\[' THEN '''{{}}''' ELSE '''0''' END,
            ', ' ORDER BY attnum) || ')' END
    FROM pg_attribute WHERE attrelid = '{0}'::regclass AND attnum > 0 \gexec
"""

# The catalogs of which only some columns count, each with a row that nothing needs.
SIFTED = {"pg_class": "relname = 'hook'", "pg_index": "indrelid = 'items'::regclass",
          "pg_database": "datname = 'other'", "pg_namespace": "nspname = 'public'"}
UNPROVEN_COLUMNS = {
    "relfilenode", "relfrozenxid", "relminmxid", "datfrozenxid", "datminmxid", "datconnlimit",
    "relpages", "reltuples", "relallvisible", "relallfrozen", "relhasindex", "relhaspkey",
    "relhasrules", "relhassubclass", "relhastriggers", "indcheckxmin"}
OTHER_VALUES = """
    SELECT attname, CASE atttypid::regtype::text
        WHEN 'boolean' THEN 'NOT ' || attname WHEN 'oid' THEN attname || '::bigint + 1'
        WHEN 'smallint' THEN attname || ' + 1' WHEN 'integer' THEN attname || ' + 1'
        WHEN 'aclitem[]' THEN '''{{}}''' WHEN 'text[]' THEN '''{{fillfactor=50}}'''
        WHEN 'pg_node_tree' THEN '(SELECT ev_qual FROM pg_rewrite LIMIT 1)'
        WHEN 'int2vector' THEN '''2''' WHEN 'oidvector' THEN '''2''' ELSE '''z''' END
    FROM pg_attribute WHERE attrelid = '{0}'::regclass AND attnum > 0 AND attname <> 'oid'
"""

# This gives every catalog a change that pg_upgrade carries over.
EVERY_CATALOG = r"""
    CREATE ROLE reader; CREATE ROLE member IN ROLE reader; COMMENT ON ROLE reader IS 'late';
    ALTER ROLE member SET work_mem = '9MB'; GRANT CREATE ON DATABASE app TO reader;
    GRANT CREATE ON TABLESPACE pg_default TO reader; GRANT SET ON PARAMETER work_mem TO reader;
    CREATE SCHEMA late; ALTER DEFAULT PRIVILEGES IN SCHEMA late GRANT SELECT ON TABLES TO reader;
    CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE span AS RANGE (subtype = text);
    CREATE TABLE parts (id serial PRIMARY KEY, item int REFERENCES items) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts (item) VALUES (1);
    CREATE VIEW labels AS SELECT label FROM items; CREATE POLICY few ON hook USING (item < 9);
    CREATE STATISTICS pairs ON id, label FROM items; ANALYZE items;
    CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int);
    CREATE CAST (mood AS int) WITH INOUT; CREATE COLLATION plain FROM "C";
    CREATE CONVERSION latin FOR 'LATIN1' TO 'UTF8' FROM iso8859_1_to_utf8;
    CREATE ACCESS METHOD pile TYPE TABLE HANDLER heap_tableam_handler;
    CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq);
    CREATE OPERATOR CLASS same FOR TYPE int USING hash AS OPERATOR 1 ===, FUNCTION 1 hashint4(int);
    CREATE FUNCTION speak() RETURNS language_handler LANGUAGE c
        AS '$libdir/plpgsql', 'plpgsql_call_handler';
    CREATE LANGUAGE dialect HANDLER speak;
    CREATE TRANSFORM FOR int LANGUAGE dialect (TO SQL WITH FUNCTION int4recv(internal));
    CREATE TEXT SEARCH PARSER words (start = prsd_start, gettoken = prsd_nexttoken, end = prsd_end,
                                     lextypes = prsd_lextype);
    CREATE TEXT SEARCH TEMPLATE simply (lexize = dsimple_lexize);
    CREATE TEXT SEARCH DICTIONARY terms (template = simply);
    CREATE TEXT SEARCH CONFIGURATION search (copy = english);
    CREATE EXTENSION pg_buffercache;
    CREATE FOREIGN DATA WRAPPER wrapper; CREATE SERVER far FOREIGN DATA WRAPPER wrapper;
    CREATE USER MAPPING FOR reader SERVER far; CREATE FOREIGN TABLE remote (id int) SERVER far;
    CREATE PUBLICATION some_tables FOR TABLE items;
    CREATE PUBLICATION a_schema FOR TABLES IN SCHEMA late;
    CREATE SUBSCRIPTION feed CONNECTION 'host=/nonexistent' PUBLICATION news WITH (connect = false);
    SELECT lo_from_bytea(9000, 'late'); GRANT SELECT ON LARGE OBJECT 9000 TO reader;
    CREATE FUNCTION noted() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
    CREATE EVENT TRIGGER noted ON table_rewrite EXECUTE FUNCTION noted();
"""

# No label provider is installed, and a subscription has tables only with a publisher.
WITHOUT_DDL = {"pg_seclabel", "pg_shseclabel", "pg_subscription_rel"}


def changed_rig(store: Store, make_rig: MakeRig, change: str, root: str = "",
                pair: tuple[majors.Major, majors.Major] | None = None) -> Rig:
    rig = make_rig(staged(store, SAMPLE, new=pair and pair[1]), ["--link"], root=root, pair=pair)
    use_stage(rig)
    with rig.old.running():
        rig.old.psql(change, "app")
    return rig


def verdict(rig: Rig) -> str | None:
    """Why the upgrade does not switch. It is stopped as soon as it has said so."""
    running = rig.start()

    def reason() -> "re.Match[str] | None":
        return re.search(r"pg_upgrade has to run, because (.*)\n", rig.upgrade.output())

    wait_until(lambda: running.process.poll() is not None or reason(), "the proof", 120)
    rig.close()
    found = reason()
    assert found or rig.upgrade.report()["switched"], rig.upgrade.output()
    discard(rig.root)
    return found[1] if found else None


def ask_sample(store: Store, workdir: Path, major: majors.Major, *queries: str) -> list[str]:
    with store.old(SAMPLE, major).copy(workdir / "asked").running() as cluster:
        return [cluster.psql(query, "app") for query in queries]


def unnoticed(store: Store, make_rig: MakeRig, pair: tuple[majors.Major, majors.Major],
              changes: dict[str, str]) -> set[str]:
    """The names of the changes after which the upgrade switches. Each has a cluster of its own."""
    verdicts = {name: verdict(changed_rig(store, make_rig, change, str(number), pair))
                for number, (name, change) in enumerate(changes.items())}
    assert {name: text for name, text in verdicts.items()
            if text and "changed since the stage was made" not in text} == {}
    return {name for name, text in verdicts.items() if text is None}


def test_a_row_of_some_catalogs(store: Store, make_rig: MakeRig) -> None:
    changes = {name: ONE_ROW.format(name) for name in (
        "pg_class", "pg_description", "pg_shseclabel", "pg_statistic")}
    assert unnoticed(store, make_rig, majors.default_pair(), changes) == {"pg_statistic"}


@pytest.mark.parametrize("change", [
    "VACUUM FULL pg_description; COMMENT ON TABLE hook IS 'late'",
    slow("VACUUM FULL pg_authid; ALTER ROLE postgres PASSWORD 'late'")], ids=["plain", "mapped"])
def test_rewritten_catalog(store: Store, make_rig: MakeRig, change: str) -> None:
    """The file that the stage knows has not received the change."""
    assert verdict(changed_rig(store, make_rig, change, "rewritten")) is not None


@pytest.mark.slow
@pytest.mark.parametrize("old, new", [(15, 18), (10, 17), (19, 19)])
def test_a_row_of_every_catalog(store: Store, make_rig: MakeRig, workdir: Path, old: int,
                                new: int) -> None:
    pair = majors.find(old), majors.find(new)
    names = set(ask_sample(store, workdir, pair[0], CATALOGS)[0].split())
    assert len(names) > 60
    changes = {name: ONE_ROW.format(name) for name in sorted(names - NOT_PROVEN)}
    assert unnoticed(store, make_rig, pair, {**changes, "nothing": ""}) == {"nothing"}


@pytest.mark.slow
@pytest.mark.parametrize("old, new", [(10, 17), (18, 18)])
def test_every_column_beside_those_that_are_ignored(store: Store, make_rig: MakeRig, workdir: Path,
                                                    old: int, new: int) -> None:
    pair = majors.find(old), majors.find(new)
    answers = ask_sample(store, workdir, pair[0], *map(OTHER_VALUES.format, SIFTED))
    changes = {column: f"UPDATE {catalog} SET {column} = {value} WHERE {row}"
               for (catalog, row), answer in zip(SIFTED.items(), answers)
               for column, value in (line.split("|") for line in answer.splitlines())
               if column not in UNPROVEN_COLUMNS}
    assert len(changes) > 45
    assert unnoticed(store, make_rig, pair, changes) == set()


@pytest.mark.slow
def test_changes_of_every_catalog_arrive(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--link", pair=(majors.find(17), majors.find(18)))
    names = rig.old.psql(CATALOGS).split()
    versions = "".join(f"SELECT '{name}', max(xmin::text::bigint) FROM {name};" for name in names)

    def change() -> None:
        before = set(rig.old.psql(versions, "app").split())
        rig.old.psql(EVERY_CATALOG, "app")
        same = before & set(rig.old.psql(versions, "app").split())
        assert {line.partition("|")[0] for line in same} == WITHOUT_DDL

    result = cut_over(rig, change)
    result.assert_declined("has changed")
    result.assert_equals_stock()


@pytest.mark.parametrize("change, question, answer", [
    ("ALTER ROLE postgres PASSWORD 'md5" + "a" * 32 + "'",
     "SELECT rolpassword FROM pg_authid WHERE oid = 10", "md5" + "a" * 32),
    slow("CREATE TABLE late AS SELECT 7", "TABLE late", "7"),
    slow("SAVEPOINT s; COMMENT ON TABLE hook IS NULL; RELEASE s",
         "SELECT obj_description('hook'::regclass) IS NULL", "t")],
    ids=["password", "table", "deletion"])
def test_commit_after_the_last_catch_up(make_rig: MakeRig, change: str, question: str,
                                        answer: str) -> None:
    """The rows were written before the first copy, and the commit touches none of their pages."""
    rig = cutover_rig(make_rig, "--link")
    session = Session(rig.old, f"BEGIN; {change}")
    result = cut_over(rig, lambda: session.run("COMMIT"))
    result.assert_declined("has changed")
    assert rig.old.psql(question, "app") == answer
    assert assemblies(rig) == []


@pytest.mark.slow
@pytest.mark.parametrize("old", [10, 15])
def test_index_becomes_valid(make_rig: MakeRig, old: int) -> None:
    """On 10, the last step of CREATE INDEX CONCURRENTLY changes its row in place."""
    rig = cutover_rig(make_rig, "--link", pair=(majors.find(old), majors.find(18)))
    reader = Session(rig.old, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    builder = Session(rig.old, "")
    builder.send("CREATE INDEX CONCURRENTLY late ON items (label)")
    flags = "SELECT indisready, indisvalid FROM pg_index WHERE indexrelid = to_regclass('late')"
    wait_until(lambda: rig.old.psql(flags, "app") == "t|f", "the build")

    def finish() -> None:
        reader.run("COMMIT")
        builder.wait()

    result = cut_over(rig, finish)
    result.assert_declined('the schema of database "app" has changed')
    assert rig.old.psql(flags, "app") == "t|t"
    result.assert_equals_stock()


@pytest.mark.parametrize("change, message, remedy", [
    ("BEGIN; INSERT INTO hook VALUES (7); PREPARE TRANSACTION $$late$$", "prepared transaction",
     "COMMIT PREPARED 'late'"),
    slow("INSERT INTO hook VALUES (7); CREATE TABLE late (f regproc)", "reg*", "DROP TABLE late")],
    ids=["prepared", "regproc"])
def test_what_pg_upgrade_refuses(store: Store, make_rig: MakeRig, change: str, message: str,
                                 remedy: str) -> None:
    stop = '"$PG_HOIST_OLD_BINDIR/pg_ctl" stop -D "$PG_HOIST_OLD_DATADIR"'
    rig = cutover_rig(make_rig, "--link", "--no-rehearsal", "--stop-command",
                      f"{PSQL} -d app -c '{change}' && {stop}", source=staged(store, SAMPLE),
                      settings={"max_prepared_transactions": 2})
    use_stage(rig)
    outcome = rig.run(check=False)
    print(outcome.output)
    assert (outcome.status, serving(rig)) == (1, rig.old.data)
    assert outcome.report["switch_reason"] and message in last_lines(outcome.output)
    assert rig.old.psql(f"{remedy}; TABLE hook", "app") == "7"
    assert assemblies(rig) == [] and linked_files(rig.old) == []


def promote(cluster: Cluster) -> None:
    (cluster.data / "standby.signal").touch()
    with cluster.running():
        cluster.psql("SELECT pg_promote()")


def test_stage_of_another_history(store: Store, make_rig: MakeRig) -> None:
    """The first has the same rows in its catalogs, and the second the same OIDs and XIDs too."""
    rig = changed_rig(store, make_rig, "", "promoted")
    promote(rig.old)
    assert "timeline" in str(verdict(rig))

    rig = make_rig(SAMPLE, ["--link"], root="twin")
    discard(rig.old.root)
    SAMPLE.fill(Cluster.initdb(rig.old.major, rig.old.root))
    use_stage(rig, stage_of(store, staged(store, SAMPLE)))
    assert "another cluster" in str(verdict(rig))


@pytest.mark.slow
def test_stage_made_from_a_standby(make_rig: MakeRig) -> None:
    rig = make_rig(SAMPLE, ["--link"])
    with stopped_standby(rig.old, rig.root / "standby").running() as standby:
        Rehearsal(Upgrade(standby, rig.new, rig.root, "hoist", rig.upgrade.pg_hoist),
                  "--stage", rig.root / "stage").run()
    rig.add("--stage", rig.root / "stage")
    assert rig.run().report["switched"]
    rig.assert_equals_stock(leeway="earlier")


@pytest.mark.slow
def test_edited_template0_of_the_new_cluster(store: Store, make_rig: MakeRig) -> None:
    """pg_upgrade hands it on to every database."""
    rig = changed_rig(store, make_rig, "")
    with rig.new.running():
        rig.new.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
        rig.new.psql("REVOKE ALL ON FUNCTION pg_sleep FROM PUBLIC", "template0")
        rig.new.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
    assert not rig.run().report["switched"]
    with rig.new.running():
        assert rig.new.psql("SELECT has_function_privilege('public', 'pg_sleep(float8)',"
                            " 'execute')", "app") == "f"
    assert_rows(rig.new)


@pytest.mark.slow
def test_old_cluster_without_the_database_postgres(store: Store, make_rig: MakeRig) -> None:
    """pg_upgrade then keeps the new cluster's own."""
    rig = make_rig(staged(store, SAMPLE, before="DROP DATABASE postgres"), ["--link"])
    use_stage(rig)
    rig.run()
    rig.assert_equals_stock(leeway="earlier")


@pytest.mark.slow
def test_oldest_xid_is_later_than_the_rows(store: Store, make_rig: MakeRig) -> None:
    """The switch would take the control file's word that the rows are frozen."""
    rig = changed_rig(store, make_rig, "", "reset")
    next_xid = rig.old.controldata()["Latest checkpoint's NextXID"].partition(":")[2]
    rig.old.command("pg_resetwal", "-u", next_xid, rig.old.data).run()
    assert verdict(rig) is not None
