"""No table comes out empty, a failing ANALYZE stops no other, and the advice can be followed."""

import re

import pytest

from cutting import cutover_rig
from findings import finding, run_with
from harness.cluster import PORT, SUPERUSER
from rig import MakeRig, needs_major, slow

QUICK = ("--link", "--no-rehearsal")

LEFT_OUT = "CREATE SCHEMA binary_upgrade; CREATE TABLE binary_upgrade.t AS SELECT 1 AS i;"
LIKE_CITUS = """
    SET allow_system_table_mods = on; CREATE EXTENSION hstore;
    CREATE TABLE pg_catalog.shards AS SELECT 1 AS i;
    ALTER EXTENSION hstore ADD TABLE pg_catalog.shards;
"""


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_upgrade_refuses_rows_that_are_not_transferred(make_rig: MakeRig, tool: str) -> None:
    rig = make_rig(args=["--link"], tool=tool)
    with rig.old.running():
        rig.old.psql(LEFT_OUT, "app")
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert "would lose their rows: binary_upgrade.t." in outcome.output + rig.logs()
    with rig.old.running():
        assert rig.old.psql("TABLE binary_upgrade.t", "app") == "1"


def test_cutover_refuses_rows_that_are_not_transferred(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, settings={"allow_system_table_mods": "on"})
    process = rig.old.postmaster_pid()
    rig.old.psql(LEFT_OUT + LIKE_CITUS + """
        CREATE TABLE binary_upgrade.empty (i int);
        CREATE TABLE information_schema.notes AS SELECT 1 AS i""", "app")
    outcome = rig.run(check=False)
    assert "pg_hoist upgrade" in finding(outcome, "failures", 'extension "hstore"')["hint"]
    assert finding(outcome, "failures", "binary_upgrade")["detail"].endswith(": binary_upgrade.t.")
    assert "notes" in finding(outcome, "failures", "information_schema")["detail"]
    assert (outcome.status, rig.old.postmaster_pid()) == (1, process)


@pytest.mark.slow
def test_upgrade_leaves_rows_to_their_extension(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link", "-O", "-c allow_system_table_mods=on"])
    with rig.old.running():
        rig.old.psql(LIKE_CITUS, "app")
    checked = run_with(rig, "--check")
    assert finding(checked, "warnings", 'extension "hstore" .* has rows') and checked.status == 0
    rig.run()


UNQUALIFIED = """
    CREATE FUNCTION inner_fn(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1; END';
    CREATE FUNCTION outer_fn(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN inner_fn($1); END';
"""


def test_analyze_goes_on_and_advice_fits(make_rig: MakeRig) -> None:
    """One table's function fails, and a client holds the lock of another."""
    needs_major(17, "a safe search_path")
    rig = cutover_rig(make_rig, *QUICK, settings={"max_prepared_transactions": 1})
    rig.old.psql(UNQUALIFIED + """
        CREATE FUNCTION sound_fn(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN /* inner_fn($1) */ RETURN public.inner_fn(lower($1 || 'inner_fn()')); END$$;
        CREATE TABLE a_label (name text); CREATE INDEX ON a_label (outer_fn(name));
        CREATE TABLE sound (name text); CREATE INDEX ON sound (sound_fn(name));
        INSERT INTO a_label VALUES ('x'); INSERT INTO sound VALUES ('x');
        CREATE TABLE locked AS SELECT 1 AS i;
        CREATE TABLE z AS SELECT g % 5 AS a, g % 5 AS b FROM generate_series(1, 900) g;
        CREATE STATISTICS zs ON a, b FROM z;
        CREATE EXTENSION hstore VERSION '1.4'; CREATE EXTENSION lo;
        UPDATE pg_extension SET extversion = '0.9' WHERE extname = 'lo'""", "app")
    rig.add("--resume-command", str(rig.old.psql_command(
        "-h", rig.old.root, "-p", str(PORT), "-U", SUPERUSER, "-d", "app",
        "-c", "BEGIN; LOCK locked; PREPARE TRANSACTION 'held'")))
    outcome = rig.run()
    predicted = finding(outcome, "warnings", "ANALYZE and REINDEX")
    assert predicted["detail"].startswith("They are: public.a_label. Function public.outer_fn")
    assert re.fullmatch(r"(ANALYZE public.(a_label .*inner_fn|locked .*lock timeout).*\n?){2}",
                        finding(outcome, "warnings", "could not be analyzed")["detail"])
    assert rig.old.psql("SELECT count(*) FROM pg_stats_ext", "app") == "1"
    rig.old.psql(predicted["hint"].split(": ", 1)[1] + "ANALYZE a_label", "app")
    assert "UPDATE" in finding(outcome, "warnings", '"hstore"')["hint"]
    assert "create it again" in finding(outcome, "warnings", '"lo" .* no update path')["hint"]
