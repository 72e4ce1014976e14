"""Run a command on a terminal of its own."""

import fcntl
import os
import re
import select
import struct
import termios
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from harness.process import Command, decode, hand_over


def run_on_terminal(command: Command, answers: Mapping[bytes, bytes] = {},
                    columns: int = 80, cues: Mapping[str, Callable[[], None]] = {},
                    timeout: float = 120) -> tuple[int, str]:
    """Returns the status and the screen.

    Types each answer when the screen ends with its prompt, and calls each cue once, when the screen
    has shown its regular expression.
    """
    awaited, deadline = dict(cues), time.monotonic() + timeout
    ours, theirs = os.openpty()
    hand_over(Path(os.ttyname(theirs)))
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    screen = b""
    command = Command(["setsid", "--ctty", *command.argv], command.cwd, command.env)
    with command.spawn(theirs, theirs, theirs) as child, open(ours, "r+b", 0) as terminal:
        os.close(theirs)
        try:
            while True:
                left = deadline - time.monotonic()
                if left <= 0 or not select.select([terminal], [], [], left)[0]:
                    child.kill()
                    raise AssertionError(f"no end after {timeout} s; not shown: {list(awaited)}\n"
                                         f"{screen[-2000:]!r}")
                if not (chunk := terminal.read(65536)):
                    break
                screen += chunk
                for pattern in [each for each in awaited if re.search(each, decode(screen))]:
                    awaited.pop(pattern)()
                for prompt, answer in answers.items():
                    if screen.endswith(prompt):
                        terminal.write(answer)
        except OSError:
            # Linux says so when the last process has closed the other end.
            child.wait()
    return child.returncode, decode(screen)
