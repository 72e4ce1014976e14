"""A standby is upgraded from a kit and its own files, or refused and left as it was."""

import io
import os
import re
import signal
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path

import pytest

from cutting import cutover_rig, on_clusters, rollback, status
from following import RICH, WRITES, Standby
from harness import majors
from harness.cluster import Cluster, discard
from harness.process import hand_over, make_dir
from replicating import address
from rig import SAMPLE, MakeRig, configure, slow, wait_until
from staging import assert_switched, listing


@pytest.mark.parametrize("old, new, mode, staged", [
    pytest.param(15, 18, "--link", True, marks=pytest.mark.sanitize), slow(10, 16, "--copy", False),
    slow(13, 15, "--link", False), slow(14, 17, "--link", False),
    slow(16, 18, "--swap", True), slow(17, 18, "--swap", False), slow(18, 19, "--link", False)])
def test_standby_follows_after_a_cutover(make_rig: MakeRig, old: int, new: int, mode: str,
                                         staged: bool) -> None:
    """It goes on serving reads, and is upgraded after the new primary has recycled other WAL."""
    rig = cutover_rig(make_rig, mode, "--standby-kit", "kit", *["--no-rehearsal"] * (not staged),
                      source=RICH, pair=(majors.find(old), majors.find(new)))
    standby = Standby.of(rig, rig.old, "standby", slot=old != 13)
    rig.old.psql(WRITES, "app")
    outcome = rig.run()
    assert "has not received" not in outcome.output
    if staged:
        assert_switched(outcome)
    kit = rig.root / "kit"
    assert outcome.report["standby_kit"] == str(kit) and kit.stat().st_mode & 0o777 == 0o600
    with tarfile.open(kit) as tar:
        assert not [name for name in tar.getnames() if name.endswith((".conf", ".opts"))]
    assert b"table data" not in kit.read_bytes()
    rig.old.psql(f"{WRITES}; SELECT pg_switch_wal(); CHECKPOINT;" * 3, "app")
    assert standby.old.psql("SELECT count(*) FROM items", "app") == "101"

    standby.assert_refused("is running")
    standby.stop_in_step()
    copies = mode == "--copy"
    assert standby.upgrade(*["--copy"] * copies).returncode == 0
    assert (standby.old.data / "global" / "pg_control").exists() == copies
    assert "already" in standby.upgrade().stderr
    standby.new.start()
    standby.assert_follows(rig.old)
    file = standby.new.data / standby.new.psql("SELECT pg_relation_filepath('items')", "app")
    assert file.stat().st_nlink == (1 if copies else 2)
    assert file.resolve().is_relative_to(standby.old.tablespace_dir)
    assert rollback(rig, old=standby.old, new=standby.new).returncode == 1
    standby.assert_sound()


@pytest.mark.slow
def test_cascade_without_checksums_and_with_segments(make_rig: MakeRig) -> None:
    """The second segment follows a first that is mostly a hole, and so costs nothing."""
    rig = make_rig(RICH, ["--link", "--initdb", "--copy-config", "--standby-kit", "kit"])
    discard(rig.new.data)
    rig.old.command("pg_checksums", "--disable", "-N", "-D", rig.old.data).run()
    configure(rig.old, {"wal_keep_size": "200MB"})
    with rig.old.running():
        rig.old.psql("CREATE TABLE long AS SELECT 1 AS a", "app")
        path = rig.old.psql("SELECT pg_relation_filepath('long')", "app")
        first = Standby.of(rig, rig.old, "first", slot=False)
        second = Standby.of(rig, first.old, "second", slot=False)
    for standby in first, second:
        standby.stop_in_step()
    for cluster in rig.old, first.old, second.old:
        os.rename(cluster.data / path, cluster.data / f"{path}.1")
        with open(cluster.data / path, "wb") as segment:
            segment.truncate(1 << 30)
        hand_over(cluster.data / path)
    rig.run()
    rig.new.start({"unix_socket_directories": rig.old.root})
    with open(second.old.data / "postgresql.auto.conf", "a") as file:
        file.write(f"primary_conninfo = '{address(first.new)}'\n")
    for standby in first, second:
        with subprocess.Popen(["cat", rig.root / "kit"], stdout=subprocess.PIPE) as pipe:
            assert on_clusters(rig, "standby", "--kit", "-", old=standby.old,
                               new=standby.new).spawn(pipe.stdout).wait() == 0
        assert pipe.returncode == 0
        standby.new.start()
    second.assert_follows(rig.old)
    assert second.new.psql("SELECT a FROM long WHERE ctid >= '(131072,0)'", "app") == "1"
    second.assert_sound()


def upgraded_with_standby(make_rig: MakeRig, meddle: Callable[[Standby], None]) -> Standby:
    """`meddle` runs while the primary does, and the standby is stopped afterwards."""
    rig = make_rig(SAMPLE, ["--standby-kit", "kit"])
    with rig.old.running():
        standby = Standby.of(rig, rig.old, "standby")
        meddle(standby)
    if standby.old.postmaster_pid():
        standby.stop_in_step()
    rig.run()
    return standby


def promote(standby: Standby) -> None:
    standby.old.command("pg_ctl", "promote", "-D", standby.old.data).run()


@pytest.mark.parametrize("meddle, message", [
    (lambda standby: standby.old.stop(), "has not stopped at the old primary's last checkpoint"),
    slow(promote, "is not a standby"),
    slow(lambda standby: standby.old.stop("immediate"), "shut down cleanly")])
def test_standby_that_does_not_match(make_rig: MakeRig, meddle: Callable[[Standby], None],
                                     message: str) -> None:
    standby = upgraded_with_standby(make_rig, meddle)
    standby.assert_refused(message)
    assert "pg_basebackup" in standby.upgrade().stderr


@pytest.mark.slow
def test_standby_that_has_followed_a_restart(make_rig: MakeRig) -> None:
    """Its last checkpoint is still the kit's, but its pages are later ones."""
    rig = make_rig(SAMPLE, ["--standby-kit", "kit"])
    with rig.old.running():
        standby = Standby.of(rig, rig.old, "standby")
    twin = rig.old.copy(rig.root / "twin")
    rig.run()
    twin.start({"unix_socket_directories": rig.old.root})
    rig.old.psql("DELETE FROM items", "app")
    wait_until(lambda: standby.old.psql("SELECT count(*) FROM items", "app") == "0", "the deletion")
    standby.old.stop()
    standby.assert_refused("has replayed more")


@pytest.mark.slow
def test_standby_without_the_primarys_checksums(make_rig: MakeRig) -> None:
    standby = upgraded_with_standby(make_rig, lambda standby: None)
    checksums = standby.old.command("pg_checksums", "-N", "-D", standby.old.data, "--disable")
    checksums.run()
    standby.assert_refused("no data checksums")
    standby.old.command("pg_checksums", "-N", "-D", standby.old.data, "--enable").run()
    assert standby.upgrade().returncode == 0

    other = standby.rig.root / "other"
    other.write_bytes(re.sub(rb"(identity\t)\d", rb"\g<1>x",
                             (standby.rig.root / "kit").read_bytes(), count=1))
    assert "the kit of another upgrade" in standby.upgrade(kit=other).stderr

    control = standby.new.data / "global" / "pg_control"
    control.rename(control.with_suffix(".old"))
    assert status(standby.rig, old=standby.old, new=standby.new)["new"] == "used"


@pytest.mark.slow
def test_standby_that_reads_the_archive(make_rig: MakeRig) -> None:
    rig = make_rig(SAMPLE, ["--standby-kit", "kit"])
    archive = make_dir(rig.root / "archive")
    configure(rig.old, {"archive_mode": "on", "archive_command": f"cp %p {archive}/%f"})
    with rig.old.running():
        standby = Standby.of(rig, rig.old, "standby")
        standby.old.psql(f"ALTER SYSTEM SET restore_command = 'cp {archive}/%f %p; : a..b';"
                         "SELECT pg_reload_conf()")
    archived = listing(archive)
    rig.run()
    assert listing(archive) == archived
    standby.stop_in_step()
    result = standby.upgrade()
    assert result.returncode == 0 and "the old one's restore_command" in result.stderr
    assert ": a..b'" in (standby.new.data / "postgresql.auto.conf").read_text()


def test_command_lines_and_a_synchronized_slot(make_rig: MakeRig) -> None:
    """Both old servers have settings that are in no file, and the new standby gets no option."""
    rig = cutover_rig(make_rig, "--link", "--no-rehearsal", "--standby-kit", "kit",
                      pair=(majors.find(17), majors.find(18)))
    archive = make_dir(rig.root / "archive")
    rig.old.stop()
    rig.old.start({"wal_level": "logical", "archive_mode": "on",
                   "archive_command": f"cp %p {archive}/%f"})
    rig.old.psql("CREATE ROLE guest LOGIN")
    standby = Standby.of(rig, rig.old, "standby")
    standby.old.psql("ALTER SYSTEM SET primary_conninfo = 'host=/nowhere'")
    standby.old.stop()
    rules = rig.root / "strict.conf"
    rules.write_text("local all guest reject\nlocal all all trust\n")
    standby.old.start({
        "hba_file": rules, "primary_conninfo": f"{address(rig.old)} dbname=postgres",
        "wal_level": "logical", "hot_standby_feedback": "on", "sync_replication_slots": "on",
        "restore_command": f"cp {archive}/%f %p", "wal_retrieve_retry_interval": "50ms"})
    standby.old.psql("SELECT pg_create_physical_replication_slot('cascade')")
    rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput', failover => true)")

    def is_synchronized(cluster: Cluster) -> bool:
        rig.old.psql("SELECT pg_log_standby_snapshot();"
                     "SELECT pg_replication_slot_advance('feed', pg_current_wal_lsn())")
        return cluster.psql("SELECT count(*) FROM pg_replication_slots"
                            " WHERE synced AND NOT temporary") == "1"

    wait_until(lambda: is_synchronized(standby.old), "the slot")
    rig.old.psql("CREATE PUBLICATION news")
    consumer = rig.old.command("pg_recvlogical", "-d", "postgres", "-S", "feed", "--start", "-F1",
                               "-s1", "-f", "/dev/null", "-o", "proto_version=1",
                               "-o", "publication_names=news").spawn()
    try:
        wait_until(lambda: rig.old.psql("SELECT bool_and(active) FROM pg_replication_slots") == "t",
                   "the consumer")
        rig.run()
    finally:
        consumer.kill()
        consumer.wait()
    standby.stop_in_step()
    result = standby.upgrade()
    assert result.returncode == 0
    assert re.findall(r'create its replication slot "(\w+)"', result.stderr) == ["cascade"]

    standby.new.command("pg_ctl", "start", "-D", standby.new.data, "-l", standby.new.log).run()
    rig.old.psql("CREATE TABLE later ()")
    wait_until(lambda: standby.old.psql("SELECT to_regclass('later')"), "the primary's table")
    attempt = standby.old.psql_command("-c", "", env={"PGUSER": "guest"}).run(check=False)
    assert "pg_hba.conf rejects" in attempt.stderr
    wait_until(lambda: standby.old.psql("SELECT slot_name FROM pg_replication_slots WHERE synced"),
               "the slot")


def with_member(kit: Path, name: str, kind: bytes = tarfile.REGTYPE) -> Path:
    """A copy with one more member, just before the checksums."""
    copy = kit.with_name("changed")
    with tarfile.open(kit) as original, tarfile.open(copy, "w") as changed:
        for member in original:
            if member.name == "checksums":
                extra = tarfile.TarInfo(name)
                extra.type, extra.linkname = kind, str(kit.parent) * (kind != tarfile.REGTYPE)
                changed.addfile(extra, io.BytesIO())
            changed.addfile(member, original.extractfile(member))
    return copy


@pytest.mark.sanitize
def test_bad_kits_an_interruption_and_a_rollback(make_rig: MakeRig) -> None:
    standby = upgraded_with_standby(make_rig, lambda standby: None)
    rig = standby.rig
    kit, bad = rig.root / "kit", rig.root / "bad"
    whole = kit.read_bytes()
    with tarfile.open(kit) as tar:
        place = tar.getmember("data/base/1/1259").offset_data + 100
    for contents, message in ((whole[:len(whole) // 2], "cut short or damaged"), (b"", "cut short"),
                              (whole[:place] + b"\xff\xfe" + whole[place + 2:], "checksums"),
                              (whole.replace(b"kit\t2", b"kit\t9", 1), "later pg_hoist")):
        bad.write_bytes(contents)
        standby.assert_refused(message, bad)
    for name, kind in (("data/base/../../escaped", tarfile.REGTYPE),
                       (f"{rig.root}/escaped", tarfile.REGTYPE),
                       ("data/postgresql.auto.conf", tarfile.REGTYPE),
                       ("data/base/link", tarfile.SYMTYPE), ("data/base/link", tarfile.LNKTYPE)):
        standby.assert_refused("does not belong", with_member(kit, name, kind))
    assert not list(rig.root.rglob("escaped"))
    stranger = Standby(rig, Cluster.initdb(rig.old.major, make_dir(rig.root / "other")),
                       standby.new)
    stranger.assert_refused("another cluster")
    older = Cluster.at(majors.find(17), standby.new.root)
    Standby(rig, standby.old, older).assert_refused("version")

    with on_clusters(rig, "standby", "--kit", "-", old=standby.old, new=standby.new).spawn(
            subprocess.PIPE) as interrupted:
        interrupted.stdin.write(whole[:len(whole) // 2])
        interrupted.stdin.flush()
        interrupted.kill()
    clusters = {"old": standby.old, "new": standby.new}
    assert status(rig, **clusters)["new"] == "unfinished"
    assert standby.upgrade().returncode == 0
    assert status(rig, **clusters)["new"] == "ready"
    assert rollback(rig, **clusters).returncode == 0
    with standby.old.running():
        assert standby.old.psql("SELECT count(*) FROM items", "app") == "100"


@pytest.mark.slow
def test_stalled_standby_is_named(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--no-rehearsal", "--standby-kit", "kit", "--timeout", "1")
    standby = Standby.of(rig, rig.old, "stalled")
    receiver = int(standby.old.psql("SELECT pid FROM pg_stat_wal_receiver"))
    os.kill(receiver, signal.SIGSTOP)
    try:
        output = rig.run().output
    finally:
        os.kill(receiver, signal.SIGCONT)
    assert output.count('warning: standby "stalled" has not received') == 1
    assert output.index('"stalled" has not received') < output.index("stopped the old server")


@pytest.mark.slow
def test_trouble_with_the_kit_is_only_a_warning(make_rig: MakeRig) -> None:
    rig = make_rig()
    folder = make_dir(rig.root / "kits")
    rig.add("--standby-kit", folder / "kit")
    rig.bin.before("pg_resetwal", f"rmdir {folder}", "-o*")
    report = rig.run().report
    assert report["standby_kit"] is None and "no standby kit" in report["warnings"][0]["message"]
