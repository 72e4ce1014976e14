"""Cutovers in whose last moment a test acts, and what must hold after a switch to a stage."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bindir import Gate, quote
from harness import catalogs, majors
from harness.cluster import NEUTRAL_SESSION, PORT, Cluster, Settings, discard
from harness.health import verify
from harness.leeway import Leeway
from harness.process import HarnessError, decode, encode, make_dir
from harness.snapshot import read_sections, take_snapshot
from harness.upgrade import Outcome, Upgrade
from replicating import address
from rig import Rig, configure, own_lines, wait_until

# A cutover has several rehearsals, and they give way to everything else on the machine.
PATIENCE = 400

# The first two must not be in the future, or before what pg_xact and pg_multixact cover.
_WRONGLY_FROZEN = """
    SELECT relname, relfrozenxid, relminmxid, datfrozenxid, datminmxid, oldest_xid, oldest_multi_xid
    FROM pg_class, pg_database, pg_control_checkpoint()
    WHERE datname = current_database() AND relkind IN ('r', 'm', 't') AND NOT (
        age(relfrozenxid) BETWEEN 0 AND age(datfrozenxid)
        AND mxid_age(relminmxid) BETWEEN 0 AND mxid_age(datminmxid)
        AND (age(datfrozenxid) <= age(oldest_xid) OR datname = 'template0')
        AND (mxid_age(datminmxid) <= mxid_age(oldest_multi_xid) OR datname = 'template0'))
    LIMIT 3
"""

# Changes a page of every table, so that recovery must compare its LSN with the new WAL's.
_REWRITE_ROWS = r"""
    SET session_replication_role = replica;
    SELECT format('WITH gone AS (DELETE FROM ONLY %1$s WHERE ctid < ''(1,0)'' RETURNING *)'
                  ' INSERT INTO %1$s SELECT * FROM gone UNION ALL SELECT * FROM gone WHERE %2$L',
                  oid::regclass, NOT relhasindex)
    FROM pg_class WHERE oid >= 16384 AND relkind = 'r' \gexec
    CREATE TABLE public.after_the_switch AS SELECT lo_from_bytea(0, 'new') AS object;
"""


class Session:
    """A connection that stays open between scripts, and may be in a transaction meanwhile."""

    def __init__(self, cluster: Cluster, script: str, database: str = "app",
                 user: str = "postgres") -> None:
        self.psql = cluster.psql_command("-U", user, database=database).spawn(
            subprocess.PIPE, subprocess.PIPE, subprocess.STDOUT)
        self.run(script)

    def send(self, script: str) -> None:
        assert self.psql.stdin
        self.psql.stdin.write(encode(f"{script};\n\\echo over\n"))
        self.psql.stdin.flush()

    def wait(self) -> None:
        assert self.psql.stdout
        lines = []
        while (line := self.psql.stdout.readline()) != b"over\n":
            if not line:
                raise HarnessError(f"psql has ended:\n{''.join(lines)}")
            lines.append(decode(line))

    def run(self, script: str) -> None:
        self.send(script)
        self.wait()


def hold_command(rig: Rig, name: str, then: str = "true") -> Gate:
    """The operator's command of that name waits until the gate is opened."""
    gate = Gate(make_dir(rig.root / "gates") / f"{name}.closed")
    gate.arrived.unlink(missing_ok=True)
    gate.closed.touch()
    rig.add(f"--{name}-command", f"{gate.shell}; {then}")
    return gate


@dataclass
class Result:
    """`stopped` is a copy of the old cluster, and `unserved` one of the new before its start."""

    rig: Rig
    outcome: Outcome
    stopped: Cluster
    unserved: Cluster

    def assert_switched(self) -> None:
        report = self.outcome.report
        assert report["switched"], report["switch_reason"]
        assert {database["path"] for database in report["databases"]} == {"stage"}

    def assert_declined(self, reason: str) -> None:
        report = self.outcome.report
        assert not report["switched"] and reason in report["switch_reason"]

    def assert_equals_stock(self, settings: Settings = {}, declined: Leeway = "none") -> None:
        """Uses up both copies. The settings are those of the old cluster that pg_control keeps.
        `declined` is the leeway if there was no switch."""
        root = self.rig.root / "stock"
        stock = Upgrade(self.stopped, self.rig.store.empty(self.rig.new.major).copy(root / "new"),
                        root, args=["--link"])
        configure(stock.new, settings)
        stock.run()
        expected = take_snapshot(stock.new)
        discard(root)
        discard(self.stopped.root)

        # Unless a private start was needed, pg_control still has the settings of pg_resetwal.
        with self.unserved.running():
            for database in self.unserved.databases():
                assert self.unserved.psql(_WRONGLY_FROZEN, database, NEUTRAL_SESSION) == ""
        verify(self.unserved, expected, "earlier" if self.outcome.report["switched"] else declined)
        discard(self.unserved.root)


def cut_over(rig: Rig, last_moment: Callable[[], object] | str = "",
             at_pause: Callable[[], object] | None = None, settings: Settings = {}) -> Result:
    """`last_moment` comes after every look at the running server. A text is a script for app."""
    pause = hold_command(rig, "pause") if at_pause else None
    if pause:
        rig.add("--resume-command", "echo >> resumed")
    stop, start = hold_command(rig, "stop"), hold_command(rig, "start")
    rig.add("--restart-old-command", start_command(rig.old, rig.old), "--timeout", str(PATIENCE))
    running = rig.start()
    try:
        if pause and at_pause:
            pause.wait(running, PATIENCE)
            at_pause()
            pause.open()
        stop.wait(running, PATIENCE)
        rig.old.psql(last_moment, "app") if isinstance(last_moment, str) else last_moment()
        rig.old.stop()
        stopped = rig.old.copy(rig.root / "stopped")
        stop.open()
        start.wait(running, PATIENCE)
        unserved = rig.new.copy(rig.root / "unserved")
        rig.new.start({**settings, "unix_socket_directories": rig.old.root})
    finally:
        for gate in filter(None, (pause, stop, start)):
            gate.open()
    outcome = running.wait(timeout=PATIENCE)
    print(own_lines(outcome.output))
    return Result(rig, outcome, stopped, unserved)


def start_command(cluster: Cluster, at: Cluster) -> str:
    options = f"-c listen_addresses= -c fsync=off -c autovacuum=off -p {PORT} -k {at.root}"
    return (f"{quote(cluster.major.program('pg_ctl'))} start -w -D {quote(cluster.data)}"
            f" -l {quote(cluster.log)} -o {quote(options)}")


def linked_files(cluster: Cluster) -> list[Path]:
    """The cluster's files that have another name as well."""
    folders = [cluster.data,
               *cluster.tablespace_dir.glob(f"*/PG_{cluster.major.number}_*")]
    found = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_nlink > 1:
                found.append(path)
    return found


def assemblies(rig: Rig) -> list[Path]:
    """The directories in which a switch works ahead."""
    return [*rig.new.root.glob("*/pg_hoist.switch"),
            *rig.old.tablespace_dir.glob("*/pg_hoist.switch.*")]


def _rows(cluster: Cluster) -> object:
    """Without those that a crash empties, and that a standby cannot read."""
    query = catalogs.Query("rows", (), catalogs.ROWS.sql.replace(
        "relispopulated", "relispopulated AND relpersistence = 'p'"))
    return read_sections(cluster, "app", [query])


@contextlib.contextmanager
def _standby_of(primary: Cluster, root: Path) -> Iterator[Cluster]:
    standby = Cluster.at(primary.major, make_dir(root))
    mapping = [f"-T{link.readlink()}={standby.tablespace_dir / link.name}"
               for link in primary.tablespace_links()]
    primary.command("pg_basebackup", "-d", address(primary), "-D", standby.data, "-NR", "-cfast",
                    *mapping).run()
    with standby.running():
        yield standby
    discard(root)


def assert_sound(rig: Rig) -> None:
    """Puts the new cluster, which is in service, through the rest of its life."""
    new, served = rig.new, Cluster.at(rig.new.major, rig.old.root)

    # No checkpoint has been made since the first start.
    served.psql(_REWRITE_ROWS, "app")
    rows = _rows(served)
    new.stop("immediate")
    with new.running():
        assert _rows(new) == rows
        with _standby_of(new, rig.root / "standby") as standby:
            new.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
            assert new.psql(_WRONGLY_FROZEN, "template0") == ""
            assert new.command("vacuumdb", "--all", "--freeze").run().stderr == ""
            new.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
            assert _rows(new) == rows
            new.psql("CREATE DATABASE from_template0 TEMPLATE template0")
            new.command("pg_amcheck", "--install-missing", "--heapallindexed", "-d", "app", "-d",
                        "from_template0").run()
            position = new.psql("SELECT pg_current_wal_flush_lsn()")
            wait_until(lambda: standby.psql(f"SELECT pg_last_wal_replay_lsn() >= '{position}'")
                       == "t", "the standby")
            assert _rows(standby) == rows
        new.psql("DROP DATABASE from_template0")
    new.command("pg_checksums", "--check", "-D", new.data).run()

    # pg_upgrade cannot upgrade a major to itself when there are tablespaces.
    newest = max((each for each in majors.installed().values()
                  if majors.can_upgrade(new.major, each)), key=lambda each: each.number)
    if newest.number > new.major.number or not new.tablespace_links():
        further = Upgrade(new, rig.store.empty(newest).copy(rig.root / "further"), rig.root,
                          args=["--link"])
        further.run()
        with further.new.running():
            assert _rows(further.new) == rows
