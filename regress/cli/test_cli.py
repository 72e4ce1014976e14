"""The commands that need no upgrade: help, version, and plan on good and bad archives."""

import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from edit_archive import edit
from harness import majors
from harness.process import Command, Word
from harness.sources import shape
from harness.store import Store

Run = Callable[..., "subprocess.CompletedProcess[str]"]

TABLES = 37


@pytest.fixture
def pg_hoist(store: Store, workdir: Path) -> Run:
    binary = store.pg_hoist()

    def run(*args: Word) -> "subprocess.CompletedProcess[str]":
        return Command(["timeout", "20", binary, *args], workdir).run(check=False)

    return run


@pytest.fixture
def dumps(store: Store) -> Path:
    """One schema in the formats custom, tar and plain."""
    old, new = majors.default_pair()

    def build(folder: Path) -> None:
        with store.old(shape("serial", TABLES), old).copy(folder / "old").running() as cluster:
            for name in ("custom", "tar", "plain"):
                command = cluster.command("pg_dump", "--schema-only", "--binary-upgrade",
                                          "--quote-all-identifiers", f"--format={name}",
                                          "-f", folder / name, database="app")
                Command([new.program("pg_dump"), *command.argv[1:]], folder, command.env).run()

    return store.once("dumps", build)


@pytest.fixture
def plan(pg_hoist: Run, workdir: Path) -> Run:
    def run(archive: bytes) -> "subprocess.CompletedProcess[str]":
        (workdir / "archive").write_bytes(archive)
        (workdir / "archive").chmod(0o644)
        return pg_hoist("plan", "archive")

    return run


def refused_at(result: "subprocess.CompletedProcess[str]") -> int:
    assert result.returncode == 1
    offset = re.search(r"^pg_hoist: error: .*\bbyte (\d+)", result.stderr, re.MULTILINE)
    assert offset, result.stderr
    return int(offset[1])


def test_help_names_the_commands(pg_hoist: Run) -> None:
    result = pg_hoist("--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert {"upgrade", "wrap", "plan"} <= set(result.stdout.split())


def test_help_of_upgrade_names_its_own_options(pg_hoist: Run) -> None:
    result = pg_hoist("upgrade", "--help")
    assert result.returncode == 0
    for option in ("--report", "--no-shortcuts", "--no-pipeline"):
        assert option in result.stdout


def test_version(pg_hoist: Run) -> None:
    result = pg_hoist("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"pg_hoist \d+\.\d+\.\d+\n", result.stdout)


@pytest.mark.parametrize("args", ["frobnicate", "--frobnicate", "plan", "plan a b", "wrap",
                                  "wrap -B nowhere dir", "upgrade --report"])
def test_wrong_usage(pg_hoist: Run, args: str) -> None:
    result = pg_hoist(*args.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("pg_hoist: error: ")


def test_plan_shows_kinds_batches_chain_and_locks(plan: Run, dumps: Path) -> None:
    result = plan((dumps / "custom").read_bytes())
    assert (result.returncode, result.stderr) == (0, "")
    for kind in ("TABLE", "SEQUENCE", "DEFAULT"):
        assert re.search(rf"^\s*({kind}\s+{TABLES}\b|{TABLES}\s+{kind}\b)", result.stdout, re.M)
    for topic in ("batch", "chain", "lock"):
        assert topic in result.stdout.lower()


def test_plan_reads_a_pipe(store: Store, plan: Run, dumps: Path, workdir: Path) -> None:
    """In pieces of seven bytes, so that every kind of field is split somewhere."""
    piped = Command(["sh", "-c", 'dd if="$1" bs=7 status=none | "$0" plan /dev/stdin',
                     store.pg_hoist(), dumps / "custom"], workdir).run()
    assert piped.stdout == plan((dumps / "custom").read_bytes()).stdout.replace(
        '"archive"', '"/dev/stdin"')


def test_unreadable_archive(pg_hoist: Run) -> None:
    for path, cause in (("absent", "No such file"), (".", "toc.dat")):
        result = pg_hoist("plan", path)
        assert result.returncode == 1
        assert cause in result.stderr


def test_empty_archive(plan: Run) -> None:
    result = plan(b"")
    assert refused_at(result) == 0
    assert "empty" in result.stderr


@pytest.mark.parametrize("name", ["tar", "plain"])
def test_foreign_archive(plan: Run, dumps: Path, name: str) -> None:
    result = plan((dumps / name).read_bytes())
    assert refused_at(result) < 5
    assert "not a custom-format archive" in result.stderr


def test_archive_of_a_later_version(plan: Run, dumps: Path) -> None:
    archive = (dumps / "custom").read_bytes()
    result = plan(archive[:6] + bytes([99]) + archive[7:])
    assert refused_at(result) == 5
    assert "version 1.99" in result.stderr


def test_cut_archive(plan: Run, dumps: Path) -> None:
    archive = (dumps / "custom").read_bytes()
    for size in [1, 5, 11, *range(40, len(archive), len(archive) // 25), len(archive) - 1]:
        result = plan(archive[:size])
        assert refused_at(result) == size
        assert "cut short" in result.stderr


def test_absurd_length_is_refused_where_it_stands(plan: Run, dumps: Path) -> None:
    archive = (dumps / "custom").read_bytes()
    start = archive.index(b"SET client_encoding")
    result = plan(archive[:start - 4] + b"\xff\xff\xff\x7f" + archive[start:])
    assert refused_at(result) == start - 5
    assert "length" in result.stderr


def test_unterminated_sql_is_planned_or_refused(plan: Run, dumps: Path) -> None:
    """The server is the judge of SQL, but the lexer must not run past the end of an entry."""
    for opening in (b"'", b'"', b"$q$", b"/* /* */", b"E'\\\\"):
        archive = edit((dumps / "custom").read_bytes(), b"CREATE TABLE", opening)
        assert plan(archive).returncode in (0, 1)


def test_damaged_bytes_never_crash(plan: Run, dumps: Path) -> None:
    archive = (dumps / "custom").read_bytes()
    chance = random.Random(1)
    statuses = set()
    for _ in range(100):
        damaged = bytearray(archive)
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 39, 127, 255])
        result = plan(bytes(damaged))
        statuses.add(result.returncode)
        if result.returncode != 0:
            assert refused_at(result) <= len(archive)
    assert statuses == {0, 1}
