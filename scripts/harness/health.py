"""Checks that need no second cluster. An equal dump can hide corrupt catalogs."""

from . import catalogs
from .cluster import NEUTRAL_SESSION, Cluster
from .diff import describe
from .leeway import Leeway, excuse
from .process import HarnessError, printable
from .snapshot import (CLUSTER_WIDE, Snapshot, control_section, inspecting, read_contents,
                       read_sections)

# As a replica, the session does not fire a fixture's event triggers.
_NO_TRIGGERS = {**NEUTRAL_SESSION, "PGOPTIONS":
                NEUTRAL_SESSION["PGOPTIONS"] + " -c session_replication_role=replica"}

_WRITES = """
CREATE SCHEMA harness_probe;
CREATE TABLE harness_probe.a (id serial PRIMARY KEY, note text);
CREATE TABLE harness_probe.b (a int REFERENCES harness_probe.a);
INSERT INTO harness_probe.a (note) SELECT repeat(concat(i), 3000) FROM generate_series(1, 10) i;
INSERT INTO harness_probe.b SELECT id FROM harness_probe.a;
SELECT lo_unlink(lo_from_bytea(0, 'probe'));
DROP SCHEMA harness_probe CASCADE;

-- Fire the foreign keys and route rows through the restored tables, then roll back. A table may
-- well refuse; only an internal error means damage. Foreign partitions would open connections.
SET session_replication_role = origin;
SET client_min_messages = error;
DO $$
DECLARE
    target text;
    template text;
BEGIN
    FOR target IN
        SELECT concat(CASE relkind WHEN 'r' THEN 'ONLY ' END, oid::regclass) FROM pg_class c
        WHERE oid >= 16384 AND relkind IN ('r', 'p') AND NOT EXISTS (
            SELECT FROM pg_partition_tree(c.oid) JOIN pg_foreign_table ON ftrelid = relid)
        ORDER BY relkind, oid LIMIT 200
    LOOP
        FOREACH template IN ARRAY ARRAY[
            'DELETE FROM %1$s',
            'WITH gone AS (DELETE FROM %1$s RETURNING *)
             INSERT INTO %2$s OVERRIDING SYSTEM VALUE SELECT * FROM gone']
        LOOP
            BEGIN
                EXECUTE format(template, target, regexp_replace(target, '^ONLY ', ''));
                RAISE 'roll back';
            EXCEPTION
                WHEN internal_error THEN RAISE;
                WHEN OTHERS OR assert_failure THEN NULL;
            END;
        END LOOP;
    END LOOP;
END $$;
"""


def _run_silently(cluster: Cluster, database: str, script: str) -> None:
    """VACUUM reports some corruption, such as a frozen XID in the future, only as a warning."""
    result = cluster.psql_command(database=database, env=_NO_TRIGGERS).run(script, check=False)
    if result.returncode != 0 or result.stderr:
        raise HarnessError(printable(f"in database {database}:\n{result.stderr[-2000:]}"))


def check_health(cluster: Cluster, snapshot: Snapshot) -> None:
    """Changes the cluster, so it comes after the snapshot."""
    with inspecting(cluster):
        result = cluster.command("pg_amcheck", "--all", "--install-missing", "--heapallindexed",
                                 "--schema=pg_catalog", env=_NO_TRIGGERS).run(check=False)
        if result.returncode != 0:
            raise HarnessError(printable(f"pg_amcheck:\n{result.stdout[:2000]}{result.stderr}"))
        databases = cluster.databases()
        for database in databases:
            _run_silently(cluster, database, "VACUUM (DISABLE_PAGE_SKIPPING)")
        # Only now could a wrong frozen XID have truncated pg_xact, which all databases share.
        for database in databases:
            if snapshot[database, catalogs.ROWS.name].lines:
                rows = read_sections(cluster, database, [catalogs.ROWS])
                if changes := describe({key: snapshot[key] for key in rows}, rows):
                    raise HarnessError(f"VACUUM changed the rows:\n{changes}")
            _run_silently(cluster, database, _WRITES)


def verify(cluster: Cluster, expected: Snapshot, leeway: Leeway = "none") -> None:
    """The whole proof for a freshly upgraded cluster, in one server start."""
    actual = {(CLUSTER_WIDE, "pg_control"): control_section(cluster)}
    with inspecting(cluster):
        actual.update(read_contents(cluster))
        if changes := describe(*excuse(expected, actual, leeway)):
            raise HarnessError(f"the cluster differs from stock's\n{changes}")
        check_health(cluster, actual)
