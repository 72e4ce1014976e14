"""Find the installed PostgreSQL majors."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .process import HarnessError

ACCELERATED = range(15, 20)
# So new that scripts/setup.sh may find no source for it.
UPCOMING = 19
DEBIAN_ROOT = Path("/usr/lib/postgresql")
# Where scripts/setup.sh puts the newest minor release of Debian's 15, and 14.1.
_NEWEST_15 = "15-newest"
_EARLY_14 = "14-early"


class MissingMajor(HarnessError):
    """The machine lacks a version that was asked for."""


class MissingUpcomingMajor(MissingMajor):
    """It lacks one that no machine can count on having."""


@dataclass(frozen=True)
class Major:
    """`number` is an int from 10 on, and has two parts before that, as in 9.6."""

    number: float
    bindir: Path

    @property
    def label(self) -> str:
        """Tells two builds of one major apart, in file names."""
        if self.bindir.parent.name in (_NEWEST_15, _EARLY_14):
            return self.bindir.parent.name
        return f"{self.number}{'deb' if self.bindir.is_relative_to(DEBIAN_ROOT) else ''}"

    def program(self, name: str) -> Path:
        return self.bindir / name


def _roots() -> list[Path]:
    """Where scripts/setup.sh installs, best first; PG_HOIST_POSTGRES replaces the list."""
    if chosen := os.environ.get("PG_HOIST_POSTGRES"):
        return [Path(root) for root in chosen.split(os.pathsep)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return [Path("/opt/pg_hoist-postgres"), cache / "pg_hoist-postgres", DEBIAN_ROOT]


@functools.cache
def installed(debian: bool = False) -> dict[float, Major]:
    found: dict[float, Major] = {}
    for root in [DEBIAN_ROOT] if debian else _roots():
        for program in root.glob("*/bin/pg_upgrade"):
            name = program.parents[1].name
            if re.fullmatch(r"\d+|9\.\d", name):
                number = int(name) if name.isdigit() else float(name)
                found.setdefault(number, Major(number, program.parent))
    return dict(sorted(found.items()))


def find(number: float, debian: bool = False) -> Major:
    if major := installed(debian).get(number):
        return major
    missing = MissingUpcomingMajor if number >= UPCOMING else MissingMajor
    raise missing(f"{'Debian package of ' if debian else ''}PostgreSQL {number} is not "
                  "installed; scripts/setup.sh check installs what it can")


@functools.cache
def has_column_versions(major: Major) -> bool:
    """Minor releases from November 2026 on. scripts/setup.sh asks in the same way."""
    return b"binary_upgrade_set_next_attribute_versions" in major.program("postgres").read_bytes()


def can_upgrade(old: Major, new: Major) -> bool:
    return not has_column_versions(old) or has_column_versions(new)


def with_column_versions() -> Major:
    """A build of 15 that has them."""
    for bindir in [root / name / "bin" for name in (_NEWEST_15, "15") for root in _roots()]:
        if (bindir / "pg_upgrade").exists() and has_column_versions(Major(15, bindir)):
            return Major(15, bindir)
    raise MissingUpcomingMajor("PostgreSQL 15.20 or later is not installed; "
                               "scripts/setup.sh check installs what it can")


def early_14() -> Major:
    for bindir in [root / _EARLY_14 / "bin" for root in _roots()]:
        if (bindir / "pg_upgrade").exists():
            return Major(14, bindir)
    raise MissingMajor("PostgreSQL 14.1 is not installed; "
                       "scripts/setup.sh check installs what it can")


def default_pair() -> tuple[Major, Major]:
    """PG_HOIST_PAIR=OLD-NEW; else 15 to 18, or the nearest that works, even one major twice."""
    if chosen := os.environ.get("PG_HOIST_PAIR"):
        first, _, second = chosen.partition("-")
        return find(int(first)), find(int(second))
    majors = installed()
    targets = [number for number in majors if number in ACCELERATED and number < UPCOMING]
    if not targets:
        raise MissingMajor("none of PostgreSQL 15 to 18 is installed; run scripts/setup.sh demo")
    pairs = [(old, new) for new in targets for old in majors
             if 10 <= old < new and can_upgrade(majors[old], majors[new])]
    old, new = min(pairs, key=lambda pair: (-pair[1], abs(pair[0] - 15)),
                   default=(max(targets), max(targets)))
    return majors[old], majors[new]
