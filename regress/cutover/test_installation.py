"""One command upgrades a primary with everything around it."""

import dataclasses
import os
import shlex
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from cutting import QUICK, cutover_rig, health, on_clusters, serving, shown, status
from following import RICH, ROWS, WRITES, Standby
from harness import majors
from harness.cluster import PORT, Cluster
from harness.process import Command, Word, hand_over, make_dir
from harness.upgrade import Outcome
from pooling import pooled_clients, program
from replicating import APPLYING, LOGICAL, address, wait_for_rows
from rig import MakeRig, Rig, configure, slow, wait_until
from staging import assert_switched

SLOTS = "SELECT slot_name, restart_lsn IS NOT NULL FROM pg_replication_slots ORDER BY 1"


def stop_command(cluster: Cluster, *more: str) -> str:
    return shlex.join(map(str, cluster.command("pg_ctl", "stop", "-D", cluster.data, *more).argv))


def psql_command(cluster: Cluster, *args: str, database: str = "dbname=postgres") -> str:
    command = cluster.psql_command(*args, f"{address(cluster)} {database}")
    return shlex.join(map(str, command.argv))


def await_standbys(primary: Cluster, count: int) -> None:
    query = "SELECT count(replay_lsn) FROM pg_stat_replication"
    wait_until(lambda: primary.psql(query) == str(count), "the standbys")


def standby_command(rig: Rig, *more: str) -> str:
    place = f'{rig.root}/"$PG_HOIST_STANDBY_NAME"'
    return (f'{rig.store.pg_hoist()} standby --kit - --restart -b "$PG_HOIST_OLD_BINDIR"'
            f' -B "$PG_HOIST_NEW_BINDIR" -d {place}/data -D {place}-new/data {shlex.join(more)}')


def make_synchronous(rig: Rig, names: str) -> None:
    rig.old.psql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf()")
    wait_until(lambda: rig.old.psql("SELECT 1 FROM pg_stat_replication"
                                    " WHERE sync_state IN ('sync', 'quorum')"), "the standby")


def assert_upgraded(standby: Standby) -> None:
    """The new server is at the old one's address."""
    primary = standby.rig.old
    assert standby.old.psql("SHOW data_directory") == str(standby.new.data)
    primary.psql(WRITES, "app")
    rows = primary.psql(ROWS, "app")
    wait_until(lambda: standby.old.psql(ROWS, "app") == rows, "the primary's rows")


def assert_unchanged(standby: Standby, pid: int | None) -> None:
    assert pid and standby.old.postmaster_pid() == pid and not standby.new.data.exists()
    assert not list(standby.old.tablespace_dir.glob(f"*/PG_{standby.new.major.number}_*"))


def attempt(rig: Rig, *args: str) -> Outcome:
    before = rig.upgrade.args
    rig.add(*args)
    outcome = rig.upgrade.run(check=False)
    rig.upgrade.args = before
    print(outcome.output)
    return outcome


class Backups:
    """The recipe of the manual."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.folder = rig, make_dir(rig.root / "backups")
        self.file = self.folder / "pgbackrest.conf"
        self.file.write_text(
            f"[global]\nrepo1-path={self.folder}/repository\nlock-path={self.folder}\n"
            "log-level-file=off\nrepo1-retention-full=2\nstart-fast=y\ncompress-type=lz4\n"
            f"repo1-bundle=y\n[main]\npg1-path={rig.old.data}\npg1-socket-path={rig.old.root}\n"
            f"pg1-port={PORT}\npg1-user=postgres\n")
        self.words = [program("pgbackrest"), f"--config={hand_over(self.file)}", "--stanza=main"]
        self.ready_command = (
            f'sed -i "s|^pg1-path=.*|pg1-path=$PG_HOIST_NEW_DATADIR|" {self.file}'
            f" && {shlex.join(self.words)} stanza-upgrade")
        rig.old.stop()
        configure(rig.old, {"archive_mode": "on",
                            "archive_command": f"{shlex.join(self.words)} archive-push %p"})
        rig.old.start(LOGICAL)
        self.run("stanza-create")

    def run(self, *args: str) -> None:
        Command([*self.words, *args], self.folder).run()

    def restore(self) -> Cluster:
        copy = Cluster.at(self.rig.new.major, make_dir(self.rig.root / "restored"))
        self.run("restore", f"--pg1-path={copy.data}", "--type=immediate", "--archive-mode=off",
                 f"--tablespace-map-all={make_dir(copy.tablespace_dir)}")
        copy.start()
        return copy


def newest_pair_of_pgbackrest() -> tuple[majors.Major, majors.Major]:
    """It refuses a major that came out after it."""
    version = subprocess.check_output([program("pgbackrest"), "version"], text=True).split()[1]
    recent = tuple(map(int, version.split(".")[:2])) >= (2, 57)
    return (majors.find(15), majors.find(18)) if recent else (majors.find(14), majors.find(15))


def test_whole_installation(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--link", source=RICH, pair=newest_pair_of_pgbackrest())
    backups = Backups(rig)
    first = Standby.of(rig, rig.old, "near")
    second = Standby.of(rig, rig.old, "second", slot=False)
    kept = Standby.of(rig, rig.old, "kept")
    make_synchronous(rig, "near")
    subscriber = rig.store.empty(rig.new.major).copy(rig.root / "subscriber")
    subscriber.start(APPLYING)
    subscriber.psql("CREATE DATABASE app")
    rig.add("--standby-command", standby_command(rig), "--keep-standby", "kept",
            "--ready-command", backups.ready_command)

    with pooled_clients(rig):
        rig.old.psql("CREATE PUBLICATION news FOR TABLE commits", "app")
        subscriber.psql("CREATE TABLE commits (); CREATE SUBSCRIPTION news"
                        f" CONNECTION '{address(rig.old)} dbname=app' PUBLICATION news", "app")
        wait_until(lambda: subscriber.psql("SELECT srsubstate FROM pg_subscription_rel", "app")
                   == "r", "the first copy")
        outcome = rig.run()
    print(outcome.output)
    assert_switched(outcome)
    assert serving(rig) == rig.new.data
    assert health(outcome) == dict.fromkeys(
        ["ready command", "commit", "standbys", "archive", "consumers"], True)
    assert len([line for line in outcome.output.splitlines() if " so far" not in line]) <= 30
    assert "pg_hoist: to do: 1. " in outcome.output and " ok\n" not in outcome.output
    assert "Clusters are compatible" in (rig.new.data / "pg_hoist.pg_upgrade.log").read_text()

    wait_for_rows(subscriber, "commits", int(rig.old.psql("SELECT count(*) FROM commits", "app")))
    assert_upgraded(first)
    assert_upgraded(second)
    assert rig.old.psql(SLOTS) == "kept|f\nnear|t\nnews|t"
    assert not list(rig.new.data.glob("pg_hoist.kit*"))
    assert kept.old.psql("SHOW data_directory") == str(kept.old.data)
    assert status(rig)["kept_standbys"] == '"kept"'

    backups.run("backup", "--type=full")
    assert backups.restore().psql(ROWS, "app") == rig.old.psql(ROWS, "app")

    repeated = attempt(rig)
    assert repeated.status == 1 and repeated.output.count("\n") == 1
    assert "has finished already" in repeated.output

    second.new.stop()
    second.new.start()
    second.assert_sound()


def test_check_and_going_back_leave_the_standby_alone(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, source=RICH)
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    pid, good = standby.old.postmaster_pid(), standby_command(rig)

    unknown = attempt(rig, "--keep-standby", "nobody")
    assert unknown.status == 1 and "The streaming standbys are: standby." in unknown.output
    wrong = attempt(rig, "--check", "--standby-command", good.replace("/data -D", "/none -D"))
    assert wrong.status == 1 and 'standby "standby" cannot be upgraded' in wrong.output
    deaf = attempt(rig, "--check", "--standby-command", "true")
    assert deaf.status == 1 and "before it had read the kit" in deaf.output
    checked = attempt(rig, "--check", "--standby-command", good)
    assert checked.status == 0
    assert [line.split(": ")[1] for line in checked.output.splitlines()[-4:-1]] == [
        "will be stopped", "will then be restarted on the new version", "way back"]
    assert_unchanged(standby, pid)

    back = attempt(rig, "--standby-command", good, "--stop-command", "false",
                   "--start-command", "true", "--restart-old-command", "true")
    assert back.status == 1 and serving(rig) == rig.old.data
    assert_unchanged(standby, pid)

    # A standby that fails after the outage keeps the slot and the kit for another attempt.
    failed = attempt(rig, "--standby-command", standby_command(rig, "--stop-command", "false"))
    assert failed.status == 3 and 'standby "standby" has failed' in failed.output
    assert serving(rig) == rig.new.data and rig.old.psql(SLOTS) == "pg_hoist_standbys|t"
    assert_unchanged(standby, pid)
    kit = rig.new.data / "pg_hoist.kit"
    assert f'with the file "{kit}"' in failed.output
    for _ in range(2):
        assert standby.upgrade("--restart", kit=kit).returncode == 0
    assert_upgraded(standby)


@pytest.mark.parametrize("old, new, mode", [(15, 18, "--link"), slow(10, 16, "--copy"),
                                            slow(17, 19, "--link")])
def test_changes_after_the_first_part_arrive(make_rig: MakeRig, old: int, new: int,
                                             mode: str) -> None:
    """The pause command runs when the standby has linked its files already."""
    rig = cutover_rig(make_rig, mode, "--standby-kit", "kit", source=RICH,
                      pair=(majors.find(old), majors.find(new)))
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    name = "walreceiver" if old < 12 else "standby"
    late = f"TRUNCATE items; {WRITES}; VACUUM FULL wide; TRUNCATE fleeting".split("; ")
    psql = rig.old.psql_command(*(f"-c{each}" for each in late), "-h", rig.old.root,
                                "-p", str(PORT), "-U", "postgres", "app")
    rig.add("--pause-command", shlex.join(map(str, psql.argv)), "--standby-command",
            f'test "$PG_HOIST_STANDBY_NAME@$PG_HOIST_STANDBY_HOST" = {name}@localhost &&'
            f' PG_HOIST_STANDBY_NAME=standby && {standby_command(rig, mode)}')
    assert_switched(rig.run())
    assert_upgraded(standby)
    assert standby.old.psql("SELECT count(*) FROM items", "app") == "2"

    with tarfile.open(rig.root / "kit") as tar:
        members = tar.getmembers()
    names = [member.name for member in members]
    last = members[names.index("padding"):]
    assert names.count("manifest") == 2
    if mode == "--link":
        assert len([member for member in last if member.name.startswith("data/base")]) < 100
    standby.new.stop()
    standby.new.start()
    standby.assert_sound()


@pytest.mark.slow
def test_standby_after_a_late_schema_change(make_rig: MakeRig) -> None:
    """pg_upgrade then makes a cluster that has little in common with the first part."""
    rig = cutover_rig(make_rig, "--link", source=RICH)
    rig.old.psql("CREATE DATABASE doomed TABLESPACE near")
    standby = Standby.of(rig, rig.old, "standby")
    make_synchronous(rig, "ANY 1 (standby)")
    psql = rig.old.psql_command("-cDROP DATABASE doomed", "-cCREATE TABLE late AS SELECT 7", "-h",
                                rig.old.root, "-p", str(PORT), "-U", "postgres", "app")
    rig.add("--pause-command", shlex.join(map(str, psql.argv)),
            "--standby-command", standby_command(rig))
    kept = attempt(rig, "--check", "--keep-standby", "standby")
    assert kept.status == 1 and "too few synchronous standbys" in kept.output
    assert not rig.run().report["switched"]
    assert_upgraded(standby)
    assert standby.old.psql("TABLE late", "app") == "7"
    standby.new.stop()
    standby.new.start({"synchronous_standby_names": ""})
    standby.assert_sound()


@pytest.mark.parametrize("role, moment", [("synchronous", "pause"), slow("kept", "pause"),
                                          slow("synchronous", "stop"), slow("kept", "stop")])
def test_essential_standby_that_is_lost_ends_the_outage(make_rig: MakeRig, role: str,
                                                        moment: str) -> None:
    """During the stop, its sender ends like one that has delivered the last checkpoint."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "5" if moment == "pause" else "20")
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    if role == "kept":
        rig.add("--keep-standby", "standby")
    else:
        make_synchronous(rig, "standby")
    command = stop_command(standby.old)
    if moment == "stop":
        command += f" && sleep 1 && {stop_command(rig.old)}"
    outcome = attempt(rig, "--standby-command", standby_command(rig),
                      f"--{moment}-command", command)
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert ("is to be the way back" if role == "kept" else "could not follow") in outcome.output


@pytest.mark.parametrize("pair", [(15, 18), slow((10, 17)), slow((18, 18)), slow((19, 19))],
                         ids=lambda pair: "%d-%d" % pair)
def test_kept_standby_must_have_the_last_commit(make_rig: MakeRig, pair: tuple[int, int]) -> None:
    """It falls silent before that commit, and disconnects only after the last checkpoint."""
    old, new = map(majors.find, pair)
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "3", pair=(old, new))
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    rig.add("--keep-standby", rig.old.psql("SELECT application_name FROM pg_stat_replication"))
    receiver = standby.old.psql("SELECT pid FROM pg_stat_wal_receiver")
    commit = psql_command(rig.old, "-cSET synchronous_commit = off", "-cSELECT lo_create(0)")
    control = shlex.join(map(str, rig.old.command("pg_controldata", rig.old.data).argv))
    outcome = attempt(rig, "--stop-command",
                      f"kill -STOP {receiver}; {commit}; {stop_command(rig.old, '-W')};"
                      f" until {control} | grep -q 'shut down'; do sleep 0.05; done;"
                      f" kill -KILL {receiver}")
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert "is to be the way back, but may lack commits" in outcome.output

    count = "SELECT count(*) FROM pg_largeobject_metadata"
    await_standbys(rig.old, 1)
    if old.number >= 14:
        rig.old.psql("ALTER ROLE postgres SET idle_session_timeout = '1s'")
    slow_stop = f"{commit} && sleep 1.5 && {stop_command(rig.old)}"
    assert attempt(rig, "--stop-command", slow_stop).status == 0
    wait_until(lambda: standby.old.psql(count, "postgres") == "2", "the last commit")

    # Mistakes after the cutover.
    if old != new:
        swapped = on_clusters(rig, "cutover", "-d", rig.new.data, "-D", rig.old.data)
        assert "-d and -D are swapped" in shown(swapped).stderr
    stranger = Cluster.initdb(old, make_dir(rig.root / "other"))
    assert status(rig)["kept_standbys"] and not status(rig, old=stranger)["kept_standbys"]
    rig.new.command("pg_ctl", "stop", "-D", rig.new.data).run()
    assert "has been promoted, start neither" in shown(on_clusters(rig, "status")).stdout
    moved = rig.new.copy(rig.root / "moved")
    assert not status(rig, old=stranger, new=moved)["kept_standbys"]


@pytest.mark.slow
def test_transaction_prepared_just_before_the_stop_of_14_1(make_rig: MakeRig) -> None:
    """The look at a kept standby goes through a WAL sender, which takes few statements in 14.1."""
    rig = cutover_rig(make_rig, *QUICK, pair=(majors.early_14(), majors.find(18)),
                      settings={"max_prepared_transactions": 1})
    rig.old.psql("ALTER SYSTEM SET max_prepared_transactions = 1")
    Standby.of(rig, rig.old, "standby", slot=False)
    rig.add("--keep-standby", rig.old.psql("SELECT application_name FROM pg_stat_replication"))
    prepare = psql_command(rig.old, "-cBEGIN; PREPARE TRANSACTION 'late'")
    outcome = attempt(rig, "--stop-command", f"{prepare}; {stop_command(rig.old)}")
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert "leave no transaction prepared" in outcome.output

    rig.old.psql("COMMIT PREPARED 'late'", "postgres")
    await_standbys(rig.old, 1)
    assert attempt(rig).status == 0


@pytest.mark.parametrize("pair", [slow((15, 18)), slow((10, 17)), slow((19, 19))],
                         ids=lambda pair: "%d-%d" % pair)
def test_commit_after_the_look_at_a_kept_standby(make_rig: MakeRig, pair: tuple[int, int]) -> None:
    """A replication connection outlives the clients, as background workers do in a smart stop."""
    old, new = map(majors.find, pair)
    rig = cutover_rig(make_rig, *QUICK, pair=(old, new))
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    rig.add("--keep-standby", rig.old.psql("SELECT application_name FROM pg_stat_replication"))
    receiver = standby.old.psql("SELECT pid FROM pg_stat_wal_receiver")
    await_look = ("DO 'BEGIN WHILE NOT EXISTS (SELECT FROM pg_stat_activity"
                  " WHERE query ~ ''^SELECT pid, concat'' AND backend_type = ''walsender'')"
                  " LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01); END LOOP; END'")
    late = psql_command(
        rig.old, "-cSELECT lo_create(0)", "-cSET synchronous_commit = off",
        f"-c\\! {stop_command(rig.old, '-W')}", "-c", await_look, "-cSELECT lo_create(0)",
        database="replication=database dbname=postgres")
    outcome = attempt(rig, "--stop-command",
                      f"kill -STOP {receiver}; {late}; kill -CONT {receiver}")
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert "or wrote, after the last client had gone" in outcome.output
    assert rig.old.psql("SELECT count(*) FROM pg_largeobject_metadata", "postgres") == "2"

    await_standbys(rig.old, 1)
    assert attempt(rig).status == 0


@pytest.mark.slow
def test_kept_standby_with_a_full_socket_does_not_hold_up_the_stop(make_rig: MakeRig) -> None:
    """Its sender would keep the last checkpoint from beginning, and for ever with this setting."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "3", "--keep-standby", "standby",
                      settings={"wal_sender_timeout": 0})
    standby = Standby.of(rig, rig.old, "standby", slot=False)
    receiver = int(standby.old.psql("SELECT pid FROM pg_stat_wal_receiver"))
    flood = rig.old.psql_command("-cSELECT pg_logical_emit_message(true, '', repeat('x', 9000000))",
                                 "-h", rig.old.root, "-p", str(PORT), "-U", "postgres", "postgres")
    rig.add("--stop-command", f"kill -STOP {receiver}; {shlex.join(map(str, flood.argv))};"
                              f" {stop_command(rig.old)}")
    try:
        outcome = rig.upgrade.run(check=False, timeout=55)
    finally:
        os.kill(receiver, signal.SIGCONT)
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert "may lack commits" in outcome.output and "Rebuild" not in outcome.output


@pytest.mark.slow
def test_lost_standby_cannot_pass_for_its_twin(make_rig: MakeRig) -> None:
    """Standbys behind one address may have the same name."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "5")
    _, lost = twins = [Standby.of(rig, rig.old, name, slot=False).old for name in ("one", "two")]
    for twin in twins:
        twin.stop()
        twin.start({"cluster_name": "twin"})
    await_standbys(rig.old, 2)
    make_synchronous(rig, "2 (twin)")
    outcome = attempt(rig, "--standby-command", "cat > /dev/null",
                      "--pause-command", stop_command(lost))
    assert outcome.status == 1 and serving(rig) == rig.old.data
    assert "could not follow" in outcome.output


@pytest.mark.slow
def test_standbys_that_must_not_be_restarted_as_they_are(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, source=RICH)
    standby = Standby.of(rig, rig.old, "standby")
    promoted = Standby.of(rig, rig.old, "promoted")
    cascaded = Standby.of(rig, standby.old, "cascaded")
    rig.add("--standby-command", standby_command(rig))
    assert '"cascaded" follows this one' in attempt(rig, "--check").output
    cascaded.old.stop()

    configure(standby.old, {"restore_command": "cp /old/archive/%f %p"})
    pid = promoted.old.postmaster_pid()
    promote = promoted.old.command("pg_ctl", "promote", "-D", promoted.old.data)
    outcome = attempt(rig, "--ready-command", shlex.join(map(str, promote.argv)))
    assert outcome.status == 3 and "the standby has been promoted" in outcome.output
    assert_unchanged(promoted, pid)
    assert_upgraded(standby)
    assert "restore_command is commented out" in outcome.output
    assert standby.old.psql("SHOW restore_command") == ""


@pytest.mark.slow
def test_long_paths_fit_into_the_commands_of_pg_upgrade(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--check", "--link", settings=LOGICAL)
    rig.add("--stage", make_dir(rig.root / ("long" * 12)) / "stage")
    assert "the cutover is prepared" in rig.run().output


@pytest.mark.slow
def test_advice_before_the_outage(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--check",
                      settings={"archive_mode": "on", "archive_command": "true pgbackrest"})
    swapped = shown(on_clusters(rig, "cutover", old=Cluster.at(rig.old.major, rig.new.root),
                                new=Cluster.at(rig.new.major, rig.old.root)))
    assert swapped.returncode == 1 and swapped.stderr.count("\n") == 1
    assert "-d and -D are swapped" in swapped.stderr

    rig.upgrade.args = ["--check", "--copy"]
    output = rig.run().output
    assert "archives with pgBackRest, and there is no ready command" in output
    assert "with the time to copy the data" in output and "--link would save about" in output


def test_mistakes_are_named_before_anything_is_created(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--check")
    old_bin, new_bin = rig.old.major.bindir, rig.new.major.bindir

    def refusal(*args: Word, cwd: Path = rig.root) -> str:
        result = shown(dataclasses.replace(on_clusters(rig, "cutover", "--check", *args), cwd=cwd))
        assert result.returncode == 1 and not rig.new.data.exists()
        return result.stderr

    assert 'too many command-line arguments (first is "check")' in refusal("check")
    assert f'directory "{rig.root}/typo" does not exist' in refusal("-d", rig.root / "typo")
    assert f'"{rig.old.root}" is not a data directory' in refusal("-d", rig.old.root)
    assert f'directory "{rig.root}/bin" does not exist' in refusal("-b", rig.root / "bin")
    assert "-b and -B are swapped" in refusal("-b", new_bin, "-B", old_bin)
    assert "-D names a place in the old" in refusal("-D", rig.old.data / "new")
    (rig.root / "link").symlink_to(rig.old.data)
    assert "-D names a place in the old" in refusal("-D", rig.root / "link" / "18" / "data")
    crowded = refusal("-D", rig.old.root)
    assert "is not empty" in crowded and "remove" not in crowded
    assert "cannot write in the current directory" in refusal(cwd=Path("/"))


@pytest.mark.slow
def test_own_new_cluster_inside_the_old_one_is_refused(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig)
    inside = rig.old.data / "new"
    rig.new.command("initdb", "--no-sync", "-U", "postgres", "-D", inside).run()
    pid = rig.old.postmaster_pid()
    result = shown(on_clusters(rig, "cutover", *QUICK, "-D", inside))
    assert result.returncode == 1 and "-D names a place in the old" in result.stderr
    assert rig.old.postmaster_pid() == pid


@pytest.mark.slow
def test_shared_archive_is_left_to_do(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    rig.old.stop()
    configure(rig.old, {"archive_mode": "on", "archive_command": "true shared"})
    rig.old.start()
    assert "to do: 1. the new cluster has the old one's archive_command" in rig.run().output
