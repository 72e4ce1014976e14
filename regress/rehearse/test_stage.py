"""What comes from a stage equals stock's and stays healthy; a bad stage costs only time."""

import fcntl
import os
import re
import shutil
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster, discard
from harness.process import Command, copy_tree, hand_over, scratch_dir
from harness.sources import Source, fixture
from harness.store import Store
from harness.upgrade import Upgrade
from replicating import follow
from rig import (SAMPLE, MakeRig, Rig, assert_rows, configure, needs_major, own_lines, slow,
                 wait_until)
from staging import (ANY_TRAFFIC, LATE_ROLE, NO_OBSTACLES, UNQUALIFIED_CALL, Rehearsal, Staged,
                     assert_reused, assert_switched, check_stage, database_folders, dumped, listing,
                     reasons, stage_of, staged, use_stage)

SHOP = Source("shop", r"""
    \set location :tablespace_dir
    CREATE TABLESPACE attic LOCATION :'location';
    CREATE ROLE clerk;
    CREATE ROLE auditor;
    CREATE EXTENSION hstore;
    CREATE TABLE emptied (id serial PRIMARY KEY, note text);
    CREATE TABLE compacted (id serial PRIMARY KEY, note text) TABLESPACE attic;
    CREATE TABLE clustered (id serial PRIMARY KEY, note text);
    CREATE TABLE reindexed (id serial PRIMARY KEY, note text);
    CREATE TABLE untouched (id serial PRIMARY KEY, note text);
    CREATE UNLOGGED TABLE fleeting (id serial PRIMARY KEY, note text, spot point) TABLESPACE attic;
    CREATE INDEX ON fleeting USING gist (spot);
    CREATE INDEX ON fleeting USING hash (note);
    CREATE INDEX ON reindexed (length(note));
    SELECT format('INSERT INTO %s (note) SELECT md5(i::text) FROM generate_series(1, 300) i', name)
    FROM unnest('{emptied,compacted,clustered,reindexed,untouched,fleeting}'::text[]) name \gexec
    CLUSTER clustered USING clustered_pkey;
    CREATE TABLE whole (id int REFERENCES untouched) PARTITION BY LIST (id);
    CREATE TABLE piece PARTITION OF whole FOR VALUES IN (1);
    CREATE MATERIALIZED VIEW summary AS SELECT count(*) FROM untouched;
    CREATE SEQUENCE rewound;
    SELECT setval('rewound', 500);
    ALTER TABLE compacted OWNER TO clerk;
    GRANT SELECT ON untouched TO auditor;

    -- Its body goes into the TOAST table of pg_proc.
    SELECT format('CREATE FUNCTION wordy() RETURNS int LANGUAGE sql AS %L',
                  'SELECT 1 --' || string_agg(md5(i::text), ''))
    FROM generate_series(1, 500) i \gexec
    SELECT lo_from_bytea(i, 'early') FROM generate_series(9001, 9004) i;
    ALTER LARGE OBJECT 9001 OWNER TO clerk;
    GRANT SELECT ON LARGE OBJECT 9001, 9002 TO auditor;
    COMMENT ON LARGE OBJECT 9001 IS 'goes';
    COMMENT ON LARGE OBJECT 9002 IS 'changes';
    COMMENT ON DATABASE app IS 'early';
""")

# A switch to the stage survives these.
WRITES = r"""
    TRUNCATE emptied RESTART IDENTITY;
    DELETE FROM pg_statistic WHERE starelid = 'emptied'::regclass;
    DELETE FROM compacted WHERE id % 2 = 0;
    VACUUM FULL compacted;
    CLUSTER clustered;
    REINDEX TABLE reindexed;
    TRUNCATE fleeting RESTART IDENTITY;
    INSERT INTO fleeting (note, spot) VALUES ('late', '(1,1)');
    INSERT INTO whole VALUES (1);
    INSERT INTO reindexed (note) SELECT repeat('x', i) FROM generate_series(1, 50) i;
    ANALYZE reindexed, compacted, whole;
    VACUUM FREEZE untouched;
    ALTER SEQUENCE rewound RESTART;

    -- This uses a multixact.
    BEGIN;
    SELECT FROM clustered WHERE id = 1 FOR SHARE;
    SAVEPOINT s;
    UPDATE clustered SET note = 'late' WHERE id = 1;
    COMMIT;

    SELECT lo_unlink(9004), lo_from_bytea(9005, 'late');
    ALTER LARGE OBJECT 9003 OWNER TO clerk;
    VACUUM FULL pg_largeobject;
    ALTER DATABASE app CONNECTION LIMIT 0;

    -- The schemas of a temporary table outlive it, and shift the ids of all later dump entries.
    CREATE TEMPORARY TABLE passing (note text);
"""

# After these pg_upgrade has to run, but it can reuse every staged database.
TRAFFIC = WRITES + """
    SELECT lo_unlink(9001);
    REVOKE SELECT ON LARGE OBJECT 9002 FROM auditor;
    COMMENT ON LARGE OBJECT 9002 IS 'changed';
    CREATE ROLE newcomer;
    GRANT SELECT ON LARGE OBJECT 9005 TO newcomer;
    GRANT CREATE ON DATABASE app TO newcomer;
    COMMENT ON DATABASE app IS 'late';
"""

SLOW_PATHS = pytest.mark.parametrize("switches", [slow(False), slow(True)], ids=["reuse", "switch"])

PAGE = 8192
PG_PROC_TOAST = 2836


@pytest.fixture
def shop(store: Store) -> Staged:
    return staged(store, SHOP, TRAFFIC)


@pytest.fixture
def sample(store: Store) -> Staged:
    return staged(store, SAMPLE)


def busy_shop(store: Store, switches: bool, new: majors.Major | None = None) -> Staged:
    return staged(store, SHOP, WRITES if switches else TRAFFIC, new=new)


def upgrade_and_compare(rig: Rig, switches: bool) -> None:
    use_stage(rig)
    assert_switched(rig.run(), switches)
    rig.assert_equals_stock(leeway="earlier")


def next_xid(cluster: Cluster) -> tuple[int, int]:
    epoch, xid = cluster.controldata()["Latest checkpoint's NextXID"].split(":")
    return int(epoch), int(xid)


def pages(file: Path) -> list[bytes]:
    content = file.read_bytes()
    return [content[start:start + PAGE] for start in range(0, len(content), PAGE)]


def row_headers(file: Path) -> Iterator[tuple[int, int, int]]:
    """The xmin, xmax and infomask of each row. A dead line pointer fails the test."""
    for page in pages(file):
        [lower] = struct.unpack_from("H", page, 12)
        for [pointer] in struct.iter_unpack("I", page[24:lower]):
            state = pointer >> 15 & 3
            assert state != 3
            if state == 1:
                xmin, xmax, mask = struct.unpack_from("II12xH", page, pointer & 0x7fff)
                yield xmin, xmax, mask


def test_staged_files_owe_nothing_to_the_scratch_cluster(store: Store, shop: Staged) -> None:
    """No dump shows a row that needs the scratch cluster's pg_xact, or an LSN in the future.

    Freezing keeps the raw xmin, so the mark is what counts. VACUUM FULL would have renumbered the
    catalogs. pg_upgrade leaves a staged free space or visibility map where the old table has none.
    """
    stage = stage_of(store, shop)
    app = database_folders(stage)[2]
    files = list(stage.glob("*/*/[0-9]*"))
    assert {"0", "4", app.name} <= {file.parent.parent.name for file in files}
    assert {page[:8] for file in files for page in pages(file)} <= {bytes(8),
                                                                    struct.pack("II", 0, 1)}
    assert any(file.name.endswith("_init") and file.stat().st_size for file in files)
    assert all(int(file.name.partition("_")[0]) < 16384
               for file in files if file.name.endswith(("_vm", "_fsm")))
    assert not list(stage.rglob("pg_internal.init")) and not list(stage.rglob("pg_control*"))
    for catalog in (*(app / "1663" / str(number)
                      for number in (1247, 1249, 1255, 1259, 2608, PG_PROC_TOAST)),
                    *(stage / "0/1664" / str(number) for number in (1214, 1260, 1262))):
        rows = list(row_headers(catalog))
        assert any(xmin > 2 for xmin, _, _ in rows)
        assert all(xmax == 0 and (mask & 0x300 == 0x300 or xmin in (1, 2))
                   for xmin, xmax, mask in rows)
    manifest = (stage / "manifest").read_text()
    assert manifest.startswith("pg_hoist stage\t3\n")
    assert re.findall(r"^program\t\d+\t.*/(.*)", manifest, re.M) == ["postgres", "hstore.so"]
    assert stage.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("option, since", [
    ("--link", 15), ("--swap", 18), slow("--copy", 16), slow("--no-statistics", 18),
    slow("--no-shortcuts", 15), slow("--no-pipeline", 15)])
def test_reused_after_traffic(make_rig: MakeRig, shop: Staged, option: str, since: int) -> None:
    """Entries are matched by name, and every value comes from the real dump.

    That includes values which went back to their start, and statistics that are gone. One stage
    serves all options, although --swap and --no-statistics change the set of entries.
    """
    needs_major(since, option)
    rig = make_rig(shop, [option])
    stage = use_stage(rig)
    outcome = rig.run()
    assert_reused(outcome)
    assert not re.search("ordinary way|warning", own_lines(outcome.output))
    assert (stage / "SPENT").exists()
    assert all(database["verify"]["end"] for database in outcome.report["databases"])
    rig.new.command("pg_checksums", "--check", rig.new.data).run()
    rig.assert_equals_stock(*[option] * (option == "--no-statistics"))


@pytest.mark.slow
@pytest.mark.parametrize("option, since, switches", [
    ("--swap", 18, True), ("--copy", 16, True), ("--no-statistics", 18, False),
    ("--no-shortcuts", 15, False), ("--no-pipeline", 15, False)])
def test_options_that_allow_a_switch(store: Store, make_rig: MakeRig, option: str, since: int,
                                     switches: bool) -> None:
    needs_major(since, option)
    rig = make_rig(busy_shop(store, True), [option])
    stage = use_stage(rig)
    assert_switched(rig.run(), switches)
    assert (stage / "SPENT").exists()
    rig.new.command("pg_checksums", "--check", rig.new.data).run()
    rig.assert_equals_stock(*[option] * (option == "--no-statistics"), leeway="earlier")


@SLOW_PATHS
@pytest.mark.parametrize("mode, since", [("--clone", 15), ("--copy-file-range", 17)])
def test_modes_that_need_the_file_system(store: Store, make_rig: MakeRig, mode: str, since: int,
                                         switches: bool) -> None:
    needs_major(since, mode)
    shop = busy_shop(store, switches)
    probe = make_rig(shop, [mode, "--check"], tool="stock", root="probe").run(check=False)
    if probe.status != 0:
        refusal = re.search(r".*(clone|cloning|copy.file.range).*", probe.output)
        assert refusal, probe.output
        pytest.skip(f"stock pg_upgrade refuses {mode} here: {refusal[0]}")
    upgrade_and_compare(make_rig(shop, [mode]), switches)


def assert_healthy(cluster: Cluster) -> None:
    """VACUUM reports a frozen XID in the future only as a warning."""
    cluster.command("pg_amcheck", "--all", "--install-missing", "--heapallindexed").run()
    assert cluster.command("vacuumdb", "--all", "--freeze", "--quiet").run().stderr == ""
    cluster.command("pg_amcheck", "--all", "--heapallindexed", "--parent-check").run()


def live_on(store: Store, rig: Rig) -> None:
    """The crash comes first, while the pages are still as they were staged."""
    new = rig.new
    new.start()
    new.psql("""
        ALTER TABLE untouched ADD extra int DEFAULT 7;
        CREATE OR REPLACE FUNCTION wordy() RETURNS int LANGUAGE sql AS 'SELECT 2';
        DROP MATERIALIZED VIEW summary;
        CREATE TABLE second_piece PARTITION OF whole FOR VALUES IN (2);
        INSERT INTO emptied (note) VALUES ('first');
        SELECT setval('rewound', 40)""", "app")
    new.stop("immediate")

    state = """SELECT sum(extra), wordy(), to_regclass('summary'), to_regclass('second_piece'),
                      (SELECT last_value FROM rewound), (SELECT min(id) FROM emptied),
                      encode(lo_get(9005), 'escape') FROM untouched"""
    expected = "2100|2||second_piece|40|1|late"
    standby = Cluster.at(new.major, scratch_dir("standby", rig.root))
    with new.running():
        assert "redo done" in new.log.read_text()
        assert new.psql(state, "app") == expected

        # Recovery has rebuilt these from their init forks, which pg_upgrade never transfers.
        assert new.psql("INSERT INTO fleeting (note, spot) VALUES ('again', '(2,2)') RETURNING id;"
                        "SELECT count(*) FROM fleeting", "app") == "1\n1"
        for role in ("clerk", "auditor"):
            refusal = new.psql_command("-c", f"DROP ROLE {role}").run(check=False)
            assert "in database app" in refusal.stderr

        new.command("pg_basebackup", "-D", standby.data, "--no-sync", "--checkpoint=fast",
                    "-T", f"{new.tablespace_dir}={standby.tablespace_dir}").run()
        follow(standby, new)
        with standby.running():
            new.psql("DROP TABLE compacted, fleeting; DROP TABLESPACE attic;"
                     "ALTER TABLE clustered RENAME TO renamed", "app")
            wait_until(lambda: standby.psql("SELECT to_regclass('renamed')", "app"), "the DDL")
            assert standby.psql(state, "app") == expected
        assert_healthy(new)

    further = store.empty(majors.default_pair()[1]).copy(rig.root / "further")
    Upgrade(new, further, rig.root, args=["--link"], jobs=2).run()
    with further.running():
        assert further.psql(state, "app") == expected


@pytest.mark.sanitize
@pytest.mark.parametrize("switches", [False, slow(True)], ids=["reuse", "switch"])
def test_life_afterwards(store: Store, make_rig: MakeRig, switches: bool) -> None:
    """Recovery skips a page whose LSN is ahead, and finds an init fork by the new file number."""
    rig = make_rig(busy_shop(store, switches), ["--link"])
    use_stage(rig)
    assert_switched(rig.run(), switches)
    live_on(store, rig)


@SLOW_PATHS
@pytest.mark.parametrize("old, new", [(13, 15), (14, 16), (15, 17), (17, 18)])
def test_across_majors(store: Store, make_rig: MakeRig, old: int, new: int, switches: bool) -> None:
    """Before 18 a database is copied through the buffers, unless the reuse says otherwise."""
    pair = majors.find(old), majors.find(new)
    source = busy_shop(store, switches, pair[1])
    upgrade_and_compare(make_rig(source, pair=pair, root="compared"), switches)
    rig = make_rig(source, ["--link"], pair=pair)
    use_stage(rig)
    assert_switched(rig.run(), switches)
    if old >= 15:
        live_on(store, rig)
    else:
        with rig.new.running():
            assert_healthy(rig.new)


PAST_THE_WRAP = """
    DO $$ BEGIN WHILE txid_current() < 2 ^ 32 LOOP COMMIT; END LOOP; END $$;
"""


@pytest.mark.parametrize("switches", [False, slow(True)], ids=["reuse", "switch"])
@pytest.mark.parametrize("first_xid, prelude, epoch", [
    pytest.param((1 << 32) - 3000, PAST_THE_WRAP, 1, id="wrapped"),
    pytest.param(3 << 30, "", 0, id="high", marks=pytest.mark.slow),
    pytest.param(3, "", 0, id="tiny", marks=pytest.mark.slow)])
def test_xid_counter(store: Store, make_rig: MakeRig, first_xid: int, prelude: str, epoch: int,
                     switches: bool) -> None:
    """The stage's XIDs lie in the cluster's future, or before its wrap. No dump shows that."""
    traffic = prelude + WRITES + LATE_ROLE * (not switches)
    rig = make_rig(staged(store, SHOP, traffic, first_xid=first_xid), ["--link"])
    stage = use_stage(rig)
    newest = max(xmin for xmin, _, _ in row_headers(database_folders(stage)[2] / "1663/1255"))
    old_epoch, old_xid = next_xid(rig.old)
    assert old_epoch == epoch and newest > old_xid
    assert_switched(rig.run(), switches)
    rig.assert_equals_stock(leeway="earlier")
    with rig.new.running():
        assert_healthy(rig.new)


class UncheckedStore(Store):
    """Clusters without checksums, and in another encoding than initdb would choose."""

    def empty(self, major: majors.Major) -> Cluster:
        return Cluster.at(major, self.once(
            f"empty-{major.label}", lambda root: Cluster.initdb(major, root, "LATIN1", False)))


@SLOW_PATHS
def test_without_checksums(store: Store, workdir: Path, switches: bool) -> None:
    rig = Rig(UncheckedStore(store.root / "unchecked"), workdir, busy_shop(store, switches))
    upgrade_and_compare(rig, switches)
    assert rig.new.controldata()["Data page checksum version"] == "0"


@pytest.mark.parametrize("name, old, new", [
    ("everything", 15, 18), slow("hostile", 15, 18), slow("hazards", 15, 18),
    slow("everything", 10, 17), slow("hostile", 13, 15), slow("hazards", 14, 16),
    slow("everything", 16, 19), slow("everything", 13, 19), slow("everything", 15, 19),
    slow("hazards", 18, 19), slow("hostile", 15, 19)])
def test_fixture(store: Store, make_rig: MakeRig, name: str, old: int, new: int) -> None:
    pair = majors.find(old), majors.find(new)
    source = staged(store, fixture(name, pair[1]), ANY_TRAFFIC + LATE_ROLE, NO_OBSTACLES, pair[1])
    rig = make_rig(source, pair=pair)
    use_stage(rig)
    found = reasons(rig.run())
    assert set(found) == ({"shift_jis"} if name == "hostile" else set()), found
    rig.assert_equals_stock()


@pytest.mark.slow
@pytest.mark.parametrize("name, old, new", [
    ("everything", 15, 18), ("hostile", 15, 18), ("hazards", 15, 18), ("everything", 10, 17),
    ("hostile", 13, 15), ("hazards", 14, 16), ("everything", 16, 19), ("everything", 13, 19),
    ("hazards", 18, 19)])
def test_switch_to_fixture(store: Store, make_rig: MakeRig, name: str, old: int, new: int) -> None:
    """What would keep a database from being reused is no obstacle to a switch."""
    pair = majors.find(old), majors.find(new)
    # A new large object with privileges is one, and from 18 on the hazards grant some by default.
    before = ("ALTER DEFAULT PRIVILEGES REVOKE SELECT ON LARGE OBJECTS FROM role_001"
              if name == "hazards" and old >= 18 else "")
    source = staged(store, fixture(name, pair[1]), ANY_TRAFFIC, before, pair[1])
    upgrade_and_compare(make_rig(source, pair=pair), True)


@pytest.mark.slow
def test_index_expression_that_reads_a_table(store: Store, make_rig: MakeRig) -> None:
    """Importing its statistics evaluates the call, and a stage holds no file for the table."""
    rig = make_rig(staged(store, Source("folding", """
        CREATE TABLE settings (name text, value int);
        CREATE FUNCTION setting(text) RETURNS int IMMUTABLE LANGUAGE sql
            AS 'SELECT value FROM public.settings WHERE name = $1';
        CREATE TABLE readings AS SELECT generate_series(1, 100) AS x;
        CREATE INDEX ON readings ((x + coalesce(setting('offset'), 0)));"""), LATE_ROLE))
    use_stage(rig)
    assert set(reasons(rig.run())) <= {"app"}
    rig.assert_equals_stock()


# By database: what it has besides the table t, what then changes, and why it is restored, without
# quotes; or PATCHED.
Drift = Mapping[str, tuple[str, str, str]]
PATCHED = ""

DRIFT: Drift = {
    "column": ("", "ALTER TABLE t ADD extra int", PATCHED),
    "ordered": ('CREATE COLLATION c FROM "C"', "DROP COLLATION c",
                "COLLATION public.c has been dropped .*, and COLLATION public.c cannot be taken"),
    # The dump is the same, but the staged catalogs hold the role's former OID.
    "role": ("CREATE ROLE phoenix; GRANT SELECT ON t TO phoenix",
             "DROP OWNED BY phoenix; DROP ROLE phoenix; CREATE ROLE phoenix;"
             "GRANT SELECT ON t TO phoenix", r"the role with OID \d+ has been dropped or renamed"),
}
MORE_DRIFT: Drift = {
    "recreated": ("", "DROP TABLE t; CREATE TABLE t (id int, note text)", PATCHED),
    "missing_value": ("ALTER TABLE t ADD late int DEFAULT 5", "VACUUM FULL t", PATCHED),
    "unlogged": ("", "ALTER TABLE t SET UNLOGGED", PATCHED),
    "renamed_role": ("CREATE ROLE maiden; ALTER TABLE t OWNER TO maiden",
                     "ALTER ROLE maiden RENAME TO married", PATCHED),
    "setting": ("", "ALTER DATABASE setting SET array_nulls = off",
                "DATABASE PROPERTIES setting has changed"),
    "extension": ("", "CREATE EXTENSION hstore", PATCHED),
    "unextended": ("CREATE EXTENSION hstore", "DROP EXTENSION hstore", ".* cannot be taken back"),
    "foreign": ("CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;"
                "CREATE TABLE whole (x int) PARTITION BY LIST (x); CREATE INDEX ON whole (x)",
                "CREATE FOREIGN TABLE far PARTITION OF whole DEFAULT SERVER s",
                ".* FOREIGN TABLE public.far is a new partition"),
    "subscriber": ("CREATE SUBSCRIPTION s CONNECTION 'host=/nonexistent' PUBLICATION p"
                   " WITH (connect = false)", "", "it has a subscription"),
}
_TABLESPACE = r"""
    SELECT regexp_replace(current_setting('data_directory'), 'data$', 'tablespaces') AS place \gset
    CREATE TABLESPACE attic LOCATION :'place';
"""
TABLESPACE_DRIFT: Drift = {
    "tablespace": (f"{_TABLESPACE} ALTER TABLE t SET TABLESPACE attic",
                   "ALTER TABLE t SET TABLESPACE pg_default; DROP TABLESPACE attic;"
                   f"{_TABLESPACE} ALTER TABLE t SET TABLESPACE attic",
                   r"the tablespace with OID \d+ has been dropped or renamed"),
    "moved": ("", "ALTER TABLE t SET TABLESPACE attic", PATCHED),
}
_TRIGGER = ("CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';"
            "CREATE EVENT TRIGGER e ON {} EXECUTE FUNCTION f()")
OBSTACLES_ON_16: Drift = {
    "watched": (_TRIGGER.format("ddl_command_end"), "", "it has an event trigger"),
}
OBSTACLES_ON_18: Drift = {
    "greeted": (_TRIGGER.format("login"), "", "it may have a login trigger"),
    "generous": ("ALTER DEFAULT PRIVILEGES GRANT SELECT ON LARGE OBJECTS TO PUBLIC", "",
                 "its default privileges would apply"),
    "checked": ("CREATE DOMAIN d AS int; ALTER DOMAIN d ADD CHECK (VALUE > 0) NOT VALID", "",
                "importing its statistics would run"),
}
OBSTACLES_ON_19: Drift = {
    "folded": ("CREATE TABLE u (); CREATE FUNCTION k() RETURNS int8 IMMUTABLE LANGUAGE sql"
               " AS 'SELECT count(*) FROM public.u'; INSERT INTO t VALUES (1, 'a');"
               "CREATE STATISTICS s ON note, (id + k()) FROM t; ANALYZE t", "",
               "importing its statistics would run"),
}


@pytest.mark.parametrize("drift, pair", [
    (DRIFT, None), slow(MORE_DRIFT, None), slow(TABLESPACE_DRIFT, None),
    slow(OBSTACLES_ON_16, (15, 16)), slow(OBSTACLES_ON_18, (18, 18)),
    slow(OBSTACLES_ON_19, (18, 19))],
    ids=["some", "more", "tablespaces", "obstacles_on_16", "obstacles_on_18",
         "obstacles_on_19"])
def test_drift(store: Store, make_rig: MakeRig, drift: Drift, pair: tuple[int, int] | None) -> None:
    """Only a database that cannot be patched loses its stage, and --check says so beforehand."""
    old, new = map(majors.find, pair) if pair else majors.default_pair()
    setup = "".join(f'CREATE DATABASE "{name}";\n\\connect {name}\n'
                    f"CREATE TABLE t (id int, note text); {first};\n"
                    for name, (first, _, _) in drift.items())
    changes = "".join(f"\\connect {name}\n{then};\n" for name, (_, then, _) in drift.items())
    expected = {"newborn": "it is not in the stage",
                **{name: reason for name, (_, _, reason) in drift.items() if reason != PATCHED}}
    rig = make_rig(staged(store, Source("drift", setup, analyze=False),
                          changes + "CREATE DATABASE newborn", new=new), pair=(old, new))
    stage = use_stage(rig)
    files = listing(stage)
    with rig.old.running():
        forecast = check_stage(rig)
    assert forecast.status == 0 and "Clusters are compatible" in forecast.output
    assert listing(stage) == files
    assert 'Database "app" would be taken from the stage' in forecast.output

    outcome = rig.run()
    found = reasons(outcome)
    assert found.keys() == expected.keys()
    for name in drift.keys() - found.keys():
        assert f'Database "{name}" would need schema changes' in forecast.output
    for name, reason in found.items():
        assert re.match(expected[name], reason.replace('"', ""))
        assert f'"{name}" is restored the ordinary way, because {reason}' in outcome.output
        assert f'Database "{name}" would not be taken from the stage: {reason}' in forecast.output
    rig.assert_equals_stock()


def test_check_needs_the_live_server(make_rig: MakeRig, sample: Staged) -> None:
    rig = make_rig(sample)
    use_stage(rig)
    outcome = check_stage(rig)
    assert outcome.status == 1 and "no server is running" in outcome.output
    rig.assert_nothing_left()


def test_damaged_databases(make_rig: MakeRig, sample: Staged) -> None:
    """A changed bit, a missing file and a stray one each cost only their own database."""
    rig = make_rig(sample)
    template1, postgres, app, _ = database_folders(use_stage(rig))
    shutil.copy(template1 / "1663/1259", template1 / "1663/1259.1")
    (postgres / "shdepend").unlink()
    content = bytearray((app / "1663/1249").read_bytes())
    content[-100] ^= 1
    (app / "1663/1249").write_bytes(content)
    assert reasons(rig.run()) == dict.fromkeys(("template1", "postgres", "app"),
                                               "its staged files are damaged")
    assert_rows(rig.new)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["0/census", "0/1664/1260", "4/1663/1259"])
def test_damage_to_what_only_a_switch_needs(make_rig: MakeRig, sample: Staged, file: str) -> None:
    rig = make_rig(sample)
    path = use_stage(rig) / file
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    outcome = rig.run()
    assert_reused(outcome)
    assert "damaged" in outcome.report["switch_reason"]
    assert_rows(rig.new)


def edit_manifest(stage: Path, old: str, new: str) -> None:
    (stage / "manifest").write_text((stage / "manifest").read_text().replace(old, new, 1))


def drop_checksums(rig: Rig, stage: Path) -> None:
    for cluster in (rig.old, rig.new):
        cluster.command("pg_checksums", "--disable", "--no-sync", cluster.data).run()


def update_collations(rig: Rig, stage: Path) -> None:
    """As if initdb had run after an update of the C library."""
    with rig.new.running():
        rig.new.psql("UPDATE pg_collation SET collversion = '99' WHERE collname = 'POSIX'",
                     "template1")


UNUSABLE: dict[str, tuple[Callable[[Rig, Path], object], str]] = {
    "collations": (update_collations, "its collations"),
    "absent": (lambda rig, stage: discard(stage), "could not open directory"),
    "unfinished": (lambda rig, stage: (stage / "manifest").unlink(), "could not read file"),
    "edited": (lambda rig, stage: edit_manifest(stage, "database\t", "database\t1"), "is damaged"),
    "later_format": (lambda rig, stage: edit_manifest(stage, "\t3\n", "\t9\n"), "format"),
    "shared": (lambda rig, stage: stage.chmod(0o770), "can write to"),
    "read_only": (lambda rig, stage: stage.chmod(0o500), "writ"),
    "checksums": (drop_checksums, "it was made with data checksums on"),
    "settings": (lambda rig, stage: configure(rig.new, {"array_nulls": "off"}), "its settings"),
    "money": (lambda rig, stage: configure(rig.new, {"lc_monetary": "POSIX"}), "its settings"),
    "programs": (lambda rig, stage: rig.bin, "it was made with the programs in"),
}


def assert_unusable(rig: Rig, message: str) -> None:
    """Some causes show only after the digests have matched, and the dumps must then follow."""
    outcome = rig.run()
    found = reasons(outcome)
    assert len(found) == len(dumped(outcome)) == 4
    assert all(message in reason for reason in (*found.values(), outcome.report["switch_reason"]))
    assert own_lines(outcome.output).count("restored the ordinary way") == 1
    assert_rows(rig.new)


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_stage(make_rig: MakeRig, sample: Staged, name: str) -> None:
    """The manifest ties a stage to the programs, and to the catalogs that initdb makes."""
    spoil, message = UNUSABLE[name]
    rig = make_rig(sample)
    stage = use_stage(rig)
    spoil(rig, stage)
    assert_unusable(rig, message)
    assert not (stage / "SPENT").exists()


def test_stage_in_use(make_rig: MakeRig, sample: Staged) -> None:
    rig = make_rig(sample)
    descriptor = os.open(use_stage(rig), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert_unusable(rig, "another pg_hoist is using")
    finally:
        os.close(descriptor)


def test_changed_library(make_rig: MakeRig) -> None:
    """An extension's code has had a hand in the catalogs, through its types' input functions."""
    rig = make_rig()
    folder = rig.new.command("pg_config", "--pkglibdir").run().stdout.strip()
    library = hand_over(Path(shutil.copy(Path(folder) / "autoinc.so", rig.root)))
    with rig.old.running():
        # The old server cannot load the new version's library.
        rig.old.psql(f"""
            CREATE FUNCTION autoinc() RETURNS trigger LANGUAGE c AS '$libdir/autoinc';
            UPDATE pg_proc SET probin = '{library}' WHERE proname = 'autoinc'""", "app")
        Rehearsal(rig.upgrade, "--stage", rig.root / "stage").run()
    with open(library, "ab") as file:
        file.write(b"patched")
    rig.add("--stage", rig.root / "stage")
    assert_unusable(rig, 'autoinc.so" has changed')


def test_stage_of_another_cluster(store: Store, make_rig: MakeRig, shop: Staged) -> None:
    """Equal OIDs and names prove nothing. Where the dumps are equal too, reuse is right."""
    rig = make_rig(SAMPLE)
    use_stage(rig, stage_of(store, shop))
    outcome = rig.run()
    assert "other" in reasons(outcome) and "app" in dumped(outcome)
    rig.assert_equals_stock()


@pytest.mark.slow
def test_stage_for_another_major(store: Store, make_rig: MakeRig) -> None:
    old = majors.find(15)
    rig = make_rig(SAMPLE, pair=(old, majors.find(18)))
    use_stage(rig, stage_of(store, staged(store, SAMPLE, new=majors.find(17)), old))
    assert_unusable(rig, "it was made with the programs in")


def start_afresh(rig: Rig) -> None:
    discard(rig.new.root)
    rig.store.empty(rig.new.major).copy(rig.new.root)


def test_failed_upgrade_leaves_the_stage_whole_or_used(make_rig: MakeRig, sample: Staged) -> None:
    rig = make_rig(sample)
    stage = use_stage(rig)
    files = listing(stage)
    with rig.old.running():
        rig.old.psql(UNQUALIFIED_CALL + "CREATE TABLE odd (x regproc)", "other")
    rig.assert_failed_safely(rig.run(check=False))
    assert listing(stage) == files

    with rig.old.running():
        rig.old.psql("DROP TABLE odd", "other")
    outcome = rig.run(check=False)
    rig.assert_failed_safely(outcome)
    assert "path_a" in own_lines(outcome.output)
    assert (stage / "SPENT").exists()

    with rig.old.running():
        rig.old.psql("DROP TABLE path", "other")
    start_afresh(rig)
    assert_unusable(rig, "it has already been used")


def test_reused_database_is_verified(make_rig: MakeRig) -> None:
    """Both dumps tell the same lie here, so only the verification can catch it."""
    rig = make_rig(args=["--link"])
    rig.bin.edit_dump("app", '"label" "text"', '"label" "bytea"')
    with rig.old.running():
        rig.old.psql("DELETE FROM pg_statistic", "app")
        rehearsal = Rehearsal(rig.upgrade, "-B", rig.bin.folder, "--stage", rig.root / "stage",
                              "--verify=warn")
        assert "does not match the old cluster" in rehearsal.run().output
    rig.add("--stage", rig.root / "stage")
    outcome = rig.run(check=False)
    rig.assert_failed_safely(outcome)
    assert '"public.items.label" in database "app" does not match' in own_lines(outcome.output)
    assert [database["path"] for database in outcome.report["databases"]
            if database["name"] == "app"] == ["replay"]
    assert "ordinary way, because using its staged copy failed" in outcome.output


@SLOW_PATHS
def test_stage_on_another_file_system(store: Store, make_rig: MakeRig, switches: bool) -> None:
    """The files are copied then. In a cluster that its group may read, they must allow that."""
    shop = busy_shop(store, switches)
    rig = make_rig(shop)
    others = [parent for parent in map(Path, ("/tmp", "/var/tmp", "/dev/shm"))
              if parent.is_dir() and parent.stat().st_dev != rig.root.stat().st_dev]
    if not others:
        pytest.skip("all temporary directories are on one file system")
    elsewhere = scratch_dir("pg_hoist-", others[0])
    try:
        copy_tree(stage_of(store, shop), elsewhere / "stage")
        rig.add("--stage", elsewhere / "stage")
        Command(["chmod", "-R", "g+rX", rig.new.data], rig.root).run()
        assert_switched(rig.run(), switches)
    finally:
        shutil.rmtree(elsewhere)
    assert {path.stat().st_mode & 0o777 for path in rig.new.data.glob("base/*/*")} == {0o640}
    rig.assert_equals_stock(leeway="earlier")
