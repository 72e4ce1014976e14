"""Cutovers through the real PgBouncer."""

import pytest

from cutting import QUICK, cutover_rig, serving
from pooling import pooled_clients
from rig import MakeRig


@pytest.mark.slow
def test_pgbench_sees_no_error_while_pg_upgrade_runs(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    with pooled_clients(rig):
        rig.run()
    assert serving(rig) == rig.new.data


def test_pause_cannot_finish_under_session_pooling(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK, "--timeout", "1")
    with pooled_clients(rig, "session"):
        outcome = rig.upgrade.run(check=False)
    assert outcome.status == 1 and "Under session pooling it cannot finish" in outcome.output
    assert serving(rig) == rig.old.data
