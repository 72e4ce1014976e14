"""The old server is put to work beside pg_upgrade's checks, and the result is the same."""

from bindir import dump_of, quote
from rig import MakeRig, Rig, assert_replayed, own_lines, wait_until


def dumps_of_run(rig: Rig, first_time: str = ":") -> list[str]:
    """pg_dump's command lines for app. The checks go on only once a later database is dumped."""
    calls, later = rig.root / "calls", rig.root / "later"
    rig.bin.before("pg_dump", f'[ -e {quote(calls)} ] || first=yes; echo "$*" >> {quote(calls)}\n'
                   f'[ -z "$first" ] || {first_time}', dump_of("app"))
    rig.bin.after("pg_dump", f"touch {quote(later)}", dump_of("other"))
    running, gate = rig.start_until("checks")
    wait_until(lambda: calls.exists() and later.exists(), "the dumps during the checks")
    gate.open()
    outcome = running.wait()
    assert_replayed(outcome)
    assert "could not" not in own_lines(outcome.output)
    return calls.read_text().splitlines()


def test_dump_runs_once_and_early(make_rig: MakeRig) -> None:
    [call] = dumps_of_run(make_rig(args=["--verbose"]))
    assert "--verbose" in call


def test_early_failure_does_not_count(make_rig: MakeRig) -> None:
    assert len(dumps_of_run(make_rig(jobs=1), "exit 1")) == 2


def test_another_command_is_run_instead(make_rig: MakeRig) -> None:
    """This pg_upgrade is verbose without pg_hoist's knowing."""
    rig = make_rig()
    rig.bin.before("pg_upgrade", 'exec "$real" "$@" --verbose')
    assert ["--verbose" in call for call in dumps_of_run(rig)] == [False, True]
    rig.assert_equals_stock()
