"""The tests do not depend on how they were started."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.process import CHECKOUT

CALLER = """
import os, signal, subprocess, sys
from pathlib import Path
from harness.process import Command
{}
for argv in ["cat", "/proc/self/status"], ["readlink", "/proc/self/fd/0"]:
    with Command(argv, Path(sys.argv[1])).spawn(stdout=subprocess.PIPE) as child:
        print(child.stdout.read().decode())
"""


@pytest.mark.parametrize("start", [
    "signal.signal(signal.SIGHUP, signal.SIG_IGN); signal.signal(signal.SIGINT, signal.SIG_IGN)",
    "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
    "os.umask(0o077)", "os.close(0)"], ids=["ignored", "blocked", "umask", "closed_stdin"])
def test_a_child_starts_in_the_usual_state(workdir: Path, start: str) -> None:
    lines = subprocess.run([sys.executable, "-c", CALLER.format(start), workdir],
                           cwd=CHECKOUT / "scripts", check=True, stdout=subprocess.PIPE,
                           text=True).stdout.splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    # The C library keeps some signals from 32 on for itself.
    assert [int(status[name], 16) % (1 << 31) for name in ("SigIgn", "SigBlk")] == [0, 0]
    assert status["Umask"] == "0022" and "/dev/null" in lines
