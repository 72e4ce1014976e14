"""Rehearse an upgrade against its running old cluster."""

import json
from typing import Any

from .cluster import SUPERUSER
from .process import Command, Word
from .upgrade import Upgrade

# Ordinary traffic, on a sample of the objects so that its cost does not grow with the shape.
_TRAFFIC = r"""
    SELECT count(nextval(oid)) FROM (SELECT oid FROM pg_class WHERE relkind = 'S' LIMIT 500) s;
    CREATE TEMPORARY VIEW sample AS SELECT oid::regclass AS name FROM pg_class
        WHERE relkind = 'r' AND oid >= 16384 AND relpersistence = 'p' ORDER BY oid LIMIT 20;
    SELECT format('VACUUM (FULL, ANALYZE) %s', name), format('VACUUM FREEZE %s', name)
    FROM sample \gexec
    SELECT lo_from_bytea(0, 'written after staging');
"""


def rehearsal_command(upgrade: Upgrade, *args: Word) -> Command:
    """Its report goes to rehearsal.json in the upgrade's directory."""
    assert upgrade.pg_hoist
    like = upgrade.command()
    return Command([upgrade.pg_hoist, "rehearse", "-b", upgrade.old.major.bindir,
                    "-B", upgrade.new.major.bindir, "-d", upgrade.old.data, "-U", SUPERUSER,
                    "--report", upgrade.root / "rehearsal.json", *args], like.cwd, like.env)


def stage(upgrade: Upgrade, jobs: int, changes: str = "") -> dict[str, Any]:
    """Stage twice, write to the old cluster, and have the upgrade use the stage.

    Returns the rehearsals' times and estimates.
    """
    folder = upgrade.root / "stage"
    reports = []
    with upgrade.old.running():
        for script in ("", changes + _TRAFFIC):
            rehearsal_command(upgrade, "-j", str(jobs), "--stage", folder).run()
            reports.append(json.loads((upgrade.root / "rehearsal.json").read_text()))
            upgrade.old.psql(script, "app")
    upgrade.args = [*upgrade.args, "--stage", str(folder)]
    found = reports[-1]["rehearsal"]
    return {"estimate": found["expected_downtime_seconds"],
            "staged_estimate": found["expected_downtime_with_stage_seconds"],
            "rehearsal": reports[0]["seconds"], "repeated_rehearsal": reports[1]["seconds"]}
