"""Run a command on a terminal of its own."""

import fcntl
import os
import struct
import termios
from collections.abc import Mapping
from pathlib import Path

from harness.process import Command, decode, hand_over


def run_on_terminal(command: Command, answers: Mapping[bytes, bytes] = {},
                    columns: int = 80) -> tuple[int, str]:
    """Types each answer when the screen ends with its prompt. Returns the status and the screen."""
    ours, theirs = os.openpty()
    hand_over(Path(os.ttyname(theirs)))
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    screen = b""
    command = Command(["setsid", "--ctty", *command.argv], command.cwd, command.env)
    with command.spawn(theirs, theirs, theirs) as child, open(ours, "r+b", 0) as terminal:
        os.close(theirs)
        try:
            while chunk := terminal.read(65536):
                screen += chunk
                for prompt, answer in answers.items():
                    if screen.endswith(prompt):
                        terminal.write(answer)
        except OSError:
            # Linux says so when the last process has closed the other end.
            child.wait()
    return child.returncode, decode(screen)
