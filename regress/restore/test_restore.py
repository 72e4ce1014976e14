"""pg_hoist restore against pg_restore, on the same archive."""

import contextlib
import itertools
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster
from harness.process import Command, make_dir
from harness.sources import DATABASE, fixture
from harness.store import Store
from restore_samples import (BIG_ROWS, COMPRESSIONS, MATES, SMALL_SPOOL, Sample, either_input,
                             file_first, pipe_first)
from restoring import NEWEST, Server, assert_same, dump, filled, new_server, serving
from rig import slow, wait_until
from terminal import run_on_terminal


def noise(size: int) -> str:
    return (f"substr((SELECT string_agg(sha512(int4send(i + {size})), '')"
            f" FROM generate_series(0, {size // 64}) i), 1, {size})")


@pytest.fixture(scope="module")
def minimal(store: Store) -> Iterator[Server]:
    """The only kind of server on which pg_hoist truncates."""
    with new_server(store, {"wal_level": "minimal", "max_wal_senders": 0,
                            "wal_skip_threshold": "64kB"}) as made:
        yield made


# Archives


QUICK = [("none", True, False), ("gzip", False, False), ("lz4", False, True), ("zstd", True, True)]


@pytest.mark.parametrize("compression, offsets, pipe", [
    case if case in QUICK else slow(*case)
    for case in itertools.product(COMPRESSIONS, [True, False], [False, True])])
def test_compressions(server: Server, sample: Sample, compression: str, offsets: bool,
                      pipe: bool) -> None:
    result = server.compare(sample(f"-Z{compression}", offsets=offsets), pipe=pipe)
    assert result.stdout == result.stderr == ""


@pipe_first
@pytest.mark.parametrize("jobs", [slow(None), 1, slow(16)])
def test_jobs(server: Server, sample: Sample, jobs: int | None, pipe: bool) -> None:
    server.compare(sample(), jobs=jobs, pipe=pipe)


@pytest.mark.parametrize("number", [14, slow(15), slow(16), slow(17)])
def test_archives_of_older_majors(server: Server, oldest: Cluster, number: int) -> None:
    archive = dump(oldest, "postgres", server.path(), major=majors.find(number),
                   offsets=number % 2 == 0)
    server.compare(archive)
    server.compare(archive, pipe=True)


@pytest.mark.slow
@pytest.mark.parametrize("number", [15, 16, 17])
def test_older_servers(store: Store, oldest: Cluster, number: int) -> None:
    with new_server(store, major=number) as target:
        archive = dump(oldest, "postgres", target.path(), major=target.cluster.major)
        target.compare(archive)
        target.compare(archive, pipe=True)


@pytest.mark.parametrize("option", ["--schema-only", slow("--section=pre-data")])
def test_archive_without_data(server: Server, sample: Sample, option: str) -> None:
    server.compare(sample(option), pipe=option == "--schema-only")


@pipe_first
def test_empty_database(server: Server, pipe: bool) -> None:
    server.compare(server.archive_of(""), pipe=pipe)


@pytest.mark.parametrize("name", [pytest.param("everything", marks=pytest.mark.sanitize),
                                  slow("hazards")])
def test_fixtures(store: Store, name: str) -> None:
    """They are made for upgrades, and hold objects that no ordinary restore can create."""
    with serving(store, store.old(fixture(name), majors.find(NEWEST))) as own:
        archive = dump(own.cluster, DATABASE, own.path(), "--statistics")
        own.compare(archive, status=None)
        own.compare(archive, status=None, pipe=True)


@pytest.mark.slow
@pytest.mark.parametrize("number", [14, 15, 16, 17])
@pytest.mark.parametrize("name", ["everything", "hazards"])
def test_fixtures_of_older_majors(store: Store, name: str, number: int) -> None:
    with (serving(store, store.old(fixture(name), majors.find(number))) as source,
          serving(store, store.empty(majors.find(NEWEST)),
                  {"wal_level": "minimal", "max_wal_senders": 0}) as target):
        roles = source.cluster.command("pg_dumpall", "--globals-only").run().stdout
        target.psql(re.sub(r"CREATE ROLE postgres;| GRANTED BY \w+", "", roles))
        archive = dump(source.cluster, DATABASE, target.path())
        target.compare(archive, status=None)
        target.compare(archive, status=None, pipe=True)


# Large objects


@pytest.mark.sanitize
@pytest.mark.parametrize("compression", [slow("none"), "gzip", slow("lz4"), slow("zstd")])
def test_large_objects_of_all_sizes(server: Server, compression: str) -> None:
    sizes = [0, 1, 2047, 2048, 2049, 16384, 1 << 17, (1 << 20) - 1, 1 << 20, 0, 5_000_001, 3]
    archive = server.archive_of(
        "".join(f"SELECT lo_from_bytea({7000 + i}, {noise(size)});" for i, size in enumerate(sizes))
        + "SELECT lo_from_bytea(2147483648, 'a'), lo_from_bytea(4294967295, 'b');"
          "SELECT lo_from_bytea(8000, repeat('x', 3 << 20)::bytea);", f"-Z{compression}")
    server.compare(archive)
    server.compare(archive, pipe=True, env=SMALL_SPOOL)


def test_only_empty_large_objects(server: Server) -> None:
    server.compare(server.archive_of("SELECT lo_create(1), lo_create(2)", "-Z0"))


@pytest.mark.slow
def test_thousands_of_large_objects(server: Server) -> None:
    archive = server.archive_of("""
        SELECT count(lo_from_bytea(i, int4send(i))) FROM generate_series(20001, 22100) i;
        SELECT format('GRANT SELECT ON LARGE OBJECT %s TO reader; '
                      'ALTER LARGE OBJECT %s OWNER TO keeper', i, i + 1)
        FROM generate_series(20001, 22000, 100) i \\gexec""", "-Z0")
    server.compare(archive)
    server.compare(archive, pipe=True)


@pytest.mark.slow
def test_large_object_of_more_than_a_gigabyte(store: Store) -> None:
    with new_server(store, {"max_wal_size": "128MB"}) as own:
        own.patience = 600
        archive = own.archive_of("""
            SELECT lo_create(9);
            SELECT count(lo_put(9, i * 1000000::int8, repeat(lpad(i::text, 10), 100000)::bytea))
            FROM generate_series(0, 1099) i""", "-Zlz4")
        own.compare(archive)
        own.compare(archive, pipe=True, env=SMALL_SPOOL)


# Options


@pytest.mark.parametrize("options", [
    "-s", "--section pre-data --section data", "-O -x --no-comments -e -w -Fc",
    *map(slow, ["--section=pre-data", "-O", "-x", "--no-comments", "--clean --if-exists",
                "--schema-only --no-owner --no-acl",
                "--no-privileges --exit-on-error --no-password --format=custom"])])
def test_options(server: Server, sample: Sample, options: str) -> None:
    server.compare(sample(), *options.split())


def test_schema_only_from_a_pipe(server: Server, sample: Sample) -> None:
    server.compare(sample(), "-s", pipe=True)


@file_first
@pytest.mark.parametrize("option", ["-a", slow("--section=data")])
def test_data_only(server: Server, sample: Sample, option: str, pipe: bool) -> None:
    server.compare(sample(), option, before=sample("--section=pre-data"), pipe=pipe)


@pytest.mark.slow
def test_post_data(server: Server, sample: Sample) -> None:
    server.compare(sample(), "--section=post-data",
                   before=sample("--section=pre-data", "--section=data"))


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [None, 1])
def test_data_only_into_tables_with_keys(server: Server, jobs: int | None) -> None:
    """Without -j, pg_restore loads in archive order, which here satisfies the foreign key."""
    schema = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int REFERENCES a, body text);"
    archive = server.archive_of(schema + """
        INSERT INTO a SELECT generate_series(1, 20000);
        INSERT INTO b SELECT 1, repeat(md5(i::text), 50) FROM generate_series(1, 3000) i""", "-Z0")
    server.compare(archive, "-a", before=schema, jobs=jobs, env={"PG_HOIST_JOBS": ""})


@pytest.mark.parametrize("options", [slow("-c"), "-c --if-exists"])
def test_clean(server: Server, sample: Sample, options: str) -> None:
    server.compare(sample(), *options.split(), before=sample())


def test_clean_of_an_empty_database(server: Server, mates: Path) -> None:
    server.compare(mates, "-c", status=1)


@pytest.mark.slow
def test_clean_of_missing_large_objects(server: Server) -> None:
    archive = server.archive_of("SELECT lo_from_bytea(1, 'a'), lo_from_bytea(2, 'b')")
    server.compare(archive, "-c", before="SELECT lo_from_bytea(2, 'longer')", status=1)


@pytest.mark.parametrize("options, exists, status", [
    slow("-C", False, 0), ("-C -c", True, 0), slow("-C -c --if-exists", False, 0),
    slow("-C", True, 1), slow("--create -c", False, 1),
    slow("-C -O -x --no-comments", False, 0)])
def test_create(server: Server, options: str, exists: bool, status: int) -> None:
    server.psql("""
        DROP DATABASE IF EXISTS made;
        CREATE DATABASE made OWNER keeper TEMPLATE template0 ENCODING LATIN1 CONNECTION LIMIT 9;
        COMMENT ON DATABASE made IS 'database'; GRANT CREATE ON DATABASE made TO reader;
        ALTER DATABASE made SET work_mem = '5MB'""")
    server.psql("CREATE TABLE t AS SELECT 'é' AS letter", "made")
    archive = dump(server.cluster, "made", server.path())
    results = []
    for stock in True, False:
        server.psql("DROP DATABASE made;" + "CREATE DATABASE made" * exists)
        result = server.restore(archive, "postgres", *options.split(), stock=stock)
        assert (result.status, result.handovers) == (status, [])
        results.append(server.contents("made"))
    assert_same(*results)
    assert server.psql("SELECT to_regclass('t') IS NULL") == "t"


@pytest.mark.slow
def test_tablespaces(server: Server) -> None:
    server.psql(f"CREATE TABLESPACE far LOCATION '{make_dir(server.path())}'")
    archive = server.archive_of("""
        CREATE TABLE a TABLESPACE far AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id;
        CREATE INDEX ON b (id) TABLESPACE far""")
    server.compare(archive)
    server.psql("DROP TABLESPACE far")
    server.compare(archive, "--no-tablespaces")
    assert "far" in server.compare(archive, "-x", status=1).stderr
    with server.database() as database:
        assert server.restore(archive, database, "-e").status == 1


def test_role(server: Server, mates: Path) -> None:
    server.compare(mates, "-O", "-U", "loader", "--role=keeper",
                   before="GRANT CREATE ON SCHEMA public TO keeper")


def test_role_that_does_not_exist(server: Server, mates: Path) -> None:
    with server.database() as database:
        result = server.restore(mates, database, "--role=nobody")
    assert result.status == 1 and "nobody" in result.stderr
    assert len(result.errors) <= 2


@pytest.mark.parametrize("form", ["-h {host} -p 5432 -U postgres -d {name}",
                                  "--host={host} --port=5432 --username=postgres --dbname={name}",
                                  "-d postgresql://postgres@:5432/{name}?host={host}"])
def test_connection_options(server: Server, mates: Path, form: str) -> None:
    wrong = {"PGHOST": str(make_dir(server.path())), "PGPORT": "1", "PGUSER": "nobody"}
    with server.database() as name:
        words = form.format(host=server.cluster.root, name=name).split()
        result = server.run(*words, "-j2", mates, env=wrong)
        assert (result.status, result.stderr) == (0, "")
        assert server.psql("SELECT sum(id) FROM t9", name) == "12"


def test_verbose(server: Server, sample: Sample) -> None:
    result = server.compare(sample(), "-v")
    assert re.search("TABLE DATA.*big", result.stderr) and result.stdout == ""


@pytest.mark.parametrize("options", ["-a -s", "-a -c", "--if-exists", "--section=none", "-j0",
                                     "-jx", "--nonsense", "-Ft", "-d nowhere", "second-archive"])
def test_wrong_usage(server: Server, mates: Path, options: str) -> None:
    for stock in True, False:
        result = server.restore(mates, "postgres", *options.split(), stock=stock)
        assert result.status == 1 and result.stderr
    assert server.psql("SELECT to_regclass('t0') IS NULL") == "t"


def test_missing_archive(server: Server) -> None:
    result = server.restore(server.path(), "postgres")
    assert result.status == 1 and "No such file" in result.stderr


@pytest.mark.slow
def test_functions_of_other_users_are_not_called(server: Server, mates: Path) -> None:
    """A better match in the search path would win over pg_catalog's count("any")."""
    server.compare(mates, before="""
        CREATE FUNCTION public.count(oid) RETURNS bigint LANGUAGE plpgsql
            AS $$BEGIN RAISE 'called'; END$$""")


# Failing objects


@either_input
@pytest.mark.parametrize("before", [
    "CREATE TABLE t5 (id int CHECK (id < 5))", slow("CREATE TABLE t5 (other text)"),
    slow("CREATE TABLE t5_id_idx ()")], ids=["row", "column", "index"])
def test_batch_mates_of_a_failure_are_restored_once(server: Server, mates: Path, before: str,
                                                    pipe: bool) -> None:
    result = server.compare(mates, before=before, status=1, pipe=pipe)
    assert result.errors and all("t5" in line for line in result.errors)
    assert f"errors ignored on restore: {len(result.errors)}" in result.stderr


@either_input
def test_exit_on_error(server: Server, mates: Path, pipe: bool) -> None:
    for stock in True, False:
        with server.database("CREATE TABLE t5 (id int)") as database:
            result = server.restore(mates, database, "-e", stock=stock, pipe=pipe)
            assert (result.status, len(result.errors)) == (1, 1)
            assert "t5" in result.errors[0] and "ignored" not in result.stderr
            assert server.psql("SELECT count(*), to_regclass('t5_id_idx') FROM t5",
                               database) == "0|"


def test_missing_owner_leaves_the_objects(server: Server) -> None:
    server.psql("CREATE ROLE gone")
    archive = server.archive_of(MATES + """
        ALTER TABLE t3 OWNER TO gone; GRANT SELECT ON t4 TO gone;
        SELECT lo_from_bytea(1, 'a'), lo_from_bytea(2, 'b'); ALTER LARGE OBJECT 2 OWNER TO gone""")
    server.psql("DROP ROLE gone")
    result = server.compare(archive, status=1)
    assert len(result.errors) == 3
    assert "CREATE TABLE" not in result.stderr and "lo_create" not in result.stderr


def test_missing_access_method(server: Server) -> None:
    """Only a superuser may create one. Its tables get the default method."""
    archive = server.archive_of("""
        CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
        CREATE TABLE t (id serial PRIMARY KEY) USING other; INSERT INTO t DEFAULT VALUES""")
    server.compare(archive, "-O", "-U", "loader", status=1,
                   before="GRANT CREATE ON SCHEMA public TO loader")


@pytest.mark.slow
def test_existing_large_object_spoils_no_other(server: Server, sample: Sample) -> None:
    server.compare(sample(), before="SELECT lo_from_bytea(5010, 'old')", status=1)


# Truncation and the WAL


@file_first
@pytest.mark.parametrize("options, status", [("", 1), slow("-a", 0)], ids=["all", "data-only"])
def test_existing_table_is_not_truncated(minimal: Server, options: str, status: int,
                                         pipe: bool) -> None:
    minimal.compare(minimal.archive_of(filled("t", 5000)), *options.split(), pipe=pipe,
                    status=status, before="CREATE TABLE t AS SELECT 0 AS id, 'kept' AS body")


@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_a_large_table_is_loaded_frozen(server: Server, bulky: Path, isolation: str) -> None:
    with server.database("CREATE EXTENSION pg_visibility") as database:
        result = server.restore(bulky, database, "-j2",
                                env={"PGOPTIONS": f"-c default_transaction_isolation={isolation}"})
        assert (result.status, result.stderr) == (0, "")
        assert server.psql("SELECT bool_and(all_frozen) FROM pg_visibility_map('m')"
                           " WHERE blkno < 500", database) == "t"


PARENT = "CREATE TABLE p (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);"


@pytest.fixture(scope="module")
def partition(server: Server) -> Path:
    return server.archive_of(
        PARENT + "CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p SELECT i, md5(i::text)"
        " FROM generate_series(1, 40000) i", "-Z0", "-t", "p1", "--section=pre-data",
        "--section=data")


def test_rows_that_others_wrote_meanwhile_are_kept(server: Server, partition: Path) -> None:
    archive = partition.read_bytes()
    start = server.block_start(partition, "TABLE DATA")
    with server.database(PARENT) as database:
        like = server.cluster.command("psql")
        with Command([server.pg_hoist, "restore", "-d", database], like.cwd,
                     like.env).spawn(subprocess.PIPE) as child:
            assert child.stdin
            child.stdin.write(archive[:start])
            child.stdin.flush()
            wait_until(lambda: server.psql("SELECT 1 FROM pg_inherits", database), "the attach")
            server.psql("INSERT INTO p VALUES (-1, 'live')", database)
            child.communicate(archive[start:])
        assert child.returncode == 0
        assert server.psql("SELECT count(*), min(id) FROM p", database) == "40001|-1"


def test_a_table_that_cannot_be_truncated_is_loaded(server: Server, partition: Path,
                                                    bulky: Path) -> None:
    server.compare(partition, before=PARENT + "CREATE TABLE r (id int REFERENCES p)")
    server.compare(bulky, "-O", "-U", "loader", pipe=True, env=SMALL_SPOOL,
                   before="GRANT ALL ON SCHEMA public TO loader; ALTER DEFAULT PRIVILEGES FOR ROLE"
                          " loader REVOKE UPDATE, DELETE, TRUNCATE, MAINTAIN ON TABLES FROM loader")


def test_no_truncation_is_published(store: Store, partition: Path) -> None:
    with new_server(store, {"wal_level": "logical"}) as publisher:
        publisher.psql(PARENT + "CREATE PUBLICATION everything FOR ALL TABLES;"
                       "SELECT pg_create_logical_replication_slot('s', 'test_decoding')")
        assert publisher.restore(partition, "postgres", "-j2").status == 0
        assert publisher.psql("SELECT count(*) FILTER (WHERE data ~ 'TRUNCATE'), count(*) > 40000"
                              " FROM pg_logical_slot_get_changes('s', NULL, NULL)") == "0|t"


def test_a_large_existing_table_keeps_its_rows(server: Server, bulky: Path) -> None:
    server.compare(bulky, status=1, before="CREATE TABLE m AS SELECT 0 AS id, 'kept' AS body")


def test_load_via_partition_root(minimal: Server) -> None:
    """An enum hashes by OID, so the rows of one block land in all partitions."""
    labels = ", ".join(f"'{i}'" for i in range(40))
    archive = minimal.archive_of(
        f"CREATE TYPE e AS ENUM ({labels}); CREATE TABLE p (k e, body text) PARTITION BY HASH (k);"
        + "".join(f"CREATE TABLE p{i} PARTITION OF p FOR VALUES WITH (MODULUS 4, REMAINDER {i});"
                  for i in range(4))
        + "INSERT INTO p SELECT (i % 40)::text::e, md5(i::text) FROM generate_series(1, 20000) i;"
          "CREATE INDEX ON p (body)", "--load-via-partition-root")
    digests = set()
    for stock, pipe in (True, False), (False, False), (False, True):
        with minimal.database() as database:
            result = minimal.restore(archive, database, "-j3", stock=stock, pipe=pipe)
            assert (result.status, result.stderr) == (0, "")
            digests.add(minimal.psql("SELECT count(*), sum(hashtext(p::text)) FROM p", database))
    assert len(digests) == 1 and digests.pop().startswith("20000|")


@either_input
def test_minimal_wal_level_skips_the_wal(minimal: Server, pipe: bool) -> None:
    archive = minimal.archive_of(filled("t", 100_000), "-Zlz4")
    with minimal.database() as database:
        start = minimal.psql("SELECT pg_current_wal_insert_lsn()")
        assert minimal.restore(archive, database, "-j2", pipe=pipe, env=SMALL_SPOOL).status == 0
        # Before the table is read: with checksums, setting hint bits writes to the WAL.
        written = int(minimal.psql(f"SELECT pg_current_wal_insert_lsn() - '{start}'"))
        size, rows = map(int, minimal.psql("SELECT pg_relation_size('t'), count(*) FROM t",
                                           database).split("|"))
    assert rows == 100_000
    assert written < size / 10


# Limits


@pytest.fixture(scope="module")
def bulky(server: Server) -> Path:
    return server.archive_of(
        "".join(filled(f"a{i}", 6000) for i in range(6)) + filled("m", 80_000) + filled("z", 10)
        + "ALTER TABLE m ADD PRIMARY KEY (id)", "-Z0")


@pytest.mark.parametrize("jobs", [slow(1), 3])
def test_table_larger_than_the_spool(server: Server, bulky: Path, jobs: int) -> None:
    assert bulky.stat().st_size > 4 << 20
    server.compare(bulky, pipe=True, jobs=jobs, env=SMALL_SPOOL)


@pytest.mark.parametrize("table", [slow("a4"), "m"])
def test_failure_with_a_full_spool(server: Server, bulky: Path, table: str) -> None:
    server.compare(bulky, pipe=True, env=SMALL_SPOOL, status=1,
                   before=f"CREATE TABLE {table} (id int CHECK (id <> 5000), body text)")


def test_spool_and_memory_stay_small(server: Server) -> None:
    """The spool has no name, so it is found among the open files of the process."""
    archive = server.archive_of(
        "CREATE TABLE t AS SELECT repeat(md5(i::text), 30) FROM generate_series(1, 1e5) i", "-Z0")
    folder = make_dir(server.path())
    spooled = memory = 0
    env = {"TMPDIR": str(folder), **SMALL_SPOOL}
    with (server.database() as database,
          server.start("-d", database, "-j2", piped=archive, env=env) as child):
        while child.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                memory = int(status.partition("VmHWM:")[2].split()[0]) << 10
                spooled = max(spooled, *(
                    file.stat().st_blocks * 512 for file in Path(f"/proc/{child.pid}/fd").iterdir()
                    if os.readlink(file).startswith(str(folder))), 0)
        assert child.returncode == 0
    assert archive.stat().st_size > 90 << 20
    assert 0 < spooled < 4 << 20 and 0 < memory < 32 << 20


@pytest.mark.parametrize("way", ["redirection", "fifo"])
def test_other_ways_to_give_the_archive(server: Server, mates: Path, way: str) -> None:
    script = {"redirection": '"$0" restore -j2 -d "$1" < "$2"',
              "fifo": 'mkfifo "$3" && { cat "$2" > "$3" & "$0" restore -j2 -d "$1" "$3"; }'}[way]
    with server.database() as expected, server.database() as database:
        server.restore(mates, expected, stock=True)
        like = server.cluster.command("psql")
        result = Command(["sh", "-c", script, server.pg_hoist, database, mates, server.path()],
                         like.cwd, like.env).run()
        assert result.stderr == ""
        assert_same(server.contents(expected), server.contents(database))


@pytest.mark.parametrize("option, status", [([], 0), (["-W"], 0), (["-w"], 1)])
def test_password_prompt(store: Store, mates: Path, option: list[str], status: int) -> None:
    """It is asked for once, on the terminal, while the archive comes through standard input."""
    with new_server(store, {}) as guarded:
        guarded.psql("ALTER ROLE loader PASSWORD 'open sesame'; CREATE DATABASE d OWNER loader")
        rules = guarded.cluster.data / "pg_hba.conf"
        rules.write_text("local all loader scram-sha-256\n" + rules.read_text())
        guarded.psql("SELECT pg_reload_conf()")
        probe = guarded.cluster.psql_command("-w", "-U", "loader", database="d")
        wait_until(lambda: "password" in probe.run(check=False).stderr, "the new rule")
        like = guarded.cluster.command("psql")
        command = Command(["sh", "-c", 'cat "$0" | "$@"', mates, guarded.pg_hoist, "restore", "-O",
                           "-j3", "-U", "loader", "-d", "d", *option], like.cwd, like.env)
        result, screen = run_on_terminal(command, {b"Password: ": b"open sesame\n"})
        assert result == status, screen
        assert screen.count("Password: ") == 1 - status and "sesame" not in screen


def test_spool_goes_to_tmpdir(server: Server, mates: Path) -> None:
    folder = server.path()
    with server.database() as database:
        result = server.restore(mates, database, pipe=True, env={"TMPDIR": str(folder)})
        assert result.status == 1 and str(folder) in result.stderr
        result = server.restore(mates, database, pipe=True, env={"TMPDIR": str(make_dir(folder))})
        assert result.status == 0 and not list(folder.iterdir())


def test_ordinary_user_on_a_small_server(store: Store, server: Server) -> None:
    archive = server.archive_of("".join(
        f"CREATE TABLE t{i} (id serial PRIMARY KEY, body text); INSERT INTO t{i} VALUES (1, 'a');"
        for i in range(150)) + "SELECT count(lo_from_bytea(0, 'a')) FROM generate_series(1, 300)")
    with new_server(store, {"max_connections": 6, "superuser_reserved_connections": 3,
                            "max_locks_per_transaction": 10, "max_wal_senders": 0,
                            "max_worker_processes": 0, "autovacuum_worker_slots": 1}) as small:
        small.psql("CREATE DATABASE stock OWNER loader; CREATE DATABASE hoist OWNER loader")
        result = small.restore(archive, "hoist", "-O", "-U", "loader", "-j16")
        assert result.status == 0 and re.search(r"using [123] of 16 jobs", result.stderr)
        assert "out of shared memory" not in small.cluster.log.read_text()
        # pg_dump needs more locks than this server has.
        small.cluster.stop()
        small.cluster.start()
        assert small.restore(archive, "stock", "-O", "-U", "loader", stock=True).status == 0
        assert_same(small.contents("stock"), small.contents("hoist"))


@pytest.mark.slow
@either_input
def test_connection_limit_of_a_role(server: Server, bulky: Path, pipe: bool) -> None:
    server.psql("DO $$BEGIN CREATE ROLE limited LOGIN CONNECTION LIMIT 2;"
                " EXCEPTION WHEN duplicate_object THEN END$$")
    server.compare(bulky, "-O", "-U", "limited", jobs=8, pipe=pipe,
                   before="GRANT CREATE ON SCHEMA public TO limited")


# Damage


def replaced(data: bytes, offset: int, new: bytes) -> bytes:
    return data[:offset] + new + data[offset + len(new):]


# A block is a type byte, an id, and chunks that each begin with a length. A number is a sign byte
# and four more. Each function takes the archive and the offset of a block.
DAMAGE: dict[str, Callable[[bytes, int], bytes]] = {
    "type": lambda data, block: replaced(data, block, b"\x09"),
    "id": lambda data, block: replaced(data, block + 2, b"\xff\xff\xff"),
    "sign": lambda data, block: replaced(data, block + 6, b"\x07"),
    "magic": lambda data, block: replaced(data, block + 11, b"\xff\xff"),
    "cut-before": lambda data, block: data[:block],
    "cut-in-header": lambda data, block: data[:block + 3],
    "cut-in-chunk": lambda data, block: data[:block + 20_000],
}


def assert_damage_is_reported(server: Server, data: bytes, pipe: bool = False) -> None:
    archive = server.path()
    archive.write_bytes(data)
    with server.database() as database:
        result = server.restore(archive, database, "-j2", pipe=pipe)
        assert (result.status, result.handovers) == (1, [])
        assert re.search(r"byte \d+", result.stderr)
        if server.psql("SELECT to_regclass('big')", database):
            assert int(server.psql("SELECT count(*) FROM big", database)) in (0, BIG_ROWS)


@pytest.mark.parametrize("way", ["offsets", slow("no-offsets"), "pipe"])
@pytest.mark.parametrize("damage", [name if name in ("id", "sign", "cut-in-chunk") else slow(name)
                                    for name in DAMAGE])
def test_damaged_table(server: Server, sample: Sample, damage: str, way: str) -> None:
    archive = sample("-Zgzip", offsets=way == "offsets")
    block = server.block_start(archive, "TABLE DATA public big")
    assert_damage_is_reported(server, DAMAGE[damage](archive.read_bytes(), block), way == "pipe")


@pytest.mark.parametrize("compression", COMPRESSIONS[1:])
def test_stream_that_is_not_compressed_data(server: Server, sample: Sample,
                                            compression: str) -> None:
    archive = sample(f"-Z{compression}", offsets=False)
    block = server.block_start(archive, "TABLE DATA public big")
    assert_damage_is_reported(server, DAMAGE["magic"](archive.read_bytes(), block))


def test_damage_inside_compressed_rows(server: Server, sample: Sample) -> None:
    """The server sees nonsense before zlib sees a wrong checksum. The archive is to blame."""
    archive = sample("-Zgzip", offsets=True)
    block = server.block_start(archive, "TABLE DATA public big")
    assert_damage_is_reported(server, replaced(archive.read_bytes(), block + 2000, b"\x55" * 8))


@either_input
@pytest.mark.parametrize("damage", [slow("type"), slow("sign"), slow("cut-in-header"), "last-byte"])
def test_damaged_large_objects(server: Server, sample: Sample, damage: str, pipe: bool) -> None:
    archive = sample("-Zgzip", offsets=True)
    data, block = archive.read_bytes(), server.block_start(archive, "BLOBS")
    assert_damage_is_reported(
        server, data[:-1] if damage == "last-byte" else DAMAGE[damage](data, block), pipe)


@either_input
def test_cut_table_of_contents(server: Server, sample: Sample, pipe: bool) -> None:
    assert_damage_is_reported(server, sample().read_bytes()[:1000], pipe)


def test_pipe_that_ends_inside_a_streamed_table(server: Server, bulky: Path) -> None:
    archive = server.path()
    archive.write_bytes(bulky.read_bytes()[:-100_000])
    with server.database() as database:
        result = server.restore(archive, database, "-j2", pipe=True, env=SMALL_SPOOL)
        assert result.status == 1 and f"byte {archive.stat().st_size}" in result.stderr
        assert server.psql("SELECT count(*) FROM m", database) == "0"
