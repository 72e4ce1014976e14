"""A stage catches up while production serves, and takes nothing away from it."""

import pytest

from bindir import quote
from cutting import PSQL, cutover_rig, health, serving
from harness import majors
from harness.cluster import Cluster
from harness.cutover import Writer
from replicating import APPLYING, LOGICAL, address
from rig import WITH_TABLESPACES, MakeRig, Rig, assert_rows, last_lines, slow, wait_until
from switching import PATIENCE, assemblies, cut_over, hold_command, linked_files

# Enough for a switch, but not for pg_upgrade.
LIMIT = ("--link", "--max-outage", "1")
COMMITS = "CREATE TABLE commits (number int)"


def assert_untouched(rig: Rig, postmaster: int | None) -> None:
    assert rig.old.postmaster_pid() == postmaster
    assert assemblies(rig) == [] and linked_files(rig.old) == []
    assert rig.new_tablespace_dirs() == []
    rig.old.stop()
    assert_rows(rig.old)


@pytest.mark.slow
def test_limit_that_cannot_be_kept(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, "--link", "--max-outage", "0.01", "--pause-command", "touch paused",
                      "--resume-command", "true", source=WITH_TABLESPACES)
    postmaster = rig.old.postmaster_pid()
    outcome = rig.start().wait(False, PATIENCE)
    assert outcome.status == 1 and "longer than --max-outage" in last_lines(outcome.output)
    assert not (rig.root / "paused").exists()
    assert_untouched(rig, postmaster)


def test_outage_is_called_off_once(make_rig: MakeRig) -> None:
    """To catch up, the stage drops and makes again a table whose files have been linked."""
    rig = cutover_rig(make_rig, *LIMIT, source=WITH_TABLESPACES)
    file = rig.old.data / rig.old.psql("SELECT pg_relation_filepath('items')", "app")

    def migrate() -> None:
        assert file.stat().st_nlink == 2
        rig.old.psql("ALTER TABLE items ADD late int DEFAULT 7; CREATE ROLE late", "app")

    result = cut_over(rig, "INSERT INTO hook VALUES (100)", migrate)
    result.assert_switched()
    assert (rig.root / "resumed").read_text() == "\n\n"
    assert rig.old.psql("SELECT count(label), sum(late) FROM items", "app") == "100|700"
    result.assert_equals_stock()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["COMMENT ON LARGE OBJECT 9000 IS 'late'",
                                    "GRANT SELECT ON LARGE OBJECT 9000 TO PUBLIC"],
                         ids=["comment", "grant"])
def test_large_object_changes_beside_a_temporary_schema(make_rig: MakeRig, change: str) -> None:
    """The digest leaves both out, but only temporary objects are gone after the stop."""
    rig = cutover_rig(make_rig, *LIMIT)
    rig.old.psql("SELECT lo_create(9000); CREATE TEMPORARY TABLE basket ()", "app")
    result = cut_over(rig, at_pause=lambda: rig.old.psql(change, "app"))
    result.assert_switched()
    result.assert_equals_stock()


@pytest.mark.slow
def test_schema_changes_at_every_pause(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *LIMIT, "--resume-command", "echo resume >> calls",
                      "--pause-command", f'echo pause >> calls; {PSQL} -d app'
                                         ' -c "ALTER TABLE items ADD c$(wc -l < calls) int"')
    postmaster = rig.old.postmaster_pid()
    outcome = rig.start().wait(False, PATIENCE)
    assert outcome.status == 1 and "Hold back schema changes" in last_lines(outcome.output)
    calls = (rig.root / "calls").read_text().split()
    assert len(calls) > 2 and calls == ["pause", "resume"] * (len(calls) // 2)
    assert_untouched(rig, postmaster)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["failure", "SIGTERM", "SIGKILL"])
def test_links_are_removed_when_the_pause_fails(make_rig: MakeRig, ending: str) -> None:
    """They would keep the disk space of dropped tables in use."""
    rig = cutover_rig(make_rig, "--link", "--resume-command", "true", source=WITH_TABLESPACES)
    postmaster = rig.old.postmaster_pid()
    gate = hold_command(rig, "pause", "false")
    running = rig.start()
    gate.wait(running, PATIENCE)
    assert len(assemblies(rig)) == 3 and linked_files(rig.old) != []
    assert rig.new_tablespace_dirs() == []
    if ending != "failure":
        running.process.kill() if ending == "SIGKILL" else running.process.terminate()
    gate.open()
    assert running.wait(False).status != 0
    wait_until(lambda: assemblies(rig) == [], "the clean-up")
    assert_untouched(rig, postmaster)


def neighbour(rig: Rig, name: str) -> Cluster:
    cluster = rig.store.empty(rig.new.major).copy(rig.root / name)
    cluster.start({**LOGICAL, **APPLYING, "wal_writer_delay": "10ms"})
    cluster.psql(COMMITS)
    return cluster


def subscribe(subscriber: Cluster, database: str, publisher: Cluster) -> None:
    publisher.psql("CREATE PUBLICATION news FOR TABLE commits WITH (publish = insert)")
    subscriber.psql(f"CREATE SUBSCRIPTION news CONNECTION '{address(publisher)} dbname=postgres'"
                    " PUBLICATION news", database)
    wait_until(lambda: subscriber.psql("SELECT srsubstate FROM pg_subscription_rel", database)
               == "r", "the first copy")


@pytest.mark.parametrize("old, new", [slow(15, 18), (17, 18), slow(18, 19)])
def test_no_replicated_row_is_lost(make_rig: MakeRig, old: int, new: int) -> None:
    """Rows flow from upstream to the cluster, and from it to downstream. The subscriber's database
    is staged again after a change, and a TRUNCATE makes the switch start the stage."""
    rig = cutover_rig(make_rig, *LIMIT, settings={**LOGICAL, **APPLYING},
                      pair=(majors.find(old), majors.find(new)))
    upstream, downstream = neighbour(rig, "upstream"), neighbour(rig, "downstream")
    rig.old.psql(f"{COMMITS};\n\\connect app\n{COMMITS}")
    subscribe(rig.old, "app", upstream)
    subscribe(downstream, "postgres", rig.old)
    once = quote(rig.root / "changed")
    rig.add("--resume-command", "true", "--pause-command",
            f"[ -e {once} ] || {PSQL} -d app -c 'CREATE TABLE late ()'; touch {once};"
            f" {PSQL} -d app -c 'TRUNCATE hook'")
    with Writer(upstream).writing(), Writer(rig.old).writing():
        outcome = rig.start().wait(timeout=PATIENCE)
    assert outcome.report["switched"], outcome.report["switch_reason"]
    assert serving(rig) == rig.new.data and "catching up" in outcome.output
    assert health(outcome) == dict.fromkeys(["commit", "subscriptions", "consumers"], True)

    rows = "SELECT count(*), sum(number) FROM commits"
    wait_until(lambda: rig.old.psql(rows, "app") == upstream.psql(rows), "the subscription")
    wait_until(lambda: downstream.psql(rows) == rig.old.psql(rows), "the consumer")
