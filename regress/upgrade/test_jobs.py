"""-j is one budget of connections over all databases, as the servers' own logs show."""

import itertools
import os
import re

import pytest

from harness.sources import Source
from rig import MakeRig, Rig, assert_replayed, slow

DATABASES = Source("busy", r"""
    SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY, v text)', i)
    FROM generate_series(1, 250) i \gexec
    \connect postgres
    SELECT format('CREATE DATABASE d%s TEMPLATE app', i) FROM generate_series(1, 3) i \gexec
""", analyze=False)

# What pg_upgrade runs by itself while the dumps go on. Its own connections have no name.
NOT_JOBS = ("psql", "vacuumdb", "pg_dumpall", "pg_upgrade")


def log_connections(rig: Rig) -> None:
    # The display of progress looks into a stall through a connection that is not a job.
    rig.upgrade.env = {**rig.upgrade.env, "PG_HOIST_PROGRESS": "off"}
    for option, side in (("-o", "old"), ("-O", "new")):
        rig.add("--retain", option, "-c log_connections=on -c log_duration=on"
                                    f" -c log_line_prefix=@{side}:%n:%p:")


def most_connections(rig: Rig, sides: str) -> int:
    """A connection counts from its authorization to the end of its last statement.

    The server logs both while the client waits for it. It logs a disconnection at its leisure,
    when the client may long have opened the next connection.
    """
    spans: list[list[float]] = []
    latest: dict[str, list[float]] = {}
    for time, pid, event, rest in re.findall(
            rf"@(?:{sides}):([\d.]+):(\d+):LOG:  (connection authorized|duration):(.*)",
            rig.logs()):
        if event == "connection authorized":
            latest[pid] = []
            name = rest.partition("application_name=")[2]
            # The check for a mismatch of the clusters briefly visits template1, and is no job.
            if name and name not in NOT_JOBS and "template1 application_name=pg_hoist" not in rest:
                spans.append(latest[pid])
        latest[pid].append(float(time))
    changes = [change for span in spans for change in ((span[0], 1), (span[-1], -1))]
    assert changes
    return max(itertools.accumulate(change for _, change in sorted(changes)))


@pytest.mark.parametrize("jobs, order", [(1, []), (3, []), slow(3, ["--no-pipeline"]), slow(8, [])])
def test_dumps_and_restores_share_the_budget(make_rig: MakeRig, jobs: int,
                                             order: list[str]) -> None:
    rig = make_rig(DATABASES, order, jobs)
    log_connections(rig)
    assert_replayed(rig.run())
    assert min(jobs, 2) <= most_connections(rig, "old|new") <= jobs


def test_default_is_the_processors_that_may_be_used(make_rig: MakeRig) -> None:
    rig = make_rig(DATABASES, jobs=None)
    log_connections(rig)
    assert_replayed(rig.start(["taskset", "-c", str(min(os.sched_getaffinity(0)))]).wait())
    assert most_connections(rig, "old|new") == 1


@pytest.mark.parametrize("stand_ins, budget", [(1, 3), (4, 4)])
def test_stand_ins_share_the_budget(make_rig: MakeRig, stand_ins: int, budget: int) -> None:
    """None is told -j. Each gets one connection, even when the first has taken the whole budget."""
    rig = make_rig(DATABASES, jobs=stand_ins, tool="wrap")
    rig.upgrade.env = {**rig.upgrade.env, "PG_HOIST_JOBS": str(budget)}
    log_connections(rig)
    rig.run()
    assert 2 <= most_connections(rig, "new") <= budget + stand_ins - 1
