"""Restore one archive with pg_restore and with pg_hoist, and compare what they leave."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import majors
from harness.cluster import NEUTRAL_SESSION, Cluster, Settings, discard
from harness.diff import describe
from harness.majors import Major
from harness.process import Command, Word, decode, scratch_dir
from harness.snapshot import Section, Snapshot
from harness.store import Store

HANG_SECONDS = 60
NEWEST = 18
ROLES = """CREATE ROLE keeper; CREATE ROLE reader; CREATE ROLE loader LOGIN IN ROLE keeper;"""

_RESTRICT_KEY = re.compile(r"^\\(un)?restrict \w+$", re.MULTILINE)
_COPY = re.compile(r"^(COPY [^\n]* FROM stdin;\n)(.*?)^(?=\\\.$)", re.MULTILINE | re.DOTALL)

# Page by page, since no value can hold more than a gigabyte.
_LARGE_OBJECTS_AND_STATISTICS = """
    SELECT m.oid, lomowner::regrole, lomacl, obj_description(m.oid, 'pg_largeobject'), size, digest
    FROM pg_largeobject_metadata m, LATERAL (
        SELECT sum(length(data)) AS size, md5(string_agg(md5(data), '' ORDER BY pageno)) AS digest
        FROM pg_largeobject WHERE loid = m.oid) pages ORDER BY 1;
    SELECT to_jsonb(s) - 'tableid' FROM pg_stats s
    WHERE schemaname NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"""


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def handovers(self) -> list[str]:
        return [line for line in self.stderr.splitlines() if "stock" in line]

    @property
    def errors(self) -> list[str]:
        return [line for line in self.stderr.splitlines() if ": error: " in line]


def dump(cluster: Cluster, database: str, archive: Path, *options: str, offsets: bool = True,
         major: Major | None = None) -> Path:
    """pg_dump stores no offsets when it writes to a pipe."""
    command = cluster.command("pg_dump", "-Fc", *options, database=database)
    argv = [(major or cluster.major).program("pg_dump"), *command.argv[1:]]
    if offsets:
        Command([*argv, "-f", archive], command.cwd, command.env).run()
        return archive
    with Command(argv, command.cwd, command.env).spawn(stdout=subprocess.PIPE) as child:
        assert child.stdout
        with open(archive, "wb") as file:
            shutil.copyfileobj(child.stdout, file)
    assert child.returncode == 0
    return archive


class Server:
    """A running cluster, in which every restore gets a database of its own."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.cluster, self._store = cluster, store
        self.patience = HANG_SECONDS
        self._numbers = itertools.count()
        self._expected: dict[object, tuple[Result, Snapshot]] = {}

    @property
    def pg_hoist(self) -> Path:
        """A server outlives a test, and only some tests use the build with sanitizers."""
        return self._store.pg_hoist()

    def psql(self, sql: str, database: str = "postgres") -> str:
        return self.cluster.psql(sql, database)

    def path(self) -> Path:
        return self.cluster.root / f"archive-{next(self._numbers)}"

    @contextlib.contextmanager
    def database(self, sql: str = "") -> Iterator[str]:
        name = f"scratch_{next(self._numbers)}"
        self.psql(f"CREATE DATABASE {name} TEMPLATE template0 STRATEGY file_copy")
        try:
            if sql:
                self.psql(sql, name)
            yield name
        finally:
            # One with subscriptions cannot be dropped, and goes with its cluster.
            self.cluster.psql_command("-c", f"DROP DATABASE {name} (FORCE)").run(check=False)

    def archive_of(self, sql: str, *options: str) -> Path:
        with self.database(sql) as source:
            return dump(self.cluster, source, self.path(), *options)

    @contextlib.contextmanager
    def start(self, *args: Word, stock: bool = False, piped: Path | None = None,
              env: Mapping[str, str] = {}) -> Iterator["subprocess.Popen[bytes]"]:
        """With `piped`, that file comes through a pipe on standard input."""
        path = f"{self.cluster.major.bindir}{os.pathsep}{os.environ['PATH']}"
        command = self.cluster.command("pg_restore", *args, env={"PATH": path, **env})
        if not stock:
            command = Command([self.pg_hoist, "restore", *args], command.cwd, command.env)
        cat = Command(["cat", piped or os.devnull], command.cwd)
        with cat.spawn(stdout=subprocess.PIPE) as writer:
            assert writer.stdout
            with command.spawn(writer.stdout.fileno(), subprocess.PIPE, subprocess.PIPE) as child:
                writer.stdout.close()
                yield child

    def run(self, *args: Word, stock: bool = False, piped: Path | None = None,
            env: Mapping[str, str] = {}) -> Result:
        with self.start(*args, stock=stock, piped=piped, env=env) as child:
            try:
                out, err = map(decode, child.communicate(timeout=self.patience))
            except subprocess.TimeoutExpired:
                child.kill()
                raise AssertionError(f"{child.args!r} hangs") from None
        print(child.args, child.returncode, ascii(err[-3000:]).replace("\\n", "\n"))
        # A sanitizer's exit status is 1 too.
        assert "Sanitizer" not in err and "runtime error" not in err
        return Result(child.returncode, out, err)

    def restore(self, archive: Path, database: str, *options: str, stock: bool = False,
                pipe: bool = False, env: Mapping[str, str] = {}) -> Result:
        return self.run("-d", database, *options, *([] if pipe else [archive]), stock=stock,
                        piped=archive if pipe else None, env=env)

    def contents(self, database: str) -> Snapshot:
        """Schema, properties, rows in any order, sequence values, large objects and statistics."""
        text = self.cluster.command("pg_dump", "--create", "--no-blobs", database=database,
                                    env=NEUTRAL_SESSION).run().stdout
        text = re.sub(rf"\b{database}\b", "DATABASE", _RESTRICT_KEY.sub("", text))
        text = _COPY.sub(lambda copy: copy[1] + "\n".join(sorted(copy[2].split("\n"))) + "\n", text)
        rest = self.cluster.psql(_LARGE_OBJECTS_AND_STATISTICS, database, NEUTRAL_SESSION)
        return {("restored", "dump"): Section((), tuple(text.split("\n"))),
                ("restored", "large objects and statistics"): Section((), tuple(rest.split("\n")))}

    def _outcome(self, archive: Path, options: Sequence[str], before: str | Path, stock: bool,
                 pipe: bool = False, env: Mapping[str, str] = {}) -> tuple[Result, Snapshot]:
        with self.database(before if isinstance(before, str) else "") as database:
            if isinstance(before, Path):
                assert self.restore(before, database, stock=True).status == 0
            result = self.restore(archive, database, *options, stock=stock, pipe=pipe, env=env)
            return result, self.contents(database)

    def compare(self, archive: Path, *options: str, status: int | None = 0,
                jobs: int | None = 3, pipe: bool = False, before: str | Path = "",
                env: Mapping[str, str] = {}, handover: bool = False) -> Result:
        """Both programs must leave the same, and end with the same status: `status`, if given.

        `before` is SQL or an archive that the database starts with. pg_restore always reads the
        file on one connection, where its result does not depend on timing. Returns pg_hoist's.
        """
        key = (archive, options, before)
        if key not in self._expected:
            self._expected[key] = self._outcome(archive, options, before, stock=True)
        stock, expected = self._expected[key]
        assert status in (None, stock.status), f"pg_restore itself: {stock.stderr[-2000:]}"
        result, actual = self._outcome(archive, [*options, *([f"-j{jobs}"] if jobs else [])],
                                       before, False, pipe, env)
        assert len(result.handovers) == handover
        assert result.status == stock.status
        assert_same(expected, actual)
        return result

    def block_start(self, archive: Path, entry: str) -> int:
        """The offset of the last data block whose line in pg_restore's list matches `entry`."""
        listing = self.cluster.command("pg_restore", "-l", archive).run().stdout
        number = int(re.findall(rf"^(\d+); \d+ \d+ {entry} ", listing, re.MULTILINE)[-1])
        kind = b"\3" if entry == "BLOBS" else b"\1"
        return archive.read_bytes().rindex(kind + b"\0" + number.to_bytes(4, "little"))


@contextlib.contextmanager
def serving(store: Store, original: Cluster, settings: Settings = {}) -> Iterator[Server]:
    root = scratch_dir("r", store.root)
    try:
        with original.copy(root).running({"jit": "off", **settings}) as cluster:
            yield Server(cluster, store)
    finally:
        discard(root)


@contextlib.contextmanager
def new_server(store: Store, settings: Settings = {}, major: int = NEWEST) -> Iterator[Server]:
    with serving(store, store.empty(majors.find(major)), settings) as made:
        made.psql(ROLES)
        yield made


def filled(table: str, rows: int) -> str:
    """About 40 bytes a row, which compress to half."""
    return (f"CREATE TABLE {table} AS SELECT i AS id, md5(i::text) AS body"
            f" FROM generate_series(1, {rows}) i;")


def assert_same(expected: Snapshot, actual: Snapshot) -> None:
    if differences := describe(expected, actual):
        raise AssertionError(f"the result differs from pg_restore's:\n{differences}")
