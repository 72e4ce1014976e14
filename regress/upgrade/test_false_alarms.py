"""The verification lets good upgrades pass, and a rehearsal knows what it will say."""

import pytest

from bindir import HOOK
from harness import majors
from harness.cluster import Cluster, discard
from harness.sources import Source
from harness.upgrade import Tool
from rig import MakeRig, assert_replayed, assert_rows, own_lines, slow
from staging import Rehearsal

UNUSUAL = Source("unusual", r"""
    CREATE ROLE app; CREATE ROLE dba; CREATE ROLE reader;
    SELECT lo_create(5000), lo_create(5001), lo_create(5002), lo_from_bytea(5003, 'hello');
    ALTER LARGE OBJECT 5000 OWNER TO app;
    GRANT SELECT ON LARGE OBJECT 5000 TO dba WITH GRANT OPTION;
    SET ROLE dba; GRANT SELECT ON LARGE OBJECT 5000 TO reader, app; RESET ROLE;
    ALTER ROLE dba SUPERUSER;
    REVOKE ALL ON LARGE OBJECT 5001 FROM postgres;
    GRANT ALL ON LARGE OBJECT 5002 TO PUBLIC; REVOKE ALL ON LARGE OBJECT 5002 FROM PUBLIC;

    CREATE MATERIALIZED VIEW m AS SELECT attndims FROM pg_attribute WITH NO DATA;
    CREATE MATERIALIZED VIEW nil AS SELECT attndims FROM pg_attribute WHERE false;
    CREATE TABLE information_schema.mine (a int, b int);
    CREATE STATISTICS public.s ON a, b FROM information_schema.mine;
    CREATE TABLE kid (z int) INHERITS (information_schema.sql_parts);
    CREATE TABLE t (a int PRIMARY KEY, b int UNIQUE, c int4range, EXCLUDE USING gist (c WITH &&));
    UPDATE pg_index SET indisvalid = false WHERE indrelid = 't'::regclass AND NOT indisprimary;

    \set location :tablespace_dir
    CREATE TABLESPACE blobs LOCATION :'location';
    SET allow_system_table_mods = on;
    ALTER TABLE pg_largeobject SET TABLESPACE blobs;
    CREATE STATISTICS public.cs ON relkind, relnamespace FROM pg_class;
""", analyze=False)

JSONPATH = Source("jsonpath", """
    CREATE TABLE t (a int); INSERT INTO t VALUES (1);
    ALTER TABLE t ADD b jsonpath DEFAULT '(1.2).abs()', ADD c jsonpath DEFAULT '$.a[1].b';
""")

DROP_KEY = (r'ADD CONSTRAINT "hook_item_fkey"[^;]*;', "ALTER item DROP DEFAULT;")
OTHER_GRANT = ("GRANT SELECT ON LARGE OBJECT", "GRANT UPDATE ON LARGE OBJECT")


def test_unusual_catalogs_pass(make_rig: MakeRig) -> None:
    rig = make_rig(UNUSUAL)
    with rig.old.running():
        assert Rehearsal(rig.upgrade).run().report["warnings"] == []
    assert_replayed(rig.run())
    with rig.new.running():
        assert rig.new.psql("SET ROLE reader; SELECT lo_get(5000); RESET ROLE;"
                            "SELECT encode(lo_get(5003), 'escape')", "app") == "\\x\nhello"


def test_rows_that_would_be_misread_do_not_pass(make_rig: MakeRig) -> None:
    """That column became shorter in 16."""
    source = Source("misread", "CREATE MATERIALIZED VIEW m AS SELECT attndims FROM pg_attribute")
    outcome = make_rig(source, pair=(majors.find(15), majors.find(18))).run(check=False)
    assert "public.m.attndims" in outcome.report["error"] and "Refresh the view" in outcome.output


def test_role_that_10_quotes_differently(make_rig: MakeRig) -> None:
    rig = make_rig(pair=(majors.find(10), majors.default_pair()[1]))
    for cluster in rig.old, rig.new:
        discard(cluster.data)
        Cluster.initdb(cluster.major, cluster.root, "LATIN1")
    with rig.old.running():
        rig.old.psql('CREATE ROLE "rené"; SELECT lo_create(5000);'
                     'GRANT SELECT ON LARGE OBJECT 5000 TO "rené"')
    assert_replayed(rig.run())


@pytest.mark.slow
def test_missing_value_that_majors_print_differently(make_rig: MakeRig) -> None:
    assert_replayed(make_rig(JSONPATH, pair=(majors.find(13), majors.default_pair()[1])).run())


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_difference_can_be_made_a_warning(make_rig: MakeRig, tool: Tool) -> None:
    first = make_rig(tool=tool, root="first")
    (first.bin if tool == "hoist" else first.wrapped_bin()).edit_dump("app", *DROP_KEY)
    assert first.run(check=False).status == 1
    assert "--verify=warn" in own_lines(first.upgrade.output() + first.logs())

    rig = make_rig(args=["--verify=warn"] if tool == "hoist" else ["--retain"], tool=tool)
    if tool == "wrap":
        rig.upgrade.env = {**rig.upgrade.env, "PG_HOIST_VERIFY": "warn"}
    (rig.bin if tool == "hoist" else rig.wrapped_bin()).edit_dump("app", *DROP_KEY)
    outcome = rig.run()
    assert 'warning: foreign key "public.hook.hook_item_fkey"' in outcome.output + rig.logs()
    if tool == "hoist":
        assert {each["database"] for each in outcome.report["warnings"]} == {"app"}
        assert "and verified" not in outcome.output
    assert_rows(rig.new)


def test_refused_survey_can_be_made_a_warning(make_rig: MakeRig) -> None:
    """The statistics still arrive."""
    rig = make_rig()
    with rig.old.running():
        rig.old.psql("UPDATE pg_proc SET proname = 'gone' WHERE proname = 'get_byte'", "app")
    before = rig.new.copy(rig.root / "spare")
    outcome = rig.run(check=False)
    assert "could not survey" in outcome.report["error"] and "--verify=warn" in outcome.output
    rig.add("--verify=warn", "-D", before.data)
    assert "could not survey" in rig.run().report["warnings"][0]["message"]
    with before.running():
        statistics = before.psql("SELECT count(*) FROM pg_stats WHERE tablename = 'items'", "app")
    assert statistics == ("2" if rig.new.major.number >= 18 else "0")


def test_moved_counters_stay_fatal(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--verify=warn"])
    rig.bin.after("pg_dumpall", 'psql="$(dirname "$real")/psql"; "$psql" "$1" "$2" "$3" "$4"'
                  ' "$5" "$6" -c "SELECT txid_current()" postgres')
    assert "counters moved" in rig.run(check=False).report["error"]


@pytest.mark.parametrize("edit, named", [
    (DROP_KEY, "hook_item_fkey"), (OTHER_GRANT, 'large object "5000"'),
    slow((r"(relfrozenxid = ')\d+(?=[^\x00]*hook)", r"\g<1>55"), "public.hook"),
    slow((HOOK, "SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('99998'),"
          " pg_catalog.binary_upgrade_set_next_array_pg_type_oid('99999');"
          " CREATE DOMAIN public.stray AS int;"), "public.stray")])
def test_difference_fails_the_rehearsal(make_rig: MakeRig, edit: tuple[str, str],
                                        named: str) -> None:
    rig = make_rig()
    if edit == OTHER_GRANT and rig.new.major.number >= 19:
        pytest.skip("from 19 on, the archive has no GRANT on a large object that could be edited")
    rig.bin.edit_dump("app", *edit)
    with rig.old.running():
        rig.old.psql("SELECT lo_create(5000); GRANT SELECT ON LARGE OBJECT 5000 TO PUBLIC", "app")
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder).run(check=False)
        assert outcome.status == 1 and named in outcome.report["failures"][0]["message"]
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder, "--verify=warn").run()
        assert named in outcome.report["warnings"][0]["message"]


def test_traffic_between_survey_and_dump_fails_no_rehearsal(make_rig: MakeRig) -> None:
    rig = make_rig()
    gate = rig.bin.hold("pg_dump", "*dbname=*app*")
    with rig.old.running():
        rig.old.psql("CREATE TABLE doomed AS SELECT 1 a; ANALYZE doomed; SELECT lo_create(1);"
                     "CREATE TYPE mood AS ENUM ('low', 'high')", "app")
        running = Rehearsal(rig.upgrade, "-B", rig.bin.folder).start()
        gate.wait(running)
        rig.old.psql("DROP TABLE doomed; CREATE TABLE fresh (a text PRIMARY KEY);"
                     "VACUUM FULL items; VACUUM FREEZE; SELECT lo_unlink(1), lo_create(2);"
                     "ALTER TYPE mood ADD VALUE 'middling' AFTER 'low'", "app")
        gate.open()
        assert running.wait().report["warnings"] == []
