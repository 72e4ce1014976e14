"""Containers, awkward paths, other users and other runs."""

import os
import signal
import stat
from pathlib import Path

from bindir import Bindir
from harness.process import Command, make_dir
from harness.upgrade import Upgrade
from rig import (MakeRig, Server, assert_replayed, assert_rows, own_lines, unshare, wait_until)

AS_INIT = ("--pid", "--fork", "--kill-child", "--mount-proc")


def test_as_pid_1(make_rig: MakeRig) -> None:
    """It inherits the detached servers, and pg_ctl waits for ever on one that is not reaped."""
    rig = make_rig()
    assert_replayed(rig.start(unshare(rig.root, *AS_INIT)).wait(timeout=40))
    assert_rows(rig.new)


def test_signal_as_pid_1(make_rig: MakeRig) -> None:
    """The kernel drops signals that PID 1 does not handle, and kills the rest when it exits."""
    rig = make_rig()
    running, _ = rig.start_until("dump", unshare(rig.root, *AS_INIT))
    outer = running.process.pid
    os.kill(int(Path(f"/proc/{outer}/task/{outer}/children").read_text()), signal.SIGTERM)
    rig.assert_failed_safely(running.wait(False, 10), 128 + signal.SIGTERM)
    rig.assert_old_shut_down()


def test_long_working_directory_and_tmpdir(make_rig: MakeRig) -> None:
    """A socket's name holds 107 bytes, and stock puts the sockets in the working directory."""
    rig = make_rig()
    deep = make_dir(rig.root / ("d" * (199 - len(str(rig.root)))))
    assert len(str(deep)) == 200
    command = rig.upgrade.command()
    Command(command.argv, deep, {"TMPDIR": str(deep)}).run()
    assert {each["path"] for each in rig.upgrade.report()["databases"]} == {"replay"}
    assert os.listdir(deep) == ["delete_old_cluster.sh"]
    assert_rows(rig.new)


def test_spaces_in_paths(make_rig: MakeRig) -> None:
    """pg_upgrade and pg_ctl both hand their command lines to a shell."""
    rig = make_rig(root="two words")
    rig.add("-B", Bindir(rig.new.major.bindir, rig.root / "new bin").folder)
    assert_replayed(rig.run())
    rig.assert_nothing_left()
    assert_rows(rig.new)


def test_sockets_and_files_are_private(make_rig: MakeRig) -> None:
    """Whoever reaches a socket can run SQL as the superuser, whatever the caller's umask."""
    rig = make_rig(jobs=3)
    dump = rig.bin.hold_dump("other")
    running, gate = rig.start_until("globals", ["sh", "-c", 'umask 0 && exec "$@"', "sh"])
    dump.wait(running)
    (folder,) = rig.tmp.iterdir()
    assert folder.name.startswith("pg_hoist.")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    servers = [Server.of(rig.old), Server.of(rig.new)]
    assert servers[0].socket != servers[1].socket
    for server in servers:
        assert server.tcp_address == ""
        assert server.socket.stat().st_mode & 0o77 == 0
    # An abstract socket would have no permissions at all.
    own = {os.readlink(path) for path in Path(f"/proc/{running.process.pid}/fd").iterdir()}
    names = [fields[7] for fields in map(str.split, Path("/proc/net/unix").read_text().splitlines())
             if len(fields) > 7 and f"socket:[{fields[6]}]" in own]
    assert names and all(Path(name).is_relative_to(folder) for name in names)
    dump.open()
    gate.open()
    assert_replayed(running.wait())
    rig.assert_nothing_left()


def test_second_run_is_refused(make_rig: MakeRig) -> None:
    """At this moment no server runs, so that no pid file would keep stock away."""
    rig = make_rig(args=["--no-pipeline"], root="first")
    spare = make_rig(root="second")
    running, gate = rig.start_until("counters")
    for old, new in (rig.old, rig.new), (rig.old, spare.new), (spare.old, rig.new):
        second = Upgrade(old, new, spare.root, "hoist", rig.upgrade.pg_hoist).run(False, 20)
        assert second.status == 1
        assert "another pg_hoist" in own_lines(second.output)
    gate.open()
    assert_replayed(running.wait())
    assert_rows(rig.new)


def test_lock_is_held_until_a_killed_run_is_cleaned_up(make_rig: MakeRig) -> None:
    """A run that began earlier would have its servers stopped by the guardian of the dead one."""
    rig = make_rig()
    running, _ = rig.start_until("checks")
    postmaster = Server.of(rig.old).pid
    os.kill(postmaster, signal.SIGSTOP)
    try:
        running.process.kill()
        running.process.wait()
        assert "another pg_hoist" in own_lines(rig.run(check=False).output)
    finally:
        os.kill(postmaster, signal.SIGCONT)
    wait_until(lambda: not rig.old.postmaster_pid(), "the old server to stop", 10)
    rig.assert_nothing_left()
    rig.assert_second_attempt_succeeds(None)
