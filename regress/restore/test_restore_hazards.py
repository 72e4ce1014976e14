"""Archives and servers on which a parallel restore could differ from pg_restore, or fail."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness.process import CHECKOUT, Command, make_dir
from restore_samples import either_input
from restoring import HANG_SECONDS, Server, dump, filled
from rig import wait_until


@pytest.fixture(scope="module")
def three(server: Server) -> Path:
    """Each table fills a batch."""
    return server.archive_of("".join(filled(name, 25_000) for name in "abc"))


# Loads that run code

# In archive order, a_rates is there for b, and c_later is not. By size, b would come first.
# a_first fills the first batch, which would otherwise take a_rates along.
LOOKUP = filled("a_first", 25_000) + """
    CREATE TABLE a_rates AS SELECT 1 AS k, 2 AS r FROM generate_series(1, 20000);
    CREATE TABLE c_later AS SELECT 1 AS k;
    CREATE FUNCTION rate(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
        DECLARE n int; BEGIN
            EXECUTE 'SELECT count(*) FROM public.a' || '_rates' INTO n; RETURN n; END$$;
    CREATE FUNCTION later(int) RETURNS int LANGUAGE plpgsql IMMUTABLE
        AS 'BEGIN RETURN count(*) FROM public.c_later; END';
"""
PAD = "(SELECT string_agg(md5(h::text), '') FROM generate_series(1, 30000) h)"
FILL = f"INSERT INTO b (k, pad) VALUES (1, ''), (1, {PAD});"
CHECKED = "CREATE DOMAIN d AS int CHECK (rate(VALUE) > 0);"

GENERATED = {
    "function": "CREATE TABLE b (k int, pad text,"
                " v int GENERATED ALWAYS AS (rate(k) + later(k)) STORED);",
    "cast": "CREATE TYPE e AS ENUM ('x'); CREATE FUNCTION to_int(e) RETURNS int LANGUAGE sql"
            " IMMUTABLE AS 'SELECT public.rate(1)'; CREATE CAST (e AS int) WITH FUNCTION to_int(e);"
            "CREATE TABLE b (k int, pad text, x e DEFAULT 'x',"
            " v int GENERATED ALWAYS AS (x::int) STORED);",
}
CREATED = {
    "check": "CREATE TABLE b (k int CHECK (rate(k) > 0), pad text);" + FILL,
    "built-in": "CREATE TABLE b (k int, pad text, CHECK (query_to_xml("
                "'TABLE public.a_rates LIMIT 1', true, true, '')::text <> ''));" + FILL,
    "inherited": "CREATE TABLE p (k int CHECK (rate(k) > 0), pad text);"
                 "CREATE TABLE b () INHERITS (p);" + FILL,
    "nested-domain": CHECKED + "CREATE TYPE pair AS (x d[]); CREATE TABLE b (pad text, v pair);"
                               f"INSERT INTO b VALUES ('', '({{1}})'), ({PAD}, NULL);",
    "partition-key": "CREATE TABLE p (k int, pad text) PARTITION BY LIST (rate(k));"
                     "CREATE TABLE b PARTITION OF p FOR VALUES IN (20000);" + FILL,
    "index": "CREATE TABLE b (k int, pad text); " + FILL
             + "CREATE TABLE z AS SELECT 1 FROM generate_series(1, 300000);"
               "CREATE FUNCTION share(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$DECLARE"
               " n int; BEGIN EXECUTE 'SELECT 1 / count(*) FROM public.' || chr(122) INTO n;"
               " RETURN n; END$$; CREATE INDEX ON b (share(k));",
}


@pytest.mark.parametrize("name", CREATED)
def test_load_that_reads_a_table(server: Server, name: str) -> None:
    archive = server.archive_of(LOOKUP + CREATED[name])
    server.compare(archive)


@either_input
@pytest.mark.parametrize("name", GENERATED)
def test_generated_column_that_reads_a_table(server: Server, name: str, pipe: bool) -> None:
    """pg_dump leaves such columns out, so compare() would not see them."""
    archive = server.archive_of(LOOKUP + GENERATED[name] + FILL)
    for stock in True, False:
        with server.database() as database:
            jobs = "-j1" if stock else "-j3"
            assert server.restore(archive, database, jobs, stock=stock, pipe=pipe).status == 0
            assert server.psql("SELECT DISTINCT v FROM b", database) == "20000"


def test_plain_tables_are_still_batched(server: Server) -> None:
    """A load that keeps its place has a transaction of its own."""
    archive = server.archive_of("""
        CREATE TYPE e AS ENUM ('x'); CREATE DOMAIN d AS int CHECK (VALUE > 0);
        CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
        CREATE TABLE a (k d DEFAULT f(), x e CHECK (x = 'x'), v int GENERATED ALWAYS AS (k) STORED);
        CREATE TABLE b (LIKE a INCLUDING ALL);
        INSERT INTO a DEFAULT VALUES; INSERT INTO b DEFAULT VALUES""")
    with server.database() as database:
        assert server.restore(archive, database, "-j1").status == 0
        assert server.psql("SELECT a.xmin = b.xmin FROM a, b", database) == "t"


EMPTY_LOOKUP = LOOKUP + "TRUNCATE a_first, a_rates, c_later;"
TRIGGER = """
    CREATE TABLE b (k int, pad text);
    CREATE FUNCTION t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; END';
    CREATE TRIGGER t BEFORE INSERT ON b FOR EACH ROW EXECUTE FUNCTION t()"""
EXISTING = {
    "foreign-key": "ALTER TABLE c_later ADD UNIQUE (k);"
                   "CREATE TABLE b (k int REFERENCES c_later (k) INITIALLY DEFERRED, pad text)",
    "default": "CREATE TABLE b (k int, pad text, v int DEFAULT rate(1), w int DEFAULT later(1))",
    "domain": CHECKED + "CREATE TABLE b (k d, pad text)",
    "index": "CREATE TABLE b (k int, pad text); CREATE INDEX ON b ((1 / rate(k)))",
    "trigger": TRIGGER.format("NEW.k = public.rate(1); RETURN NEW"),
    "skipping-trigger": TRIGGER.format("RETURN NULL"),
}


@pytest.fixture(scope="module")
def rows(server: Server) -> Path:
    return server.archive_of(LOOKUP + "CREATE TABLE b (k int, pad text);" + FILL, "-a")


@pytest.mark.parametrize("name", EXISTING)
def test_load_into_an_existing_table(server: Server, rows: Path, name: str) -> None:
    server.compare(rows, before=EMPTY_LOOKUP + EXISTING[name], status=int(name == "foreign-key"))


@either_input
def test_data_only_archive_with_foreign_keys(server: Server, pipe: bool) -> None:
    schema = """CREATE TABLE "0" (pad text); CREATE TABLE a (id int PRIMARY KEY);
        CREATE TABLE b (id int REFERENCES a, pad text);"""
    archive = server.archive_of(schema + "INSERT INTO a SELECT generate_series(1, 20000);"
                                f'INSERT INTO "0" VALUES ({PAD});'
                                f"INSERT INTO b VALUES (20000, {PAD})", "-a")
    server.compare(archive, "-e", before=schema, pipe=pipe)


@pytest.mark.parametrize("jobs", [1, 3])
def test_refresh_that_reads_through_a_function(server: Server, jobs: int) -> None:
    archive = server.archive_of("""
        CREATE MATERIALIZED VIEW a AS SELECT 1 x;
        CREATE FUNCTION f() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM public.a';
        CREATE VIEW v AS SELECT f();
        CREATE MATERIALIZED VIEW b AS TABLE v; CREATE MATERIALIZED VIEW c AS TABLE b""")
    server.compare(archive, jobs=jobs)


def test_long_chain_of_functions(server: Server) -> None:
    """A search that rereads every body for each link takes many minutes over these."""
    count = 6000
    ends = [f"public.f{i + 1:04}()" for i in range(count)] + ["k FROM public.t"]
    functions = "".join(
        f"CREATE FUNCTION f{i:04}() RETURNS int LANGUAGE sql AS 'SELECT {'1 + ' * 200} {end}';"
        for i, end in enumerate(ends))
    archive = server.archive_of(
        f"SET check_function_bodies = off; CREATE TABLE t (k int); BEGIN; {functions} COMMIT")
    subprocess.run([server.pg_hoist, "plan", archive], check=True, timeout=HANG_SECONDS,
                   capture_output=True)


# Failing calls


def test_libpq_without_memory(server: Server, three: Path) -> None:
    library = make_dir(server.path()) / "starve.so"
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
                    CHECKOUT / "regress/support/starve_libpq.c", "-ldl"], check=True)
    with server.database() as database:
        result = server.restore(three, database, "-j2", env={"LD_PRELOAD": str(library)})
        assert result.status == 1 and "could not send data" in result.stderr
        assert server.psql("SELECT count(*) FROM a", database) == "0"


def test_input_that_does_not_block(server: Server, three: Path) -> None:
    """The first read fails with EAGAIN, which is not the end of the archive."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    like = server.cluster.command("psql")
    with (server.database() as database,
          Command([server.pg_hoist, "restore", "-d", database], like.cwd,
                  like.env).spawn(reader) as child):
        os.close(reader)
        with open(writer, "wb") as pipe:
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.3)
            pipe.write(three.read_bytes())
        assert child.wait(HANG_SECONDS) == 0


# Connections


@pytest.mark.parametrize("limited", ["ROLE", "DATABASE"])
def test_limit_of_one_connection(server: Server, limited: str) -> None:
    """The failure makes pg_hoist connect anew, while the old backend drops temporary tables."""
    archive = server.archive_of("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u AS TABLE t;"
                                "CREATE TABLE v AS TABLE t", "-a")
    with server.database() as database:
        server.psql(f"""
            CREATE ROLE {database} LOGIN; ALTER {limited} {database} CONNECTION LIMIT 1;
            CREATE FUNCTION litter() RETURNS bool LANGUAGE plpgsql AS $$BEGIN FOR i IN 1..300 LOOP
                EXECUTE format('CREATE TEMP TABLE l%s (a text)', i); END LOOP; RETURN true; END$$;
            CREATE TABLE t (id int CHECK (litter())); CREATE TABLE u (id int CHECK (id < 0));
            CREATE TABLE v (id int); GRANT ALL ON t, u, v TO {database}""", database)
        result = server.restore(archive, database, "-j3", "-U", database)
        assert len(result.errors) == 1 and "u_id_check" in result.errors[0]
        assert server.psql("SELECT count(*) FROM t, v", database) == "1"


def test_connections_are_taken_up_again(server: Server, three: Path) -> None:
    """It also shows that plain tables which exist are loaded side by side."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with server.database("".join(filled(name, 0) for name in "abc") + """
            CREATE ROLE few LOGIN CONNECTION LIMIT 1; GRANT ALL ON a, b, c TO few""") as database:
        with server.cluster.command("psql", "-X", database=database).spawn(
                subprocess.PIPE) as holder:
            assert holder.stdin
            holder.stdin.write(b"BEGIN; LOCK a, b, c IN EXCLUSIVE MODE;\n")
            holder.stdin.flush()
            wait_until(lambda: server.psql("SELECT 1 FROM pg_locks WHERE relation = 'c'::regclass",
                                           database), "the lock")
            with server.start("-d", database, "-a", "-j3", "-U", "few", three) as child:
                try:
                    wait_until(lambda: '"few"' in server.cluster.log.read_text(), "a refusal")
                    server.psql("ALTER ROLE few CONNECTION LIMIT -1")
                    wait_until(lambda: int(server.psql(waiting)) > 1, "a second connection", 10)
                finally:
                    holder.communicate(b"COMMIT;\n")
                assert child.wait(HANG_SECONDS) == 0


def test_silent_first_host(server: Server) -> None:
    archive = server.archive_of("CREATE TABLE t AS SELECT 1 AS id")
    folder = make_dir(server.path())
    with socket.socket(socket.AF_UNIX) as silent, server.database() as database:
        silent.bind(str(folder / ".s.PGSQL.5432"))
        (folder / ".s.PGSQL.5432").chmod(0o777)
        silent.listen()
        result = server.restore(archive, f"host={folder},{server.cluster.root} dbname={database}"
                                         " connect_timeout=2", "-j1")
        assert (result.status, result.stderr) == (0, "")
        assert server.psql("TABLE t", database) == "1"


# Privileges, and users' objects


@pytest.fixture(scope="module")
def varied(server: Server) -> Path:
    server.psql(f"CREATE TABLESPACE far LOCATION '{make_dir(server.path())}';"
                "GRANT CREATE ON TABLESPACE far TO loader")
    return server.archive_of(filled("t", 10_000) + """
        CREATE INDEX ON t (id) TABLESPACE far;
        SELECT lo_from_bytea(1, 'a'), lo_create(2);
        SELECT lo_from_bytea(3, repeat('xy', 700000)::bytea)""")


REVOKED = {
    "views": "SELECT ON pg_stat_activity, pg_locks, pg_settings, pg_tablespace",
    "catalogs": "SELECT ON pg_class, pg_type, pg_am, pg_publication, pg_depend",
    "functions": "EXECUTE ON FUNCTION current_setting(text), current_database(), lo_put,"
                 " getdatabaseencoding(), pg_relation_size(regclass), to_regclass",
}


@pytest.mark.parametrize("name", REVOKED)
def test_revoked_privileges(server: Server, varied: Path, name: str) -> None:
    before = f"GRANT CREATE ON SCHEMA public TO loader; REVOKE {REVOKED[name]} FROM PUBLIC;"
    try:
        server.compare(varied, "-U", "loader", "-O", before=before)
        # The changes of owner fail, so the batches are replayed.
        server.compare(varied, "-U", "loader", before=before, status=1)
    finally:
        server.psql("GRANT SELECT ON pg_tablespace TO PUBLIC")


def test_casts_of_users_are_not_called(server: Server, varied: Path) -> None:
    casts = "".join(f"""
        CREATE FUNCTION to_{to}(text) RETURNS {to} LANGUAGE plpgsql
            AS $$BEGIN RAISE 'called'; END$$;
        CREATE CAST (text AS {to}) WITH FUNCTION to_{to}(text);
        """ for to in ("int4", "int8", "bool"))
    casts += "".join(f"CREATE CAST ({source} AS text) WITH INOUT AS IMPLICIT;"
                     for source in ("int2", "int4", "int8", "oid", "regclass"))
    with server.database(casts) as database:
        server.cluster.log.write_text("")
        result = server.restore(varied, database, "-j2")
        assert (result.status, result.stderr) == (0, "")
        assert "ERROR" not in server.cluster.log.read_text()


def test_names_that_copy_escapes(server: Server) -> None:
    """The table that exists must be recognized, or its rows are counted against its trigger."""
    table = '"a\\b\tc\nd é"'
    with server.database(f"CREATE TABLE {table} AS SELECT 1 AS k") as source:
        archive = dump(server.cluster, source, server.path(), "-E", "LATIN1")
    server.compare(archive, status=1,
                   before=TRIGGER.format("RETURN NULL") + f"; ALTER TABLE b RENAME TO {table}")


# Stopping


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_waiting_drop_is_canceled(server: Server, mates: Path, number: int) -> None:
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with server.database("CREATE TABLE t9 ()") as database:
        with server.cluster.psql_command(database=database).spawn(
                subprocess.PIPE, subprocess.PIPE) as reader:
            assert reader.stdin and reader.stdout
            reader.stdin.write(b"BEGIN; SELECT count(*) FROM t9;\n")
            reader.stdin.flush()
            assert reader.stdout.readline() == b"0\n"
            with server.start("-d", database, "-c", "--if-exists", mates) as child:
                wait_until(lambda: server.psql(waiting) == "1", "the drop")
                child.send_signal(number)
                assert b"stopped by signal" in child.communicate(timeout=HANG_SECONDS)[1]
            assert child.returncode == 128 + number
            wait_until(lambda: server.psql(waiting) == "0", "the end of the drop")
        assert server.psql("SELECT to_regclass('t9')", database) == "t9"
