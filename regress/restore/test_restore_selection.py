"""pg_hoist restore against pg_restore, with the options that select from an archive."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

import pytest

from harness.process import Command
from restore_samples import Sample, either_input
from restoring import Server, dump
from rig import slow

EXTRAS = """
    CREATE SCHEMA a; CREATE SCHEMA b;
    CREATE TABLE a.t (id serial PRIMARY KEY, body text); INSERT INTO a.t (body) VALUES ('a'), ('b');
    CREATE TABLE b.t (id int REFERENCES a.t); INSERT INTO b.t VALUES (1), (2);
    CREATE TABLE u AS SELECT generate_series(1, 100) AS id; CREATE INDEX u_id ON u (id); ANALYZE;
    CREATE VIEW v AS TABLE u; CREATE MATERIALIZED VIEW m AS TABLE u;
    CREATE FUNCTION f(int, text) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER spoil BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION spoil();
    ALTER TABLE u ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON u USING (id > 0);
    COMMENT ON POLICY p ON u IS 'policy'; COMMENT ON TABLE u IS 'table';
    COMMENT ON INDEX u_id IS 'index'; COMMENT ON COLUMN a.t.body IS 'column';
    GRANT SELECT ON u, a.t TO reader; CREATE PUBLICATION everything FOR TABLE u;
    COMMENT ON PUBLICATION everything IS 'publication';
    SELECT lo_from_bytea(1, 'a'); COMMENT ON LARGE OBJECT 1 IS 'object';
"""
SCHEMAS = "CREATE SCHEMA a; CREATE SCHEMA b;"
TABLE = "CREATE TABLE u (id int);"
FUNCTION = "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"


@pytest.fixture(scope="module")
def archives(server: Server) -> dict[str, Path]:
    with server.database(EXTRAS) as source:
        return {form: dump(server.cluster, source, server.path(), f"-F{form}", "--statistics")
                for form in "cd"}


@pytest.fixture(scope="module")
def extras(archives: dict[str, Path]) -> Path:
    return archives["d"]


def text_file(server: Server, text: str) -> Path:
    file = server.path()
    file.write_bytes(text.encode())
    return file


def entries(server: Server, archive: Path) -> list[str]:
    return re.findall(r"^\d+;.*", server.run("-l", archive, stock=True).stdout, re.MULTILINE)


@pytest.mark.parametrize("form", ["d", slow("c")])
@pytest.mark.parametrize("options, before, status", [
    ("-n a", SCHEMAS, 0), ("-n a -n b -t t", SCHEMAS, 0), ("-N b", "", 0),
    ("-t u -t v -t m", "", 0),
    ("-I u_id -T 'u spoil' -P 'f(integer, text)'", TABLE + FUNCTION, 0),
    ("--no-policies --no-publications --no-statistics", "", 0), ("-n b", SCHEMAS, 1),
    slow("-n a", "", 1), slow("-n a -N a", "", 0), slow("-t absent", "", 0),
    slow("-t u -s", "", 0), slow("-t u -a", TABLE, 0), slow("-t u -c", TABLE, 0),
    slow("-n a -c --if-exists", SCHEMAS, 0), slow("-t u -x --no-comments -O", "", 0),
    slow("-n public --section=pre-data", "", 0), slow("-I u_id", "", 1),
    slow("-t t_id_seq", SCHEMAS, 0), slow("--strict-names -t u", "", 0),
    slow("--no-data", "", 0), slow("--no-schema -t u", TABLE, 0), slow("--statistics", "", 0),
    slow("--statistics-only -t u", TABLE, 0), slow("--no-table-access-method", "", 0),
    slow("--no-subscriptions --no-security-labels", "", 0), slow("--no-data --no-schema", "", 1),
    slow("-s --statistics", "", 1), slow("-c --no-schema", TABLE, None)])
def test_options(server: Server, archives: dict[str, Path], form: str, options: str, before: str,
                 status: int | None) -> None:
    server.compare(archives[form], *shlex.split(options), before=before, status=status)


def test_selection_from_a_pipe(server: Server, archives: dict[str, Path]) -> None:
    server.compare(archives["c"], "-N", "b", pipe=True)
    server.compare(archives["c"], "-t", "u", pipe=True)


@pytest.mark.parametrize("option", ["-n", slow("-t"), slow("-I"), slow("-P"), slow("-T")])
def test_strict_names(server: Server, extras: Path, option: str) -> None:
    assert "absent" in server.compare(extras, "--strict-names", "-tu", option, "absent",
                                      status=1).stderr


@pytest.mark.parametrize("text, status", [
    ("# all but\r\n\r\nEXCLUDE Schema b\r\n", 0), slow('include table "u"\n', 0),
    slow("include nonsense u\n", 1)])
def test_filter(server: Server, extras: Path, text: str, status: int) -> None:
    server.compare(extras, f"--filter={text_file(server, text)}", status=status)


def moved(lines: list[str], pattern: str, first: bool = False) -> list[str]:
    return sorted(lines, key=lambda line: bool(re.search(pattern, line)) != first)


# Moving the rows behind the trigger loses them, which shows that the order is the list's.
EDITS: dict[str, tuple[Callable[[list[str]], list[str]], int]] = {
    "commented": (lambda lines: [";" * ("TABLE DATA b" in line) + line for line in lines], 0),
    "rows last": (lambda lines: moved(lines, "TABLE DATA public u"), 0),
    "index first": (lambda lines: moved(lines, " INDEX public u_id", first=True), 1),
    "reversed": (lambda lines: [line for line in lines[::-1] if "BLOBS" not in line], 1),
    "privileges first": (lambda lines: moved(lines, " ACL ", first=True), 0),
    "twice": (lambda lines: lines + lines, 0),
    "without the table": (lambda lines: [line for line in lines if "TABLE a t" not in line], 1),
    "without contents": (lambda lines: [line for line in lines if "BLOBS" not in line], 0),
    "unknown entry": (lambda lines: [*lines, "999999; 0 0 TABLE"], 0),
    "empty": (lambda lines: [], 0),
}


@pytest.mark.parametrize("form", ["d", slow("c")])
@pytest.mark.parametrize("edit", [name if place < 3 else slow(name)
                                  for place, name in enumerate(EDITS)])
def test_list(server: Server, archives: dict[str, Path], edit: str, form: str) -> None:
    change, status = EDITS[edit]
    file = text_file(server, "\r\n".join(change(entries(server, archives[form]))))
    server.compare(archives[form], "-L", str(file), status=status, jobs=None)


@pytest.mark.parametrize("pattern, first", [
    (" FK CONSTRAINT ", True), slow("TABLE DATA a", False), slow("TABLE DATA|INDEX", True),
    slow(" TABLE public u ", False), slow(" SCHEMA ", False)])
def test_list_with_several_jobs(server: Server, extras: Path, pattern: str, first: bool) -> None:
    """Then pg_restore follows the list only through the pre-data entries."""
    file = text_file(server, "\n".join(moved(entries(server, extras), pattern, first)))
    server.compare(extras, "-j2", "--no-statistics", "-L", str(file), jobs=None,
                   status=int(re.search("SCHEMA| public u ", pattern) is not None))


def test_grants_on_large_objects_that_are_not_selected(server: Server) -> None:
    objects = "SELECT lo_create(1), lo_create(2);"
    archive = server.archive_of(objects + "GRANT SELECT ON LARGE OBJECT 1, 2 TO reader", "-Fd")
    [line] = [line for line in entries(server, archive) if " ACL " in line]
    server.compare(archive, "-L", str(text_file(server, line)), before=objects)


@pytest.mark.slow
def test_disable_triggers_through_a_partition_root(server: Server) -> None:
    archive = server.archive_of(
        "CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;"
        "INSERT INTO p VALUES (1)", "--load-via-partition-root")
    server.compare(archive, "-a", "--disable-triggers", before="CREATE TABLE p (id int)", status=1,
                   handover=True)


@pytest.mark.slow
@either_input
def test_list_of_the_sample(server: Server, sample: Sample, pipe: bool) -> None:
    file = text_file(server, "\n".join(moved(entries(server, sample()), "TRIGGER|INDEX")))
    server.compare(sample(), "-L", str(file), pipe=pipe, jobs=None)


def test_list_that_can_be_read_only_once(server: Server, extras: Path) -> None:
    with server.database() as database:
        like = server.cluster.command("psql")
        Command(["bash", "-c", '"$0" restore -d "$1" -L <("$3" -l -t u "$2") "$2"',
                 server.pg_hoist, database, extras, server.cluster.major.program("pg_restore")],
                like.cwd, {**like.env, "PGBINNEW": str(server.cluster.major.bindir)}).run()
        assert server.psql("SELECT count(*), to_regclass('v') FROM u", database) == "100|"


def test_missing_list(server: Server, extras: Path) -> None:
    server.compare(extras, "-L", str(server.path()), status=1)


@pytest.mark.parametrize("options", ["-a --disable-triggers", slow("-a"),
                                     slow("--no-schema --disable-triggers"),
                                     slow("--section=data --disable-triggers")])
def test_disable_triggers(server: Server, extras: Path, options: str) -> None:
    server.compare(extras, *options.split(), before=server.archive_of(EXTRAS, "-s"), jobs=1)


def test_disable_triggers_leaves_them_on_after_a_failed_load(server: Server, extras: Path) -> None:
    server.compare(extras, "-a", "-tu", "--disable-triggers", status=1, before=FUNCTION + """
        CREATE TABLE u (id int CHECK (id < 50));
        CREATE TRIGGER spoil BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION spoil()""")


@pytest.mark.slow
def test_disable_triggers_for_an_ordinary_user_goes_to_stock(server: Server, extras: Path) -> None:
    server.compare(extras, "-a", "-tu", "--disable-triggers", "-Uloader", handover=True,
                   status=None, before=TABLE + "ALTER TABLE u OWNER TO loader")


@either_input
def test_no_data_for_failed_tables(server: Server, mates: Path, pipe: bool) -> None:
    server.compare(mates, "--no-data-for-failed-tables", status=1, pipe=pipe,
                   before="CREATE TABLE t5 AS SELECT 0 AS id")
