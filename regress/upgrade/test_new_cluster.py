"""Making the new cluster, telling of one that does not match, and the forecast of --check."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, Cluster, discard
from harness.process import Command, Word, hand_over, make_dir
from harness.store import Store
from harness.upgrade import Upgrade
from rig import (WITH_TABLESPACES, MakeRig, assert_replayed, assert_rows, configure, slow,
                 wait_until)
from staging import Rehearsal

ODD_USER = "The root; #1"
ODD = ["-U", ODD_USER, "-E", "LATIN1", "--locale=C", "--wal-segsize=2"]
ICU = ["-U", ODD_USER, "-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=de-DE"]
BUILTIN = ["-U", ODD_USER, "-k", "-E", "UTF8", "--locale=C", "--locale-provider=builtin",
           "--builtin-locale=C.UTF-8", "--allow-group-access"]


class Pair:
    """An empty old cluster with these options of initdb, and no new one."""

    def __init__(self, store: Store, root: Path, old: int, new: int, options: Sequence[str]):
        self.old, self.new = (Cluster.at(majors.find(number), make_dir(root / name))
                              for number, name in ((old, "old"), (new, "it's new")))
        self.initdb(self.old, *options)
        self.argv: list[Word] = [
            store.pg_hoist(), "upgrade", "-b", self.old.major.bindir, "-d", self.old.data,
            "-B", self.new.major.bindir, "-D", self.new.data, "--no-sync"]

    def initdb(self, cluster: Cluster, *options: str) -> None:
        cluster.command("initdb", "-N", "-A", "trust", "-D", cluster.data, *options).run()

    def run(self, *args: str) -> tuple[int, str]:
        result = Command([*self.argv, *args], self.old.root).run(check=False)
        print(result.stdout, result.stderr)
        return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("old, new, options", [
    pytest.param(14, 15, ODD, marks=pytest.mark.sanitize), (17, 18, BUILTIN),
    slow(10, 18, ODD[:-1]), slow(15, 15, ICU), slow(15, 17, ICU)])
def test_initdb_follows_the_old_cluster(store: Store, workdir: Path, old: int, new: int,
                                        options: list[str]) -> None:
    pair = Pair(store, workdir, old, new, options)
    status, output = pair.run("--initdb")
    assert status == 0 and "time: initdb" in output
    for name in "Data page checksum version", "Bytes per WAL segment":
        assert pair.new.controldata()[name] == pair.old.controldata()[name]
    assert pair.new.data.stat().st_mode == pair.old.data.stat().st_mode
    assert "no client but the cluster's owner gets in" in output
    with pair.new.running():
        assert pair.new.psql("SELECT type, cardinality(user_name), auth_method"
                             " FROM pg_hba_file_rules", env={"PGUSER": ODD_USER}) == "local|1|peer"
        pair.new.psql("CREATE ROLE postgres LOGIN", env={"PGUSER": ODD_USER})
        assert "no pg_hba.conf entry" in pair.new.psql_command("-c", "").run(check=False).stderr


@pytest.mark.parametrize("new, wrong, named", [
    (15, ["-E", "UTF8"], 'Encoding: "LATIN1" in the old cluster, "UTF8" in the new'),
    (18, [], 'Data checksums: "off" in the old cluster, "on" in the new'),
    slow(17, ["-U", "other"], "Superuser"), slow(15, ["--wal-segsize=16"], "WAL segment size")])
def test_a_mismatch_comes_with_its_cure(store: Store, workdir: Path, new: int, wrong: list[str],
                                        named: str) -> None:
    pair = Pair(store, workdir, 14, new, ODD)
    pair.initdb(pair.new, *ODD, *wrong)
    for mode in "--check", "--no-pipeline":
        status, output = pair.run("-U", ODD_USER, mode)
        assert status == 1 and "the new cluster does not match the old one" in output
        assert named in output
        assert not list(pair.new.data.glob("pg_upgrade_output.d/*/dump/*.custom"))
    discard(pair.new.data)
    cure = next(line for line in output.splitlines() if "/initdb -D" in line)
    Command([*shlex.split(cure), "-N"], workdir).run()
    assert pair.run("-U", ODD_USER, "--check")[0] == 0


def test_check_of_a_live_server_makes_the_cluster_for_the_run(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb", "--check", "-p", str(PORT)], jobs=3)
    discard(rig.new.data)
    with rig.old.running():
        rig.old.psql("CREATE VIEW fresh AS SELECT; SELECT lo_create(0)", "app")
        output = rig.run().output
    assert re.search(r"^ +2 +1 +1 +1 +1 +0 +1  app$", output, re.M)
    assert re.search(r"Jobs: +3\n +Locks: .* \d+ more .*\n +Memory: .* \d+ MB", output)
    rig.upgrade.args = ["--initdb", "--check"]
    assert re.search(r"^ +2 +1 +1 +0 +1 +0 +0  other$", rig.run().output, re.M)
    rig.upgrade.args = ["--initdb"]
    assert_replayed(rig.run())
    assert_rows(rig.new)


def test_initdb_destroys_nothing_and_recovers_nothing(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb"])
    discard(rig.new.data)
    (make_dir(rig.new.data) / "precious").touch()
    assert "not empty" in rig.run(check=False).output
    (rig.new.data / "precious").unlink()

    rig.old.start()
    rig.old.stop("immediate")
    outcome = rig.run(check=False)
    assert outcome.status == 1 and "not shut down cleanly" in outcome.report["error"]
    assert rig.old.controldata()["Database cluster state"] == "in production"
    assert list(rig.new.data.iterdir()) == []


def test_a_used_cluster_is_neither_started_nor_to_be_emptied(store: Store, workdir: Path) -> None:
    """Such as production's, after -d and -D have been mixed up."""
    pair = Pair(store, workdir, 14, 18, ODD)
    pair.initdb(pair.new, "-U", "postgres")
    with pair.new.running():
        pair.new.psql("CREATE TABLE precious ()")
    before = pair.new.controldata()
    for mode in "--check", "--initdb":
        status, output = pair.run(mode)
        assert status == 1 and "empty " not in output.lower()
    assert pair.new.controldata() == before


def test_a_cluster_that_would_recover_is_not_read(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb"])
    discard(rig.new.data)
    (rig.old.data / "recovery.signal").touch()
    before = rig.old.controldata()
    assert "recovery.signal" in rig.run(check=False).report["error"]
    assert rig.old.controldata() == before


def test_a_stale_pid_file_does_not_lead_to_another_server(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb"])
    discard(rig.new.data)
    other = rig.store.empty(rig.old.major).copy(rig.root / "other")
    rig.old.start()
    rig.old.stop("immediate")
    with other.running():
        (rig.old.data / "postmaster.pid").write_text((other.data / "postmaster.pid").read_text())
        assert "is not the one of" in rig.run(check=False).report["error"]
    assert not rig.new.data.exists()


def test_an_earlier_upgrade_keeps_its_tablespaces(make_rig: MakeRig) -> None:
    rig = make_rig(WITH_TABLESPACES)
    rig.run()
    second = Upgrade(rig.old, Cluster.at(rig.new.major, make_dir(rig.root / "second")), rig.root,
                     "hoist", rig.upgrade.pg_hoist, ["--initdb"])
    outcome = second.run(check=False)
    assert outcome.status == 1 and "Also remove" not in outcome.output


def test_a_signal_does_not_leave_initdb_running(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb"])
    discard(rig.new.data)
    gate = rig.bin.hold("initdb")
    running = rig.start()
    gate.wait(running)
    running.process.terminate()
    gate.open()
    outcome = running.wait(check=False)
    assert outcome.status == 143 and "stopped by signal 15" in outcome.report["error"]
    assert rig.new.controldata()["Database cluster state"] == "shut down"


@pytest.mark.slow
def test_counts_do_not_wait_for_a_lock(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--check", "-p", str(PORT)])
    with rig.old.running(), rig.old.psql_command(database="app").spawn(
            subprocess.PIPE, subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"BEGIN; LOCK pg_largeobject_metadata; SELECT 'held';\n")
        holder.stdin.flush()
        assert holder.stdout.readline() == b"held\n"
        assert re.search("warning: .*statement timeout", rig.start().wait(timeout=30).output)


@pytest.mark.parametrize("new", [18, slow(17)])
def test_initdb_provides_for_logical_slots(make_rig: MakeRig, new: int) -> None:
    rig = make_rig(args=["--initdb"], pair=(majors.find(17), majors.find(new)))
    discard(rig.new.data)
    configure(rig.old, {"wal_level": "logical", "max_replication_slots": 12})
    with rig.old.running():
        rig.old.psql("SELECT pg_create_logical_replication_slot('s' || i, 'pgoutput')"
                     " FROM generate_series(1, 11) i", "app")
    rig.run()
    with rig.new.running():
        assert rig.new.psql("SELECT count(*) FROM pg_replication_slots") == "11"


def test_template1_with_another_encoding(store: Store, workdir: Path) -> None:
    pair = Pair(store, workdir, 13, 15, ["-U", "postgres", "-E", "SQL_ASCII", "--locale=C"])
    with pair.old.running():
        pair.old.psql("ALTER DATABASE template1 IS_TEMPLATE false; DROP DATABASE template1;"
                      "CREATE DATABASE template1 TEMPLATE template0 ENCODING 'UTF8'"
                      " IS_TEMPLATE true")
        Rehearsal(Upgrade(pair.old, pair.new, workdir, "hoist", store.pg_hoist())).run()
    assert pair.run("--initdb")[0] == 0
    with pair.new.running():
        assert pair.new.psql("SELECT pg_encoding_to_char(encoding) FROM pg_database"
                             " ORDER BY datname").split() == ["SQL_ASCII", "SQL_ASCII", "UTF8"]


@pytest.mark.parametrize("old", [15, slow(10)])
def test_initdb_after_a_crash(make_rig: MakeRig, old: int) -> None:
    """The pid file is what makes stock recover the cluster."""
    rig = make_rig(args=["--initdb"], pair=(majors.find(old), majors.find(18)))
    discard(rig.new.data)
    rig.old.start()
    pid_file = rig.old.data / "postmaster.pid"
    text = pid_file.read_text()
    rig.old.stop("immediate")
    wait_until(lambda: not Path("/proc", text.split()[0]).exists(), "the end of the server")
    pid_file.write_text(text)
    hand_over(pid_file)
    assert "recovering the cluster" in rig.run().output
    assert_rows(rig.new)


def test_wal_on_its_own_volume(store: Store, workdir: Path) -> None:
    pair = Pair(store, workdir, 15, 18, ["-U", "postgres", "--waldir", str(workdir / "old-wal")])
    status, output = pair.run("--initdb", "--waldir", str(workdir / "old-wal" / "new"))
    assert status == 1 and "in the old cluster's directory" in output
    status, output = pair.run("--initdb", "--check")
    assert status == 0 and "warning: the new cluster has pg_wal in its data directory" in output
    discard(pair.new.data)
    status, output = pair.run("--initdb", "--waldir", "new-wal")
    assert status == 0 and "pg_wal" not in output
    assert (pair.new.data / "pg_wal").readlink() == pair.old.root / "new-wal"


@pytest.mark.slow
def test_small_segments_are_no_reason_to_refuse(store: Store, workdir: Path) -> None:
    pair = Pair(store, workdir, 15, 18, ["-U", "postgres", "--wal-segsize=1"])
    with pair.old.running():
        (pair.old.data / "pg_hba.conf").touch()
        assert pair.run("--initdb", "--check", "--copy-config")[0] == 0


def test_new_directory_is_missing_or_of_another_version(store: Store, workdir: Path) -> None:
    pair = Pair(store, workdir, 15, 18, [])
    pair.initdb(Cluster.at(pair.old.major, pair.new.root))
    status, output = pair.run("--initdb", "--check")
    assert status == 1 and "a cluster of version 15, but the new programs are of 18" in output
    del pair.argv[-3:-1]
    status, output = pair.run("--initdb", "--check")
    assert status == 1 and "needs the new data directory, from -D or PGDATANEW" in output
