"""The Markdown tables of bench.py."""

import statistics
from collections.abc import Iterator

from . import bench_cases as targets
from .bench_cases import OUTAGES, TARGETS, Case
from .figures import pair_ratios, print_table, spread, verdict
from .measure import Measurement

# By variant, one for each round.
Results = dict[str, list[Measurement]]
Rows = Iterator[list[str]]


def _seconds(results: Results, variant: str, phase: str) -> list[float]:
    return [getattr(run, phase) for run in results.get(variant, [])]


def _ratios(results: Results, above: str, below: str, phase: str) -> list[float]:
    return pair_ratios(_seconds(results, above, phase), _seconds(results, below, phase))


def _share(part: list[float], whole: list[float], most: float) -> str:
    ratios = pair_ratios(part, whole)
    return f"{spread(part)} / {spread(whole)} = {spread(ratios, 2)}, {verdict(ratios, most=most)}"


def _megabytes(values: list[int | None]) -> str:
    peak = max(value or 0 for value in values)
    return f"{peak / 1e6:.0f}" if peak else ""


def _runs(case: Case, results: Results) -> Rows:
    for variant, runs in results.items():
        compared = variant not in ("stock", "quarter", "yardstick")
        gains = {phase: _ratios(results, "stock", variant, phase) if compared else []
                 for phase in ("restore", "total", "outage")}
        expected = {"hoist": "estimate", "stage": "staged_estimate"}.get(variant)
        yield [variant, *(spread(_seconds(results, variant, phase))
                          for phase in ("dump", "restore", "total")),
               *(spread(gains[phase], 2, "x") for phase in ("restore", "total")),
               spread(_seconds(results, "stage", expected)) if expected else "",
               _megabytes([run.own_memory for run in runs]),
               _megabytes([run.restore_backend_memory for run in runs]),
               ", ".join(f"{phase} {verdict(gains[phase], least)}"
                         for (whose, phase), least in TARGETS.get(case, {}).items()
                         if whose == variant and gains[phase])]


def _growth(case: Case, results: Results) -> Rows:
    if {"hoist", "quarter"} <= results.keys():
        yield [_share(_seconds(results, "hoist", "restore"),
                      _seconds(results, "quarter", "restore"), targets.MOST_GROWTH)]


def _against_released(case: Case, results: Results) -> Rows:
    if {"hoist", "released"} <= results.keys():
        yield [_share(_seconds(results, "hoist", "total"), _seconds(results, "released", "total"),
                      targets.MOST_OF_RELEASED)]


def _by_hand(case: Case, results: Results) -> Rows:
    if gains := _ratios(results, "stock", "cutover", "outage"):
        yield [spread(_seconds(results, "stock", "outage")),
               spread(_seconds(results, "cutover", "outage")), spread(gains, 2, "x")]


def _outages(case: Case, results: Results) -> Rows:
    yardstick = _seconds(results, "yardstick", "total")
    for variant, most in OUTAGES.get(case, {}).items():
        if yardstick and (outage := _seconds(results, variant, "outage")):
            expected = _seconds(results, variant, "staged_estimate")
            factor = statistics.median(pair_ratios(expected, outage))
            ratios = pair_ratios(outage, yardstick)
            yield [variant, spread(outage, 2), spread(yardstick),
                   f"{spread(ratios, 2)}, {verdict(ratios, most=most)}",
                   f"{spread(expected, 2)}, "
                   + verdict([max(factor, 1 / factor)], most=targets.MOST_FACTOR_OF_ESTIMATE)]


def _kits(case: Case, results: Results) -> Rows:
    if runs := results.get("stage-kit"):
        wholes = [run.total - run.kit for run in runs], [run.rsync for run in runs]
        yield [_share([run.kit for run in runs], whole, most)
               for whole, most in zip(wholes, targets.MOST_KIT_SHARES)]


def _costs_of_one(measured: dict[Case, Results]) -> Rows:
    """The two sizes are not run side by side, so this ratio has the machine's drift in it."""
    costs = {case: [1000 * total / case.n for total in _seconds(results, "hoist", "total")]
             for case, results in measured.items() if "hoist" in results}
    for case, cost in costs.items():
        smaller = Case(case.shape, targets.COMPARED_SIZES.get(case.shape, case.n), case.new)
        if smaller.n < case.n and smaller in costs:
            ratio = statistics.median(cost) / statistics.median(costs[smaller])
            yield [*case.cells, spread(cost, 2), f"{spread(costs[smaller], 2)} at {smaller.n:,}",
                   f"{ratio:.2f}, {verdict([ratio], most=targets.MOST_COST_OF_ONE)}"]


def print_tables(measured: dict[Case, Results]) -> None:
    for header, rows in (
            ("Variant | Dump | Restore | Total | Restore gain | Total gain | Estimate "
             "| pg_hoist MB | Backend MB | Target", _runs),
            ("Restore / that of a quarter", _growth),
            ("Total / the released program's", _against_released),
            ("Outage by hand | With cutover | Gain", _by_hand),
            ("Variant | Outage | Yardstick | In yardsticks | Printed estimate", _outages),
            ("Kit / rest of the run | Kit / rsync", _kits)):
        print_table(f"Shape | n | New | {header}", (
            case.cells + row for case, results in measured.items() for row in rows(case, results)))
    print_table("Shape | n | New | ms for one | At a smaller size | Ratio", _costs_of_one(measured))
