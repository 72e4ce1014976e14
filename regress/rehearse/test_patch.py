"""A stale stage is patched to what stock would make; a fix that cannot be costs only time."""

import pytest

from harness import majors
from harness.sources import Source
from harness.store import Store
from rig import SAMPLE, MakeRig, own_lines, slow
from staging import assert_staged, database_report, reasons, staged, use_stage

_PASS = "CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
_TREE = """
    CREATE TABLE shops (id int PRIMARY KEY);
    CREATE TABLE sales (day int, shop int REFERENCES shops, note text NOT NULL DEFAULT '',
                        PRIMARY KEY (day), CHECK (day > 0)) PARTITION BY RANGE (day);
    CREATE INDEX ON sales (note);
    CREATE TRIGGER seen AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION public.pass();
    CREATE TABLE day1 PARTITION OF sales FOR VALUES FROM (1) TO (2);
    CREATE TABLE day2 PARTITION OF sales FOR VALUES FROM (2) TO (3);
    CREATE TABLE other PARTITION OF sales DEFAULT;
    INSERT INTO shops VALUES (1);
    INSERT INTO sales VALUES (1, 1), (2, 1), (50, 1);
"""
_DAY = "CREATE TABLE day3 PARTITION OF sales FOR VALUES FROM (3) TO (4)"
_TABLE = "CREATE TABLE t (id serial PRIMARY KEY, ref int, note text); INSERT INTO t DEFAULT VALUES;"
_LONG = "n" * 62
_FUNCTION = "FUNCTION f(n int) RETURNS int IMMUTABLE LANGUAGE sql AS"

# By schema: what it holds when the stage is made, and what then changes.
CHANGES = {
    # The parent has its indexes already, and ATTACH reads the default partition's file.
    "added": (_TREE, _DAY),
    "divided": (_TREE, f"{_DAY} PARTITION BY LIST (day);"
                       "CREATE TABLE part PARTITION OF day3 FOR VALUES IN (3)"),
    "dropped": (_TREE, "DROP TABLE day1"),
    "detached": (_TREE, "ALTER TABLE sales DETACH PARTITION day1"),
    "attached": (f"{_TREE} CREATE TABLE late (LIKE sales INCLUDING ALL)",
                 "ALTER TABLE sales ATTACH PARTITION late FOR VALUES FROM (7) TO (8)"),
    "reindexed": (_TREE, "REINDEX INDEX CONCURRENTLY day1_note_idx"),
    "indexed": (_TREE, "CREATE INDEX ON sales (shop); DROP INDEX sales_note_idx"),
    # The key holds the partition, and has a numbered constraint for each.
    "referenced": (f"{_TREE} CREATE TABLE returns (day int REFERENCES sales)",
                   f"ALTER TABLE sales DETACH PARTITION day1; DROP TABLE day1; {_DAY}"),
    # The new key sorts first in the dump, and so must fire first.
    "fired": (f"{_TABLE} CREATE TABLE z (ref int REFERENCES t)",
              "CREATE TABLE a (ref int REFERENCES t ON DELETE CASCADE)"),
    "flags": (f"{_TABLE} CREATE TABLE heir (x int REFERENCES t) INHERITS (t);"
              "CREATE TABLE u (x int); CREATE INDEX i ON u (x);"
              "CREATE RULE r AS ON INSERT TO u DO ALSO NOTIFY u",
              "DROP TABLE heir; DROP INDEX i; DROP RULE r ON u"),
    "heirs": (f"{_TABLE} CREATE TABLE one () INHERITS (t); CREATE TABLE two () INHERITS (t)",
              "ALTER TABLE one NO INHERIT t; CREATE TABLE three () INHERITS (two, one)"),
    "defaults": (f"{_TABLE} CREATE TABLE heir () INHERITS (t)",
                 "ALTER TABLE ONLY t ALTER id DROP DEFAULT"),
    "unchecked": (f"{_TABLE} ALTER TABLE t ADD CHECK (id > 0) NOT VALID",
                  "CREATE TABLE heir () INHERITS (t)"),
    "columns": (f"{_TABLE} CREATE VIEW v AS SELECT id FROM t; CREATE TABLE u (x int REFERENCES t)",
                "ALTER TABLE t ADD extra int DEFAULT 5, DROP note"),
    # The view's text stays the same, but its table is another.
    "swapped": (f"{_TABLE} CREATE VIEW v AS SELECT id FROM t",
                "ALTER TABLE t RENAME TO former; CREATE TABLE t (id int);"
                "CREATE OR REPLACE VIEW v AS SELECT id FROM t"),
    "renamed": (_TABLE, "ALTER SCHEMA renamed RENAME TO anew"),
    "gone": (_TABLE, "DROP SCHEMA gone CASCADE"),
    "refreshed": (f"{_TABLE} CREATE MATERIALIZED VIEW m AS TABLE t; CREATE INDEX ON m (id)",
                  "REFRESH MATERIALIZED VIEW m"),
    "sequences": (f"{_TABLE} CREATE TABLE u (id int GENERATED ALWAYS AS IDENTITY)",
                  "ALTER SEQUENCE t_id_seq INCREMENT 3; ALTER TABLE u ALTER id SET CACHE 5"),
    "replaced": (f"{_TABLE} CREATE {_FUNCTION} 'SELECT n'; CREATE INDEX ON t (f(id));"
                 "GRANT ALL ON FUNCTION f TO bob",
                 f"CREATE OR REPLACE {_FUNCTION} 'SELECT n + 0';"
                 "REVOKE ALL ON FUNCTION f FROM PUBLIC, bob"),
    "labels": ("CREATE TYPE e AS ENUM ('b'); CREATE TABLE t (x e DEFAULT 'b')",
               "ALTER TYPE e ADD VALUE 'a' BEFORE 'b'; ALTER TYPE e ADD VALUE 'c'"),
    # The default's text stays the same, but it means another label.
    "relabelled": ("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (x e DEFAULT 'a')",
                   "ALTER TYPE e RENAME VALUE 'a' TO 'b'; ALTER TYPE e ADD VALUE 'a';"
                   "ALTER TABLE t ALTER x SET DEFAULT 'a'"),
    "arrays": ("CREATE TABLE a (b_c int NOT NULL); CREATE TABLE x_y (z int NOT NULL)",
               "CREATE TABLE _a (); CREATE TABLE x (y_z int NOT NULL)"),
    # The new function pulls one of two unchanged competitors ahead of the other.
    "reordered": (f"CREATE TABLE {_LONG}1 (); CREATE TABLE {_LONG}2 ()",
                  f"CREATE FUNCTION early({_LONG}2) RETURNS int LANGUAGE sql AS 'SELECT 1'"),
    "foreign_default": ("CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;"
                        "CREATE FOREIGN TABLE p (i int) SERVER s; CREATE SEQUENCE q OWNED BY p.i;"
                        "ALTER TABLE p ALTER i SET DEFAULT nextval('q');"
                        "CREATE TABLE c (i int DEFAULT 7) INHERITS (p)",
                        "ALTER TABLE ONLY p ALTER i SET DEFAULT nextval('q') + 1"),
    "overloaded": ("CREATE FUNCTION g(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 1';"
                   "CREATE VIEW v AS SELECT g(1)",
                   "CREATE FUNCTION g(int) RETURNS int LANGUAGE sql AS 'SELECT 2'"),
    "owners": (f"{_TABLE} GRANT SELECT, UPDATE (note) ON t TO bob",
               "ALTER TABLE t OWNER TO alice; ALTER SCHEMA owners OWNER TO bob"),
    "grants": (f"{_TABLE} GRANT SELECT ON t TO alice, bob; GRANT UPDATE (note) ON t TO leaver",
               "REVOKE ALL ON t FROM alice, leaver; DROP ROLE leaver; GRANT INSERT ON t TO alice;"
               "GRANT CREATE ON SCHEMA public TO bob"),
    "remarks": (f"{_TABLE} COMMENT ON TABLE t IS 'a'; COMMENT ON COLUMN t.id IS 'a IS b'",
                "COMMENT ON TABLE t IS 'b'; COMMENT ON COLUMN t.id IS NULL"),
    # With the default privileges in place, the replay would grant what was revoked.
    "generous": ("ALTER DEFAULT PRIVILEGES IN SCHEMA generous GRANT ALL ON TABLES TO bob",
                 "CREATE TABLE secret (); REVOKE ALL ON secret FROM bob"),
    "unlogged": ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY)",
                 "TRUNCATE t; CREATE INDEX ON t (id)"),
}

# If the replay fired this, the patch would fail.
_EVENT_TRIGGER = """
    CREATE FUNCTION public.veto() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN ASSERT current_setting('check_function_bodies') = 'on'; END $$;
    CREATE EVENT TRIGGER veto ON ddl_command_start WHEN TAG IN ('CREATE TABLE')
        EXECUTE FUNCTION public.veto();
"""


@pytest.mark.parametrize("old, new", [
    pytest.param(15, 18, marks=pytest.mark.sanitize), slow(13, 15), slow(14, 16), slow(15, 17),
    slow(18, 18), slow(17, 19)])
def test_patched(store: Store, make_rig: MakeRig, old: int, new: int) -> None:
    pair = majors.find(old), majors.find(new)
    setup = f"CREATE ROLE alice; CREATE ROLE bob; CREATE ROLE leaver; {_PASS}" + "".join(
        f"CREATE SCHEMA {name}; SET search_path = {name}; {first};\n"
        for name, (first, _) in CHANGES.items())
    later = "".join(f"SET search_path = {name}; {then};\n" for name, (_, then) in CHANGES.items())
    source = staged(store, Source("changes", setup), later, _EVENT_TRIGGER * (new >= 17), pair[1])
    rig = make_rig(source, ["--link"], pair=pair)
    use_stage(rig)
    outcome = rig.run()
    assert_staged(outcome)
    assert ("databases: 2 taken from the stage, 1 more with schema changes, 0 restored"
            in outcome.output)
    rig.assert_equals_stock()


MANY = Source("many", _PASS + _TREE + r"""
    SELECT format('CREATE TABLE day%1$s PARTITION OF sales FOR VALUES FROM (%1$s) TO (%1$s + 1)', i)
    FROM generate_series(100, 250) i \gexec
""", analyze=False)


def test_siblings_are_left_alone(store: Store, make_rig: MakeRig) -> None:
    """Each of the two partitions has its table, two indexes, and three attachments."""
    rig = make_rig(staged(store, MANY, f"DROP TABLE day1; {_DAY}"))
    use_stage(rig)
    assert database_report(rig.run())["mended_entries"] == 12


@pytest.mark.slow
def test_restore_is_quicker(store: Store, make_rig: MakeRig) -> None:
    rig = make_rig(staged(store, MANY, "ALTER TABLE sales ADD extra int"))
    use_stage(rig)
    assert "would take longer than restoring" in reasons(rig.run())["app"]


# The server attaches the first of two equal indexes, and here the second belongs to the parent's.
_TWO_EQUAL_INDEXES = """
    CREATE TABLE day3 (LIKE sales INCLUDING CONSTRAINTS);
    CREATE INDEX a ON day3 (note);
    CREATE INDEX z ON day3 (note);
    UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'a'::regclass;
    ALTER TABLE sales ATTACH PARTITION day3 FOR VALUES FROM (3) TO (4);
    UPDATE pg_index SET indisvalid = true WHERE indexrelid = 'a'::regclass;
"""


@pytest.mark.sanitize
def test_failed_patch_starts_again(store: Store, make_rig: MakeRig) -> None:
    """template1 too, for which the other databases wait."""
    def in_both(script: str) -> str:
        return f"{script}\n\\connect template1\n{script}"

    rig = make_rig(staged(store, SAMPLE, in_both(_TWO_EQUAL_INDEXES), in_both(_PASS + _TREE)))
    use_stage(rig)
    outcome = rig.run()
    found = reasons(outcome)
    assert found.keys() == {"app", "template1"}
    assert all(reason.startswith("applying its schema changes failed: ")
               for reason in found.values())
    assert own_lines(outcome.output).count("restored the ordinary way") == 2
    assert database_report(outcome)["mended_entries"] == 0
    rig.assert_equals_stock()


_CLONES = f"""{_PASS} CREATE TABLE a (i int) PARTITION BY LIST (i);
    CREATE TABLE b PARTITION OF a FOR VALUES IN (1, 2) PARTITION BY LIST (i);
    CREATE TABLE c PARTITION OF b FOR VALUES IN (1);
    CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW EXECUTE FUNCTION pass();"""
_GRANT = "GRANT SELECT (proname) ON pg_proc TO PUBLIC;"

# Each in a database of its own, because it may well be restored.
UNRECORDED = {
    "redefined": (f"{_CLONES} ALTER TABLE c DISABLE TRIGGER t;",
                  "CREATE OR REPLACE TRIGGER t BEFORE UPDATE ON a FOR EACH ROW"
                  " EXECUTE FUNCTION pass(); ALTER TABLE c DISABLE TRIGGER t;"),
    "disabled": (f"{_CLONES} ALTER TABLE c ENABLE ALWAYS TRIGGER t;",
                 "ALTER TABLE ONLY b DISABLE TRIGGER t;"),
    "catalog": (_GRANT, f"REVOKE SELECT ON pg_proc FROM PUBLIC; {_GRANT}"),
    "constant": ("CREATE FUNCTION f(int) RETURNS int RETURN 1;"
                 "CREATE TABLE t (x text DEFAULT '{f}'::regproc[]::text);",
                 "CREATE OR REPLACE FUNCTION f(x int) RETURNS int RETURN 1;"),
    "casts": ("CREATE TYPE e AS ENUM ('a'); CREATE VIEW v AS SELECT 'a'::e::text;"
              "CREATE FUNCTION g(e) RETURNS text RETURN 'z';",
              "CREATE CAST (e AS text) WITH FUNCTION g;"),
}


@pytest.mark.slow
def test_effects_that_the_archive_does_not_record(store: Store, make_rig: MakeRig) -> None:
    def script(step: int) -> str:
        return "".join(f"CREATE DATABASE {name};" * (step == 0)
                       + f"\n\\connect {name}\n{steps[step]}"
                       for name, steps in UNRECORDED.items())

    rig = make_rig(staged(store, SAMPLE, script(1), script(0)))
    use_stage(rig)
    assert reasons(rig.run()).keys() >= {"constant", "casts"}
    rig.assert_equals_stock()
