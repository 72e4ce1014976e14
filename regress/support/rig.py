"""Upgrades of small clusters that a test can interfere with, and what must hold afterwards."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from bindir import PROGRAMS, Bindir, Gate, quote
from harness import majors
from harness.cluster import SUPERUSER, Cluster, Settings, discard
from harness.health import verify
from harness.leeway import Leeway
from harness.majors import Major
from harness.process import Command, Word, decode, make_dir
from harness.sources import Source
from harness.store import Store
from harness.upgrade import Outcome, Running, Tool, Upgrade

_CONTENTS = """
    CREATE TABLE items (id serial PRIMARY KEY, label text);
    INSERT INTO items (label) SELECT 'item ' || i % 7 FROM generate_series(1, 100) i;
    CREATE TABLE hook (item int REFERENCES items);
    COMMENT ON TABLE hook IS 'hook';
"""
_TWO_DATABASES = f"{_CONTENTS} CREATE DATABASE other;\n\\connect other\n{_CONTENTS}"

SAMPLE = Source("sample", _TWO_DATABASES)
WITH_TABLESPACES = Source("tablespaces", _TWO_DATABASES + r"""
    \set near :tablespace_dir/near
    \set far :tablespace_dir/far
    \setenv TABLESPACES :tablespace_dir
    \! mkdir "$TABLESPACES/near" "$TABLESPACES/far"
    CREATE TABLESPACE near LOCATION :'near';
    CREATE TABLESPACE far LOCATION :'far';
    ALTER TABLE items SET TABLESPACE near;
    ALTER INDEX items_pkey SET TABLESPACE far;
""")

ORDERS = pytest.mark.parametrize("order", [[], ["--no-pipeline"]], ids=["pipeline", "serial"])


def slow(*values: object) -> Any:
    return pytest.param(*values, marks=pytest.mark.slow)


def needs_major(number: int, feature: str) -> None:
    if majors.default_pair()[1].number < number:
        raise majors.MissingMajor(f"{feature} needs PostgreSQL {number} or later")


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)


def configure(cluster: Cluster, settings: Settings) -> None:
    with open(cluster.data / "postgresql.conf", "a") as file:
        file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())


@dataclass(frozen=True)
class Server:
    """A server that the upgrade has started, as its pid file describes it."""

    cluster: Cluster
    pid: int
    port: str
    socket_dir: Path
    tcp_address: str

    @classmethod
    def of(cls, cluster: Cluster) -> "Server":
        assert cluster.postmaster_pid(), f"no server runs in {cluster.data}"
        lines = (cluster.data / "postmaster.pid").read_text().split("\n")
        return cls(cluster, int(lines[0]), lines[3], Path(lines[4]), lines[5])

    @property
    def socket(self) -> Path:
        return self.socket_dir / f".s.PGSQL.{self.port}"

    def psql(self, sql: str, database: str = "postgres") -> str:
        return self.cluster.psql(sql, database,
                                 {"PGHOST": str(self.socket_dir), "PGPORT": self.port})


def processes_in(folder: Path) -> list[str]:
    """Those that work in `folder`, or name it on their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        words = cwd = ""
        with contextlib.suppress(OSError):
            words = decode((entry / "cmdline").read_bytes()).replace("\0", " ")
            cwd = os.readlink(entry / "cwd")
        if f"{folder}/" in words or f"{cwd}/".startswith(f"{folder}/"):
            found.append(f"{entry.name} {words[:200]}")
    return found


def assert_rows(cluster: Cluster) -> None:
    """The cluster starts, and has the rows of the samples."""
    with cluster.running():
        for database in ("app", "other"):
            assert cluster.psql("SELECT count(label), sum(id) FROM items", database) == "100|5050"


def assert_replayed(outcome: Outcome) -> None:
    assert outcome.report["status"] == "ok"
    assert {(database["path"], database["retried_batches"])
            for database in outcome.report["databases"]} == {("replay", 0)}


def last_lines(output: str) -> str:
    return "\n".join(output.splitlines()[-25:])


def own_lines(text: str) -> str:
    return "\n".join(re.findall(r"pg_hoist: .*", text))


class Rig:
    """One upgrade, whose -B is `bin` and whose TMPDIR is `tmp`."""

    def __init__(self, store: Store, root: Path, source: Source = SAMPLE, args: Sequence[str] = (),
                 jobs: int | None = 2, tool: Tool = "hoist",
                 pair: tuple[Major, Major] | None = None) -> None:
        old, new = pair or majors.default_pair()
        if old.number == new.number and store.old(source, old).tablespace_links():
            pytest.skip("pg_upgrade cannot upgrade a major to itself when there are tablespaces")
        self.store, self.root, self.source = store, root, source
        self.tmp = make_dir(root / "tmp")
        self.upgrade = store.prepare(source, old, new, root, tool, args, jobs,
                                     {"TMPDIR": str(self.tmp)})
        self.old, self.new = self.upgrade.old, self.upgrade.new
        self._bin: Bindir | None = None
        self._started: list[Running] = []

    @property
    def bin(self) -> Bindir:
        """Made on first use. Through wrap directories it stands in front of the new one."""
        if not self._bin:
            wrapped = self.upgrade.tool == "wrap"
            self._bin = Bindir(self.upgrade.wrap("-B") if wrapped else self.new.major.bindir,
                               self.root / "bin")
            if wrapped:
                # A stand-in finds its directory by the name under which it is called.
                for program in PROGRAMS:
                    self._bin.before(program, ":")
            self.add("-B", self._bin.folder)
        return self._bin

    def wrapped_bin(self) -> Bindir:
        """Stands behind the new wrap directory, whose stand-ins take it for the real one."""
        real = Bindir(self.new.major.bindir, self.root / "real")
        Command([self.store.pg_hoist(), "wrap", "-B", real.folder, self.root / "wrap-new"],
                self.root).run()
        return real

    def add(self, *args: Word) -> None:
        self.upgrade.args = [*self.upgrade.args, *map(str, args)]

    def hold(self, moment: str) -> Gate:
        """The moments, in the order of a run. The last two follow the last restore."""
        match moment:
            case "checks":
                return self.bin.hold("pg_dumpall")
            case "dump":
                return self.bin.hold_dump("app")
            case "analyze":
                return self.bin.hold("vacuumdb", "*--analyze*")
            case "counters":
                return self.bin.hold("pg_resetwal", "-f\\ -x*")
            case "globals":
                return self.bin.hold("psql")
            case "restore":
                return self.bin.hold_restore("app")
            case "restored":
                databases = f"$(ls {quote(self.new.data / 'base')} | wc -l)"
                return self.bin.hold("pg_ctl", "*stop", f'[ "{databases}" -gt 3 ]')
            case "transferred":
                return self.bin.hold("pg_resetwal", "-o*")
        raise ValueError(moment)

    def start(self, prefix: Sequence[Word] = (), stdout: int | None = None) -> Running:
        """In a session of its own. `prefix` is a program that runs the command."""
        command = self.upgrade.command()
        started = time.monotonic()
        with open(self.upgrade.output_file, "wb") as output:
            child = Command([*prefix, *command.argv], command.cwd, command.env).spawn(
                stdout=output if stdout is None else stdout, stderr=output, new_session=True)
        self._started.append(Running(self.upgrade, child, started))
        return self._started[-1]

    def start_until(self, moment: str, prefix: Sequence[Word] = (),
                    stdout: int | None = None) -> tuple[Running, Gate]:
        gate = self.hold(moment)
        running = self.start(prefix, stdout)
        gate.wait(running)
        return running, gate

    def run(self, check: bool = True) -> Outcome:
        return self.start().wait(check, timeout=120)

    def close(self) -> None:
        """End what a failed test has left running."""
        if self._bin:
            self._bin.open_gates()
        for running in self._started:
            running.process.terminate()
            try:
                running.process.wait(15)
            except subprocess.TimeoutExpired:
                running.process.kill()
                running.process.wait()

    def reset(self, args: Sequence[str]) -> None:
        """For another run on the same clusters, with these arguments and the real programs."""
        self.close()
        if self._bin:
            discard(self._bin.folder)
        self._bin, self._started, self.upgrade.args = None, [], args
        self.upgrade.report_file.unlink(missing_ok=True)

    def logs(self) -> str:
        return "\n".join(self.upgrade.logs().values())

    def assert_equals_stock(self, *args: str, leeway: Leeway = "fresh") -> None:
        """The leeway applies only if the upgrade has switched to a stage."""
        verify(self.new, self.store.stock_snapshot(self.source, self.old.major, self.new.major,
                                                   args),
               leeway if self.upgrade.report().get("switched") else "none")

    def assert_nothing_left(self) -> None:
        deadline = time.monotonic() + 10
        while (left := processes_in(self.root)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert left == []
        assert list(self.tmp.iterdir()) == []

    def assert_failed_safely(self, outcome: Outcome, status: int = 1) -> None:
        """The promises for every failure before the file transfer that pg_hoist lives to see."""
        print(outcome.output)
        assert outcome.status == status
        self.assert_nothing_left()
        assert outcome.report["status"] == "failed"
        ending = last_lines(outcome.output)
        assert "The old cluster is intact" in ending
        assert "initdb" in ending
        assert re.search(rf"The logs are in .*{re.escape(str(self.root))}", ending)
        assert str(self.tmp) not in outcome.output
        original = self.store.old(self.source, self.old.major)
        assert self.old.recorded_settings() == original.recorded_settings()

    def assert_old_shut_down(self) -> None:
        """After an immediate stop pg_upgrade would refuse the cluster."""
        assert self.old.controldata()["Database cluster state"] == "shut down"

    def new_tablespace_dirs(self) -> list[Path]:
        return list(self.old.tablespace_dir.glob(f"*/PG_{self.new.major.number}_*"))

    def assert_second_attempt_succeeds(self, advice: str | None) -> None:
        self.follow_advice(advice)
        self.assert_plain_attempt_succeeds()

    def follow_advice(self, advice: str | None) -> None:
        """None stands for a run that was killed before it could give any."""
        assert_rows(self.old)
        listed = [line.split()[-1].strip("\"'") for line in (advice or "").splitlines()
                  if line.strip()]
        for folder in self.new_tablespace_dirs():
            assert advice is None or str(folder) in listed
            discard(folder)
        assert not [word for word in listed if f"/PG_{self.old.major.number}_" in word]
        discard(self.new.root)
        self.store.empty(self.new.major).copy(self.new.root)

    def assert_plain_attempt_succeeds(self) -> None:
        fresh = Cluster.at(self.new.major, self.new.root)
        again = Upgrade(self.old, fresh, self.root, "hoist", self.upgrade.pg_hoist, jobs=2,
                        env=self.upgrade.env)
        assert_replayed(again.run(timeout=120))
        assert_rows(fresh)

    def by_hand(self, program: Word, *args: Word) -> Command:
        """A command line with the two data directories and nothing else."""
        return Command([program, *args, "-d", self.old.data, "-D", self.new.data, "-U", SUPERUSER],
                       self.root, self.upgrade.env)


MakeRig = Callable[..., Rig]


def unshare(root: Path, *options: str) -> list[Word]:
    """A command prefix that gives the server's user namespaces of its own."""
    prefix: list[Word] = ["unshare", "--user", "--map-current-user", "--keep-caps", *options]
    probe = Command(["sh", "-c", '"$@" true', "sh", *prefix], root).run(check=False)
    if probe.returncode != 0:
        pytest.skip(f"this machine does not allow the namespaces: {probe.stderr.strip()}")
    return prefix
