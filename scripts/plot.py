#!/usr/bin/python3
"""Draw time against n for stock pg_upgrade and pg_hoist, from the results of bench.py."""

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
SERIES = {"stock": ("pg_upgrade", "#d55e00"), "hoist": ("pg_hoist", "#0072b2")}
PANEL_WIDTH, PANEL_HEIGHT, PER_ROW = 320, 240, 3
LEFT, RIGHT, TOP, BOTTOM = 48, PANEL_WIDTH - 34, 34, PANEL_HEIGHT - 40
LEGEND_HEIGHT = 30

# Seconds, by variant and n.
Panel = dict[str, dict[int, float]]


def read_panels(results: Path, phase: str) -> dict[str, Panel]:
    """A later measurement of a point replaces an earlier one. A single size shows no growth."""
    panels: dict[str, Panel] = defaultdict(lambda: defaultdict(dict))
    for entry in map(json.loads, results.read_text().splitlines()):
        if entry["variant"] in SERIES:
            title = f"{entry['shape']}, {entry['old']} to {entry['new']}, -j{entry['jobs']}"
            panels[title][entry["variant"]][entry["n"]] = statistics.median(
                run[phase] for run in entry["runs"])
    return {title: panel for title, panel in sorted(panels.items())
            if all(len(points) > 1 for points in panel.values())}


def ticks(largest: float) -> list[float]:
    """Round numbers from zero to at least `largest`."""
    unit = 10.0 ** math.floor(math.log10(largest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 4 * unit * factor >= largest)
    return [step * number for number in range(math.ceil(largest / step) + 1)]


def text(x: float, y: float, content: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def draw_panel(title: str, panel: Panel) -> Iterator[str]:
    """Both axes are linear from zero, so that linear growth is a straight line."""
    sizes = ticks(max(4, *(max(points) for points in panel.values())))
    times = ticks(max(max(points.values()) for points in panel.values()))

    def x(n: float) -> float:
        return LEFT + (RIGHT - LEFT) * n / sizes[-1]

    def y(seconds: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * seconds / times[-1]

    yield text(LEFT, TOP - 14, title, "start", 'font-weight="bold"')
    yield text((LEFT + RIGHT) / 2, BOTTOM + 31, "n")
    for seconds in times:
        yield f'<path d="M{LEFT} {y(seconds):.1f}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 6, y(seconds) + 4, f"{seconds:g} s", "end")
    for n in sizes:
        yield text(x(n), BOTTOM + 16, f"{n:,.0f}")
    for variant, points in panel.items():
        colour = SERIES[variant][1]
        line = " ".join(f"{x(n):.1f},{y(seconds):.1f}" for n, seconds in sorted(points.items()))
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for n, seconds in points.items():
            yield f'<circle cx="{x(n):.1f}" cy="{y(seconds):.1f}" r="3" fill="{colour}"/>'


def draw(panels: dict[str, Panel], phase: str) -> Iterator[str]:
    width = PANEL_WIDTH * min(PER_ROW, len(panels))
    height = LEGEND_HEIGHT + PANEL_HEIGHT * math.ceil(len(panels) / PER_ROW)
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
           'font-family="sans-serif" font-size="11">')
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 20, f"{phase.capitalize()} time:", "start")
    for place, (label, colour) in enumerate(SERIES.values(), 1):
        yield text(LEFT + 85 * place, 20, label, "start", f'fill="{colour}" font-weight="bold"')
    for place, (title, panel) in enumerate(panels.items()):
        row, column = divmod(place, PER_ROW)
        yield (f'<g transform="translate({column * PANEL_WIDTH} '
               f'{LEGEND_HEIGHT + row * PANEL_HEIGHT})">')
        yield from draw_panel(title, panel)
        yield "</g>"
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUTPUT.svg")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build" / "bench.jsonl",
                        metavar="FILE", help="default: build/bench.jsonl")
    parser.add_argument("--phase", choices=("dump", "restore", "total"), default="total")
    options = parser.parse_args()
    if not options.results.exists() or not (panels := read_panels(options.results, options.phase)):
        sys.exit(f"plot: no shape has two sizes in {options.results}; run scripts/bench.py first")
    options.output.write_text("\n".join(draw(panels, options.phase)) + "\n")


if __name__ == "__main__":
    main()
