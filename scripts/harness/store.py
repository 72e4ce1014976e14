"""Build clusters and snapshots once, for every process that shares a directory."""

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .cluster import Cluster, discard
from .majors import Major
from .process import CHECKOUT, HarnessError, hand_over, make_dir
from .snapshot import Snapshot, take_snapshot
from .sources import Source
from .upgrade import Tool, Upgrade


@functools.cache
def _digest(program: Path, modified: int) -> str:
    return hashlib.sha256(program.read_bytes()).hexdigest()[:12]


class Store:
    """The clusters that it returns are shared: copy one before starting or changing it."""

    def __init__(self, root: Path) -> None:
        self.root = make_dir(root)

    def once(self, key: str, build: Callable[[Path], object]) -> Path:
        """The directory that `build` filled, now or earlier. Other callers wait for it."""
        folder, done = self.root / key, self.root / f"{key}.done"
        with open(self.root / f"{key}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done.exists() and folder.exists()):
                done.unlink(missing_ok=True)
                discard(folder)
                build(make_dir(folder))
                done.touch()
        return folder

    def forget_unused(self, seconds: float) -> None:
        """Removes what nobody has asked for that long, except programs, which may be running."""
        for path in self.root.glob("*.lock"):
            if path.name.startswith(("bin-", "released-")):
                continue
            with open(path) as lock, contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # once() truncates this file at every call.
                if path.stat().st_mtime < time.time() - seconds:
                    path.with_suffix(".done").unlink(missing_ok=True)
                    discard(path.with_suffix(""))

    def pg_hoist(self) -> Path:
        """A copy of $PG_HOIST or build/pg_hoist that the server's user can run."""
        built = Path(os.environ.get("PG_HOIST") or CHECKOUT / "build" / "pg_hoist")
        if not built.is_file():
            raise HarnessError(f"{built} does not exist; run make, or set PG_HOIST")
        folder = self.once(f"bin-{_digest(built, built.stat().st_mtime_ns)}",
                           lambda target: hand_over(Path(shutil.copy(built, target / "pg_hoist"))))
        return folder / "pg_hoist"

    def empty(self, major: Major) -> Cluster:
        return Cluster.at(major, self.once(f"empty-{major.label}",
                                           lambda root: Cluster.initdb(major, root)))

    def old(self, source: Source, major: Major) -> Cluster:
        return Cluster.at(major, self.once(f"{source.key}-{major.label}",
                                           lambda root: source.fill(self.empty(major).copy(root))))

    def prepare(self, source: Source, old: Major, new: Major, root: Path, tool: Tool = "hoist",
                args: Sequence[str] = (), jobs: int | None = None, env: Mapping[str, str] = {},
                sync: bool = False) -> Upgrade:
        """Fresh copies of both clusters under `root`, ready to be upgraded."""
        return Upgrade(self.old(source, old).copy(root / "old"), self.empty(new).copy(root / "new"),
                       root, tool, None if tool == "stock" else self.pg_hoist(),
                       args, jobs, env, sync)

    def stock_snapshot(self, source: Source, old: Major, new: Major,
                       args: Sequence[str] = ()) -> Snapshot:
        """What stock makes of a source. Pass only the arguments that change the result."""
        def build(folder: Path) -> None:
            upgrade = self.prepare(source, old, new, folder / "run", "stock", args)
            upgrade.run()
            (folder / "snapshot").write_bytes(pickle.dumps(take_snapshot(upgrade.new)))
            discard(upgrade.root)

        identity = ascii((source.key, old.label, new.label, tuple(args)))
        folder = self.once(f"stock-{hashlib.sha256(identity.encode()).hexdigest()[:12]}", build)
        snapshot: Snapshot = pickle.loads((folder / "snapshot").read_bytes())
        return snapshot
