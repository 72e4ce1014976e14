"""A bin directory whose programs wait, fail or do damage. pg_hoist itself has no test hooks."""

import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from harness.process import hand_over, make_dir
from harness.upgrade import Running

PROGRAMS = ("initdb", "pg_controldata", "pg_ctl", "pg_dump", "pg_dumpall", "pg_resetwal",
            "pg_restore", "pg_upgrade", "postgres", "psql", "vacuumdb")

# The statement of the sample clusters that a test may replace with its own SQL.
HOOK = r'COMMENT ON TABLE "public"."hook" IS \'hook\';'


def quote(word: object) -> str:
    return shlex.quote(str(word))


def dump_of(database: str) -> str:
    """A shell pattern for the arguments of pg_dump."""
    return f"*dbname={database}|*dbname={database}\\ *|*dbname=\\'{database}\\'*"


@dataclass(frozen=True)
class Gate:
    """Holds a script or a backend until it is opened, or until the test's directory is gone."""

    closed: Path

    @property
    def arrived(self) -> Path:
        return self.closed.with_suffix(".arrived")

    @property
    def shell(self) -> str:
        return (f"echo $$ > {quote(self.arrived)}; "
                f"while [ -e {quote(self.closed)} ]; do sleep 0.05; done")

    @property
    def sql(self) -> str:
        return (f"DO $$ BEGIN COPY (SELECT pg_backend_pid()) TO '{self.arrived}'; "
                f"WHILE (pg_stat_file('{self.closed}', true)).size IS NOT NULL LOOP "
                "PERFORM pg_sleep(0.05); END LOOP; END $$;")

    def wait(self, running: Running, timeout: float = 60) -> int:
        """The process that is being held."""
        deadline = time.monotonic() + timeout
        while not (self.arrived.exists() and self.arrived.read_text().endswith("\n")):
            if running.process.poll() is not None or time.monotonic() > deadline:
                running.process.terminate()
                raise running.upgrade.failure(f"did not reach {self.closed.name}")
            time.sleep(0.01)
        return int(self.arrived.read_text())

    def open(self) -> None:
        self.closed.unlink(missing_ok=True)


class Bindir:
    """Links to the programs of `real`, until a test adds steps to one."""

    def __init__(self, real: Path, folder: Path) -> None:
        self.real = real
        self.folder = make_dir(folder)
        self._steps: dict[str, list[str]] = {}
        self._gates: list[Gate] = []
        for program in (*PROGRAMS, "pg_checksums"):
            (folder / program).symlink_to(real / program)

    def before(self, program: str, script: str, when: str = "*") -> None:
        """Run `script` if the arguments match the shell pattern. It may call $real, and exit."""
        steps = self._steps.setdefault(program, [])
        steps.append(f'case "$*" in {when})\n{script}\n;; esac')
        path = self.folder / program
        path.unlink()
        path.write_text("\n".join([
            "#!/bin/sh", f"real={quote(self.real / program)}",
            'case "$1" in -V | --version) exec "$real" "$@" ;; esac', *steps,
            'exec "$real" "$@"\n']))
        path.chmod(0o755)

    def after(self, program: str, script: str, when: str = "*") -> None:
        self.before(program, f'"$real" "$@" || exit\n{script}\nexit', when)

    def gate(self, name: str) -> Gate:
        gate = Gate(self.folder / f"{name}-{len(self._gates)}.closed")
        gate.closed.touch()
        self._gates.append(gate)
        return gate

    def open_gates(self) -> None:
        for gate in self._gates:
            gate.open()

    def hold(self, program: str, when: str = "*", only_if: str = "true") -> Gate:
        gate = self.gate(program)
        self.before(program, f"if {only_if}; then {gate.shell}; fi", when)
        return gate

    def filter_dump(self, database: str, script: str) -> None:
        """`script` writes what pg_dump appears to write; the true archive is in $archive."""
        self.before("pg_dump", f"archive={quote(self.folder / database)}.archive\n"
                    f'"$real" "$@" > "$archive" || exit\n{script}\nexit', dump_of(database))

    def hold_dump(self, database: str, then: str = 'tail -c +1001 "$archive"') -> Gate:
        """Hold pg_dump when it has written the start of the archive."""
        gate = self.gate("pg_dump")
        self.filter_dump(database, f'head -c 1000 "$archive"\n{gate.shell}\n{then}')
        return gate

    def edit_dump(self, database: str, pattern: str, replacement: str) -> None:
        # A copy, since the server's user may not see the checkout.
        editor = hand_over(Path(shutil.copy(Path(__file__).with_name("edit_archive.py"),
                                            self.folder)))
        command = shlex.join(["/usr/bin/python3", "-IS", str(editor), pattern, replacement])
        self.filter_dump(database, f'{command} < "$archive"')

    def hold_restore(self, database: str) -> Gate:
        """Hold the backend that restores the database's hook."""
        gate = self.gate("restore")
        self.edit_dump(database, HOOK, gate.sql)
        return gate
