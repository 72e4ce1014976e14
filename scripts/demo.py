#!/usr/bin/python3
"""Cut a generated cluster over under load, and then compare pg_hoist with pg_upgrade on it."""

import argparse
import os
import sys
from pathlib import Path

from harness import majors
from harness.cluster import discard
from harness.cutover import measure_cutover
from harness.health import verify
from harness.measure import Measurement, measure
from harness.process import HarnessError, scratch_dir
from harness.snapshot import take_snapshot
from harness.sources import shape
from harness.store import Store
from harness.upgrade import Tool, Upgrade


def say(message: str) -> None:
    print(message, flush=True)


def demo(root: Path, tables: int, jobs: int) -> None:
    old, new = majors.default_pair()
    store, source = Store(root), shape("tenants", tables)
    store.pg_hoist()
    if old == new:
        say(f"No other major here can be upgraded to {new.number}, so that is upgraded to itself.")
    say(f"Generating a PostgreSQL {old.number} cluster of {tables:,} tables in {root}")
    store.old(source, old)

    say(f"Cutting a copy over to {new.number} with pg_hoist cutover, while a client commits every "
        "10 ms")
    cutover = store.prepare(source, old, new, root / "cutover", "hoist", ["--link"], jobs,
                            sync=True)
    outage = measure_cutover(cutover).outage
    say(f"\n{cutover.output()}\nThe client lost no commit, and saw an outage of {outage:.1f} s.\n")

    def timed(tool: Tool, name: str) -> tuple[Upgrade, Measurement]:
        say(f"Upgrading a stopped copy to {new.number} with {name} --link -j{jobs}")
        upgrade = store.prepare(source, old, new, root / tool, tool, ["--link"], jobs, sync=True)
        os.sync()
        return upgrade, measure(upgrade)

    stock, stock_time = timed("stock", "pg_upgrade")
    hoist, hoist_time = timed("hoist", "pg_hoist upgrade")
    say("Comparing the dumps, catalogs and rows; running pg_amcheck, VACUUM and writes")
    verify(hoist.new, take_snapshot(stock.new))

    say(f"\n{'':12}{'dump':>9}{'restore':>9}{'total':>9}")
    for name, result in (("pg_upgrade", stock_time), ("pg_hoist", hoist_time)):
        say(f"{name:12}{result.dump:7.1f} s{result.restore:7.1f} s{result.total:7.1f} s")
    say(f"\nThe two clusters agree. pg_hoist was {stock_time.total / hoist_time.total:.1f}x "
        "as fast.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=1000, help="default: 1000")
    parser.add_argument("-j", "--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))),
                        help="default: the CPUs, at most 8")
    options = parser.parse_args()
    root = scratch_dir("pg_hoist-demo-", Path("/var/tmp"))
    try:
        demo(root, options.tables, options.jobs)
    except HarnessError as error:
        sys.exit(f"demo: {error}")
    finally:
        discard(root)


if __name__ == "__main__":
    main()
