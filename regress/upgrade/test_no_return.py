"""After the last restore, no trouble of pg_hoist's own may fail the run.

Debian's pg_upgradecluster drops the new cluster on any status but 0, and after --swap that is the
only copy of the data.
"""

import os
import signal
import subprocess

import pytest

from cutting import on_clusters
from rig import (WITH_TABLESPACES, MakeRig, assert_rows, last_lines, needs_major, own_lines, slow)


@pytest.mark.parametrize("args, moment", [
    (["--link"], "restored"), ([], "transferred"), slow([], "restored")])
def test_signal_while_the_old_cluster_is_intact(make_rig: MakeRig, args: list[str],
                                                moment: str) -> None:
    rig = make_rig(WITH_TABLESPACES, args)
    running, _ = rig.start_until(moment)
    running.process.terminate()
    outcome = running.wait(False, 10)
    rig.assert_failed_safely(outcome, 128 + signal.SIGTERM)
    rig.assert_second_attempt_succeeds(last_lines(outcome.output))


def test_signal_after_link_has_disabled_the_old_cluster(make_rig: MakeRig) -> None:
    rig = make_rig(WITH_TABLESPACES, ["--link"])
    running, _ = rig.start_until("transferred")
    running.process.terminate()
    outcome = running.wait(False, 10)
    assert outcome.status == 128 + signal.SIGTERM
    rig.assert_nothing_left()
    advice = outcome.output[outcome.output.index("pg_hoist: "):]
    assert '"pg_hoist rollback"' in advice and "The old cluster is intact" not in advice
    on_clusters(rig, "rollback").run()
    rig.assert_second_attempt_succeeds(advice)


@pytest.mark.parametrize("moment, group", [("restored", True), ("transferred", False),
                                           slow("restored", False), slow("transferred", True)])
def test_signal_lets_swap_finish(make_rig: MakeRig, moment: str, group: bool) -> None:
    """Stopping half way would leave neither cluster usable. Ctrl-C reaches the whole group."""
    needs_major(18, "--swap")
    rig = make_rig(args=["--swap"])
    running, gate = rig.start_until(moment)
    (os.killpg if group else os.kill)(running.process.pid, signal.SIGINT)
    running.wait_for_output("pg_hoist: ", 10)
    gate.open()
    outcome = running.wait(timeout=30)
    assert "swap" in own_lines(outcome.output)
    assert outcome.report["status"] == "ok"
    assert_rows(rig.new)


def test_failure_after_swap_is_told_truthfully(make_rig: MakeRig) -> None:
    needs_major(18, "--swap")
    rig = make_rig(args=["--swap"])
    rig.bin.before("pg_resetwal", "exit 1", "-o*")
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert "The old cluster is no longer usable" in last_lines(outcome.output)
    assert "The old cluster is intact" not in outcome.output


def test_sigkill_lets_swap_finish(make_rig: MakeRig) -> None:
    """The stand-ins must then do without their parent."""
    needs_major(18, "--swap")
    rig = make_rig(args=["--swap"])
    running, gate = rig.start_until("transferred")
    running.process.kill()
    running.wait(False, 10)
    gate.open()
    rig.assert_nothing_left()
    assert (rig.root / "delete_old_cluster.sh").exists()
    assert_rows(rig.new)


def test_closed_stdout_and_lost_report_are_warnings(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--link", "--report", "/dev/full"])
    running, gate = rig.start_until("restored", stdout=subprocess.PIPE)
    assert running.process.stdout
    running.process.stdout.close()
    gate.open()
    outcome = running.wait(timeout=30)
    assert "pg_hoist: error" not in outcome.output
    assert "pg_hoist: warning: " in outcome.output and "report" in own_lines(outcome.output)
    rig.assert_nothing_left()
    assert_rows(rig.new)


def test_lost_socket_does_not_matter(make_rig: MakeRig) -> None:
    """From here on the stand-ins run the real programs without asking their parent."""
    rig = make_rig(args=["--link"])
    running, gate = rig.start_until("transferred")
    sockets = [path for path in rig.tmp.rglob("*") if path.is_socket()]
    assert sockets
    for path in sockets:
        path.unlink()
    gate.open()
    assert running.wait(timeout=30).report["status"] == "ok"
    assert_rows(rig.new)


def test_unwritable_report_fails_before_anything_starts(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--report", "absent/report.json"])
    before = rig.old.controldata(), rig.new.controldata()
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert "absent/report.json" in own_lines(outcome.output)
    assert "Performing Consistency Checks" not in outcome.output
    assert (rig.old.controldata(), rig.new.controldata()) == before
    rig.assert_nothing_left()
