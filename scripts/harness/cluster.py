"""One data directory, and its server on a private socket."""

import contextlib
import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .majors import Major
from .process import Command, HarnessError, Word, copy_tree, decode, hand_over, make_dir

SUPERUSER = "postgres"
PORT = 5432

# Nothing may change a cluster behind a test's back, or follow a fixture's subscription.
QUIET = {"autovacuum": "off", "fsync": "off", "max_logical_replication_workers": "0"}

# Overrides whatever a fixture has set on a database or a role.
NEUTRAL_SESSION = {
    "PGCLIENTENCODING": "SQL_ASCII",
    "PGOPTIONS": "-c search_path=pg_catalog -c default_transaction_read_only=off -c role=none"
                 " -c statement_timeout=0 -c lock_timeout=0 -c standard_conforming_strings=on"
                 " -c client_min_messages=warning",
}

Settings = Mapping[str, object]


@dataclass
class Cluster:
    """`root` holds the data directory, the socket and the log."""

    major: Major
    root: Path
    tablespace_dir: Path

    @classmethod
    def at(cls, major: Major, root: Path) -> "Cluster":
        return cls(major, root, root / "tablespaces")

    @classmethod
    def initdb(cls, major: Major, root: Path, encoding: str = "UTF8",
               checksums: bool = True) -> "Cluster":
        """Spell out all that pg_upgrade wants equal, since the defaults change with the major."""
        cluster = cls.at(major, root)
        make_dir(cluster.tablespace_dir)
        options = ["-N", "-A", "trust", "-U", SUPERUSER, "-E", encoding, "--locale=C"]
        if checksums:
            options.append("--data-checksums")
        elif major.number >= 18:
            options.append("--no-data-checksums")
        cluster.command("initdb", "-D", cluster.data, *options).run()
        return cluster

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def log(self) -> Path:
        return self.root / "server.log"

    def command(self, program: str, *args: Word, database: str = "postgres",
                env: Mapping[str, str] = {}) -> Command:
        # PGDATABASE, unlike -d, is never taken for a connection string.
        connection = {"PGHOST": str(self.root), "PGPORT": str(PORT), "PGUSER": SUPERUSER,
                      "PGDATABASE": database}
        return Command([self.major.program(program), *args], self.root, {**connection, **env})

    def start(self, settings: Settings = {}) -> None:
        chosen = {**QUIET, "unix_socket_directories": self.root, **settings,
                  "listen_addresses": "", "port": PORT}
        if self.major.number < 10:
            del chosen["max_logical_replication_workers"]
        options = shlex.join(f"--{name}={value}" for name, value in chosen.items())
        # Without -p, pg_ctl first runs the server only to ask for its version.
        command = self.command("pg_ctl", "start", "-w", "-D", self.data, "-l", self.log,
                               "-p", self.major.program("postgres"), "-o", options)
        if (result := command.run(check=False)).returncode != 0:
            log = self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
            raise HarnessError(f"{command} failed:\n{result.stderr}{log}")

    def stop(self, mode: str = "fast") -> None:
        self.command("pg_ctl", "stop", "-w", "-t", "600", "-D", self.data, "-m", mode).run()

    @contextlib.contextmanager
    def running(self, settings: Settings = {}) -> Iterator["Cluster"]:
        self.start(settings)
        try:
            yield self
        finally:
            self.stop()

    def postmaster_pid(self) -> int | None:
        return postmaster_pid(self.data)

    def psql_command(self, *args: Word, database: str = "postgres",
                     env: Mapping[str, str] = {}) -> Command:
        return self.command("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", *args,
                            database=database, env=env)

    def psql(self, sql: str, database: str = "postgres", env: Mapping[str, str] = {}) -> str:
        """Run a script and return its unaligned output, without the last newline."""
        command = self.psql_command(database=database, env={"PGCLIENTENCODING": "UTF8", **env})
        return command.run(sql).stdout.removesuffix("\n")

    def load(self, script: Path, database: str, variables: Settings = {}) -> None:
        """Run a file, from a copy of its folder: the server's user may not see the checkout."""
        folder = self.root / "scripts"
        shutil.copytree(script.parent, folder)
        for path in [folder, *folder.rglob("*")]:
            hand_over(path)
        values: Settings = {"tablespace_dir": self.tablespace_dir, **variables}
        try:
            self.psql_command(*(f"--set={name}={value}" for name, value in values.items()),
                              "-f", folder / script.name, database=database,
                              env={"PGCLIENTENCODING": "UTF8"}).run()
        finally:
            shutil.rmtree(folder)

    def databases(self) -> list[str]:
        """Those that accept connections."""
        names = self.psql_command("-0", "-c", "SELECT datname FROM pg_database WHERE datallowconn"
                                  " ORDER BY 1", env=NEUTRAL_SESSION).run().stdout
        return names.split("\0")[:-1]

    def controldata(self) -> dict[str, str]:
        lines = self.command("pg_controldata", self.data).run().stdout.splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def recorded_settings(self) -> dict[str, str]:
        """The settings in pg_control, which a standby must match or exceed."""
        return {name: value for name, value in self.controldata().items()
                if name.endswith(" setting")}

    def tablespace_links(self) -> list[Path]:
        return [link for link in (self.data / "pg_tblspc").iterdir() if link.is_symlink()]

    def locks_for_everything(self) -> int:
        """A max_locks_per_transaction with which one session can lock a whole database."""
        folders = [*self.data.glob("base/*"), *self.data.glob("pg_tblspc/*/*/*")]
        return max(64, max(len(os.listdir(folder)) for folder in folders) // 50)

    def copy(self, root: Path) -> "Cluster":
        """Copy a stopped cluster. The copy shares nothing with it, tablespaces included."""
        if self.postmaster_pid():
            raise HarnessError(f"cannot copy {self.data} while its server runs")
        twin = Cluster.at(self.major, make_dir(root))
        copy_tree(self.data, twin.data)
        copy_tree(self.tablespace_dir, twin.tablespace_dir)
        for link in twin.tablespace_links():
            location = twin.tablespace_dir / link.readlink().relative_to(self.tablespace_dir)
            link.unlink()
            link.symlink_to(location)
            hand_over(link)
        return twin


def postmaster_pid(data: Path) -> int | None:
    """The live server of a data directory. A stale pid file may name somebody else's process."""
    try:
        pid = int(decode((data / "postmaster.pid").read_bytes()).partition("\n")[0])
    except (OSError, ValueError):
        return None
    try:
        return pid if Path(f"/proc/{pid}/cwd").samefile(data) else None
    except PermissionError:
        # Root in a container may not follow another user's links in /proc.
        with contextlib.suppress(OSError):
            if os.fsencode(data) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                return pid
        return None
    except OSError:
        return None


def discard(tree: Path) -> None:
    """Remove a scratch directory, after ending any server that still runs inside it."""
    for folder, children, files in os.walk(tree):
        if "PG_VERSION" not in files:
            continue
        children.clear()
        if pid := postmaster_pid(Path(folder)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGQUIT)
            deadline = time.monotonic() + 10
            while postmaster_pid(Path(folder)) and time.monotonic() < deadline:
                time.sleep(0.02)
    shutil.rmtree(tree, ignore_errors=True)
