#!/usr/bin/python3
"""Time pg_hoist against stock pg_upgrade, side by side, and print a Markdown table."""

import argparse
import dataclasses
import datetime
import functools
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from harness import majors, released
from harness.bench_cases import LARGEST, OUTAGES, PUBLISHED, TARGETS, VARIANTS, Case
from harness.bench_tables import Results, print_tables
from harness.cluster import discard
from harness.cutover import LOADS, measure_by_hand, measure_cutover, measure_standbys
from harness.figures import describe_machine, note
from harness.health import verify
from harness.measure import Measurement, measure
from harness.process import CHECKOUT, HarnessError, scratch_dir
from harness.rehearsal import stage
from harness.snapshot import CLUSTER_WIDE, Snapshot, take_snapshot
from harness.sources import SHAPES, shape
from harness.store import Store
from harness.upgrade import Upgrade

DEFAULT_LOCKS = 64


def parse_case(text: str) -> Case:
    name, *numbers = text.split(":")
    try:
        case = Case(name, *map(int, numbers))
        shape(case.shape, case.n)
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text} is not SHAPE:N[:NEW]") from None
    except HarnessError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return case


class Bench:
    """The runs of one case."""

    def __init__(self, case: Case, options: argparse.Namespace) -> None:
        self.case, self.options = case, options
        self.store = Store(options.cache)
        self.source = shape(case.shape, case.n)
        self.quarter = shape(case.shape, case.n // 4)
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
        if variant == "yardstick":
            return Upgrade(self.store.empty(self.old).copy(root / "old"),
                           self.store.empty(self.new).copy(root / "new"), root, tool,
                           args=["--link"], jobs=self.options.jobs, sync=True)
        upgrade = self.store.prepare(self.quarter if variant == "quarter" else self.source,
                                     self.old, self.new, root, tool, args, self.options.jobs,
                                     sync=True)
        if variant == "released":
            upgrade.pg_hoist = released.built_tree(self.store, "-O2") / "pg_hoist"
        return upgrade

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
        if variant in LOADS:
            return functools.partial(measure_cutover, load=LOADS[variant])
        return measure_standbys if variant == "stage-kit" else measure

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
                if compare and not re.search("stage|swap|cutover|quarter|yardstick", variant):
                    self.compare(upgrade)
                return result
            finally:
                if keep:
                    note(f"  kept {root}")
                else:
                    discard(root)

    def variants(self) -> list[str]:
        usual = (PUBLISHED | LARGEST).get(self.case, "").split() or [
            "stock", "hoist", *(variant for variant, _ in TARGETS.get(self.case, {})),
            *OUTAGES.get(self.case, {})]
        if OUTAGES.get(self.case, {}).keys() & usual:
            usual.append("yardstick")
        return [variant for variant in VARIANTS if variant in (self.options.variants or usual)]

    def order(self, number: int) -> list[str]:
        """Every other round runs backwards, so that a drift favours no variant."""
        variants = self.variants()
        if self.options.verify and number == 0:
            variants.sort(key=lambda variant: variant != "stock")
        return variants[::-1] if number % 2 else variants

    def run(self) -> Results:
        note(f"{self.case}, from {self.old.number}")
        # Nothing is generated between the runs of a pair.
        self.store.old(self.source, self.old)
        results: Results = {variant: [] for variant in self.variants()}
        for number in range(self.options.runs or (1 if self.case in LARGEST else 3)):
            for variant in self.order(number):
                results[variant].append(self.run_once(variant, self.options.verify and number == 0))
        return results

    def record(self, results: Results, machine: str) -> None:
        common = {"date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
                  **dataclasses.asdict(self.case), "old": self.old.number,
                  "jobs": self.options.jobs, "machine": machine}
        self.options.results.parent.mkdir(parents=True, exist_ok=True)
        with open(self.options.results, "a") as file:
            for variant, runs in results.items():
                entry: dict[str, object] = {**common, "variant": variant,
                                            "runs": [dataclasses.asdict(run) for run in runs]}
                if variant == "stock":
                    entry["max_locks_per_transaction"] = self.locks
                print(json.dumps(entry), file=file)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=parse_case, default=list(PUBLISHED),
                        metavar="SHAPE:N[:NEW]",
                        help=f"default: {' '.join(map(str, PUBLISHED))}")
    parser.add_argument("--variants", type=lambda text: text.split(","), metavar="A,B",
                        help=f"among {', '.join(VARIANTS)}; default: those that are published, "
                             "or else stock, hoist, and any that has a target")
    parser.add_argument("--largest", action="store_true",
                        help="add the largest cases, which take hours and 80 GB: "
                             + " ".join(map(str, LARGEST)))
    parser.add_argument("--runs", type=int,
                        help="rounds of all variants (default: 3, or 1 for the largest cases)")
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
    if (options.runs is not None and options.runs < 1) or options.jobs < 1:
        parser.error("--runs and --jobs must be at least 1")
    if options.largest:
        options.cases += [case for case in LARGEST if case not in options.cases]
    return options


def main() -> None:
    options = parse_options()
    measured: dict[Case, Results] = {}
    machine = describe_machine()
    try:
        for bench in [Bench(case, options) for case in options.cases]:
            if bench.variants() != ["stock"]:
                # Find out that it has not been built before generating a large cluster.
                bench.store.pg_hoist()
            measured[bench.case] = bench.run()
            bench.record(measured[bench.case], machine)
    except HarnessError as error:
        sys.exit(f"bench: {error}")
    finally:
        if measured:
            print(f"\n{machine}. Old cluster {options.old}, `--link -j{options.jobs}`. Seconds, and"
                  " ratios within a round: median (least-most). Memory: peak of pg_hoist, and peak"
                  " private memory of a restoring backend.")
            print_tables(measured)


if __name__ == "__main__":
    main()
