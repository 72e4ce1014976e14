#!/usr/bin/python3
"""Draw the outage against the number of tables, from the results of bench.py."""

import argparse
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from pathlib import Path

from harness.process import CHECKOUT

# Label and colour; these two stay apart for colour-blind readers.
SERIES = {"stock": ("pg_upgrade", "#d55e00"), "cutover": ("pg_hoist cutover", "#0072b2")}
WIDTH, HEIGHT = 640, 320
LEFT, RIGHT, TOP, BOTTOM = 64, 600, 48, 276

# Seconds, by variant and number of tables.
Outages = dict[str, dict[int, float]]


def read_outages(results: Path) -> Outages:
    """A later measurement replaces an earlier one. Stock has an outage only beside a cutover."""
    outages: Outages = defaultdict(dict)
    for entry in map(json.loads, results.read_text().splitlines()):
        outage = statistics.median(run["outage"] for run in entry["runs"])
        if ((entry["shape"], entry["old"], entry["new"]) == ("serial", 15, 18)
                and entry["variant"] in SERIES and outage > 0):
            outages[entry["variant"]][entry["n"]] = outage
    return outages


def text(x: float, y: float, content: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def draw(outages: Outages) -> Iterator[str]:
    """Both axes are logarithmic, since the outages differ a hundredfold."""
    most_tables = max(10, *(max(points) for points in outages.values()))
    longest = max(max(points.values()) for points in outages.values())
    powers = range(-1, math.ceil(math.log10(longest)) + 1)

    def x(n: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(n) / math.log(most_tables)

    def y(seconds: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(seconds) + 1) / (len(powers) - 1)

    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
           'font-family="sans-serif" font-size="11">')
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 24, "Outage of an upgrade from 15 to 18:", "start")
    yield text((LEFT + RIGHT) / 2, BOTTOM + 34, "Tables")
    for power in powers:
        yield f'<path d="M{LEFT} {y(10.0 ** power):.1f}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 20, y(10.0 ** power) + 4, f"{10.0 ** power:g} s", "end")
    for n in (*(10 ** power for power in range(len(str(most_tables)) - 1)), most_tables):
        yield text(x(n), BOTTOM + 16, f"{n:,}")
    for place, (variant, (label, colour)) in enumerate(SERIES.items()):
        points = [(x(n), y(seconds), seconds) for n, seconds in sorted(outages[variant].items())]
        line = " ".join(f"{across:.1f},{up:.1f}" for across, up, _ in points)
        yield text(LEFT + 220 + 90 * place, 24, label, "start",
                   f'fill="{colour}" font-weight="bold"')
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for across, up, seconds in points:
            yield f'<circle cx="{across:.1f}" cy="{up:.1f}" r="3" fill="{colour}"/>'
            yield text(across, up - 9, f"{seconds:.{2 if seconds < 1 else int(seconds < 10)}f} s",
                       style=f'fill="{colour}"')
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUTPUT.svg")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build" / "bench.jsonl",
                        metavar="FILE", help="default: build/bench.jsonl")
    options = parser.parse_args()
    if not options.results.exists():
        sys.exit(f"plot: there is no {options.results}; run make bench first")
    if len(outages := read_outages(options.results)) < len(SERIES):
        sys.exit(f"plot: {options.results} lacks the outages of the shape serial")
    options.output.write_text("\n".join(draw(outages)) + "\n")


if __name__ == "__main__":
    main()
