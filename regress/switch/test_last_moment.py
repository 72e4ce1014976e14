"""What applications do until the stop does not prevent a switch, and the result is stock's."""

import os
import stat
from collections.abc import Callable

import pytest

from cutting import PSQL, cutover_rig, serving
from harness import majors
from harness.process import Command
from harness.sources import Source
from rig import SAMPLE, MakeRig, Rig, assert_rows, configure, needs_major, slow
from switching import Session, assemblies, assert_sound, cut_over, linked_files

SHOP = Source("shop", r"""
    \set near :tablespace_dir/near
    \setenv TABLESPACES :tablespace_dir
    \! mkdir "$TABLESPACES/near"
    CREATE TABLESPACE near LOCATION :'near';
    CREATE ROLE clerk LOGIN; CREATE ROLE keeper;
    CREATE FUNCTION filler(int) RETURNS text LANGUAGE sql
        AS 'SELECT string_agg(md5(i::text), '''') FROM generate_series(1, $1) i';
    SELECT format('CREATE %s TABLE %s (id serial PRIMARY KEY, note text) %s', kind, name, place),
           format('INSERT INTO %s (note) SELECT filler(i * 4) FROM generate_series(1, 60) i', name)
    FROM (VALUES ('', 'emptied', ''), ('', 'emptied_near', 'TABLESPACE near'),
                 ('UNLOGGED', 'fleeting', ''), ('UNLOGGED', 'fleeting_emptied', 'TABLESPACE near'),
                 ('', 'rewritten', ''), ('', 'clustered', 'TABLESPACE near'), ('', 'locked', ''),
                 ('', 'shortened', ''), ('', 'unvacuumed', '')) v (kind, name, place) \gexec
    CLUSTER clustered USING clustered_pkey;
    CREATE MATERIALIZED VIEW summary AS SELECT id FROM emptied;
    CREATE SEQUENCE untouched; CREATE SEQUENCE restarted;
    SELECT lo_from_bytea(9000 + i, 'early') FROM generate_series(1, 6) i;
    ALTER LARGE OBJECT 9001 OWNER TO clerk; ALTER LARGE OBJECT 9002 OWNER TO clerk;
    GRANT SELECT ON LARGE OBJECT 9004 TO clerk; GRANT SELECT ON LARGE OBJECT 9005 TO clerk;
    \set ON_ERROR_STOP off
    CREATE UNIQUE INDEX CONCURRENTLY invalid ON unvacuumed ((id % 2));
    \set ON_ERROR_STOP on
    VACUUM ANALYZE shortened; ANALYZE rewritten;
    CREATE DATABASE stored TABLESPACE near;
    \connect stored
    CREATE TABLE emptied AS SELECT 1 AS id;
""", analyze=False)

TRAFFIC = r"""
    TRUNCATE emptied, emptied_near, fleeting_emptied RESTART IDENTITY;
    SELECT format('INSERT INTO %s (note) VALUES (filler(500))', name)
    FROM unnest('{emptied, emptied_near, fleeting, fleeting_emptied}'::text[]) name \gexec
    BEGIN; TRUNCATE fleeting; ROLLBACK;
    DELETE FROM rewritten WHERE id % 3 = 0; VACUUM FULL rewritten; CLUSTER clustered;
    REINDEX TABLE fleeting; REFRESH MATERIALIZED VIEW summary;
    DELETE FROM shortened WHERE id > 1; VACUUM shortened; VACUUM FREEZE unvacuumed; ANALYZE;
    SELECT setval('restarted', 70, false), nextval('locked_id_seq');
    BEGIN; SELECT FROM locked FOR SHARE; SAVEPOINT s; UPDATE locked SET note = 'new' WHERE id < 9;
    COMMIT;
    BEGIN; SELECT FROM locked FOR SHARE; SAVEPOINT s; DELETE FROM locked WHERE id > 50; ROLLBACK;
    SELECT lo_unlink(9001), lo_unlink(9005), lo_from_bytea(9010, 'late'), lo_put(9004, 0, 'E');
    SELECT lo_unlink(9006), lo_from_bytea(9006, 'again');
    ALTER LARGE OBJECT 9002 OWNER TO keeper; ALTER LARGE OBJECT 9003 OWNER TO clerk;
    VACUUM FULL pg_largeobject;
    VACUUM FREEZE pg_class; VACUUM FREEZE pg_attribute; VACUUM FREEZE pg_authid;
    ALTER DATABASE app CONNECTION LIMIT 40;
    \connect stored
    TRUNCATE emptied; INSERT INTO emptied VALUES (2), (3);
"""

TEMPORARY = """
    CREATE TEMPORARY TABLE basket (id serial PRIMARY KEY, note text DEFAULT 'x' CHECK (id > 0));
    CREATE TEMPORARY TABLE heir () INHERITS (basket);
    CREATE TEMPORARY VIEW contents AS TABLE basket; COMMENT ON TABLE basket IS 'temporary';
    INSERT INTO basket DEFAULT VALUES; ANALYZE basket; GRANT SELECT ON basket TO keeper;
    SELECT lo_from_bytea(0, 'a clerk''s')
"""


def busy_shop(rig: Rig) -> Callable[[], None]:
    """Opens sessions that outlast every catch-up, and returns what happens in the last moment."""
    early = Session(rig.old, TEMPORARY, user="clerk")
    committed = Session(rig.old, "BEGIN; INSERT INTO locked (note) VALUES ('spanning');"
                                 "SELECT lo_from_bytea(9020, 'spanning')")
    aborted = Session(rig.old, "BEGIN; CREATE TABLE never (id int PRIMARY KEY); CREATE ROLE nobody")
    sessions = [early]

    def last_moment() -> None:
        committed.run("COMMIT")
        aborted.run("ROLLBACK")
        rig.old.psql(TRAFFIC, "app")
        sessions.append(Session(rig.old, TEMPORARY, user="clerk"))
        sessions.append(Session(rig.old, "BEGIN; DELETE FROM emptied; DROP TABLE rewritten"))

    return last_moment


@pytest.mark.parametrize("pair, mode", [
    pytest.param(None, "--link", marks=pytest.mark.sanitize), slow(None, "--copy"),
    slow((10, 15), "--link"), slow((10, 18), "--link"), slow((13, 16), "--link"),
    slow((14, 17), "--copy"), slow((16, 18), "--swap"), slow((17, 18), "--link"),
    slow((15, 19), "--link"), slow((16, 19), "--link"), slow((18, 19), "--swap")], ids=str)
def test_traffic(make_rig: MakeRig, pair: tuple[int, int] | None, mode: str) -> None:
    rig = cutover_rig(make_rig, mode, source=SHOP, pair=pair and tuple(map(majors.find, pair)))
    invalid = rig.old.data / rig.old.psql("SELECT pg_relation_filepath('invalid')", "app")
    result = cut_over(rig, busy_shop(rig))
    result.assert_switched()
    assert serving(rig) == rig.new.data and assemblies(rig) == []

    # Nothing is shared but the files of relations: a server writes to pg_xact as it starts.
    linked = linked_files(rig.old)
    assert bool(linked) == (mode != "--copy") and invalid not in linked
    assert [path for path in linked if not path.parent.name.isdigit()] == []
    assert [path for path in linked if path.name.endswith("_init")] == []
    result.assert_equals_stock()
    assert_sound(rig)


@pytest.mark.slow
def test_table_grows_a_segment(make_rig: MakeRig) -> None:
    """The first segment is mostly a hole, and so costs nothing."""
    rig = cutover_rig(make_rig, "--link", source=Source(
        "growing", "CREATE TABLE growing AS SELECT 0 AS id", analyze=False))
    file = rig.old.data / rig.old.psql("SELECT pg_relation_filepath('growing')", "app")

    def grow() -> None:
        os.truncate(file, 1 << 30)
        rig.old.psql("INSERT INTO growing SELECT generate_series(1, 1000)", "app")
        assert file.with_suffix(".1").stat().st_size > 0

    result = cut_over(rig, grow)
    result.assert_switched()
    assert rig.old.psql("SELECT count(*) FROM growing", "app") == "1001"
    result.assert_equals_stock()


@pytest.mark.slow
def test_file_is_replaced_under_its_name(make_rig: MakeRig) -> None:
    """Crash recovery makes the files of an unlogged table anew, after they have been linked."""
    rig = cutover_rig(make_rig, "--link", source=SHOP)
    file = rig.old.data / rig.old.psql("SELECT pg_relation_filepath('fleeting')", "app")

    def crash() -> None:
        assert file.stat().st_nlink == 2
        rig.old.stop("immediate")
        rig.old.start()
        assert file.stat().st_nlink == 1
        rig.old.psql("INSERT INTO fleeting (note) VALUES ('after the crash')", "app")

    result = cut_over(rig, crash)
    result.assert_switched()
    assert rig.old.psql("SELECT note FROM fleeting", "app") == "after the crash"
    result.assert_equals_stock()


@pytest.mark.slow
@pytest.mark.parametrize("traffic", ["INSERT INTO hook VALUES (1)",
                                     "TRUNCATE hook; INSERT INTO hook VALUES (1)"],
                         ids=["plain", "private start"])
def test_commit_timestamps_and_group_access(make_rig: MakeRig, traffic: str) -> None:
    tracking = {"track_commit_timestamp": "on"}
    rig = cutover_rig(make_rig, "--link", source=SAMPLE)
    rig.old.stop()
    configure(rig.old, tracking)
    Command(["chmod", "-R", "g+rX", rig.old.data], rig.root).run()
    rig.old.start()

    # These have XIDs that the stage has used for its restore.
    result = cut_over(rig, traffic + ";" + "INSERT INTO hook VALUES (2);" * 60)
    result.assert_switched()
    assert rig.old.psql("INSERT INTO hook VALUES (3); SELECT DISTINCT item FROM hook"
                        " WHERE pg_xact_commit_timestamp(xmin) IS NOT NULL", "app") == "3"
    assert {str(path): oct(mode) for path in rig.new.data.rglob("*")
            if stat.S_IMODE(mode := path.stat().st_mode) != (0o750 if path.is_dir() else 0o640)
            and not path.name.startswith("pg_hoist.")} == {}
    result.assert_equals_stock(tracking)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--link", "--swap", "--copy"])
def test_way_back_is_open_until_the_new_server_has_run(make_rig: MakeRig, mode: str) -> None:
    """The private start that follows a TRUNCATE does not count."""
    if mode == "--swap":
        needs_major(18, mode)
    rig = cutover_rig(make_rig, mode, "--start-command", "false", "--resume-command", "true",
                      "--pause-command", f"{PSQL} -d app -c 'TRUNCATE hook; INSERT INTO hook"
                                         " VALUES (7)'")
    outcome = rig.run(check=False)
    assert (outcome.status, outcome.report["switched"]) == (1, True), outcome.output
    assert serving(rig) == rig.old.data and assemblies(rig) == []
    assert rig.old.psql("TABLE hook", "app") == "7"
    rig.old.stop()
    assert_rows(rig.old)
