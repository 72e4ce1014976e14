"""What may differ from stock's cluster after a cutover, or after a switch to a stage."""

import re
from typing import Literal

from .catalogs import FIRST_USER_OID
from .process import HarnessError
from .snapshot import Section, Snapshot

# "fresh" is for a stage after which nothing was vacuumed, analyzed or rewritten.
# "statistics" is for a cutover without a switch. It has those of its last rehearsal, and has them
# also before 18, where stock drops them.
Leeway = Literal["none", "statistics", "fresh", "earlier"]

_LARGE_OBJECTS_OID = 2613
_TEMPLATE0_OID = 4
_FROZEN = {"relfrozenxid", "relminmxid", "datfrozenxid", "datminmxid"}
_SIZES = {"relpages", "reltuples", "relallvisible", "relallfrozen"}
_FROZEN_IN_DUMP = re.compile(r"((?:rel|dat)(?:frozenxid|minmxid) = )'\d+'")
_STATISTICS_IN_DUMP = re.compile(
    r"^(?:--\n-- Statistics for .*\n--\n\n)|^SELECT \* FROM pg_catalog.pg_restore_\w+_stats\(\n"
    r"(?s:.*?)^\);\n\n*", re.MULTILINE)


def _is_stages_own(catalog: str, oid: int) -> bool:
    if catalog == "pg_database":
        return oid == _TEMPLATE0_OID
    return oid < FIRST_USER_OID and oid != _LARGE_OBJECTS_OID


def _rows(section: Section) -> dict[int, dict[str, str]]:
    rows = (dict(zip(section.columns, line.split("\t"))) for line in section.lines)
    return {int(row["oid"]): row for row in rows}


def _excuse_rows(catalog: str, expected: Section, actual: Section, leeway: Leeway) -> Section:
    stock, rows = _rows(expected), _rows(actual)
    columns = _SIZES if leeway == "statistics" else _FROZEN | _SIZES
    for oid in rows.keys() & stock.keys():
        own = _is_stages_own(catalog, oid)
        for column in columns & rows[oid].keys():
            if own or leeway != "fresh":
                ours, theirs = rows[oid][column], stock[oid][column]
                if column in _FROZEN and not own and (int(theirs) - int(ours)) % 2**32 >= 2**31:
                    raise HarnessError(f"{column} of OID {oid} is {ours}, after stock's {theirs}")
                rows[oid][column] = theirs
    return Section(actual.columns, tuple(sorted("\t".join(row.values()) for row in rows.values())))


def _without_values(dump: Section, leeway: Leeway) -> Section:
    """The frozen XIDs are compared in the catalogs."""
    text = _FROZEN_IN_DUMP.sub(r"\1", "\n".join(dump.lines))
    if leeway != "fresh":
        text = _STATISTICS_IN_DUMP.sub("", text)
    return Section((), tuple(text.split("\n")))


def excuse(expected: Snapshot, actual: Snapshot, leeway: Leeway) -> tuple[Snapshot, Snapshot]:
    """The two without the differences that are allowed. A later frozen XID is an error."""
    expected, actual = dict(expected), dict(actual)
    for key in expected.keys() & actual.keys() if leeway != "none" else ():
        name = key[1]
        if name in ("pg_class", "pg_database"):
            actual[key] = _excuse_rows(name, expected[key], actual[key], leeway)
        elif name == "dump":
            expected[key] = _without_values(expected[key], leeway)
            actual[key] = _without_values(actual[key], leeway)
        elif name in ("pg_statistic", "pg_statistic_ext_data") and leeway != "fresh":
            actual[key] = expected[key]
    return expected, actual
