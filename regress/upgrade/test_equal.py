"""The central test: pg_hoist and stock pg_upgrade make the same cluster out of the same input."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from harness import majors
from harness.health import verify
from harness.majors import Major
from harness.sources import SHAPES, Source, fixture, shape
from harness.store import Store
from harness.upgrade import Tool
from rig import MakeRig, Server, assert_replayed, slow, wait_until

Pair = tuple[Major, Major]
Compare = Callable[..., None]

FIXTURES = ["everything", "hostile", "hazards"]

# Large enough for several batches, and for the shortcuts that wait for a number of objects.
SMALL_SHAPES = {
    "blobs": shape("blobs", 3000),
    "chunks": shape("chunks", 120),
    "events": shape("events", 120),
    "functions": shape("functions", 600),
    "policies": shape("policies", 200),
    "referenced": shape("referenced", 80),
    "views": shape("views", 300),
    "databases": shape("databases", 4),
    "hub": shape("hub", 200),
    "inherit": shape("inherit", 200),
    "linked": shape("linked", 120),
    "partitions": shape("partitions", 240),
    "serial": shape("serial", 400),
    "single": shape("single", 100),
    "skewed": shape("skewed", 300, small=3),
    "tenants": shape("tenants", 120),
    "wide": shape("wide", 2),
}


def _database(name: str, encoding: str, word: str) -> str:
    """`word` is given as SQL escapes, so that its bytes reach the server unconverted."""
    return f"""
        \\connect postgres
        CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}';
        \\connect {name}
        \\encoding {encoding}
        SELECT format($$
            CREATE SCHEMA %1$I;
            SET search_path = %1$I;
            CREATE TYPE %2$I AS ENUM (%1$L, 'plain');
            CREATE TABLE %1$I (id serial PRIMARY KEY, %1$I text NOT NULL DEFAULT %1$L, e %2$I,
                               CHECK (%1$I <> %2$L));
            CREATE INDEX ON %1$I (lower(%1$I));
            CREATE TABLE %3$I (id serial PRIMARY KEY, %3$I int NOT NULL REFERENCES %1$I);
            CREATE TABLE whole (%1$I text) PARTITION BY LIST (%1$I);
            CREATE TABLE %4$I PARTITION OF whole FOR VALUES IN (%1$L);
            CREATE VIEW %5$I AS SELECT %1$I, %1$L::text AS literal FROM %1$I;
            COMMENT ON TABLE %1$I IS %1$L;
            GRANT SELECT (%1$I) ON %1$I TO PUBLIC;
            INSERT INTO %1$I (e) SELECT %1$L FROM generate_series(1, 5);
            INSERT INTO whole VALUES (%1$L), (%1$L)$$,
            word, word || '_e', repeat(word, 30), word || '_p', word || '_v')
        FROM (VALUES (E'{word}')) AS given (word) \\gexec
    """


ENCODINGS = Source("encodings", "".join([
    _database("latin1", "LATIN1", r"gr\xfc\xdf\xff"),
    _database("euc_jp", "EUC_JP", r"\xc6\xfc\xcb\xdc\x8f\xb0\xa1"),
    # No valid text in any multibyte encoding, with lead bytes just before each kind of quote.
    _database("sql_ascii", "SQL_ASCII", r"\x80\xff\xe3\x22\xc3\x27\x95\x5c\xf0"),
]))


@pytest.fixture
def compare(store: Store, workdir: Path, tool: Tool) -> Compare:
    def run(source: Source, pair: Pair, jobs: int, args: Sequence[str] = (),
            tool: Tool = tool) -> None:
        old, new = pair
        original = store.old(source, old)
        if old.number == new.number and original.tablespace_links():
            pytest.skip("pg_upgrade cannot upgrade a major to itself when there are tablespaces")
        upgrade = store.prepare(source, old, new, workdir, tool, args, jobs)
        report = upgrade.run().report
        expected = store.stock_snapshot(source, old, new)
        verify(upgrade.new, expected)
        if "--link" not in args:
            assert upgrade.old.recorded_settings() == original.recorded_settings()
        if tool == "hoist":
            assert report["status"] == "ok"
            assert len(report["databases"]) == len({name for name, _ in expected if name})
            for database in report["databases"]:
                # A dump in a client-only encoding is the one kind that is left to pg_restore.
                path = "stock" if database["name"] == "shift_jis" else "replay"
                assert (database["path"], database["retried_batches"]) == (path, 0), database

    return run


@pytest.mark.parametrize("jobs", [slow(1), slow(2), pytest.param(8, marks=pytest.mark.sanitize)])
@pytest.mark.parametrize("name", FIXTURES)
def test_fixture(compare: Compare, name: str, jobs: int) -> None:
    compare(fixture(name), majors.default_pair(), jobs)


@pytest.mark.parametrize("name, old, new, jobs", [
    ("everything", 10, 15, 2), slow("everything", 13, 16, 8), slow("everything", 15, 17, 2),
    slow("everything", 17, 18, 1), slow("everything", 10, 18, 2),
    slow("hostile", 10, 16, 8), slow("hostile", 13, 15, 2), ("hostile", 16, 17, 1),
    slow("hazards", 14, 15, 8), slow("hazards", 15, 16, 8), slow("hazards", 13, 17, 8),
    slow("hazards", 17, 18, 8),
    slow("everything", 10, 19, 2), slow("everything", 13, 19, 8), ("everything", 15, 19, 2),
    slow("everything", 17, 19, 2), slow("everything", 18, 19, 8), slow("hostile", 17, 19, 2),
    slow("hostile", 13, 19, 2), slow("hazards", 15, 19, 8), slow("hazards", 18, 19, 8),
])
def test_fixture_across_majors(compare: Compare, name: str, old: int, new: int, jobs: int) -> None:
    compare(fixture(name, majors.find(new)), (majors.find(old), majors.find(new)), jobs)


@pytest.mark.parametrize("old, new", [
    pytest.param(15, 18, marks=pytest.mark.sanitize), slow(13, 15), slow(18, 18), slow(14, 16),
    slow(16, 17), slow(17, 18), slow(15, 19), slow(18, 19)])
def test_trees(store: Store, workdir: Path, old: int, new: int) -> None:
    """Equal to stock's, and by way of the shortcuts that the fixture is for."""
    pair = majors.find(old), majors.find(new)
    source = fixture("trees", pair[1])
    upgrade = store.prepare(source, *pair, workdir, args=["--retain", "-O", "-c log_statement=all"],
                            jobs=8)
    assert_replayed(upgrade.run())
    verify(upgrade.new, store.stock_snapshot(source, *pair))
    log = "".join(upgrade.logs().values())
    assert log.count('CREATE TRIGGER "pg_hoist order') == (4 if new >= 18 else 5)
    assert log.count("INSERT INTO pg_catalog.pg_inherits VALUES") >= 50
    assert 'ALTER TABLE ONLY "public"."sale1" ADD CONSTRAINT' in log


def test_every_shape_has_a_small_size() -> None:
    assert set(SMALL_SHAPES) == {path.stem for path in SHAPES.glob("*.sql")}


@pytest.mark.parametrize("jobs", [slow(1), slow(2), 8])
@pytest.mark.parametrize("name", [
    name if name in ("blobs", "chunks", "events", "tenants") else slow(name)
    for name in SMALL_SHAPES])
def test_shape(compare: Compare, name: str, jobs: int) -> None:
    compare(SMALL_SHAPES[name], majors.default_pair(), jobs, ["--link"] if jobs == 2 else [])


@pytest.mark.parametrize("name, old, new", [
    ("blobs", 10, 15), slow("blobs", 13, 16), slow("blobs", 15, 17), slow("hub", 10, 16),
    slow("inherit", 13, 17), slow("inherit", 18, 18), slow("linked", 13, 15),
    slow("linked", 15, 17), slow("partitions", 14, 16), slow("partitions", 18, 18),
    slow("tenants", 10, 17), slow("tenants", 17, 18), ("blobs", 15, 19), ("blobs", 17, 19),
    slow("hub", 15, 19),
    slow("inherit", 13, 19), slow("linked", 18, 19), slow("partitions", 15, 19),
    slow("partitions", 19, 19), slow("serial", 15, 19), slow("tenants", 15, 19),
])
def test_shape_across_majors(compare: Compare, name: str, old: int, new: int) -> None:
    compare(SMALL_SHAPES[name], (majors.find(old), majors.find(new)), 8)


@pytest.mark.parametrize("jobs", [slow(1), 8])
def test_encodings(compare: Compare, jobs: int) -> None:
    compare(ENCODINGS, majors.default_pair(), jobs)


@pytest.mark.slow
def test_encodings_across_majors(compare: Compare) -> None:
    compare(ENCODINGS, (majors.find(10), majors.find(15)), 2)


@pytest.mark.parametrize("source", [fixture("everything"), slow(SMALL_SHAPES["databases"])],
                         ids=lambda source: str(source.name))
def test_through_wrap_directories(compare: Compare, tool: Tool, source: Source) -> None:
    compare(source, majors.default_pair(), 2, tool="stock" if tool == "stock" else "wrap")


@pytest.mark.parametrize("name", ["everything", slow("hostile"), slow("hazards")])
def test_without_shortcuts(compare: Compare, tool: Tool, name: str) -> None:
    compare(fixture(name), majors.default_pair(), 8, ["--no-shortcuts"] if tool == "hoist" else [])


def test_schema_public_as_a_member_of_an_extension(compare: Compare) -> None:
    """Its entry then has statements, but still creates nothing and needs its change of owner."""
    compare(Source("public-member", """
        CREATE EXTENSION hstore SCHEMA pg_catalog;
        ALTER SCHEMA public OWNER TO postgres;
        ALTER EXTENSION hstore ADD SCHEMA public;"""), majors.default_pair(), 2)


def test_a_login_trigger_does_not_write_to_the_old_cluster(store: Store, workdir: Path) -> None:
    """It would use XIDs that pg_upgrade has already handed to the new cluster."""
    source = Source("login-writes", """
        CREATE TABLE logins (upgrading boolean);
        CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.logins VALUES (current_setting('port') = '50432'); END $$;
        CREATE EVENT TRIGGER note ON login EXECUTE FUNCTION note();""")
    upgrade = store.prepare(source, majors.find(17), majors.find(18), workdir)
    before = upgrade.old.controldata()["Latest checkpoint's NextXID"]
    assert upgrade.run().report["status"] == "ok"
    assert upgrade.old.controldata()["Latest checkpoint's NextXID"] == before


def test_a_transaction_timeout_does_not_end_the_survey(make_rig: MakeRig) -> None:
    """pg_dump turns the timeout off, so stock upgrades such a database however large it is."""
    source = Source("impatient", "ALTER DATABASE app SET transaction_timeout = '2s'", analyze=False)
    # At a higher WAL level, the lock that delays the survey would use an XID. With so few
    # connections, the survey does not begin before the lock is taken.
    rig = make_rig(source, ["-o", "-c wal_level=minimal -c max_wal_senders=0 -c max_connections=8"],
                   pair=(majors.find(17), majors.find(18)))
    running, gate = rig.start_until("checks")
    server = Server.of(rig.old)
    session = {"PGHOST": str(server.socket_dir), "PGPORT": server.port,
               "PGOPTIONS": "-c transaction_timeout=0"}
    overdue = ("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
               " AND application_name <> 'pg_dump' AND xact_start < now() - interval '2.2s'")
    with rig.old.psql_command(database="app", env=session).spawn(subprocess.PIPE,
                                                                 subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"BEGIN; LOCK pg_largeobject_metadata; SELECT 'held';\n")
        holder.stdin.flush()
        assert holder.stdout.readline() == b"held\n"
        gate.open()
        wait_until(lambda: server.psql(overdue), "the survey to outlast the timeout")
    assert_replayed(running.wait())
