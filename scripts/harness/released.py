"""The released program, built from this repository's history."""

import os
import shutil
import subprocess
from pathlib import Path

from .process import CHECKOUT, HarnessError, hand_over
from .store import Store

RELEASED = "9534d9be4af76ce422fb33299c5afd7e37d6cd61"
# The release before it, which wrote the first format of the stage.
FIRST_RELEASE = "0c3817b17c0e6702399552cbf725a43e9b715cd1"
_GIT = ["git", "-C", str(CHECKOUT)]


def obstacle(commit: str = RELEASED) -> str | None:
    if not shutil.which("git"):
        return "git is not installed, and the released program is built from its history"
    if subprocess.run([*_GIT, "cat-file", "-e", commit], capture_output=True).returncode != 0:
        return f"these sources have no git history with the released commit {commit[:7]}"
    return None


def built_tree(store: Store, optimization: str, commit: str = RELEASED) -> Path:
    """The program is at its top."""
    def build(folder: Path) -> None:
        if reason := obstacle(commit):
            raise HarnessError(reason)
        archive = subprocess.run([*_GIT, "archive", commit], stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        # An outer make hands down its own variables and job server.
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", "build/pg_hoist",
                        f"CFLAGS={optimization}"], cwd=folder, env={**os.environ, "MAKEFLAGS": ""},
                       check=True)
        hand_over(Path(shutil.copy(folder / "build" / "pg_hoist", folder)))

    return store.once(f"released-{commit[:7]}{optimization}", build)
