"""An unchanged database is not dumped, and no change goes unnoticed."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import NEUTRAL_SESSION, Cluster
from harness.migrations import changes, forgiving, traffic
from harness.random_schema import random_schema
from harness.store import Store
from replicating import address
from rig import SAMPLE, MakeRig, Rig, slow
from staging import (LATE_ROLE, NO_OBSTACLES, Rehearsal, assert_reused, database_report, dumped,
                     staged, use_stage)

_OBJECTS = """
    CREATE ROLE "Zoë"; CREATE ROLE reader;
    CREATE UNLOGGED SEQUENCE fleeting; CREATE SEQUENCE rewound; CREATE SEQUENCE resting;
    SELECT setval('rewound', 9), setval('resting', 9), lo_create(7000);
"""
_VALUES = r"""
    SELECT nextval('fleeting'), setval('rewound', 1, false), lo_unlink(7000);
    SELECT lo_from_bytea(i, 'late') FROM generate_series(7001, 7005) i;
    ALTER LARGE OBJECT 7001 OWNER TO "Zoë";
    GRANT SELECT ON LARGE OBJECT 7001, 7002 TO reader WITH GRANT OPTION;
    GRANT UPDATE ON LARGE OBJECT 7002 TO PUBLIC, "Zoë";
    GRANT SELECT ON LARGE OBJECT 7003 TO reader; REVOKE ALL ON LARGE OBJECT 7003 FROM reader;
    COMMENT ON LARGE OBJECT 7004 IS E'Zoë\'s \\ \n';
    TRUNCATE hook; VACUUM FULL items, pg_largeobject, pg_largeobject_metadata; VACUUM FREEZE;
    ALTER DATABASE app CONNECTION LIMIT 0;
    CREATE ROLE newcomer; ALTER ROLE reader PASSWORD 'changed';
    CREATE TEMPORARY TABLE passing (id serial PRIMARY KEY, note text);
"""


@pytest.mark.parametrize("old, new", [pytest.param(15, 18, marks=pytest.mark.sanitize),
                                      slow(15, 16), slow(15, 19), slow(17, 19)])
def test_values_without_a_dump(store: Store, make_rig: MakeRig, old: int, new: int) -> None:
    """These are set and verified from one reading, so only the comparison with stock tests them."""
    pair = majors.find(old), majors.find(new)
    rig = make_rig(staged(store, SAMPLE, _VALUES, _OBJECTS, pair[1]), ["--retain"], pair=pair)
    use_stage(rig)
    outcome = rig.run()
    assert_reused(outcome)
    assert dumped(outcome) == set()
    assert ("databases: 4 taken from the stage, 0 more with schema changes, 0 restored"
            in outcome.output)
    archives = sorted(rig.new.data.glob("pg_upgrade_output.d/*/dump/*.custom"))
    listed = [rig.new.command("pg_restore", "--list", archive).run().stdout for archive in archives]
    assert len(listed) == 4 and sum("TABLE public items" in text for text in listed) == 2
    rig.assert_equals_stock()


@pytest.mark.slow
def test_unusual_privileges_are_left_to_pg_dump(store: Store, make_rig: MakeRig) -> None:
    rig = make_rig(staged(store, SAMPLE, "SELECT lo_create(7000);"
                          "REVOKE UPDATE ON LARGE OBJECT 7000 FROM postgres"))
    use_stage(rig)
    outcome = rig.run()
    assert_reused(outcome)
    assert dumped(outcome) == {"app"}
    rig.assert_equals_stock()


def stage_with_own_programs(rig: Rig) -> None:
    Rehearsal(rig.upgrade, "-B", rig.bin.folder, "--stage", rig.root / "stage").run()
    rig.add("--stage", rig.root / "stage")


def test_another_pg_dump_voids_the_digests(make_rig: MakeRig) -> None:
    rig = make_rig()
    with rig.old.running():
        stage_with_own_programs(rig)
        rig.old.psql(LATE_ROLE)
    rig.bin.before("pg_dump", ":")
    outcome = rig.run()
    assert_reused(outcome)
    assert len(dumped(outcome)) == 4


def test_change_after_the_copy(make_rig: MakeRig) -> None:
    """The digest must be that of what was dumped, and not that of production at some later time."""
    def define(number: int) -> str:
        return f"CREATE OR REPLACE FUNCTION f(x int = {number}) RETURNS int RETURN x"

    rig = make_rig()
    with rig.old.running():
        rig.old.psql(define(1), "app")
        change = rig.old.psql_command("-d", f"{address(rig.old)} dbname=app", "-c", define(2))
        rig.bin.before("pg_upgrade", f"PGOPTIONS= {change}", "*/scratch/*")
        stage_with_own_programs(rig)
    outcome = rig.run()
    assert dumped(outcome) == {"app"} and database_report(outcome)["mended_entries"] == 1
    with rig.new.running():
        assert rig.new.psql("SELECT f()", "app") == "2"


_REFRESHED = re.compile(
    r"^\\(un)?restrict .*|^.*(_relfilenode|setval|lo_create|LARGE OBJECT|frozenxid).*|^--.*",
    re.MULTILINE)


def definitions(cluster: Cluster, dumper: Path) -> list[str]:
    text = cluster.command(str(dumper), "--binary-upgrade", "--schema-only", "--create",
                           database="app", env=NEUTRAL_SESSION).run().stdout
    return sorted(filter(None, _REFRESHED.sub("", text).split("\n")))


@pytest.mark.parametrize("old, seed, count", [(15, 3, 25), slow(13, 4, None), slow(15, 5, None),
                                              slow(18, 6, None)])
def test_equal_digests_mean_equal_dumps(make_rig: MakeRig, old: int, seed: int,
                                        count: int | None) -> None:
    """After each command. The query is pg_hoist's own, as the server has logged it."""
    pair = majors.find(old), majors.find(18)
    rig = make_rig(random_schema(seed, old), pair=pair)
    dumper = pair[1].program("pg_dump")
    with rig.old.running({"log_statement": "all"}):
        rig.old.psql(NO_OBSTACLES, "app")
        for _ in range(2):
            Rehearsal(rig.upgrade, "--stage", rig.root / "stage").run()
        found = re.search(r"COPY \(WITH RECURSIVE.* SELECT sum\(contents\).* TO STDOUT;",
                          rig.old.log.read_text(errors="replace"))
        assert found
        query = f"SET jit = off; {found[0]}"

        def digest() -> str:
            return rig.old.psql(query, "app", NEUTRAL_SESSION)

        # The temporary objects last while this session does.
        last, dump = digest(), definitions(rig.old, dumper)
        with rig.old.psql_command(database="app").spawn(
                subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL) as session:
            session.stdin.write((forgiving(traffic(seed)) + "\\echo ready\n").encode())
            session.stdin.flush()
            assert b"ready\n" in iter(session.stdout.readline, b"")
            assert digest() == last
            assert definitions(rig.old, dumper) == dump

        commands, noticed = changes(seed, count), 0
        for command in commands:
            rig.old.psql(forgiving([command]), "app")
            now, later = digest(), definitions(rig.old, dumper)
            assert now != last or later == dump, command
            noticed, last, dump = noticed + (now != last), now, later
        assert noticed > len(commands) / 2
