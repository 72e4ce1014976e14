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
OUTAGE_SERIES = {"stock": SERIES["stock"], "cutover": ("pg_hoist cutover", SERIES["hoist"][1])}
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


def begin_picture(width: int, height: int) -> Iterator[str]:
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
           'font-family="sans-serif" font-size="11">')
    yield '<rect width="100%" height="100%" fill="white"/>'


def draw_line(points: list[tuple[float, float]], colour: str) -> Iterator[str]:
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
    for x, y in points:
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'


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
        yield from draw_line([(x(n), y(seconds)) for n, seconds in sorted(points.items())],
                             SERIES[variant][1])


def draw(panels: dict[str, Panel], phase: str) -> Iterator[str]:
    width = PANEL_WIDTH * min(PER_ROW, len(panels))
    height = LEGEND_HEIGHT + PANEL_HEIGHT * math.ceil(len(panels) / PER_ROW)
    yield from begin_picture(width, height)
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


def read_outages(results: Path) -> Panel:
    """Stock has an outage only where it was run beside a cutover."""
    panel: Panel = defaultdict(dict)
    for entry in map(json.loads, results.read_text().splitlines()):
        outage = statistics.median(run["outage"] for run in entry["runs"])
        if (entry["shape"], entry["new"]) == ("serial", 18) and entry["variant"] in OUTAGE_SERIES \
                and outage > 0:
            panel[entry["variant"]][entry["n"]] = outage
    return panel


def draw_outages(panel: Panel) -> Iterator[str]:
    """Both axes are logarithmic, since the outages differ a hundredfold."""
    width, height, left, right, top, bottom = 640, 320, 56, 600, 48, 276
    most_tables = max(10, *(max(points) for points in panel.values()))
    longest = max(max(points.values()) for points in panel.values())
    powers = range(-1, math.ceil(math.log10(longest)) + 1)

    def x(n: float) -> float:
        return left + (right - left) * math.log(n) / math.log(most_tables)

    def y(seconds: float) -> float:
        return bottom - (bottom - top) * (math.log10(seconds) + 1) / (len(powers) - 1)

    yield from begin_picture(width, height)
    yield text(left, 24, "Outage of an upgrade from 15 to 18:", "start")
    yield text((left + right) / 2, bottom + 34, "Tables")
    for power in powers:
        yield f'<path d="M{left} {y(10.0 ** power):.1f}H{right}" stroke="#ddd"/>'
        yield text(left - 14, y(10.0 ** power) + 4, f"{10.0 ** power:g} s", "end")
    for power in range(len(str(most_tables))):
        yield text(x(10 ** power), bottom + 16, f"{10 ** power:,}")
    for place, (variant, (label, colour)) in enumerate(OUTAGE_SERIES.items()):
        points = sorted(panel[variant].items())
        yield text(left + 210 + 90 * place, 24, label, "start",
                   f'fill="{colour}" font-weight="bold"')
        yield from draw_line([(x(n), y(seconds)) for n, seconds in points], colour)
        for n, seconds in points:
            yield text(x(n), y(seconds) - 8, f"{seconds:.{1 if seconds < 10 else 0}f} s",
                       style=f'fill="{colour}"')
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUTPUT.svg")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build" / "bench.jsonl",
                        metavar="FILE", help="default: build/bench.jsonl")
    parser.add_argument("--phase", choices=("dump", "restore", "total", "outage"), default="total")
    options = parser.parse_args()
    if not options.results.exists():
        sys.exit(f"plot: there is no {options.results}; run scripts/bench.py first")
    if options.phase == "outage":
        if len(outages := read_outages(options.results)) < len(OUTAGE_SERIES):
            sys.exit(f"plot: {options.results} lacks the outages of the shape serial")
        options.output.write_text("\n".join(draw_outages(outages)) + "\n")
        return
    if not (panels := read_panels(options.results, options.phase)):
        sys.exit(f"plot: no shape has two sizes in {options.results}; run scripts/bench.py first")
    options.output.write_text("\n".join(draw(panels, options.phase)) + "\n")


if __name__ == "__main__":
    main()
