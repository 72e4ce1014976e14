"""Random schemas must upgrade as they do with stock. PG_HOIST_SEEDS=FIRST-LAST picks the seeds."""

import json
import os
import random
import threading
from collections.abc import Callable
from pathlib import Path

import pytest

from cutting import cutover_rig
from harness import majors
from harness.cluster import discard
from harness.health import verify
from harness.migrations import (changes, forgiving, last_moment_traffic, migration, role_changes,
                                traffic)
from harness.random_schema import random_schema
from harness.store import Store
from harness.upgrade import Tool
from rig import MakeRig, own_lines, slow
from staging import (ANY_TRAFFIC, LATE_ROLE, NO_OBSTACLES, assert_staged, database_report, reasons,
                     staged, use_stage)
from switching import Session, cut_over

# The lengths have no common factor, so consecutive seeds go through every combination.
# None stands for the default pair, which every machine has.
PAIRS = [None, (13, 16), (17, 18), (14, 15), None, (10, 17), (18, 18), (15, 17),
         (13, 19), (15, 19), (17, 19), (18, 19), (19, 19)]
JOBS = [8, 2, 8, 1, 8]

# Of the changes for which docs/stage.md announces a full restore, a random migration can make only
# one: too much at once. A patch that fails is a fault, although the upgrade survives it.
TOO_MUCH_CHANGED = "would take longer than restoring all"


def _seeds(default: str) -> range:
    chosen = os.environ.get("PG_HOIST_SEEDS") or default
    first, _, last = chosen.partition("-")
    if not (first + last).isdecimal() or not first or int(first) > int(last or first):
        raise ValueError(f"PG_HOIST_SEEDS must be FIRST-LAST or one seed, not {chosen!r}")
    return range(int(first), int(last or first) + 1)


def test_a_seed_decides_the_schema() -> None:
    assert random_schema(1, 15) == random_schema(1, 15)
    assert random_schema(1, 15).script != random_schema(2, 15).script


@pytest.mark.parametrize("seed", _seeds("0"))
def test_random_schema(store: Store, workdir: Path, tool: Tool, seed: int) -> None:
    pair = PAIRS[seed % len(PAIRS)]
    old, new = map(majors.find, pair) if pair else majors.default_pair()
    jobs = JOBS[seed % len(JOBS)]
    print(f"seed {seed}: {old.number} to {new.number} at -j{jobs}")
    source = random_schema(seed, int(old.number))
    try:
        upgrade = store.prepare(source, old, new, workdir, tool, jobs=jobs)
        report = upgrade.run().report
        expected = store.stock_snapshot(source, old, new)
    finally:
        # No other test wants this cluster, and a soak would keep hundreds.
        discard(store.root / f"{source.key}-{old.label}")
    verify(upgrade.new, expected)
    if tool == "hoist":
        assert report["status"] == "ok"
        assert len(report["databases"]) == len({name for name, _ in expected if name})
        for database in report["databases"]:
            assert (database["path"], database["retried_batches"]) == ("replay", 0), database


# 27 reorders two competitors for a name, and 41 reaches a key twice.
@pytest.mark.parametrize("seed", [*_seeds("1"), slow(27), slow(41)])
def test_random_schema_from_a_stage(store: Store, make_rig: MakeRig, seed: int,
                                    record_property: Callable[[str, object], None]) -> None:
    """Of three seeds, one migrates after the stage, one also between two rehearsals, and one has
    only traffic after the second. The summary of the run counts how the migrations were met."""
    pair = PAIRS[seed % len(PAIRS)]
    old, new = map(majors.find, pair) if pair else majors.default_pair()
    between = migration(seed + 1000) if seed % 3 else ""
    # The role rules out a switch, which test_random_cutover covers.
    after = (ANY_TRAFFIC if seed % 3 == 2 else migration(seed)) + LATE_ROLE
    source = staged(store, random_schema(seed, int(old.number)), after, NO_OBSTACLES, new,
                    between=between)
    try:
        rig = make_rig(source, jobs=JOBS[seed % len(JOBS)], pair=(old, new))
        use_stage(rig)
        outcome = rig.run()
        print(own_lines(outcome.output))
        migrated = [database_report(outcome)] if seed % 3 != 2 else []
        if between:
            second = json.loads((store.old(source, old).root / "rehearsal.json").read_text())
            migrated += [each for each in second["databases"] if each["name"] == "app"]
        for each in migrated:
            assert not each["reason"] or TOO_MUCH_CHANGED in each["reason"], each["reason"]
            record_property("migration", f"restored: {each['reason']}" if each["reason"]
                            else "patched" if each["mended_entries"] else "reused")
        assert set(reasons(outcome)) <= {"app"}
        if seed % 3 == 2:
            assert_staged(outcome)
        rig.assert_equals_stock()
    finally:
        discard(store.root / f"{source.key}-{old.label}")


# Transactions that begin before the first copy. They hold no lock that anything else needs.
SPANNING_ROWS = "SELECT lo_from_bytea(800000, 'spanning')"
SPANNING_CHANGES = [
    "CREATE TABLE spanning (id serial PRIMARY KEY, note text); INSERT INTO spanning DEFAULT VALUES",
    "CREATE FUNCTION spanning() RETURNS int LANGUAGE sql AS 'SELECT 1'",
    "CREATE ROLE spanning LOGIN PASSWORD 'spanning'",
    "CREATE TYPE spanning AS ENUM ('a'); COMMENT ON TYPE spanning IS 'spanning'"]


# 14 cannot switch, and goes to a major to which stock carries no statistics.
@pytest.mark.parametrize("seed", [*_seeds("0"), *[slow(14)] * (14 not in _seeds("0"))])
def test_random_cutover(store: Store, make_rig: MakeRig, seed: int) -> None:
    """Changes come at random moments until the pause, and traffic until the stop.

    Of five seeds, one also has a change in the last moment, and one commits a change then that was
    written before the first copy. The others must switch. The seed does not decide which step of
    the cutover a change meets.
    """
    chance = random.Random(seed)
    pair = PAIRS[seed % len(PAIRS)]
    old, new = map(majors.find, pair) if pair else majors.default_pair()
    source = random_schema(seed, int(old.number))
    try:
        # With a limit that only a switch can keep, it catches up with all that precedes the pause.
        rig = cutover_rig(make_rig, "--link", "--max-outage", "1", source=source, pair=(old, new))
    finally:
        discard(store.root / f"{source.key}-{old.label}")

    meanwhile = (changes(seed, chance.choice([0, 3, 10])) + traffic(seed + 5000, 6)
                 + role_changes(seed + 6000, chance.choice([0, 1, 3])))
    chance.shuffle(meanwhile)
    delays = [chance.uniform(0, 12 / len(meanwhile)) for _ in meanwhile]
    late = last_moment_traffic(seed + 7000, 20)
    if seed % 5 == 3:
        late.insert(chance.randrange(len(late)),
                    chance.choice(changes(seed + 8000, 3) + role_changes(seed + 9000, 1)))
    rows = Session(rig.old, f"BEGIN; {SPANNING_ROWS}")
    change = Session(rig.old, f"BEGIN; {chance.choice(SPANNING_CHANGES)}")
    paused = threading.Event()

    def apply(commands: list[str]) -> None:
        rig.old.psql("SET lock_timeout = '5s';\n" + forgiving(commands), "app")

    def work() -> None:
        for delay, command in zip(delays, meanwhile):
            paused.wait(delay)
            apply([command])

    def pause() -> None:
        paused.set()
        worker.join()

    def last_moment() -> None:
        rows.run("COMMIT")
        change.run("COMMIT" if seed % 5 == 4 else "ROLLBACK")
        apply(late)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        result = cut_over(rig, last_moment, pause)
    finally:
        pause()
    if seed % 5 < 3:
        result.assert_switched()
    elif seed % 5 == 4:
        result.assert_declined("has changed")
    result.assert_equals_stock(declined="statistics")
