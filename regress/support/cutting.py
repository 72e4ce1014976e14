"""Cutovers, and the commands that look at what an upgrade has left."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness.cluster import Cluster, Settings, discard
from harness.cutover import Cutover
from harness.process import Command, Word
from harness.upgrade import Outcome
from rig import MakeRig, Rig

QUICK = ("--link", "--no-rehearsal")
# For an operator's command: reaches the server that is in service.
PSQL = '"$PG_HOIST_NEW_BINDIR/psql" -h "$PG_HOIST_HOST" -p "$PG_HOIST_PORT" -U postgres'


def cutover_rig(make_rig: MakeRig, *args: str, settings: Settings = {}, **options: Any) -> Rig:
    """The old server runs, and there is no new cluster. Whichever serves is at `rig.old`."""
    rig = make_rig(args=args, **options)
    rig.upgrade = Cutover.like(rig.upgrade)
    discard(rig.new.data)
    rig.old.start(settings)
    return rig


def serving(rig: Rig) -> Path:
    return Path(rig.old.psql("SHOW data_directory"))


def health(outcome: Outcome) -> dict[str, bool]:
    return {check["name"]: check["ok"] for check in outcome.report["health"]}


def on_clusters(rig: Rig, name: str, *args: Word, old: Cluster | None = None,
                new: Cluster | None = None) -> Command:
    old, new = old or rig.old, new or rig.new
    return Command([rig.store.pg_hoist(), name, "-b", old.major.bindir, "-B", new.major.bindir,
                    "-d", old.data, "-D", new.data, *args], rig.root, rig.upgrade.env)


def shown(command: Command) -> "subprocess.CompletedProcess[str]":
    result = command.run(check=False)
    print(result.stdout, result.stderr)
    return result


def status(rig: Rig, **clusters: Cluster) -> dict:
    result = shown(on_clusters(rig, "status", "--report", rig.root / "status.json", **clusters))
    answer = json.loads((rig.root / "status.json").read_text())
    assert result.returncode == 0 and answer["next"] in result.stdout
    return answer


def rollback(rig: Rig, **clusters: Cluster) -> "subprocess.CompletedProcess[str]":
    return shown(on_clusters(rig, "rollback", **clusters))
