"""What bench.py measures, and the targets that it holds the figures against."""

from dataclasses import dataclass

from .upgrade import Tool

# A round runs them in this order, or its reverse, so that the usual pairs are adjacent.
# "quarter" is pg_hoist on a quarter of the objects, and "yardstick" is stock on an empty cluster.
VARIANTS: dict[str, tuple[Tool, list[str]]] = {
    "quarter": ("hoist", []),
    "released": ("hoist", []),
    "no-pipeline": ("hoist", ["--no-pipeline"]),
    "no-shortcuts": ("hoist", ["--no-shortcuts"]),
    "hoist": ("hoist", []),
    "stock": ("stock", []),
    "cutover": ("hoist", []),
    "yardstick": ("stock", []),
    "cutover-churn": ("hoist", []),
    "cutover-locks": ("hoist", []),
    "cutover-ddl": ("hoist", []),
    "cutover-async": ("hoist", []),
    "cutover-sync": ("hoist", []),
    "stage": ("hoist", []),
    "stage-ddl": ("hoist", []),
    "stage-kit": ("hoist", []),
    "stage-swap": ("hoist", ["--swap"]),
    "stock-swap": ("stock", ["--swap"]),
    "wrap": ("wrap", []),
}


@dataclass(frozen=True)
class Case:
    shape: str
    n: int
    new: int = 18

    @property
    def cells(self) -> list[str]:
        return [self.shape, f"{self.n:,}", str(self.new)]

    def __str__(self) -> str:
        return f"{self.shape}:{self.n}:{self.new}"


_PLAIN = "released hoist stock"

# The variants of each case in docs/performance.md.
PUBLISHED: dict[Case, str] = {
    Case("serial", 1): f"{_PLAIN} cutover",
    Case("serial", 1000): "stock cutover",
    Case("serial", 4000): "stock cutover",
    Case("serial", 16000): f"{_PLAIN} cutover",
    Case("tenants", 2500): f"quarter {_PLAIN} cutover yardstick cutover-churn cutover-ddl"
                           " cutover-async cutover-sync",
    Case("tenants", 2500, 17): f"{_PLAIN} cutover",
    Case("tenants", 2500, 19): f"{_PLAIN} cutover-locks",
    Case("tenants", 10000): "cutover",
    Case("blobs", 500000): "cutover",
    Case("tenants", 16000): "hoist",
    Case("databases", 200): _PLAIN,
    **{case: f"quarter {_PLAIN}" for case in (
        Case("events", 2000), Case("chunks", 2500), Case("partitions", 2000), Case("hub", 1600),
        Case("linked", 2400), Case("referenced", 1600), Case("inherit", 2400),
        Case("functions", 20000), Case("views", 10000), Case("policies", 4000),
        Case("blobs", 100000))},
}

# These are published too. A round takes minutes, so they get one, and only when asked for.
LARGEST: dict[Case, str] = {
    Case("serial", 250000): "hoist stock cutover",
    Case("tenants", 250000): "hoist",
    Case("databases", 2000): "hoist",
}

# How many times as fast as stock each variant must be, in each phase.
TARGETS: dict[Case, dict[tuple[str, str], float]] = {
    Case("serial", 1): {("hoist", "total"): 1},
    Case("serial", 16000): {("hoist", "total"): 1.7, ("hoist", "restore"): 2,
                            ("wrap", "total"): 1.3, ("stage", "total"): 5,
                            ("stage", "restore"): 10, ("cutover", "outage"): 5},
    Case("tenants", 10000): {("hoist", "total"): 6, ("stage", "total"): 20,
                             ("stage", "restore"): 10, ("stage-ddl", "total"): 12,
                             ("cutover", "outage"): 10, ("stage-kit", "total"): 16},
    Case("tenants", 10000, 17): {("hoist", "total"): 1.5, ("stage", "total"): 6,
                                 ("cutover", "outage"): 6},
    Case("partitions", 8000): {("hoist", "total"): 3, ("stage", "total"): 5,
                               ("stage", "restore"): 10, ("stage-ddl", "total"): 12,
                               ("cutover", "outage"): 10},
    Case("events", 4000): {("hoist", "total"): 3.7},
    Case("chunks", 5000): {("hoist", "total"): 2.2},
    Case("hub", 5000): {("hoist", "total"): 2.8},
    Case("linked", 4000): {("hoist", "total"): 2},
    Case("blobs", 500000): {("hoist", "total"): 8},
    Case("databases", 100): {("stage", "total"): 1.7},
    Case("databases", 200): {("hoist", "total"): 1.5},
    Case("serial", 16000, 19): {("hoist", "total"): 1.7},
    Case("partitions", 8000, 19): {("hoist", "total"): 3},
    Case("hub", 5000, 19): {("hoist", "total"): 3},
    Case("tenants", 10000, 19): {("hoist", "total"): 5},
    Case("blobs", 500000, 19): {("hoist", "total"): 1},
}

# The longest outage of each variant, in yardsticks.
OUTAGES: dict[Case, dict[str, float]] = {
    **{case: {"cutover": 0.5} for case in (
        Case("serial", 1), Case("serial", 16000), Case("partitions", 8000), Case("blobs", 500000),
        Case("tenants", 10000, 17))},
    Case("tenants", 10000): {"cutover": 0.5, "cutover-churn": 1, "cutover-ddl": 3,
                             "cutover-async": 0.5, "cutover-sync": 1.5},
    Case("tenants", 10000, 19): {"cutover-locks": 1.5},
    Case("serial", 100000): {"cutover": 1},
    Case("databases", 200): {"cutover": 1},
}

# What one of n may cost in a whole run, against its cost at the size that is named here.
MOST_COST_OF_ONE = 1.3
COMPARED_SIZES = {"serial": 16000, "tenants": 16000, "databases": 200}
# The restore of four times the objects, and a whole run against the released program's.
MOST_GROWTH = 5.3
MOST_OF_RELEASED = 1.05
# The expected outage against the real one, and the reverse.
MOST_FACTOR_OF_ESTIMATE = 2
# A standby kit against the rest of the run, and against the rsync method.
MOST_KIT_SHARES = 0.25, 0.5
