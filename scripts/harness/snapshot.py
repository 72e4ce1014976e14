"""Everything about an upgraded cluster that must equal stock's, as a value."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import catalogs
from .cluster import NEUTRAL_SESSION, Cluster

CLUSTER_WIDE = ""

# The rest of pg_control is positions and times, or counts the transactions of the restore.
_CONTROL = re.compile(r" setting$|NextOID|oldestXID$|oldestMultiXid$|checksum|signedness|state$")
_RESTRICT_KEY = re.compile(r"^(\\(?:un)?restrict) \w+$", re.MULTILINE)
# pg_dump prints these for the table and its index in the order of their rows in pg_class, which
# differs even between two runs of stock.
_LARGE_OBJECT_STANZA = re.compile(
    r"^-- For binary upgrade, (?:preserve|set) pg_largeobject.*\n(?:.+\n)+", re.MULTILINE)
# From 19 it copies rows of catalogs, in the order in which they happen to lie.
_CATALOG_ROWS = re.compile(r'^COPY "pg_catalog"\..*\n(?:\d.*\n)+', re.MULTILINE)
# COPY doubles backslashes, so no row can look like this.
_SEPARATOR = "\\.next"


@dataclass(frozen=True)
class Section:
    """Sorted, tab-separated rows; or, without columns, the lines of a text."""

    columns: tuple[str, ...]
    lines: tuple[str, ...]


# Keyed by database and section name.
Snapshot = dict[tuple[str, str], Section]


@contextlib.contextmanager
def inspecting(cluster: Cluster) -> Iterator[None]:
    """Have the server running; one that the caller started is left as it is."""
    if cluster.postmaster_pid():
        yield
        return
    settings: dict[str, object] = {"jit": "off",
                                   "max_locks_per_transaction": cluster.locks_for_everything()}
    if cluster.major.number >= 17:
        # A login trigger would write while the rows are being read.
        settings["event_triggers"] = "off"
    if cluster.major.number >= 18:
        settings["io_method"] = "sync"
    with cluster.running(settings):
        yield


def read_sections(cluster: Cluster, database: str, queries: Sequence[catalogs.Query]) -> Snapshot:
    script = "".join(f"{query.sql}\n\\echo '\\{_SEPARATOR}'\n" for query in queries)
    output = cluster.psql_command(database=database, env=NEUTRAL_SESSION).run(script).stdout
    lines = iter(output.split("\n"))
    return {(CLUSTER_WIDE if query.shared else database, query.name):
            Section(query.columns, tuple(sorted(iter(lines.__next__, _SEPARATOR))))
            for query in queries}


def _dump(cluster: Cluster, program: str, database: str, *options: str) -> Section:
    text = cluster.command(program, "--binary-upgrade", "--quote-all-identifiers", *options,
                           database=database, env=NEUTRAL_SESSION).run().stdout
    text = _RESTRICT_KEY.sub(r"\1", text).replace(str(cluster.tablespace_dir), "TABLESPACES")
    for unordered in _LARGE_OBJECT_STANZA, _CATALOG_ROWS:
        text = unordered.sub(lambda match: "".join(sorted(match[0].splitlines(True))), text)
    return Section((), tuple(text.split("\n")))


def control_section(cluster: Cluster) -> Section:
    return Section(("name", "value"), tuple(sorted(
        f"{name}\t{value}" for name, value in cluster.controldata().items()
        if _CONTROL.search(name))))


def take_snapshot(cluster: Cluster) -> Snapshot:
    """Take it before anything else starts the cluster: a start rewrites pg_control."""
    control = control_section(cluster)
    with inspecting(cluster):
        return {(CLUSTER_WIDE, "pg_control"): control, **read_contents(cluster)}


def read_contents(cluster: Cluster, databases: Sequence[str] = ()) -> Snapshot:
    """All but pg_control, from a running server. `databases` limits it to those."""
    contents = (["--no-data", "--sequence-data", "--statistics"] if cluster.major.number >= 18
                else ["--schema-only"])
    queries = catalogs.queries(cluster)
    snapshot = {(CLUSTER_WIDE, "dump"): _dump(cluster, "pg_dumpall", "postgres", "--globals-only")}
    for place, database in enumerate(databases or cluster.databases()):
        wanted = [query for query in queries if place == 0 or not query.shared]
        snapshot.update(read_sections(cluster, database, wanted))
        snapshot[database, "dump"] = _dump(cluster, "pg_dump", database, "--create", *contents)
    return snapshot
