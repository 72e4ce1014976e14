"""The differences between two snapshots, short enough to read."""

import difflib
import itertools
from collections import Counter
from collections.abc import Iterator

from .process import printable
from .snapshot import Section, Snapshot

_SECTIONS_SHOWN = 10
_ROWS_SHOWN = 5
_LINES_SHOWN = 24
_WIDTH = 400


def differing(expected: Snapshot, actual: Snapshot) -> list[tuple[str, str]]:
    return sorted(key for key in expected.keys() | actual.keys()
                  if expected.get(key) != actual.get(key))


def _text_changes(expected: Section, actual: Section) -> Iterator[str]:
    # difflib is quadratic on a large dump, so it sees only the stretch after the first difference.
    pairs = enumerate(itertools.zip_longest(expected.lines, actual.lines))
    first = next(number for number, (left, right) in pairs if left != right)
    stretch = slice(max(0, first - 3), first + 400)
    yield f"from line {first + 1}:"
    lines = difflib.unified_diff(expected.lines[stretch], actual.lines[stretch], n=2, lineterm="")
    yield from itertools.islice(lines, 3, 3 + _LINES_SHOWN)


def _fields(columns: tuple[str, ...], row: list[str]) -> str:
    return " ".join(f"{name}={value}" for name, value in zip(columns, row) if value != "\\N")


def _row_changes(expected: Section, actual: Section) -> Iterator[str]:
    before, after = Counter(expected.lines), Counter(actual.lines)
    lost = [line.split("\t") for line in (before - after).elements()]
    added = [line.split("\t") for line in (after - before).elements()]
    yield f"{len(lost)} rows only in stock's (-), {len(added)} only in this one (+)"
    columns, candidates = expected.columns, added[:1000]
    for row in lost[:_ROWS_SHOWN]:
        twin = max((other for other in candidates if other[0] == row[0]), default=None,
                   key=lambda other: sum(a == b for a, b in zip(row, other)))
        if twin is None:
            yield f"- {_fields(columns, row)}"
            continue
        candidates.remove(twin)
        changes = ", ".join(f"{name} -{a} +{b}" for name, a, b in zip(columns, row, twin) if a != b)
        yield f"~ {_fields(columns[:min(3, len(columns) - 1)], row)}: {changes}"
    for row in candidates[:max(0, min(_ROWS_SHOWN, len(added) - min(len(lost), _ROWS_SHOWN)))]:
        yield f"+ {_fields(columns, row)}"


def describe(expected: Snapshot, actual: Snapshot) -> str:
    """Empty when the two are equal."""
    keys = differing(expected, actual)
    lines = []
    for key in keys[:_SECTIONS_SHOWN]:
        lines.append(f"{key[1]} of {f'database {key[0]}' if key[0] else 'the cluster'}:")
        if key not in expected or key not in actual:
            lines.append("  missing" if key in expected else "  not in stock's")
            continue
        changes = _row_changes if expected[key].columns else _text_changes
        lines += [f"  {line[:_WIDTH]}" for line in changes(expected[key], actual[key])]
    if rest := keys[_SECTIONS_SHOWN:]:
        lines.append(f"and {len(rest)} more: {', '.join(sorted({name for _, name in rest}))}")
    return printable("\n".join(lines))
