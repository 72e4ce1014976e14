"""The socket on which pg_hoist hears its stand-ins answers only the user who runs the upgrade."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from harness.process import server_user
from rig import MakeRig, assert_replayed


def call(path: Path, user: int) -> bytes:
    """Asks as the stand-in for pg_ctl would. The peer sees the user who has connected."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        os.seteuid(user)
        try:
            client.connect(str(path))
        finally:
            os.seteuid(0)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            client.sendall(b"new\0first\0\0pg_ctl\0--version\0")
            client.shutdown(socket.SHUT_WR)
            return client.recv(4096)
    return b""


def test_a_call_from_another_user_is_dropped(make_rig: MakeRig) -> None:
    """Root is the other user, since the directory's mode does not keep root out."""
    owner = server_user()
    if owner is None:
        pytest.skip("only root can call as two users")
    rig = make_rig()
    running, gate = rig.start_until("checks")
    [path] = rig.tmp.glob("pg_hoist.*/calls")
    assert path.parent.stat().st_mode & 0o777 == 0o700
    assert call(path, 0) == b""
    assert call(path, owner.pw_uid).startswith(b"exec\0")
    gate.open()
    assert_replayed(running.wait(timeout=120))
