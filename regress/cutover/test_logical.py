"""Logical replication comes through a cutover without losing a row, and with no manual step."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from bindir import quote
from cutting import QUICK, PSQL, cutover_rig, health, serving, status
from harness import majors
from harness.cluster import Cluster, discard
from harness.cutover import Writer
from harness.process import Command, make_dir
from replicating import APPLYING, LOGICAL, address
from rig import MakeRig, Rig, configure, last_lines, slow, wait_until

COMMITS = "CREATE TABLE commits (number int)"
STOP = '"$PG_HOIST_OLD_BINDIR/pg_ctl" stop -D "$PG_HOIST_OLD_DATADIR"'


def neighbour(rig: Rig, name: str) -> Cluster:
    """Another running server, of the new version."""
    cluster = rig.store.empty(rig.new.major).copy(rig.root / name)
    cluster.start({**LOGICAL, **APPLYING, "wal_writer_delay": "10ms"})
    return cluster


def subscribe(subscriber: Cluster, publisher: Cluster, table: str, name: str,
              database: str = "postgres") -> None:
    publisher.psql(f"CREATE PUBLICATION {table} FOR TABLE {table} WITH (publish = insert)")
    subscriber.psql(f'CREATE SUBSCRIPTION "{name}" CONNECTION \'{address(publisher)}'
                    f" dbname=postgres' PUBLICATION {table} WITH (slot_name = {table})", database)
    wait_until(lambda: subscriber.psql("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel",
                                       database) == "t", "the first copy")


def assert_same_rows(source: Cluster, target: Cluster, table: str = "commits",
                     database: str = "postgres") -> None:
    rows = f"SELECT count(*), sum(number) FROM {table}"
    expected = source.psql(rows)
    assert not expected.startswith("0|")
    wait_until(lambda: target.psql(rows, database) == expected, f"{expected} in {table}", 15)


def publisher_rig(make_rig: MakeRig, *args: str) -> tuple[Rig, Cluster]:
    rig = cutover_rig(make_rig, *QUICK, *args, settings=LOGICAL)
    subscriber = neighbour(rig, "subscriber")
    for cluster in rig.old, subscriber:
        cluster.psql(COMMITS)
    subscribe(subscriber, rig.old, "commits", "news")
    return rig, subscriber


@pytest.mark.parametrize("old, new, args", [
    pytest.param(15, 18, ["--link"], marks=pytest.mark.sanitize), slow(10, 15, QUICK),
    slow(16, 18, ["--swap", "--no-rehearsal"]), slow(17, 18, QUICK), slow(14, 19, QUICK)])
def test_publisher_subscriber_and_archiver(make_rig: MakeRig, workdir: Path, old: int, new: int,
                                           args: list[str]) -> None:
    """Rows flow from upstream through the upgraded cluster to downstream, and no pooler pauses."""
    archive = make_dir(workdir / "archive")
    rig = cutover_rig(make_rig, *args, pair=(majors.find(old), majors.find(new)), settings={
        **LOGICAL, **APPLYING, "archive_mode": "on", "archive_command": f"cp %p {archive}/%f"})
    upstream, downstream = neighbour(rig, "upstream"), neighbour(rig, "downstream")
    upstream.psql("CREATE TABLE idle (number int); INSERT INTO idle VALUES (1);" + COMMITS)
    rig.old.psql("CREATE TABLE idle (number int);" + COMMITS, "app")
    rig.old.psql(f"{COMMITS}; SELECT pg_replication_origin_create('feed');"
                 "SELECT pg_replication_origin_advance('feed', '0/5000');"
                 "SELECT pg_replication_origin_create('it''s unused')")
    downstream.psql(COMMITS)
    subscribe(rig.old, upstream, "commits", "it's $$ %s", "app")
    subscribe(rig.old, upstream, "idle", "idle", "app")
    subscribe(downstream, rig.old, "commits", "news")
    rig.old.psql("ALTER SUBSCRIPTION idle DISABLE", "app")
    wait_until(lambda: upstream.psql("SELECT count(*) FROM pg_stat_replication") == "1", "idle")
    upstream.psql("INSERT INTO idle VALUES (2)")
    rig.add("--resume-command", f"{PSQL} -c 'INSERT INTO commits VALUES (-1)'")

    with Writer(upstream).writing(), Writer(rig.old).writing():
        outcome = rig.run()
    print(outcome.output)
    assert serving(rig) == rig.new.data
    assert_same_rows(rig.old, downstream)
    assert_same_rows(upstream, rig.old, database="app")
    assert health(outcome) == dict.fromkeys(["commit", "archive", "subscriptions", "consumers"],
                                            True)
    assert "left behind" not in outcome.output
    assert rig.old.psql("SELECT pg_replication_origin_progress('feed', false) = '0/5000',"
                        " pg_replication_origin_oid('it''s unused') > 0, subenabled"
                        " FROM pg_subscription WHERE subname = 'idle'") == "t|t|f"
    rig.old.psql("ALTER SUBSCRIPTION idle ENABLE", "app")
    assert_same_rows(upstream, rig.old, "idle", "app")
    assert not list(rig.new.data.glob("pg_hoist.*.sh"))


def test_row_that_the_consumer_misses(make_rig: MakeRig) -> None:
    """The consumer leaves after it has caught up. The second attempt takes a row just as late."""
    rig, subscriber = publisher_rig(make_rig)
    alter = f"{quote(subscriber.major.bindir / 'psql')} {quote(address(subscriber))} -c"
    insert = f"{PSQL} -c 'INSERT INTO commits VALUES (1)'"
    rig.add("--stop-command", f"{alter} 'ALTER SUBSCRIPTION news DISABLE'; until {PSQL} -Atc"
            f" 'SELECT active FROM pg_replication_slots' | grep f; do :; done; {insert}; {STOP}")
    outcome = rig.run(check=False)
    assert 'slot "commits" has not received everything' in last_lines(outcome.output)
    assert (outcome.status, serving(rig)) == (1, rig.old.data)

    subscriber.psql("ALTER SUBSCRIPTION news ENABLE")
    assert_same_rows(rig.old, subscriber)
    rig.add("--stop-command", f"PGOPTIONS=--synchronous_commit=off {insert}; {STOP}")
    rig.run()
    assert serving(rig) == rig.new.data
    assert_same_rows(rig.old, subscriber)


@pytest.mark.slow
def test_stop_command_kills_every_sender(make_rig: MakeRig) -> None:
    rig, subscriber = publisher_rig(make_rig)
    rig.add("--stop-command", f"{PSQL} -c 'SELECT pg_terminate_backend(pid) FROM"
            f" pg_stat_replication' -c 'INSERT INTO commits VALUES (1)'; {STOP}")
    assert (rig.run(check=False).status, serving(rig)) == (1, rig.old.data)
    assert_same_rows(rig.old, subscriber)


@pytest.mark.slow
def test_sigkill_does_not_hold_up_the_shutdown(make_rig: MakeRig) -> None:
    rig, _ = publisher_rig(make_rig)
    gate = rig.bin.gate("stop")
    rig.add("--stop-command", gate.shell)
    running = rig.start()
    gate.wait(running)
    running.process.kill()
    running.process.wait()
    rig.old.command("pg_ctl", "stop", "-t", "10", "-D", rig.old.data).run()
    rig.assert_old_shut_down()


@contextlib.contextmanager
def consuming(rig: Rig) -> Iterator["subprocess.Popen[bytes]"]:
    """A consumer that does not connect again."""
    rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
    consumer = rig.old.command("pg_recvlogical", "-d", "postgres", "-S", "feed", "--start", "-n",
                               "-F", "1", "-s", "1", "-f", os.devnull).spawn()
    try:
        wait_until(lambda: rig.old.psql("SELECT active FROM pg_replication_slots") == "t", "it")
        yield consumer
    finally:
        consumer.kill()
        consumer.wait()


@pytest.mark.parametrize("old, stalled", [(17, False), slow(17, True), slow(15, True)])
def test_consumer_that_stalls_or_does_not_return(make_rig: MakeRig, old: int,
                                                 stalled: bool) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "2" if stalled else "4", settings=LOGICAL,
                      pair=(majors.find(old), majors.find(18)))
    with consuming(rig) as consumer, Writer(rig.old).writing():
        if stalled:
            consumer.send_signal(signal.SIGSTOP)
        outcome = rig.run(check=False)
    print(outcome.output)
    assert (outcome.status, serving(rig)) == ((1, rig.old.data) if stalled else (3, rig.new.data))
    assert ('slot "feed" has not caught up' if stalled
            else 'has its consumer again: "feed"') in last_lines(outcome.output)
    assert rig.old.psql("SELECT slot_name FROM pg_replication_slots") == "feed"


def test_refusals(make_rig: MakeRig) -> None:
    """A slot that the new cluster cannot have, one that nobody reads, and a first copy."""
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "1", "--check",
                      settings={**LOGICAL, **APPLYING})
    process = rig.old.postmaster_pid()

    def assert_refused(message: str) -> None:
        outcome = rig.run(check=False)
        assert outcome.status == 1 and message in last_lines(outcome.output)

    rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
    assert_refused('slot "feed" has no consumer')
    configure(rig.new, {"max_replication_slots": 0})
    assert_refused("max_replication_slots = 0")
    upstream = neighbour(rig, "upstream")
    upstream.psql(f"{COMMITS}; INSERT INTO commits VALUES (1); CREATE PUBLICATION p FOR ALL TABLES")
    rig.old.psql("CREATE TABLE commits (number int CHECK (number > 1)); CREATE SUBSCRIPTION news"
                 f" CONNECTION '{address(upstream)} dbname=postgres' PUBLICATION p")
    assert_refused('public.commits of subscription "news" in database "postgres" is still in its')
    assert rig.old.postmaster_pid() == process


@pytest.mark.slow
def test_new_cluster_without_logical_decoding(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    rig.old.stop()
    configure(rig.old, LOGICAL)
    rig.old.start()
    configure(rig.store.empty(rig.new.major).copy(rig.new.root), {"wal_level": "replica"})
    with consuming(rig):
        outcome = rig.run(check=False)
    assert 'cannot have logical replication slot "feed"' in last_lines(outcome.output)
    assert (outcome.status, serving(rig)) == (1, rig.old.data)


@pytest.mark.parametrize("late", [False, slow(True)])
def test_closing_lines_of_a_plain_upgrade_lose_nothing(make_rig: MakeRig, late: bool) -> None:
    rig = make_rig(args=["--link", "--initdb", "--copy-config"], root="it's here")
    discard(rig.new.data)
    configure(rig.old, LOGICAL)
    upstream = rig.store.empty(rig.new.major).copy(rig.root.parent / "upstream")
    upstream.start(LOGICAL)
    upstream.psql(COMMITS)
    with rig.old.running(APPLYING):
        rig.old.psql(COMMITS)
        subscribe(rig.old, upstream, "commits", "it's\nnew")
        upstream.psql("INSERT INTO commits VALUES (1)")
        assert_same_rows(upstream, rig.old)
        rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
    upstream.psql("INSERT INTO commits VALUES (2)")
    first = rig.run().output.partition("next: ")[0]
    advice = first.partition("restore that with: ")[2].partition("\n")[0]
    assert "run the script" in status(rig)["next"]
    state = "SELECT subenabled, (SELECT count(*) FROM pg_replication_slots) FROM pg_subscription"
    if late:
        with rig.new.running():
            assert rig.new.psql(state) == "f|0"
    result = Command(["sh", "-c", advice], rig.root).run(check=not late)
    assert ("Synchronize their consumers again" in result.stderr) == late
    with rig.new.running(APPLYING):
        assert rig.new.psql(state) == ("t|0" if late else "t|1")
        assert_same_rows(upstream, rig.new)
