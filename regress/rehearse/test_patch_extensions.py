"""Patches of databases that have publications or extensions."""

import pytest

from harness import majors
from harness.sources import Source
from harness.store import Store
from rig import MakeRig
from staging import database_report, reasons, staged, use_stage

Cases = dict[str, tuple[str, str]]

_TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, note text); CREATE TABLE heir () INHERITS (a);
    CREATE TABLE b (id int NOT NULL); CREATE UNIQUE INDEX b_id ON b (id);
    CREATE TABLE c (LIKE a INCLUDING ALL); CREATE TABLE "ONLY d" (id int);
    CREATE TABLE tree (id int) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF tree FOR VALUES IN (1);
"""
_SAME = "CREATE FUNCTION same(anyarray, anyarray) RETURNS bool LANGUAGE sql AS 'SELECT true';"

# By database: what it holds when the stage is made, and what then changes.
PATCHED: Cases = {
    # The last command must leave the child published.
    "published": (f"""{_TABLES} ALTER TABLE b REPLICA IDENTITY USING INDEX b_id;
                  CREATE PUBLICATION p FOR TABLE a, b, c, "ONLY d", tree, leaf;
                  CREATE PUBLICATION "DROP q" FOR TABLE a, b; CREATE PUBLICATION r FOR TABLE b;
                  CREATE PUBLICATION gone FOR TABLE c; CREATE PUBLICATION whole FOR ALL TABLES""",
                  """ALTER TABLE b REPLICA IDENTITY FULL; ALTER TABLE tree ADD extra int;
                  ALTER TABLE c REPLICA IDENTITY USING INDEX c_pkey; DROP TABLE "ONLY d";
                  ALTER PUBLICATION r SET (publish = 'insert'); DROP PUBLICATION gone;
                  ALTER PUBLICATION p OWNER TO bob;
                  ALTER PUBLICATION "DROP q" DROP TABLE ONLY a"""),
    # They share names of operators, and a user's routine has the name of one of ltree's.
    "added": ("""CREATE EXTENSION hstore; CREATE EXTENSION citext;
              CREATE TABLE t (h hstore CHECK (h ? 'a'), c citext UNIQUE);
              CREATE INDEX ON t USING gin (h);
              CREATE FUNCTION nlevel(int) RETURNS int LANGUAGE sql AS 'SELECT 1'""",
              """CREATE EXTENSION ltree; ALTER TABLE t ADD path ltree;
              CREATE FUNCTION akeys(int) RETURNS int LANGUAGE sql AS 'SELECT 1'"""),
    # The views' texts stay the same, but stock finds the new operator and the new function.
    "preferred": (f"""{_SAME} CREATE EXTENSION tcn; ALTER EXTENSION tcn ADD FUNCTION same;
                  CREATE OPERATOR && (FUNCTION = same, LEFTARG = anyarray, RIGHTARG = anyarray);
                  CREATE VIEW v AS SELECT ARRAY[1] OPERATOR(public.&&) ARRAY[2] AS x;
                  CREATE VIEW w AS SELECT same(ARRAY[1], ARRAY[2])""",
                  f"CREATE EXTENSION intarray; {_SAME.replace('anyarray', 'int[]')}"),
    "granted": ("""CREATE EXTENSION pg_stat_statements; CREATE EXTENSION citext;
                CREATE EXTENSION postgres_fdw; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw;
                CREATE AGGREGATE tally(*) (SFUNC = int8inc, STYPE = int8, INITCOND = 0);
                CREATE TABLE t (x int); GRANT SELECT, UPDATE (x) ON t TO leaver;
                CREATE TABLE u (x int); GRANT SELECT, UPDATE (x) ON u TO alice;
                ALTER EXTENSION citext ADD TABLE t; ALTER EXTENSION citext ADD TABLE u;
                GRANT SELECT (query) ON pg_stat_statements TO alice;
                GRANT ALL ON ALL ROUTINES IN SCHEMA public TO alice;
                GRANT ALL ON TYPE citext TO alice; GRANT ALL ON FOREIGN SERVER s TO alice;
                GRANT ALL ON FOREIGN DATA WRAPPER postgres_fdw TO alice""",
                """ALTER EXTENSION citext DROP TABLE t; REVOKE ALL ON t FROM leaver;
                ALTER EXTENSION citext ADD TABLE t; DROP ROLE leaver; ALTER TABLE u OWNER TO bob;
                GRANT SELECT ON ALL TABLES IN SCHEMA public TO bob;
                REVOKE ALL ON pg_stat_statements FROM PUBLIC;
                REVOKE ALL ON ALL ROUTINES IN SCHEMA public FROM alice;
                GRANT ALL ON ALL ROUTINES IN SCHEMA public TO bob;
                REVOKE ALL ON TYPE citext FROM alice; REVOKE ALL ON FOREIGN SERVER s FROM alice;
                REVOKE ALL ON FOREIGN DATA WRAPPER postgres_fdw FROM alice"""),
}

FROM_15: Cases = {
    "filtered": (f"""{_TABLES} CREATE SCHEMA s; CREATE SCHEMA z; CREATE TABLE s.t (id int);
                 CREATE PUBLICATION p FOR TABLE a (id) WHERE (id > 0), b WHERE (id > 1), c (id);
                 CREATE PUBLICATION q FOR TABLES IN SCHEMA s, z, public;
                 CREATE PUBLICATION r FOR TABLES IN SCHEMA s""",
                 """ALTER TABLE a ADD extra int; ALTER TABLE s.t ADD extra int;
                 ALTER PUBLICATION p DROP TABLE b; ALTER PUBLICATION p ADD TABLE b WHERE (id > 2);
                 ALTER SCHEMA z RENAME TO y; ALTER PUBLICATION q DROP TABLES IN SCHEMA public;
                 ALTER PUBLICATION r SET TABLE c (id, note)"""),
    # Stock creates the callers before the function that would fit them better.
    "earlier": ("""CREATE FUNCTION f(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 1';
                CREATE FUNCTION g(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 1';
                CREATE FUNCTION a() RETURNS int RETURN f(1);
                CREATE FUNCTION b() RETURNS int RETURN g(1);
                CREATE FUNCTION f(int) RETURNS int RETURN 2;
                CREATE FUNCTION g(int) RETURNS int RETURN 2""",
                """ALTER FUNCTION a STRICT; ALTER FUNCTION b RENAME TO c"""),
}

# The archive does not record that the publication depends on the table.
FROM_19: Cases = {
    "excepted": (f"{_TABLES} CREATE PUBLICATION p FOR ALL TABLES EXCEPT (TABLE b, TABLE c)",
                 "ALTER TABLE c ADD extra int"),
}

# Stock gives each view another meaning, and no dependency leads to the view.
REFUSED: Cases = {
    "builtin": ("CREATE VIEW v AS SELECT ARRAY[1] && ARRAY[2] AS x",
                "CREATE EXTENSION intarray SCHEMA pg_catalog"),
    "converted": ("""CREATE EXTENSION tcn; CREATE TYPE e AS ENUM ('a');
                  CREATE VIEW v AS SELECT 'a'::e::text;
                  CREATE FUNCTION g(e) RETURNS text LANGUAGE sql AS 'SELECT ''z'''""",
                  """CREATE CAST (e AS text) WITH FUNCTION g;
                  ALTER EXTENSION tcn ADD CAST (e AS text)"""),
}


def _script(cases: Cases, step: int) -> str:
    return "".join(f"CREATE DATABASE {name};" * (step == 0)
                   + f"\n\\connect {name}\n{steps[step]};\n" for name, steps in cases.items())


@pytest.mark.parametrize("old, new, refused", [
    pytest.param(15, 18, {}, marks=pytest.mark.sanitize, id="15-18"),
    *(pytest.param(old, new, REFUSED, marks=pytest.mark.slow, id=f"{old}-{new}")
      for old, new in [(13, 15), (17, 18), (19, 19)])])
def test_patched(store: Store, make_rig: MakeRig, old: int, new: int, refused: Cases) -> None:
    pair = majors.find(old), majors.find(new)
    patched = PATCHED | (FROM_15 if old >= 15 else {}) | (FROM_19 if old >= 19 else {})
    cases = patched | refused
    source = Source("extensions", "CREATE ROLE alice; CREATE ROLE bob; CREATE ROLE leaver;")
    rig = make_rig(staged(store, source, _script(cases, 1), _script(cases, 0), pair[1]), pair=pair)
    use_stage(rig)
    outcome = rig.run()
    found = reasons(outcome)
    assert found.keys() == refused.keys(), found
    assert all("may change what other definitions mean" in reason for reason in found.values())
    assert all(database_report(outcome, name)["mended_entries"] for name in patched)
    rig.assert_equals_stock()
