"""One upgrade: by stock pg_upgrade, by pg_hoist, or by stock through wrap directories."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .cluster import SUPERUSER, Cluster
from .process import Command, HarnessError, Word, decode, make_dir, printable

Tool = Literal["stock", "hoist", "wrap"]
Report = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str
    seconds: float
    report: Report


@dataclass
class Upgrade:
    """`root` is the working directory, which is also where pg_upgrade puts its sockets."""

    old: Cluster
    new: Cluster
    root: Path
    tool: Tool = "stock"
    pg_hoist: Path | None = None
    args: Sequence[str] = ()
    jobs: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    sync: bool = False

    def __post_init__(self) -> None:
        make_dir(self.root)
        # Each major has its own folder inside a tablespace, so the two clusters share these.
        self.new.tablespace_dir = self.old.tablespace_dir

    @property
    def report_file(self) -> Path:
        return self.root / "report.json"

    @property
    def output_file(self) -> Path:
        return self.root / "output.log"

    def _binary(self) -> Path:
        if self.pg_hoist is None:
            raise HarnessError(f"an upgrade by {self.tool} needs the path of pg_hoist")
        return self.pg_hoist

    def wrap(self, option: Literal["-b", "-B"]) -> Path:
        """The wrap directory for one side, written on first use."""
        cluster, name = (self.old, "wrap-old") if option == "-b" else (self.new, "wrap-new")
        folder = self.root / name
        if not folder.exists():
            Command([self._binary(), "wrap", option, cluster.major.bindir, folder], self.root).run()
        return folder

    def command(self) -> Command:
        """`args` come last, so they can override anything that is set here."""
        old_bin, new_bin = self.old.major.bindir, self.new.major.bindir
        argv: list[Word] = [self.new.major.program("pg_upgrade")]
        env = {}
        if self.tool == "hoist":
            argv = [self._binary(), "upgrade", "--report", self.report_file]
        elif self.tool == "wrap":
            old_bin, new_bin = self.wrap("-b"), self.wrap("-B")
            if self.jobs:
                env["PG_HOIST_JOBS"] = str(self.jobs)
        argv += ["-b", old_bin, "-B", new_bin, "-d", self.old.data, "-D", self.new.data,
                 "-U", SUPERUSER]
        if self.jobs:
            argv += ["-j", str(self.jobs)]
        if not self.sync and self.new.major.number >= 15:
            argv.append("--no-sync")
        return Command([*argv, *self.args], self.root, {**env, **self.env})

    def start(self, new_session: bool = False) -> "Running":
        """Return at once. In a new session, the child's pid is also its process group."""
        command = self.command()
        # On a busy machine, the child is well on its way before spawn() returns.
        started = time.monotonic()
        with open(self.output_file, "wb") as output:
            child = command.spawn(stdout=output, stderr=subprocess.STDOUT, new_session=new_session)
        return Running(self, child, started)

    def run(self, check: bool = True, timeout: float | None = 600) -> Outcome:
        return self.start().wait(check, timeout)

    def output(self) -> str:
        return decode(self.output_file.read_bytes())

    def report(self) -> Report:
        """Empty when there is none, as after stock or a SIGKILL."""
        text = self.report_file.read_bytes() if self.report_file.exists() else b""
        report: Report = json.loads(text) if text else {}
        return report

    def logs(self) -> dict[str, str]:
        """pg_upgrade's log files, which it keeps after a failure or with --retain."""
        paths = sorted(self.new.data.glob("pg_upgrade_output.d/*/log/*"),
                       key=lambda path: path.stat().st_mtime)
        return {path.name: decode(path.read_bytes()) for path in paths}

    def failure(self, what: str) -> HarnessError:
        parts = [f"{self.command()} {what}", self.output()[-2500:]]
        for name, text in list(self.logs().items())[-4:]:
            if name != "pg_upgrade_internal.log":
                parts.append(f"--- end of {name}\n{text.rstrip()[-1200:]}")
        return HarnessError(printable("\n".join(parts)))


@dataclass(frozen=True)
class Running:
    upgrade: Upgrade
    process: "subprocess.Popen[bytes]"
    started: float

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            if text in self.upgrade.output():
                return
            if over:
                raise self.upgrade.failure(f"did not print {text!r}")
            time.sleep(0.005)

    def wait(self, check: bool = True, timeout: float | None = 600) -> Outcome:
        try:
            status = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise self.upgrade.failure(f"did not end within {timeout} s") from None
        seconds = time.monotonic() - self.started
        if check and status != 0:
            raise self.upgrade.failure(f"exited with {status}")
        return Outcome(status, self.upgrade.output(), seconds, self.upgrade.report())
