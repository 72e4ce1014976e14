"""How the benchmarks state their figures, on a machine whose speed drifts."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

_BUSY = [sys.executable, "-c", "for _ in range(30): sorted(map(str, range(300_000)))"]


def note(*parts: str) -> None:
    print(*parts, sep=", ", file=sys.stderr, flush=True)


def pair_ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """One for each round that ran both: only runs that are close in time can be compared."""
    return [first / second for first, second in zip(above, below) if first and second]


def spread(values: Sequence[float], digits: int = 1, unit: str = "") -> str:
    if not values:
        return ""
    median = f"{statistics.median(values):.{digits}f}{unit}"
    return median + f" ({min(values):.{digits}f}-{max(values):.{digits}f})" * (len(values) > 1)


def verdict(values: Sequence[float], least: float = 0, most: float = float("inf")) -> str:
    met = least <= statistics.median(values) <= most
    return f"{least or most:.3g} {'met' if met else '**missed**'}"


def print_table(header: str, rows: Iterable[Sequence[str]]) -> None:
    """As Markdown. `header` has the titles between bars. Without rows, nothing is printed."""
    if lines := [f"| {' | '.join(row)} |" for row in rows]:
        print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}", *lines, sep="\n")


def _busy_seconds(processes: int) -> float:
    started = time.monotonic()
    for child in [subprocess.Popen(_BUSY) for _ in range(processes)]:
        child.wait()
    return time.monotonic() - started


def describe_machine() -> str:
    """Virtual cores may be threads of one real core, which limits what a second job can gain."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gains = [2 * _busy_seconds(1) / _busy_seconds(2) for _ in range(3)]
    return (f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} CPUs; "
            f"two busy ones do {spread(gains, 2)} times the work of one")
