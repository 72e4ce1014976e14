#!/usr/bin/python3
"""Time "cutover --check" beside a plain upgrade, and measure what it costs a running pgbench."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import majors
from harness.cluster import Cluster, discard
from harness.cutover import Cutover
from harness.figures import describe_machine, note
from harness.process import HarnessError, scratch_dir
from harness.sources import shape
from harness.store import Store
from harness.upgrade import Upgrade

Figures = dict[str, float]

PGBENCH_SCALE = 20
PGBENCH_CLIENTS = 4
QUIET_SECONDS = 20


def timed(upgrade: Upgrade) -> float:
    start = time.monotonic()
    upgrade.run(timeout=None)
    return time.monotonic() - start


def plain(upgrade: Upgrade) -> Figures:
    return {"Plain upgrade (s)": timed(upgrade)}


def checking(upgrade: Upgrade) -> Upgrade:
    """It creates its own new cluster, as the README's first command does."""
    discard(upgrade.new.data)
    check = Cutover.like(upgrade)
    check.args = [*check.args, "--check"]
    return check


def checks(upgrade: Upgrade) -> Figures:
    check = checking(upgrade)
    with upgrade.old.running({"fsync": "on"}):
        figures = {"First --check (s)": timed(check)}
        note(check.output().partition("*Clusters are compatible*")[2])
        return {**figures, "Repeated --check (s)": timed(check)}


def under_pgbench(cluster: Cluster, label: str, meanwhile: Callable[[], object]) -> Figures:
    """pgbench cannot be told to stop, so its figures come from its log of each transaction."""
    bench = cluster.command("pgbench", "-n", "-c", str(PGBENCH_CLIENTS), "-T", "86400", "-l",
                            f"--log-prefix={label}", "postgres").spawn()
    start = time.monotonic()
    try:
        meanwhile()
        if bench.poll() is not None:
            raise HarnessError("pgbench has failed")
    finally:
        bench.terminate()
        bench.wait()
    seconds = time.monotonic() - start
    [log] = cluster.root.glob(f"{label}.*")
    latencies = [int(line.split()[2]) for line in log.read_text().splitlines()[:-1]]
    return {f"Transactions per second, {label}": len(latencies) / seconds,
            f"Worst latency (ms), {label}": max(latencies) / 1000,
            f"Duration (s), {label}": seconds}


def traffic(upgrade: Upgrade) -> Figures:
    check, old = checking(upgrade), upgrade.old
    with old.running({"fsync": "on"}):
        old.command("pgbench", "-iq", "-s", str(PGBENCH_SCALE), "postgres").run()
        old.psql("CHECKPOINT")
        return {**under_pgbench(old, "alone", lambda: time.sleep(QUIET_SECONDS)),
                **under_pgbench(old, "rehearsing", lambda: timed(check))}


METHODS = {"plain": plain, "checks": checks, "traffic": traffic}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", nargs="?", default="serial", help="default: serial")
    parser.add_argument("n", nargs="?", type=int, default=16000, help="default: 16000")
    parser.add_argument("--only", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--runs", type=int, default=3, help="default: 3")
    parser.add_argument("--cache", type=lambda text: Path(text).resolve(),
                        default=Path("/var/tmp/pg_hoist-bench"), metavar="DIR",
                        help="for generated clusters and the runs (default: %(default)s)")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    store = Store(options.cache)
    measured: dict[str, list[float]] = {}
    try:
        for number in range(options.runs):
            for name in options.only[::-1] if number % 2 else options.only:
                root = scratch_dir(f"run-{name}-", store.root)
                try:
                    upgrade = store.prepare(shape(options.shape, options.n), majors.find(15),
                                            majors.find(18), root, "hoist", ["--link"], 2,
                                            sync=True)
                    os.sync()
                    for label, value in METHODS[name](upgrade).items():
                        note(f"  {label}: {value:.1f}")
                        measured.setdefault(label, []).append(value)
                finally:
                    discard(root)
    except HarnessError as error:
        sys.exit(f"bench_preparation: {error}")
    print(f"\n{describe_machine()}. {options.shape} {options.n}, from 15 to 18, `--link -j2`.\n\n"
          "| Figure | Median (least-most) |\n|---|--:|")
    for label, values in measured.items():
        spread = f"{min(values):.1f}-{max(values):.1f}"
        print(f"| {label} | {statistics.median(values):.1f} ({spread}) |")


if __name__ == "__main__":
    main()
