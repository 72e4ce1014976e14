"""What an old cluster is filled with."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from .cluster import NEUTRAL_SESSION, Cluster
from .majors import Major, default_pair
from .process import CHECKOUT, HarnessError

SHAPES = CHECKOUT / "scripts" / "shapes"
FIXTURES = CHECKOUT / "regress" / "fixtures"
DATABASE = "app"

# Some shapes lock thousands of partitions in one statement.
_LOADING = {"max_locks_per_transaction": 1024, "synchronous_commit": "off",
            "full_page_writes": "off", "min_wal_size": "32MB", "max_wal_size": "128MB"}


@dataclass(frozen=True)
class Source:
    """A psql script, as a file or as text, to be run in a new database called app."""

    name: str
    script: Path | str
    variables: tuple[tuple[str, int], ...] = ()
    analyze: bool = True

    @property
    def key(self) -> str:
        """Changes with the script, so that a cached cluster is never stale."""
        text = self.script.read_bytes() if isinstance(self.script, Path) else self.script
        digest = hashlib.sha256(ascii((text, self.variables, self.analyze)).encode())
        return f"{self.name}-{digest.hexdigest()[:8]}"

    def fill(self, cluster: Cluster) -> None:
        """Takes a stopped, empty cluster and leaves it stopped."""
        with cluster.running(_LOADING):
            cluster.psql(f"CREATE DATABASE {DATABASE}")
            if isinstance(self.script, Path):
                cluster.load(self.script, DATABASE, dict(self.variables))
            else:
                values = [("tablespace_dir", cluster.tablespace_dir), *self.variables]
                preamble = "".join(f"\\set {name} '{value}'\n" for name, value in values)
                cluster.psql(preamble + self.script, DATABASE)
            if self.analyze:
                for database in cluster.databases():
                    cluster.psql("VACUUM ANALYZE", database, NEUTRAL_SESSION)
        # pg_control keeps the settings of the last start, which must be the cluster's own.
        with cluster.running():
            pass


def shape(name: str, n: int, **variables: int) -> Source:
    script = SHAPES / f"{name}.sql"
    if not script.exists():
        known = ", ".join(sorted(path.stem for path in SHAPES.glob("*.sql")))
        raise HarnessError(f"unknown shape {name}; there are {known}")
    return Source(f"{name}-{n}", script, (("n", n), *variables.items()))


def fixture(name: str, new: Major | None = None) -> Source:
    """For an upgrade to `new`. Not analyzed: it decides for itself which tables have statistics."""
    before_19 = (new or default_pair()[1]).number < 19
    return Source(name, FIXTURES / f"{name}.sql", (("before_19", int(before_19)),), analyze=False)
