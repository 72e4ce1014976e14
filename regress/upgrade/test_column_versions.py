"""Minor releases from November 2026 on give each column a version, which must come through."""

import pytest

from bindir import HOOK
from cutting import on_clusters, shown
from harness import majors
from harness.rehearsal import rehearsal_command, stage
from harness.sources import Source
from rig import MakeRig, assert_replayed, own_lines, slow

COLUMNS = Source("column-versions", """
    CREATE TYPE pair AS (x int, y int);
    ALTER TYPE pair ALTER ATTRIBUTE y TYPE text;
    CREATE TABLE hook (a int, gone int, p pair);
    COMMENT ON TABLE hook IS 'hook';
    CREATE TABLE heir (z int) INHERITS (hook);
    ALTER TABLE hook DROP gone, ADD later text, ALTER a SET (n_distinct = 5);
    CREATE TABLE typed OF pair;
    CREATE TABLE parted (a int) PARTITION BY LIST (a);
    CREATE TABLE part PARTITION OF parted DEFAULT;
    INSERT INTO hook VALUES (1, (2, 'two'), 'one');
    CREATE VIEW seen AS SELECT a, later FROM hook;
    CREATE MATERIALIZED VIEW kept AS SELECT seen FROM seen;
""")
VERSIONS = ("SELECT attrelid, attnum, attoptions FROM pg_attribute"
            " WHERE attrelid >= 16384 AND attoptions IS NOT NULL ORDER BY 1, 2")


def test_new_major_without_them(make_rig: MakeRig) -> None:
    old, new = majors.with_column_versions(), majors.find(18)
    if majors.can_upgrade(old, new):
        pytest.skip("this PostgreSQL 18 has column versions")
    rig = make_rig(COLUMNS, pair=(old, new))
    remedy = "Update PostgreSQL 18 to its newest minor release"
    control = (rig.old.data / "global/pg_control").read_bytes()
    for command in (rig.upgrade.command(), on_clusters(rig, "upgrade", "--check"),
                    on_clusters(rig, "cutover"), rehearsal_command(rig.upgrade)):
        result = shown(command)
        assert (result.returncode, result.stdout, result.stderr.count("error:")) == (1, "", 1)
        assert remedy in result.stderr
    assert (rig.old.data / "global/pg_control").read_bytes() == control

    rig.upgrade.tool = "wrap"
    assert rig.run(check=False).status == 1
    assert rig.logs().count(remedy) == 1
    assert not list(rig.new.data.glob("**/pg_upgrade_dump_1.custom"))


@pytest.mark.parametrize("staged", [False, slow(True)])
def test_both_have_them(make_rig: MakeRig, staged: bool) -> None:
    major = majors.with_column_versions()
    rig = make_rig(COLUMNS, pair=(major, major))
    if staged:
        stage(rig.upgrade, 2, "ALTER TABLE parted ADD b int; CREATE TABLE fresh (a int);")
    with rig.old.running():
        versions = rig.old.psql(VERSIONS, "app")
    assert rig.run().report["status"] == "ok"
    with rig.new.running():
        assert "pg_attver" in versions and rig.new.psql(VERSIONS, "app") == versions
        assert rig.new.psql("SELECT p, seen FROM hook, kept", "app") == "(2,two)|(1,one)"


def test_another_version_is_noticed(make_rig: MakeRig) -> None:
    major = majors.with_column_versions()
    rig = make_rig(COLUMNS, pair=(major, major))
    rig.bin.edit_dump("app", HOOK, "UPDATE pg_catalog.pg_attribute SET attoptions = '{pg_attver=1}'"
                      " WHERE attname = 'later' AND attrelid >= 16384;")
    outcome = rig.run(check=False)
    rig.assert_failed_safely(outcome)
    assert 'version of column "public.hook.later"' in own_lines(outcome.output)


@pytest.mark.slow
def test_only_the_new_major_has_them(make_rig: MakeRig) -> None:
    rig = make_rig(COLUMNS, pair=(majors.find(14), majors.with_column_versions()))
    assert_replayed(rig.run())
    rig.assert_equals_stock()
