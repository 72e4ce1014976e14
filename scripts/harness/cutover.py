"""Cutovers under a client that writes throughout, and the manual's steps for comparison."""

import contextlib
import dataclasses
import itertools
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from .cluster import PORT, SUPERUSER, Cluster, Settings
from .measure import Measurement, measure
from .process import Command, HarnessError, copy_tree, make_dir
from .sources import DATABASE
from .upgrade import Upgrade

_PACE_SECONDS = 0.01
# As in production.
_SERVING: Settings = {"fsync": "on", "autovacuum": "on"}


@dataclass(frozen=True)
class Load:
    """What a client does besides its INSERT. Neither statement may print anything."""

    setup: str = ""
    each: str = ""  # in the same transaction
    each_second: str = ""  # with {} for a number
    standby: bool = False  # one follows the server, on the same machine
    synchronous: bool = False


LOADS = {
    "cutover": Load(),
    "cutover-churn": Load("CREATE TABLE emptied (id int PRIMARY KEY, note text)", """
        CREATE TEMPORARY TABLE passing (id int PRIMARY KEY, note text) ON COMMIT DROP;
        TRUNCATE emptied;
        DO 'BEGIN PERFORM lo_from_bytea(0, ''new''); END';"""),
    "cutover-locks": Load("CREATE TABLE shared AS SELECT 0 AS n", """
        DO 'BEGIN PERFORM FROM shared FOR SHARE; END';
        SAVEPOINT s;
        UPDATE shared SET n = n + 1;"""),
    "cutover-ddl": Load(each_second="CREATE TABLE late_{} (id serial PRIMARY KEY, note text);"),
    "cutover-async": Load(standby=True),
    "cutover-sync": Load(standby=True, synchronous=True),
}


class Cutover(Upgrade):
    """The same command line, for an old server that runs."""

    @classmethod
    def like(cls, upgrade: Upgrade) -> "Cutover":
        return cls(**{each.name: getattr(upgrade, each.name)
                      for each in dataclasses.fields(upgrade)})

    def command(self) -> Command:
        command = super().command()
        return dataclasses.replace(command, argv=[command.argv[0], "cutover", *command.argv[2:]])


@dataclass
class Writer:
    """Commits numbers to whichever server is at the cluster's address, and keeps reconnecting."""

    cluster: Cluster
    database: str = "postgres"
    load: Load = Load()
    acknowledged: dict[int, float] = field(default_factory=dict)
    held: bool = False
    _over: threading.Event = field(default_factory=threading.Event)
    _second: int = 0

    def _transaction(self, number: int) -> bytes:
        second, before = int(time.monotonic()), self._second
        self._second = second
        return (f"{self.load.each_second.format(number) if second > before else ''} BEGIN;"
                f"{self.load.each} INSERT INTO commits VALUES ({number}); COMMIT;\n"
                "\\echo ok\n").encode()

    def _write(self) -> None:
        numbers = itertools.count()
        socket = self.cluster.root / f".s.PGSQL.{PORT}"
        while not self._over.wait(_PACE_SECONDS):
            if self.held or not socket.exists():
                continue
            with contextlib.suppress(BrokenPipeError), self.cluster.psql_command(
                    database=self.database).spawn(
                        subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL) as psql:
                assert psql.stdin and psql.stdout
                while not self._over.wait(_PACE_SECONDS):
                    number = next(numbers)
                    psql.stdin.write(self._transaction(number))
                    psql.stdin.flush()
                    if not psql.stdout.readline():
                        break
                    self.acknowledged[number] = time.monotonic()

    def wait_for_commit(self, timeout: float = 30) -> None:
        before, deadline = len(self.acknowledged), time.monotonic() + timeout
        while len(self.acknowledged) == before:
            if time.monotonic() > deadline:
                raise HarnessError(f"no commit within {timeout} s")
            time.sleep(_PACE_SECONDS)

    @contextlib.contextmanager
    def writing(self) -> Iterator["Writer"]:
        """At the end a server must take commits again, and have every one that was acknowledged."""
        self.cluster.psql("CREATE TABLE IF NOT EXISTS commits (number int); TRUNCATE commits;"
                          + self.load.setup, self.database)
        thread = threading.Thread(target=self._write)
        thread.start()
        try:
            self.wait_for_commit()
            yield self
            self.wait_for_commit()
        finally:
            self._over.set()
            thread.join()
        found = set(map(int, self.cluster.psql("TABLE commits", self.database).split()))
        if lost := self.acknowledged.keys() - found:
            raise HarnessError(f"{len(lost)} acknowledged commits are lost")

    @property
    def longest_gap(self) -> float:
        return max(later - earlier
                   for earlier, later in itertools.pairwise(self.acknowledged.values()))


def _at_old_address(upgrade: Upgrade) -> Cluster:
    """The new version's clients, for the server that has taken the old one's place."""
    return Cluster.at(upgrade.new.major, upgrade.old.root)


def _stop_new(upgrade: Upgrade) -> None:
    if upgrade.new.postmaster_pid():
        upgrade.new.stop()


@contextlib.contextmanager
def _following(upgrade: Upgrade, synchronous: bool) -> Iterator[None]:
    """Adds a standby, and the command that upgrades it."""
    primary = upgrade.old
    old = Cluster.at(primary.major, make_dir(upgrade.root / "standby"))
    new = Cluster.at(upgrade.new.major, make_dir(upgrade.root / "new-standby"))
    primary.command("pg_basebackup", "-D", old.data, "-NR", "-cfast").run()
    os.sync()
    old.start(_SERVING)
    if synchronous:
        primary.psql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()")
    upgrade.args = [*upgrade.args, "--standby-command", shlex.join(map(str, [
        upgrade.pg_hoist, "standby", "--kit", "-", "--restart", "-b", old.major.bindir,
        "-B", new.major.bindir, "-d", old.data, "-D", new.data]))]
    try:
        yield
    finally:
        for cluster in (old, new):
            if cluster.postmaster_pid():
                cluster.stop()


def measure_cutover(upgrade: Upgrade, load: Load = Load()) -> Measurement:
    """Its `total` is that of the upgrade within it."""
    upgrade.old.start(_SERVING)
    try:
        with (_following(upgrade, load.synchronous) if load.standby else contextlib.nullcontext(),
              Writer(upgrade.old, DATABASE, load).writing() as writer):
            report = Cutover.like(upgrade).run(timeout=None).report
    finally:
        _stop_new(upgrade)
    seconds = {each["name"]: each["end"] - each["start"] for each in report["phases"]}
    return Measurement(seconds.get("dump", 0), seconds.get("restore", 0), seconds["upgrade"], 0,
                       report["peak_memory_bytes"], 0, 0, outage=writer.longest_gap,
                       staged_estimate=report["expected_outage_seconds"])


def measure_by_hand(upgrade: Upgrade) -> Measurement:
    """Stop, pg_upgrade, start and the first stage of analyze, with no pause between them."""
    old, new = upgrade.old, upgrade.new
    old.start(_SERVING)
    try:
        with Writer(old, DATABASE).writing() as writer:
            old.psql("CHECKPOINT")
            old.stop()
            writer.held = True
            result = measure(upgrade)
            new.start({**_SERVING, "unix_socket_directories": old.root})
            _at_old_address(upgrade).command(
                "vacuumdb", "--all", "--analyze-only", "-U", SUPERUSER, "-j", str(upgrade.jobs),
                *["--missing-stats-only"] * (new.major.number >= 18),
                env={"PGOPTIONS": "-c default_statistics_target=1"}).run()
            writer.held = False
    finally:
        _stop_new(upgrade)
    return dataclasses.replace(result, outage=writer.longest_gap)


def measure_standbys(upgrade: Upgrade) -> Measurement:
    """Writes a kit, and then brings a local copy of the old cluster along by the rsync method."""
    remote = make_dir(upgrade.root / "remote")
    copy_tree(upgrade.old.data, make_dir(remote / upgrade.old.data.relative_to("/")))
    upgrade.args = [*upgrade.args, "--standby-kit", str(upgrade.root / "kit")]
    os.sync()
    result = measure(upgrade)
    [kit] = [each for each in upgrade.report()["phases"] if each["name"] == "standby kit"]
    started = time.monotonic()
    Command(["rsync", "--archive", "--delete", "--hard-links", "--size-only", "--no-inc-recursive",
             "--relative", "--no-implied-dirs", upgrade.old.data, upgrade.new.data, remote],
            upgrade.root).run()
    return dataclasses.replace(result, kit=kit["end"] - kit["start"],
                               rsync=time.monotonic() - started)
