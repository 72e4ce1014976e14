#!/usr/bin/python3
"""Time pg_hoist against stock pg_upgrade, side by side, and print a Markdown table."""

import argparse
import dataclasses
import datetime
import json
import os
import platform
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import majors
from harness.cluster import discard
from harness.cutover import measure_by_hand, measure_cutover, measure_standbys
from harness.health import verify
from harness.measure import Measurement, measure
from harness.process import CHECKOUT, HarnessError, scratch_dir
from harness.rehearsal import stage
from harness.snapshot import CLUSTER_WIDE, Snapshot, take_snapshot
from harness.sources import SHAPES, shape
from harness.store import Store
from harness.upgrade import Tool, Upgrade

VARIANTS: dict[str, tuple[Tool, list[str]]] = {
    "stock": ("stock", []),
    "hoist": ("hoist", []),
    "wrap": ("wrap", []),
    "no-pipeline": ("hoist", ["--no-pipeline"]),
    "no-shortcuts": ("hoist", ["--no-shortcuts"]),
    "stage": ("hoist", []),
    "stage-ddl": ("hoist", []),
    "stage-kit": ("hoist", []),
    "cutover": ("hoist", []),
    "stage-swap": ("hoist", ["--swap"]),
    "stock-swap": ("stock", ["--swap"]),
}
DEFAULT_LOCKS = 64


@dataclass(frozen=True)
class Case:
    shape: str
    n: int
    new: int = 18

    @classmethod
    def parse(cls, text: str) -> "Case":
        name, *numbers = text.split(":")
        try:
            case = cls(name, *map(int, numbers))
            shape(case.shape, case.n)
        except (TypeError, ValueError):
            raise argparse.ArgumentTypeError(f"{text} is not SHAPE:N[:NEW]") from None
        except HarnessError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return case

    @property
    def half(self) -> "Case":
        return dataclasses.replace(self, n=self.n // 2)

    def __str__(self) -> str:
        return f"{self.shape}:{self.n}:{self.new}"


# How many times as fast as stock each variant must be, in each phase.
TARGETS: dict[Case, dict[tuple[str, str], float]] = {
    Case("serial", 1): {("hoist", "total"): 1 / 1.1},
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
    Case("hub", 5000): {("hoist", "total"): 2.8},
    Case("linked", 4000): {("hoist", "total"): 2},
    Case("blobs", 500000): {("hoist", "total"): 8},
    Case("databases", 100): {("hoist", "total"): 1.25, ("stage", "total"): 1.7},
    Case("serial", 16000, 19): {("hoist", "total"): 1.7},
    Case("partitions", 8000, 19): {("hoist", "total"): 3},
    Case("hub", 5000, 19): {("hoist", "total"): 3},
    Case("tenants", 10000, 19): {("hoist", "total"): 5},
    Case("blobs", 500000, 19): {("hoist", "total"): 1},
    Case("skewed", 8000): {},
    Case("inherit", 3000): {},
    Case("single", 10000): {},
}
# These also run at half their size, whose restore may take no less than 1 / MOST_GROWTH as long.
DOUBLED = {"serial", "tenants", "partitions", "hub", "linked", "blobs", "inherit", "single"}
MOST_GROWTH = 2.3
# With no DDL: a staged run against pg_upgrade's own steps, and a second rehearsal against the first.
MOST_OVER_OWN_STEPS = 1.4
MOST_OF_FIRST_REHEARSAL = 0.2
MOST_ERROR_OF_ESTIMATE = 0.3
# A standby kit against the rest of the run, and against the rsync method.
MOST_KIT_SHARES = 0.25, 0.5
DEFAULT_CASES = [size for case in TARGETS for size in (
    [case.half, case] if case.shape in DOUBLED and case.n > 1 and case.new == 18 else [case])]

Results = dict[str, list[Measurement]]


def note(*parts: str) -> None:
    print(*parts, sep=", ", file=sys.stderr, flush=True)


class Bench:
    """The runs of one case."""

    def __init__(self, case: Case, options: argparse.Namespace) -> None:
        self.case, self.options = case, options
        self.store = Store(options.cache)
        self.source = shape(case.shape, case.n)
        self.old, self.new = majors.find(options.old), majors.find(case.new)
        self.expected: Snapshot | None = None
        # Stock's max_locks_per_transaction for each server: doubled when a run fails for lack of
        # locks, and remembered so that later benchmarks do not repeat the failures.
        self.locks_file = self.store.root / (
            f"{self.source.key}-{self.old.label}-{self.new.label}-j{options.jobs}.locks")
        self.locks = {"-o": DEFAULT_LOCKS, "-O": DEFAULT_LOCKS}
        if self.locks_file.exists():
            self.locks = json.loads(self.locks_file.read_text())

    def raise_locks(self, failed: Upgrade) -> bool:
        if not any("max_locks_per_transaction\"" in log or "increase max_locks_per" in log
                   for log in failed.logs().values()):
            return False
        side = "-O" if "Restoring database schemas" in failed.output() else "-o"
        self.locks[side] *= 2
        self.locks_file.write_text(json.dumps(self.locks))
        note(f"  stock ran out of locks; again with {side} "
             f"'-c max_locks_per_transaction={self.locks[side]}'")
        return True

    def prepare(self, variant: str, root: Path) -> Upgrade:
        tool, extra = VARIANTS[variant]
        args = ["--link", *extra]
        for side, locks in self.locks.items():
            if tool == "stock" and locks != DEFAULT_LOCKS:
                args += [side, f"-c max_locks_per_transaction={locks}"]
        return self.store.prepare(self.source, self.old, self.new, root, tool, args,
                                  self.options.jobs, sync=True)

    def compare(self, upgrade: Upgrade) -> None:
        if upgrade.tool != "stock":
            assert self.expected
            verify(upgrade.new, self.expected)
            note("  the result equals stock's")
            return
        self.expected = take_snapshot(upgrade.new)
        # Stock leaves its raised setting in pg_control, which pg_hoist must not.
        control = self.expected[CLUSTER_WIDE, "pg_control"]
        name = "max_locks_per_xact setting\t"
        self.expected[CLUSTER_WIDE, "pg_control"] = dataclasses.replace(control, lines=tuple(
            f"{name}{DEFAULT_LOCKS}" if line.startswith(name) else line for line in control.lines))

    def method(self, variant: str) -> Callable[[Upgrade], Measurement]:
        if variant == "stock" and "cutover" in self.variants() and not self.options.verify:
            return measure_by_hand
        return {"cutover": measure_cutover, "stage-kit": measure_standbys}.get(variant, measure)

    def run_once(self, variant: str, compare: bool) -> Measurement:
        while True:
            root = scratch_dir(f"run-{variant}-", self.store.root)
            keep = self.options.keep
            try:
                upgrade = self.prepare(variant, root)
                later = SHAPES / "later" / f"{self.case.shape}.sql"
                changes = later.read_text() if variant == "stage-ddl" else ""
                estimates = stage(upgrade, self.options.jobs, changes) if "stage" in variant else {}
                # Otherwise pg_upgrade's own sync would pay for writing out the copy.
                os.sync()
                try:
                    result = dataclasses.replace(self.method(variant)(upgrade), **estimates)
                except HarnessError:
                    if variant != "stock" or not self.raise_locks(upgrade):
                        raise
                    keep = False
                    continue
                note(f"  {variant}: dump {result.dump:.1f} s, restore {result.restore:.1f} s, "
                     f"total {result.total:.1f} s, own steps {result.own_steps:.1f} s",
                     *[f"outage {result.outage:.1f} s"] * (result.outage > 0),
                     *(f"{name} {value:.1f} s" for name, value in estimates.items()))
                # Writes make a cluster differ from stock's.
                if compare and not re.search("stage|swap|cutover", variant):
                    self.compare(upgrade)
                return result
            finally:
                if keep:
                    note(f"  kept {root}")
                else:
                    discard(root)

    def variants(self) -> list[str]:
        targeted = {variant for variant, _ in TARGETS.get(self.case, {})}
        chosen = self.options.variants or {"stock", "hoist", *targeted}
        return [variant for variant in VARIANTS if variant in chosen]

    def run(self) -> Results:
        note(f"{self.case}, from {self.old.number}")
        results: Results = {variant: [] for variant in self.variants()}
        for number in range(self.options.runs):
            for variant, runs in results.items():
                if number < self.options.slow_runs or not re.search("stock|stage|cutover", variant):
                    runs.append(self.run_once(variant, self.options.verify and number == 0))
        return results

    def record(self, results: Results) -> None:
        common = {"date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
                  **dataclasses.asdict(self.case), "old": self.old.number,
                  "jobs": self.options.jobs, "cpus": len(os.sched_getaffinity(0)),
                  "machine": platform.machine()}
        self.options.results.parent.mkdir(parents=True, exist_ok=True)
        with open(self.options.results, "a") as file:
            for variant, runs in results.items():
                entry: dict[str, object] = {**common, "variant": variant,
                                            "runs": [dataclasses.asdict(run) for run in runs]}
                if variant == "stock":
                    entry["max_locks_per_transaction"] = self.locks
                print(json.dumps(entry), file=file)


def seconds(runs: list[Measurement], phase: str) -> list[float]:
    return [getattr(run, phase) for run in runs]


def spread(values: list[float]) -> str:
    median = f"{statistics.median(values):.1f}"
    return f"{median} ({min(values):.1f}-{max(values):.1f})" if len(values) > 1 else median


def megabytes(values: list[int | None]) -> str:
    peak = max(value or 0 for value in values)
    return f"{peak / 1e6:.0f}" if peak else ""


def estimate(variant: str, results: Results) -> str:
    """What the rehearsals of the staged runs expected of this variant."""
    field = {"hoist": "estimate", "stage": "staged_estimate"}.get(variant)
    return spread(seconds(results["stage"], field)) if field and "stage" in results else ""


def table_rows(case: Case, results: Results) -> Iterator[list[str]]:
    for variant, runs in results.items():
        ratios = {phase: statistics.median(seconds(results["stock"], phase))
                  / statistics.median(seconds(runs, phase))
                  for phase in ("restore", "total", "outage")
                  if variant != "stock" and "stock" in results and any(seconds(runs, phase))}
        verdicts = [f"{phase} {least:.3g}x {'met' if ratios[phase] >= least else '**missed**'}"
                    for (whose, phase), least in TARGETS.get(case, {}).items()
                    if whose == variant and ratios]
        yield [case.shape, f"{case.n:,}", str(case.new), variant,
               *(spread(seconds(runs, phase)) for phase in ("dump", "restore", "total")),
               *(f"{ratios[phase]:.2f}x" if ratios else "" for phase in ("restore", "total")),
               estimate(variant, results), megabytes([run.own_memory for run in runs]),
               megabytes([run.restore_backend_memory for run in runs]), ", ".join(verdicts)]


def print_table(rows: list[list[str]], options: argparse.Namespace) -> None:
    print(f"\nOld cluster {options.old}, `--link -j{options.jobs}`, "
          f"{len(os.sched_getaffinity(0))} CPUs. Seconds: median (least-most) of the runs. "
          "Memory: peak of pg_hoist, and peak private memory of a restoring backend.\n")
    print("| Shape | n | New | Variant | Dump | Restore | Total | Restore gain | Total gain "
          "| Estimate | pg_hoist MB | Backend MB | Target |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_growth(measured: dict[Case, Results]) -> None:
    restores = {case: statistics.median(seconds(results["hoist"], "restore"))
                for case, results in measured.items() if "hoist" in results}
    if doubled := [case for case in restores if case.half in restores]:
        print("\n| Shape | n | Restore of half | Restore | Ratio | Target |")
        print("|---|--:|--:|--:|--:|---|")
    for case in doubled:
        ratio = restores[case] / restores[case.half]
        print(f"| {case.shape} | {case.n:,} | {restores[case.half]:.1f} | {restores[case]:.1f} "
              f"| {ratio:.2f} | {MOST_GROWTH} {'met' if ratio <= MOST_GROWTH else '**missed**'} |")


def print_staged(measured: dict[Case, Results]) -> None:
    if staged := {case: results["stage"] for case, results in measured.items()
                  if "stage" in results}:
        print("\n| Shape | n | New | Staged run / own steps | Second / first rehearsal |")
        print("|---|--:|--:|---|---|")
    for case, runs in staged.items():
        cells = []
        for part, whole, most in (("total", "own_steps", MOST_OVER_OWN_STEPS),
                                  ("repeated_rehearsal", "rehearsal", MOST_OF_FIRST_REHEARSAL)):
            above, below = (statistics.median(seconds(runs, each)) for each in (part, whole))
            cells.append(f"{above:.1f} / {below:.1f} = {above / below:.2f}, {most} "
                         + ("met" if above / below <= most else "**missed**"))
        print(f"| {case.shape} | {case.n:,} | {case.new} | {' | '.join(cells)} |")


def print_outages(measured: dict[Case, Results]) -> None:
    if cut := {case: results for case, results in measured.items()
               if {"stock", "cutover"} <= results.keys()}:
        print("\n| Shape | n | New | Outage by hand | With cutover | Gain | Printed estimate |")
        print("|---|--:|--:|--:|--:|--:|---|")
    for case, results in cut.items():
        by_hand, outage, expected = (
            statistics.median(seconds(results[variant], field)) for variant, field in
            (("stock", "outage"), ("cutover", "outage"), ("cutover", "staged_estimate")))
        close = abs(expected / outage - 1) <= MOST_ERROR_OF_ESTIMATE
        print(f"| {case.shape} | {case.n:,} | {case.new} | {by_hand:.1f} | {outage:.1f} "
              f"| {by_hand / outage:.1f}x | {expected:.1f}, {'met' if close else '**missed**'} |")


def print_kits(measured: dict[Case, Results]) -> None:
    if kits := {case: results["stage-kit"] for case, results in measured.items()
                if "stage-kit" in results}:
        print("\n| Shape | n | New | Kit | Kit / rest of the run | Kit / rsync |")
        print("|---|--:|--:|--:|---|---|")
    for case, runs in kits.items():
        kit, total, rsync = (statistics.median(seconds(runs, field))
                             for field in ("kit", "total", "rsync"))
        cells = [f"{kit:.1f} / {whole:.1f}, {most} {'met' if kit <= most * whole else '**missed**'}"
                 for whole, most in zip((total - kit, rsync), MOST_KIT_SHARES)]
        print(f"| {case.shape} | {case.n:,} | {case.new} | {kit:.1f} | {' | '.join(cells)} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Case.parse, default=DEFAULT_CASES,
                        metavar="SHAPE:N[:NEW]",
                        help=f"default: {' '.join(map(str, DEFAULT_CASES))}")
    parser.add_argument("--variants", type=lambda text: text.split(","), metavar="A,B",
                        help=f"among {', '.join(VARIANTS)}; default: stock, hoist, and any other "
                             "that has a target")
    parser.add_argument("--runs", type=int, default=3, help="of each variant (default: 3)")
    parser.add_argument("--slow-runs", type=int, default=1, metavar="RUNS",
                        help="at most so many of stock and of staged variants (default: 1)")
    parser.add_argument("--old", type=int, default=15, help="the old major (default: 15)")
    parser.add_argument("-j", "--jobs", type=int, default=2, help="default: 2")
    parser.add_argument("--cache", type=lambda text: Path(text).resolve(),
                        default=Path("/var/tmp/pg_hoist-bench"), metavar="DIR",
                        help="for generated clusters and the runs (default: %(default)s)")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build" / "bench.jsonl",
                        metavar="FILE", help="JSON lines are appended (default: build/bench.jsonl)")
    parser.add_argument("--keep", action="store_true", help="keep the directory of every run")
    parser.add_argument("--verify", action="store_true",
                        help="compare each variant's first result with stock's")
    options = parser.parse_args()
    if unknown := set(options.variants or ()) - set(VARIANTS):
        parser.error(f"unknown variant {', '.join(sorted(unknown))}")
    if options.verify and "stock" not in (options.variants or VARIANTS):
        parser.error("--verify needs the stock variant")
    if min(options.runs, options.slow_runs, options.jobs) < 1:
        parser.error("--runs, --slow-runs and --jobs must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    measured: dict[Case, Results] = {}
    try:
        for bench in [Bench(case, options) for case in options.cases]:
            if bench.variants() != ["stock"]:
                # Find out that it has not been built before generating a large cluster.
                bench.store.pg_hoist()
            measured[bench.case] = bench.run()
            bench.record(measured[bench.case])
    except HarnessError as error:
        sys.exit(f"bench: {error}")
    finally:
        if measured:
            print_table([row for each in measured.items() for row in table_rows(*each)], options)
            print_growth(measured)
            print_staged(measured)
            print_outages(measured)
            print_kits(measured)


if __name__ == "__main__":
    main()
