"""Runs with further arguments, and what their reports have found."""

import re

from harness.upgrade import Outcome
from rig import Rig


def finding(outcome: Outcome, kind: str, pattern: str) -> dict:
    print(outcome.output)
    [found] = [each for each in outcome.report[kind] if re.search(pattern, each["message"])]
    return found


def run_with(rig: Rig, *args: str) -> Outcome:
    before = rig.upgrade.args
    rig.add(*args)
    outcome = rig.run(check=False)
    rig.upgrade.args = before
    return outcome
