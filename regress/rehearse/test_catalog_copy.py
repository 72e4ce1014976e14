"""A rehearsal works on a copy of the catalogs, whatever production does meanwhile."""

import contextlib
import json
import os
import re
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from bindir import Bindir, quote
from cutting import PSQL, cutover_rig
from harness import majors
from harness.cluster import Cluster
from harness.process import Command, make_dir
from harness.sources import Source
from replicating import follow
from rig import (WITH_TABLESPACES, MakeRig, Rig, assert_rows, processes_in, slow,
                 unshare, wait_until)
from staging import LATE_ROLE, Rehearsal, assert_reused, assert_staged, check_stage, listing

MINIMAL = {"wal_level": "minimal", "max_wal_senders": 0}


@contextlib.contextmanager
def holding(cluster: Cluster, sql: str) -> Iterator[None]:
    """Keeps a transaction open in database app."""
    with cluster.psql_command(database="app").spawn(subprocess.PIPE, subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(f"BEGIN; {sql}; SELECT 'held';\n".encode())
        holder.stdin.flush()
        assert holder.stdout.readline() == b"held\n"
        yield


@contextlib.contextmanager
def repeating(cluster: Cluster, *scripts: str) -> Iterator[None]:
    """Runs each script again and again in database app. None of them may fail."""
    done, failures = threading.Event(), []

    def repeat(script: str) -> None:
        try:
            while not done.wait(0.05):
                cluster.psql(script, "app")
        except Exception as failure:
            failures.append(failure)

    threads = [threading.Thread(target=repeat, args=(script,)) for script in scripts]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert failures == []


def staging_rig(make_rig: MakeRig, workdir: Path, *source: Source, **options: object) -> Rig:
    return make_rig(*source, args=["--stage", str(workdir / "stage")], **options)


def rehearse(rig: Rig, *args: str | Path) -> str:
    output = Rehearsal(rig.upgrade, "--stage", rig.root / "stage", *args).run().output
    print(output)
    return output


def test_locked_tables_hold_up_nothing(make_rig: MakeRig) -> None:
    """The indexes must be rebuilt, so the cutover also wants their definitions and their sizes."""
    rig = cutover_rig(make_rig, "--link", settings={"log_lock_waits": "on", "deadlock_timeout": 1})
    rig.old.psql("CREATE INDEX ON items USING gin (to_tsvector('english', label));"
                 "CREATE MATERIALIZED VIEW digest AS SELECT 1", "app")
    with holding(rig.old, "LOCK items, hook; ALTER TABLE items ADD unfinished int;"
                          "DROP MATERIALIZED VIEW digest; ALTER SEQUENCE items_id_seq RESTART"):
        outcome = check_stage(rig)
    print(outcome.output)
    assert outcome.status == 0 and "could not check" not in outcome.output
    assert "still waiting for" not in rig.old.log.read_text()
    assert rig.run().report["serving"] == "new"


@pytest.mark.parametrize("statement", ["CREATE TABLE t%s (id serial)",
                                       slow("CREATE VIEW v%s AS SELECT 1")])
def test_lock_table_of_production_does_not_matter(make_rig: MakeRig, statement: str) -> None:
    rig = make_rig(Source("crowded", f"SELECT format('{statement}', generate_series(1, 400))"
                          " \\gexec", analyze=False))
    with rig.old.running({"max_locks_per_transaction": 10, "max_connections": 10,
                          "max_wal_senders": 0, "max_worker_processes": 0,
                          "autovacuum_max_workers": 1, "log_statement": "all"}):
        figures = Rehearsal(rig.upgrade).run().report["rehearsal"]
    assert figures["dump_locks"] == 0 < figures["lock_capacity"] < 400
    assert "LOCK TABLE" not in rig.old.log.read_text()


def churn(rig: Rig) -> list[str]:
    place = make_dir(rig.root / "fleeting")
    return [
        "CREATE TABLE work (id serial PRIMARY KEY, t text); INSERT INTO work (t) VALUES ('x');"
        "DROP TABLE work; CREATE TEMPORARY TABLE own AS SELECT 1; INSERT INTO hook VALUES (1)",
        f"CREATE TABLESPACE fleeting LOCATION '{place}';\n"
        "CREATE DATABASE brief TEMPLATE template0 TABLESPACE fleeting;\n"
        "SELECT pg_sleep(0.1);\nDROP DATABASE brief;\nDROP TABLESPACE fleeting;\n"
        "VACUUM FULL pg_description;\nVACUUM FULL pg_proc;\nVACUUM FULL pg_shdescription;\n"
        "VACUUM pg_class;\nSELECT pg_sleep(0.5)"]


@pytest.mark.parametrize("old, settings", [
    pytest.param(15, {}, marks=pytest.mark.sanitize), (15, MINIMAL), slow(9.6, {}), slow(10, {}),
    slow(13, MINIMAL), slow(14, {"full_page_writes": "off"}),
    slow(16, {"wal_compression": "on", "track_commit_timestamp": "on"}),
    slow(17, {"wal_level": "logical"})])
def test_schema_changes_throughout(make_rig: MakeRig, workdir: Path, old: float,
                                   settings: dict[str, object]) -> None:
    rig = staging_rig(make_rig, workdir, WITH_TABLESPACES,
                      pair=(majors.find(old), majors.find(18)))
    with rig.old.running(settings), repeating(rig.old, *churn(rig)):
        rehearse(rig)
    assert listing(rig.root / "fleeting") == []
    assert_staged(rig.run())
    assert_rows(rig.new)


@pytest.mark.parametrize("drops", [1, slow(3)])
def test_cutover_is_prepared_while_databases_are_dropped(make_rig: MakeRig, drops: int) -> None:
    """pg_upgrade's check of the live server fails if a database goes while it runs."""
    rig = cutover_rig(make_rig, "--link")
    gate = rig.bin.hold("pg_upgrade", "*--check*")
    rig.add("--check")
    running = rig.start()
    for left in reversed(range(drops)):
        gate.wait(running)
        gate.arrived.unlink()
        rig.old.psql("CREATE DATABASE brief")
        with holding(rig.old, "LOCK pg_index"):
            gate.open()
            wait_until(lambda: rig.old.psql("SELECT 1 FROM pg_locks WHERE NOT granted"), "a check")
            if left:
                gate.closed.touch()
            rig.old.psql("DROP DATABASE brief")
    outcome = running.wait()
    print(outcome.output)
    assert outcome.status == 0 and "the cutover is prepared" in outcome.output
    assert outcome.output.count("a database was dropped during") == drops
    assert ("could not be completed" in outcome.output) == (drops > 1)


@pytest.mark.parametrize("old", [15, slow(10)])
def test_nothing_of_production_is_opened_for_writing(make_rig: MakeRig, old: int) -> None:
    """Replayed as they are, these records would link the copy to production's tablespace.

    Its tables would then be written again from the WAL, and lose their later rows.
    """
    rig = make_rig(WITH_TABLESPACES, pair=(majors.find(old), majors.find(18)))
    place, trace = make_dir(rig.old.tablespace_dir / "late"), rig.root / "trace"
    old_bin = Bindir(rig.old.major.bindir, rig.root / "old-bin")
    gate = old_bin.hold("pg_controldata", "*/copy/data*")
    with rig.old.running():
        rehearsal = Rehearsal(rig.upgrade, "-b", old_bin.folder)
        plain = rehearsal.command()
        rehearsal._command = Command(
            ["strace", "-f", "-qq", "-y", "--seccomp-bpf", "-e", "trace=%file", "-o", trace,
             *plain.argv], plain.cwd, plain.env)
        running = rehearsal.start()
        gate.wait(running)
        rig.old.psql(f"CREATE TABLESPACE late LOCATION '{place}';\n"
                     "CREATE TABLE moved TABLESPACE late AS SELECT generate_series(1, 1000);\n"
                     "ALTER DATABASE other SET TABLESPACE late;\nCHECKPOINT", "app")
        files = listing(rig.old.tablespace_dir)
        gate.open()
        running.wait()
        assert listing(rig.old.tablespace_dir) == files
        assert rig.old.psql("SELECT count(*) FROM pg_replication_slots") == "0"
        assert rig.old.psql("SELECT count(*) FROM moved", "app") == "1000"
    assert_rows(rig.old)
    calls = [line for line in trace.read_text().splitlines()
             if re.search(rf'["<]({rig.old.data}|{rig.old.tablespace_dir})[/">]', line)]
    assert any("pg_filenode.map" in line for line in calls)
    changing = (r"O_WRONLY|O_RDWR|O_CREAT|^\d+ +(mk|rm|rename|(un|sym)?link|trunc|f?ch[mo]|utime)")
    assert [line for line in calls if re.search(changing, line)] == []


def test_disk_follows_the_catalogs(make_rig: MakeRig) -> None:
    """One replayed update near the end of a table would write all the pages before it."""
    rig = make_rig()
    with rig.old.running():
        rig.old.psql("""
            CREATE TABLE large (id int, secret text) WITH (fillfactor = 10);
            INSERT INTO large SELECT i, repeat('confidential', 70) FROM generate_series(1, 20000) i;
            SELECT lo_from_bytea(0, 'confidential');
            CHECKPOINT;
            UPDATE large SET id = 0 WHERE id > 19990""", "app")
        gate = rig.bin.hold("pg_upgrade")
        with repeating(rig.old, "UPDATE large SET id = 0 WHERE ctid = '(19000,1)'"):
            running = Rehearsal(rig.upgrade, "-B", rig.bin.folder).start()
            gate.wait(running)
        [copy] = rig.tmp.glob("*/scratch/copy")
        files = [path for path in copy.rglob("*") if path.is_file() and "base" in path.parts]
        assert sum(path.stat().st_size for path in files) < 50e6
        assert [path for path in files if b"confidential" in path.read_bytes()] == []
        assert copy.stat().st_mode & 0o077 == 0
        gate.open()
        running.wait()


def test_further_segments_stay_out_of_the_stage(make_rig: MakeRig, workdir: Path) -> None:
    """Replay writes them for a table that is created, and filled with more than 1 GB, meanwhile.

    The WAL ends at the end of a segment here.
    """
    rig = staging_rig(make_rig, workdir)
    old_bin = Bindir(rig.old.major.bindir, rig.root / "old-bin")
    with rig.old.running({"autovacuum": "off"}):
        path = rig.old.psql("SELECT pg_relation_filepath('items')", "app")
        old_bin.before("postgres", f'echo rows | tee "$2/{path}" > "$2/{path}.1"',
                       "*/copy/data*lc_messages=C*")
        rig.old.psql("SELECT pg_switch_wal()")
        assert "again" not in rehearse(rig, "-b", old_bin.folder)
    assert list((workdir / "stage").rglob("*.1")) == []


def test_priority_is_low_only_while_the_old_server_serves(make_rig: MakeRig) -> None:
    """The late role has pg_upgrade run in the outage."""
    rig = cutover_rig(make_rig, "--link", "--pause-command", f"{PSQL} -c '{LATE_ROLE}'")
    notes = rig.root / "priorities"
    rig.bin.before("pg_dumpall", f"echo $(nice) $(ionice) >> {quote(notes)}")
    rig.run()
    own = os.nice(0)
    *rehearsals, outage = notes.read_text().splitlines()
    assert set(rehearsals) == {f"{min(own + 10, 19)} best-effort: prio 7"}
    assert outage.startswith(f"{own} ") and "prio 7" not in outage


def on_small_disk(rig: Rig, megabytes: int, *args: str | Path) -> Rehearsal:
    """Its stage is on a file system of that size, which only the rehearsal sees."""
    disk = make_dir(rig.root / "disk")
    rehearsal = Rehearsal(rig.upgrade, "--stage", disk / "stage", *args)
    plain = rehearsal.command()
    rehearsal._command = Command(
        [*unshare(rig.root, "--mount"), "sh", "-c",
         f'mount -t tmpfs -o size={megabytes}m none "$0" && exec "$@"', disk, *plain.argv],
        plain.cwd, plain.env)
    return rehearsal


def test_too_little_room_is_refused_beforehand(make_rig: MakeRig) -> None:
    rig = make_rig()
    with rig.old.running():
        outcome = on_small_disk(rig, 300).run(check=False)
    assert outcome.status == 1 and "rehearsing" not in outcome.output
    needed = re.search(r"It may need (\d+) MB, and 31\d MB are free", outcome.output)
    assert needed and int(needed[1]) < 1000


@pytest.mark.slow
def test_too_little_room_for_the_wal_of_a_standby(make_rig: MakeRig, workdir: Path) -> None:
    rig = make_rig()
    standby = rig.old.copy(workdir / "standby")
    follow(standby, rig.old)
    with rig.old.running({"max_wal_size": "10GB"}), standby.running():
        rig.old.psql("INSERT INTO hook VALUES (1); SELECT pg_switch_wal();" * 20, "app")
        wait_until(lambda: standby.psql("SELECT count(*) FROM hook", "app") == "20", "the standby")
        outcome = on_small_disk(rig, 1000, "-d", standby.data).run(check=False)
    assert outcome.status == 1 and "too little free space for the WAL" in outcome.output
    assert "again" not in outcome.output


def test_rehearsal_stops_before_the_disk_is_full(make_rig: MakeRig) -> None:
    rig = make_rig()
    rig.bin.before("pg_dumpall", f"fallocate -l 750M {quote(rig.root / 'disk/other')}; sleep 30")
    with rig.old.running():
        outcome = on_small_disk(rig, 1000, "-B", rig.bin.folder).run(check=False, timeout=25)
    assert outcome.status == 1 and "less than 200 MB were left" in outcome.output
    rig.assert_nothing_left()


@pytest.mark.parametrize("program", [slow("pg_controldata"), "postgres"])
def test_kill_during_the_copy(make_rig: MakeRig, program: str) -> None:
    rig = make_rig(WITH_TABLESPACES)
    old_bin = Bindir(rig.old.major.bindir, rig.root / "old-bin")
    gate = old_bin.hold(program, "*/copy/data*")
    with rig.old.running({"autovacuum": "off"}):
        files = listing(rig.old.tablespace_dir)
        running = Rehearsal(rig.upgrade, "-b", old_bin.folder).start(new_session=True)
        gate.wait(running)
        running.process.kill()
        running.wait(False)
        gate.open()
        wait_until(lambda: not list(rig.tmp.iterdir()) and not processes_in(rig.tmp),
                   "the guardian")
        assert listing(rig.old.tablespace_dir) == files
        assert rig.old.psql("SELECT count(*) FROM pg_replication_slots") == "0"
        assert not (rig.old.data / "backup_label").exists()
    rig.assert_nothing_left()


def test_repeated_rehearsal_dumps_only_what_has_changed(make_rig: MakeRig, workdir: Path) -> None:
    def phases() -> set[str]:
        rehearse(rig)
        report = json.loads((rig.root / "rehearsal.json").read_text())
        assert len(report["databases"]) == 4
        return {phase["name"] for phase in report["phases"]} | {
            each["name"] for each in report["databases"] if each["dump"]["start"]}

    rig = staging_rig(make_rig, workdir)
    with rig.old.running():
        assert {"copy", "transfer", "app", "other"} <= phases()
        rig.old.psql("INSERT INTO hook VALUES (1); SELECT nextval('items_id_seq')", "app")
        assert "copy" not in phases()
        rig.old.psql("ANALYZE", "app")
        assert {"copy", "app", "other", "postgres"} & phases() == {"copy"}
        rig.old.psql("ALTER TABLE items ADD price int", "app")
        assert {"copy", "app", "other", "postgres"} & phases() == {"copy", "app"}
        rig.old.psql(LATE_ROLE)
    outcome = rig.run()
    assert_reused(outcome)
    assert not any(each["dump"]["start"] for each in outcome.report["databases"])


@pytest.mark.parametrize("old", [15, slow(13), slow(17)])
def test_busy_standby(make_rig: MakeRig, workdir: Path, old: float) -> None:
    rig = staging_rig(make_rig, workdir, pair=(majors.find(old), majors.find(18)))
    standby = rig.old.copy(workdir / "standby")
    follow(standby, rig.old)
    with rig.old.running(), standby.running(), repeating(rig.old, churn(rig)[0]):
        rehearse(rig, "-d", standby.data)
    assert_staged(rig.run())


def test_prepared_transaction_stays_with_production(make_rig: MakeRig) -> None:
    """In the copy it would hold its locks, and pg_upgrade would refuse it."""
    rig = make_rig()
    with rig.old.running({"max_prepared_transactions": 2}):
        rig.old.psql("BEGIN; LOCK items; PREPARE TRANSACTION 'saved'; CHECKPOINT;"
                     "BEGIN; CREATE TABLE late (); PREPARE TRANSACTION 'logged'", "app")
        assert "there are prepared transactions" in Rehearsal(rig.upgrade).run().output
        assert rig.old.psql("SELECT count(*) FROM pg_prepared_xacts") == "2"


def test_logical_slot_is_tried(make_rig: MakeRig) -> None:
    """pg_upgrade checks the new cluster for it, although it is in no catalog."""
    rig = make_rig(pair=(majors.find(17), majors.find(18)))
    with rig.old.running({"wal_level": "logical"}):
        rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')", "app")
        rehearse(rig)
        outcome = Rehearsal(rig.upgrade, "--stage", rig.root / "stage", "-O",
                            "-c wal_level=replica").run(check=False)
    assert outcome.status == 1 and "wal_level" in outcome.report["failures"][0]["message"]


def test_misnamed_toast_table(make_rig: MakeRig) -> None:
    """Stock pg_upgrade fails on it only in the transfer."""
    rig = cutover_rig(make_rig, "--link")
    rig.old.psql("UPDATE pg_class SET relname = 'pg_toast_1' WHERE oid ="
                 " (SELECT reltoastrelid FROM pg_class WHERE relname = 'items')", "app")
    outcome = check_stage(rig)
    assert outcome.status == 1
    assert "pg_toast.pg_toast_1, which belongs to table public.items" in outcome.output
    advice = re.search("run: (ALTER TABLE .*)", outcome.output)
    assert advice
    rig.old.psql(f"SET allow_system_table_mods = on; {advice[1]}", "app")
    assert rig.run().report["serving"] == "new"


def test_failure_in_the_transfer_is_found(make_rig: MakeRig) -> None:
    rig = make_rig()
    rig.bin.before("pg_resetwal", "exit 1", "-o*")
    with rig.old.running():
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder).run(check=False)
    assert outcome.status == 1 and "Setting next OID" in outcome.report["failures"][0]["detail"]
