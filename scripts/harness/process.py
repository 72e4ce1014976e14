"""Run programs as a user that PostgreSQL accepts, in a predictable environment."""

import functools
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

CHECKOUT = Path(__file__).resolve().parents[2]
# Lets the server's user read the files that a test writes.
UMASK = 0o022

Word = str | Path
Stream = int | IO[bytes] | None


class HarnessError(Exception):
    """A step failed; the message says which and why."""


def decode(data: bytes) -> str:
    """Names in a SQL_ASCII or LATIN1 database are not UTF-8, and must survive a round trip."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    return encode(text).decode("utf-8", "backslashreplace")


@functools.cache
def server_user() -> pwd.struct_passwd | None:
    """The account to switch to, or None when the current one will do."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def hand_over(path: Path) -> Path:
    if user := server_user():
        os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
    return path


def make_dir(path: Path) -> Path:
    """Like mkdir -p, with each new directory owned by the server's user."""
    if not path.is_dir():
        make_dir(path.parent)
        path.mkdir(exist_ok=True)
        hand_over(path)
    return path


def scratch_dir(prefix: str, parent: Path) -> Path:
    return hand_over(Path(tempfile.mkdtemp(prefix=prefix, dir=parent)))


def fast_parent(needed_bytes: int) -> Path:
    """Memory if it has room. Containers often mount it small, or without the right to execute."""
    memory = Path("/dev/shm")
    if (os.access(memory, os.W_OK) and shutil.disk_usage(memory).free >= needed_bytes
            and not os.statvfs(memory).f_flag & os.ST_NOEXEC):
        return memory
    return Path("/tmp")


def copy_tree(source: Path, target: Path) -> None:
    # cp keeps owners and holes, and is several times faster than shutil on small files.
    subprocess.run(["cp", "-a", "-T", source, target], check=True)


def _signals_are_unusual() -> bool:
    """As under nohup. Python itself ignores SIGPIPE and SIGXFSZ, and resets them in a child."""
    ignored = {each for each in signal.Signals if signal.getsignal(each) == signal.SIG_IGN}
    return bool(ignored - {signal.SIGPIPE, signal.SIGXFSZ}
                or signal.pthread_sigmask(signal.SIG_BLOCK, []))


def _reset_signals() -> None:
    for each in signal.Signals:
        if signal.getsignal(each) == signal.SIG_IGN:
            signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


@dataclass(frozen=True)
class Command:
    """A command line, with what `env` adds to an environment cleared of libpq's variables."""

    argv: Sequence[Word]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return printable(shlex.join(map(str, self.argv)))

    def spawn(self, stdin: Stream = subprocess.DEVNULL, stdout: Stream = None,
              stderr: Stream = None, new_session: bool = False) -> "subprocess.Popen[bytes]":
        """The child does not inherit the caller's umask, or its ignored and blocked signals."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        env.update(LC_ALL="C", HOME=str(self.cwd))
        user = server_user()
        if user:
            for name in ("TMPDIR", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
                env.pop(name, None)
            env.update(USER=user.pw_name, LOGNAME=user.pw_name)
        return subprocess.Popen(
            self.argv, cwd=self.cwd, env={**env, **self.env}, stdin=stdin, stdout=stdout,
            stderr=stderr, start_new_session=new_session, user=user.pw_uid if user else None,
            group=user.pw_gid if user else None, extra_groups=[] if user else None, umask=UMASK,
            preexec_fn=_reset_signals if _signals_are_unusual() else None)

    def run(self, stdin: str = "", check: bool = True) -> "subprocess.CompletedProcess[str]":
        with self.spawn(subprocess.PIPE, subprocess.PIPE, subprocess.PIPE) as child:
            out, err = map(decode, child.communicate(encode(stdin)))
        if check and child.returncode != 0:
            raise HarnessError(f"{self} exited with {child.returncode}:\n"
                               + printable(err[-4000:] or out[-4000:]))
        return subprocess.CompletedProcess(self.argv, child.returncode, out, err)
