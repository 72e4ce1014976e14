#!/usr/bin/python3
"""Time pg_hoist restore against pg_restore 18, alternating, and print a Markdown table."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import majors
from harness.cluster import SUPERUSER, Cluster, discard
from harness.figures import describe_machine, note, pair_ratios, print_table, spread, verdict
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
    stock: bool
    archive: str


@dataclass(frozen=True)
class Case:
    """The second of the pair must be `target` times as fast as the first."""

    data: Data
    pair: tuple[Variant, Variant]
    target: float = 0
    options: tuple[str, ...] = ("-j2",)


def against_stock(archive: str) -> tuple[Variant, Variant]:
    return Variant("pg_restore", True, archive), Variant("pg_hoist", False, archive)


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

    cases = {}
    many, one = tenants(part(2500)), pgbench(part(50))
    for archive, gain in ("directory", 3), ("custom", 2):
        pair = against_stock(archive)
        cases[f"{archive}-tenants"] = Case(many, pair, gain)
        cases[f"{archive}-objects"] = Case(objects(part(32000), KB), pair, 3)
        cases[f"{archive}-pgbench"] = Case(one, pair, 1)
    pair = against_stock("directory")
    cases["directory-selection"] = Case(many, pair, 3, (
        "-j2", *(f"-Nt{number}" for number in range(1, part(250), 5))))
    cases["directory-bigger-objects"] = Case(objects(part(1000), 100 * KB), pair)
    cases["no-offsets"] = Case(many, (Variant("pg_hoist", False, "custom"),
                                      Variant("without offsets", False, "no-offsets")), 1 / 1.1)
    return cases


def archives(store: Store, data: Data) -> Path:
    """A folder with the roles and the archives. The cluster that they come from is not kept."""
    def build(folder: Path) -> None:
        note(f"  generating {data.title}")
        cluster = store.empty(majors.find(MAJOR)).copy(folder / "source")
        try:
            data.fill(cluster)
            with cluster.running({"max_locks_per_transaction": cluster.locks_for_everything()}):
                roles = cluster.command("pg_dumpall", "--roles-only").run().stdout
                (folder / "roles.sql").write_text(roles.replace(f"CREATE ROLE {SUPERUSER};", ""))
                for form in "custom", "directory":
                    cluster.command("pg_dump", f"-F{form}", "-f", folder / form,
                                    database=DATABASE).run()
                piped = cluster.command("pg_dump", "-Fc", database=DATABASE)
                with piped.spawn(stdout=subprocess.PIPE) as child:
                    assert child.stdout
                    with open(folder / "no-offsets", "wb") as file:
                        shutil.copyfileobj(child.stdout, file)
                if child.returncode != 0:
                    raise HarnessError(f"{piped} exited with {child.returncode}")
        finally:
            discard(cluster.root)

    return store.once(f"archives-{data.key}-{MAJOR}", build)


def run_once(store: Store, case: Case, variant: Variant) -> tuple[float, str]:
    """Seconds for one restore into a new cluster, and the census of what it left."""
    folder = archives(store, case.data)
    root = scratch_dir("run-restore-", store.root)
    try:
        cluster = store.empty(majors.find(MAJOR)).copy(root)
        cluster.start({"fsync": "on"})
        cluster.psql(f"{(folder / 'roles.sql').read_text()}CREATE DATABASE {DATABASE}; CHECKPOINT")
        command = cluster.command("pg_restore", *case.options, "-d", DATABASE,
                                  folder / variant.archive)
        if not variant.stock:
            command = Command([store.pg_hoist(), "restore", *command.argv[1:]], root,
                              {**command.env, "PGBINNEW": str(cluster.major.bindir)})
        # Otherwise this run would pay for writing out the last one.
        os.sync()
        started = time.monotonic()
        said = command.run().stderr
        seconds = time.monotonic() - started
        if said:
            raise HarnessError(f"{command} said:\n{said}")
        census = cluster.psql(CENSUS, DATABASE)
    finally:
        discard(root)
    note(f"  {variant.name}: {seconds:.2f} s")
    return seconds, census


def measure(store: Store, case: Case, options: argparse.Namespace) -> list[str]:
    """The case's cells. The targets are for the full size only."""
    times: dict[Variant, list[float]] = {variant: [] for variant in case.pair}
    censuses = set()
    for number in range(options.runs):
        for variant in reversed(times) if number % 2 else times:
            seconds, census = run_once(store, case, variant)
            times[variant].append(seconds)
            censuses.add(census)
    if len(censuses) > 1:
        raise HarnessError(f"the restores of {case.data.title} left different databases")
    gains = pair_ratios(*times.values())
    return [case.data.title,
            *(cell for variant, runs in times.items() for cell in (variant.name, spread(runs, 2))),
            spread(gains, 2, "x"),
            verdict(gains, case.target) if case.target and options.scale == 1 else ""]


def selects(word: str, name: str) -> bool:
    return f"{name}-".startswith(f"{word}-")


def parse_options() -> argparse.Namespace:
    names = list(all_cases(1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE",
                        help="a name, or its first words, as in directory (default: all): "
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
                rows.append([name, *measure(store, case, options)])
    except HarnessError as error:
        sys.exit(f"bench_restore: {error}")
    finally:
        if rows:
            print(f"\n{describe_machine()}. PostgreSQL {MAJOR}, gzip archives, `-j2`. Seconds, and"
                  " ratios within a pair: median (least-most).")
            print_table("Case | Database | Baseline | Seconds | Compared | Seconds | Gain | Target",
                        rows)


if __name__ == "__main__":
    main()
