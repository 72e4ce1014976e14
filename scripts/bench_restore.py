#!/usr/bin/python3
"""Time pg_hoist restore against pg_restore 18, alternating, and print a Markdown table."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import majors
from harness.cluster import SUPERUSER, Cluster, discard
from harness.process import Command, HarnessError, scratch_dir
from harness.sources import DATABASE, Source, shape
from harness.store import Store

MAJOR = 18
KB = 1024

# Rows, indexes and bytes of large objects: a restore that skips work must not look fast.
CENSUS = """
    SELECT (SELECT sum((xpath('//n/text()', query_to_xml(format('SELECT count(*) AS n FROM %s',
                oid::regclass), false, true, '')))[1]::text::bigint)
            FROM (SELECT oid FROM pg_class WHERE relkind = 'r' AND oid >= 16384
                  ORDER BY relname, relnamespace::regnamespace::text LIMIT 500) sample),
           (SELECT count(*) FROM pg_index), (SELECT count(*) FROM pg_constraint),
           (SELECT sum(length(data)) FROM pg_largeobject)"""


@dataclass(frozen=True)
class Data:
    """A database to dump: `fill` takes a stopped, empty cluster and leaves it stopped."""

    title: str
    key: str
    fill: Callable[[Cluster], None]


@dataclass(frozen=True)
class Variant:
    name: str
    stock: bool = False
    offsets: bool = True


STOCK, HOIST = Variant("pg_restore", stock=True), Variant("pg_hoist")
NO_OFFSETS = Variant("pg_hoist, no offsets", offsets=False)


@dataclass(frozen=True)
class Case:
    """`contender` must be `target` times as fast as `baseline`."""

    data: Data
    target: float | None = None
    jobs: int = 2
    fsync: bool = True
    baseline: Variant = STOCK
    contender: Variant = HOIST


def tenants(tables: int) -> Data:
    source = shape("tenants", max(tables, 10))
    return Data(f"tenants, {max(tables, 10):,} tables", source.key, source.fill)


def objects(count: int, size: int) -> Data:
    """Hexadecimal digits, which compress to about half."""
    source = Source(f"objects-{count}x{size}", """
        SELECT format($$SELECT lo_from_bytea(0, substr(string_agg(md5(%s || '.' || i), ''), 1, %s)
                        ::bytea) FROM generate_series(0, %2$s / 32) i$$, object, :size)
        FROM generate_series(1, :n) object \\gexec""", (("n", count), ("size", size)), False)
    return Data(f"{count:,} large objects of {size:,} B", source.key, source.fill)


def pgbench(scale: int) -> Data:
    def fill(cluster: Cluster) -> None:
        with cluster.running():
            cluster.psql(f"CREATE DATABASE {DATABASE}")
            cluster.command("pgbench", "-i", "-q", f"-s{scale}", database=DATABASE).run()

    return Data(f"pgbench, scale {scale}", f"pgbench-{scale}", fill)


def all_cases(fraction: float) -> dict[str, Case]:
    def part(number: int) -> int:
        return max(1, round(number * fraction))

    cases = {"tenants": Case(tenants(part(2500)), 2), "objects": Case(objects(part(32000), KB), 3)}
    for name, count, size in [("1B", 32000, 1), ("100B", 32000, 100), ("10kB", 10000, 10 * KB),
                              ("100kB", 2000, 100 * KB), ("1MB", 200, KB * KB)]:
        cases[f"sizes-{name}"] = Case(objects(part(count), size))
    for fsync in "on", "off":
        for jobs in 1, 2, 4:
            cases[f"pgbench-fsync-{fsync}-j{jobs}"] = Case(pgbench(part(100)), 1, jobs,
                                                           fsync == "on")
    for name, data in ("tenants", tenants(part(2500))), ("pgbench", pgbench(part(100))):
        cases[f"offsets-{name}"] = Case(data, 1 / 1.1, baseline=HOIST, contender=NO_OFFSETS)
    return cases


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def archives(store: Store, data: Data) -> Path:
    """A folder with the roles and both archives. The cluster that they come from is not kept."""
    def build(folder: Path) -> None:
        note(f"  generating {data.title}")
        cluster = store.empty(majors.find(MAJOR)).copy(folder / "source")
        try:
            data.fill(cluster)
            with cluster.running({"max_locks_per_transaction": cluster.locks_for_everything()}):
                roles = cluster.command("pg_dumpall", "--roles-only").run().stdout
                (folder / "roles.sql").write_text(roles.replace(f"CREATE ROLE {SUPERUSER};", ""))
                (folder / "census").write_text(cluster.psql(CENSUS, DATABASE))
                cluster.command("pg_dump", "-Fc", "-f", folder / "offsets", database=DATABASE).run()
                piped = cluster.command("pg_dump", "-Fc", database=DATABASE)
                with piped.spawn(stdout=subprocess.PIPE) as child:
                    assert child.stdout
                    with open(folder / "no-offsets", "wb") as file:
                        shutil.copyfileobj(child.stdout, file)
                if child.returncode != 0:
                    raise HarnessError(f"{piped} exited with {child.returncode}")
        finally:
            discard(cluster.root)

    return store.once(f"archive-{data.key}-{MAJOR}", build)


def run_once(store: Store, case: Case, variant: Variant) -> float:
    """Seconds for one restore into a new cluster."""
    folder = archives(store, case.data)
    root = scratch_dir("run-restore-", store.root)
    try:
        cluster = store.empty(majors.find(MAJOR)).copy(root)
        cluster.start({"fsync": "on" if case.fsync else "off"})
        cluster.psql(f"{(folder / 'roles.sql').read_text()}CREATE DATABASE {DATABASE}; CHECKPOINT")
        command = cluster.command("pg_restore", f"-j{case.jobs}", "-d", DATABASE,
                                  folder / ("offsets" if variant.offsets else "no-offsets"))
        if not variant.stock:
            command = Command([store.pg_hoist(), "restore", *command.argv[1:]], root, command.env)
        # Otherwise this run would pay for writing out the last one.
        os.sync()
        started = time.monotonic()
        said = command.run().stderr
        seconds = time.monotonic() - started
        if said:
            raise HarnessError(f"{command} said:\n{said}")
        if cluster.psql(CENSUS, DATABASE) != (folder / "census").read_text():
            raise HarnessError(f"{command} left a database that differs from the original")
    finally:
        discard(root)
    note(f"  {variant.name}: {seconds:.2f} s")
    return seconds


def spread(values: list[float]) -> str:
    median = f"{statistics.median(values):.2f}"
    return f"{median} ({min(values):.2f}-{max(values):.2f})" if len(values) > 1 else median


def measure(store: Store, case: Case, options: argparse.Namespace) -> list[str]:
    """The case's row. The targets are for the full size only."""
    times: dict[Variant, list[float]] = {case.baseline: [], case.contender: []}
    for number in range(options.runs):
        for variant in reversed(times) if number % 2 else times:
            times[variant].append(run_once(store, case, variant))
    gain = statistics.median(times[case.baseline]) / statistics.median(times[case.contender])
    verdict = ""
    if case.target and options.scale == 1:
        verdict = f"{case.target:.3g}x {'met' if gain >= case.target else '**missed**'}"
    return [case.data.title, str(case.jobs), "on" if case.fsync else "off",
            *(cell for variant, runs in times.items() for cell in (variant.name, spread(runs))),
            f"{gain:.2f}x", verdict]


def print_table(rows: list[list[str]], runs: int) -> None:
    print(f"\nPostgreSQL {MAJOR}, gzip archives, {len(os.sched_getaffinity(0))} CPUs. "
          f"Seconds: median (least-most) of {runs}.\n")
    print("| Database | Jobs | fsync | Baseline | Seconds | Compared | Seconds | Gain | Target |")
    print("|---|--:|---|---|--:|---|--:|--:|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def selects(word: str, name: str) -> bool:
    return f"{name}-".startswith(f"{word}-")


def parse_options() -> argparse.Namespace:
    names = list(all_cases(1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE",
                        help="a name, or its first words, as in pgbench-fsync-on (default: all): "
                             + " ".join(names))
    parser.add_argument("--runs", type=int, default=3, help="of each variant (default: 3)")
    parser.add_argument("--scale", type=float, default=1, metavar="FRACTION",
                        help="of each database's size (default: 1)")
    parser.add_argument("--cache", type=lambda text: Path(text).resolve(),
                        default=Path("/var/tmp/pg_hoist-bench"), metavar="DIR",
                        help="for generated archives and the runs (default: %(default)s)")
    options = parser.parse_args()
    for word in options.cases:
        if not any(selects(word, name) for name in names):
            parser.error(f"unknown case {word}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return options


def main() -> None:
    options = parse_options()
    rows: list[list[str]] = []
    try:
        store = Store(options.cache)
        # Find out that it has not been built before generating a large database.
        store.pg_hoist()
        for name, case in all_cases(options.scale).items():
            if not options.cases or any(selects(word, name) for word in options.cases):
                note(name)
                rows.append(measure(store, case, options))
    except HarnessError as error:
        sys.exit(f"bench_restore: {error}")
    finally:
        if rows:
            print_table(rows, options.runs)


if __name__ == "__main__":
    main()
