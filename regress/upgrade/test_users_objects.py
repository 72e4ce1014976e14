"""No cast, setting or name of a user's may reach pg_hoist's own SQL or files."""

import pytest

from harness.sources import Source
from harness.store import Store
from harness.upgrade import Tool
from rig import MakeRig, Rig, assert_replayed, needs_major, own_lines, slow
from staging import ANY_TRAFFIC, LATE_ROLE, Rehearsal, assert_switched, staged, use_stage

# Something for each shortcut, each class of facts, and each kind of statistics.
SCHEMA = r"""
    CREATE ROLE keeper;
    CREATE TABLE p (a int NOT NULL, b text, c int[], d int4range) PARTITION BY LIST (a);
    SELECT format('CREATE TABLE p%s PARTITION OF p FOR VALUES IN (%1$s)', i)
    FROM generate_series(0, 29) i \gexec
    CREATE INDEX ON p (lower(b));
    INSERT INTO p SELECT g % 7, concat('it''s \', g), ARRAY[g], int4range(0, g)
    FROM generate_series(1, 100) g;
    CREATE TABLE hub (id serial PRIMARY KEY CHECK (id > 0), gone int, note text);
    INSERT INTO hub DEFAULT VALUES;
    ALTER TABLE hub DROP gone, ADD late int DEFAULT 7;
    CREATE TABLE heir () INHERITS (hub);
    SELECT format('CREATE TABLE spoke%s (id int REFERENCES hub)', i)
    FROM generate_series(1, 20) i \gexec
    CREATE TYPE mood AS ENUM ('low');
    SELECT lo_create(5000), lo_create(5001), lo_create(5002);
    GRANT SELECT ON LARGE OBJECT 5001, 5002 TO keeper;
    ANALYZE;
"""

# Every cast to and from text that pg_hoist's queries could meet, but for those that pg_dump needs.
FAILING_CASTS = r"""
    SELECT format('CREATE FUNCTION public.trap%s(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                  place, source, target, 'BEGIN RAISE ''a cast has run''; END'),
        format('CREATE CAST (%s AS %s) WITH FUNCTION public.trap%s(%1$s) AS ASSIGNMENT',
               source, target, place)
    FROM (SELECT *, row_number() OVER () AS place FROM (
        SELECT 'text', unnest('{bool,int2,int4,int8,float4,float4[],oid,xid}'::text[])
        UNION ALL SELECT unnest('{int2,int4,int8,regclass,aclitem,xid}'::text[]), 'text'
        UNION ALL VALUES ('regproc[]', 'oid[]')) pairs(source, target)) numbered \gexec
"""

# Applications that predate 8.3 still bring these.
IMPLICIT_CASTS = r"""
    SELECT format('CREATE CAST (%s AS text) WITH INOUT AS IMPLICIT', type)
    FROM unnest('{int2,int4,int8,oid,regclass,float4,float8,numeric,timestamptz}'::text[]) type
    \gexec
"""

SETTINGS = r"""
    SELECT format('ALTER DATABASE %I SET %s', current_database(), setting) FROM unnest(ARRAY[
        'temp_file_limit = 0', 'enable_indexscan = off', 'enable_hashjoin = off',
        'default_transaction_isolation = serializable', 'transform_null_equals = on',
        'bytea_output = escape', 'extra_float_digits = -3', 'search_path = public, pg_catalog'
    ]) setting \gexec
    CREATE FUNCTION never(oid, int) RETURNS bool LANGUAGE sql AS 'SELECT 1 / 0 = 1';
    CREATE OPERATOR >= (LEFTARG = oid, RIGHTARG = int, FUNCTION = never);
"""
HOSTILE = {"failing": FAILING_CASTS, "implicit": IMPLICIT_CASTS, "settings": SETTINGS}


def hostile(name: str) -> Source:
    return Source(f"casts-{name}", f"{SCHEMA}{HOSTILE[name]}\\connect template1\n{HOSTILE[name]}",
                  analyze=False)


def assert_right(rig: Rig, name: str) -> None:
    """The implicit casts break the queries of the comparison itself."""
    if name != "implicit":
        rig.assert_equals_stock(leeway="earlier")
        return
    found = []
    for cluster in rig.old, rig.new:
        with cluster.running():
            found.append(cluster.psql("SELECT tablename, attname, inherited, most_common_vals"
                                      " FROM pg_stats WHERE schemaname = 'public' ORDER BY 1, 2, 3",
                                      "app"))
    assert found[1] == (found[0] if rig.new.major.number >= 18 else "")


@pytest.mark.parametrize("name, tool", [*((name, "hoist") for name in HOSTILE),
                                        slow("failing", "wrap")])
def test_upgrade(make_rig: MakeRig, name: str, tool: Tool) -> None:
    rig = make_rig(hostile(name), tool=tool)
    outcome = rig.run()
    if tool == "hoist":
        assert_replayed(outcome)
    assert_right(rig, name)


@pytest.mark.parametrize("switches", [False, slow(True)], ids=["reuse", "switch"])
@pytest.mark.parametrize("name", ["failing", slow("implicit"), slow("settings")])
def test_stage(make_rig: MakeRig, store: Store, name: str, switches: bool) -> None:
    rig = make_rig(staged(store, hostile(name), "VACUUM FULL p1;" + LATE_ROLE * (not switches)))
    use_stage(rig)
    assert_switched(rig.run(), switches)
    assert_right(rig, name)


@pytest.mark.parametrize("name", ["a\nT\t1\tpublic", "a\rb"])
def test_line_break_in_a_name_fails_the_rehearsal(make_rig: MakeRig, name: str) -> None:
    """pg_upgrade refuses it only when it comes to the dumps. The name stays out of the rows."""
    rig = make_rig()
    with rig.old.running():
        rig.old.command("psql", "-c", f'CREATE DATABASE "{name}"').run()
        outcome = Rehearsal(rig.upgrade).run(check=False)
    assert outcome.status == 1
    assert [(each["database"], "line break" in each["message"])
            for each in outcome.report["failures"]] == [(name, True)]
    assert "warning" not in own_lines(outcome.output)


def test_escapes_in_a_name_pass_between_stand_ins(make_rig: MakeRig) -> None:
    rig = make_rig(Source("escapes", 'CREATE DATABASE "a\tb\\n"'), tool="wrap")
    rig.run()
    rig.assert_equals_stock()


@pytest.mark.parametrize("args, switches", [([], False), slow(["--swap"], False), slow([], True)])
def test_staged_table_that_is_not_transferred_keeps_its_file(make_rig: MakeRig, store: Store,
                                                             args: list[str],
                                                             switches: bool) -> None:
    """pg_upgrade leaves out a schema of this name, which is refused only if a table has rows."""
    if args:
        needs_major(18, "--swap")
    source = Source("left-out", "CREATE SCHEMA binary_upgrade; CREATE TABLE binary_upgrade.t"
                    " (a text PRIMARY KEY)")
    rig = make_rig(staged(store, source, ANY_TRAFFIC + LATE_ROLE * (not switches)), args)
    use_stage(rig)
    assert_switched(rig.run(), switches)
    rig.assert_equals_stock(*args, leeway="earlier")
