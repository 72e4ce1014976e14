"""configs/upgrade.yml, run by ansible-playbook on this machine."""

import getpass
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import PORT, SUPERUSER, discard
from harness.process import CHECKOUT, Command, hand_over, make_dir, server_user
from rig import MakeRig, Rig, configure, last_lines

pytestmark = pytest.mark.skipif(not shutil.which("ansible-playbook"),
                                reason="ansible-core is not installed")

ROWS = "SELECT count(*) FROM items"

# Only the restore finds this: the dump has the function, and then a column that cannot use it.
UNRESTORABLE = """
    CREATE FUNCTION shaky(int) RETURNS int IMMUTABLE LANGUAGE internal AS 'int4abs';
    CREATE TABLE doomed (n int) PARTITION BY RANGE (shaky(n));
    ALTER FUNCTION shaky VOLATILE;
"""


@dataclass
class Host:
    """A live old server, and no new cluster yet. Both listen where `rig.old` expects."""

    rig: Rig

    @property
    def workdir(self) -> Path:
        return self.rig.new.root / "data_hoist"

    def report(self, name: str) -> Any:
        return json.loads((self.workdir / f"{name}.json").read_text())

    def play(self, *args: str, succeeds: bool = True, **variables: object) -> str:
        rig, user = self.rig, server_user()
        chosen: dict[str, object] = {
            "program": rig.upgrade.pg_hoist, "superuser": SUPERUSER,
            "owner": user.pw_name if user else getpass.getuser(),
            "old_bindir": rig.old.major.bindir, "new_bindir": rig.new.major.bindir,
            "old_datadir": rig.old.data, "new_datadir": rig.new.data, **variables}
        host = {f"hoist_{name}": value for name, value in chosen.items()}
        host.update(ansible_connection="local", ansible_python_interpreter=sys.executable)
        inventory = rig.root / "inventory.json"
        inventory.write_text(json.dumps({"postgres": {"hosts": {"localhost": host}}}, default=str))
        # A copy, since the server's user may not see the checkout.
        playbook = Path(shutil.copy(CHECKOUT / "configs" / "upgrade.yml", rig.root))
        home = str(make_dir(rig.root.parent / "ansible"))
        result = Command(["ansible-playbook", "-i", hand_over(inventory), hand_over(playbook),
                          *args], rig.root,
                         {"LC_ALL": "C.UTF-8", "TMPDIR": home, "ANSIBLE_HOME": home,
                          "ANSIBLE_REMOTE_TEMP": home, "ANSIBLE_PIPELINING": "true",
                          "ANSIBLE_NOCOLOR": "true"}).run(check=False)
        print(result.stdout, result.stderr)
        assert result.returncode == (0 if succeeds else 2)
        return result.stdout

    def assert_refused_without_outage(self, reason: str, **variables: object) -> None:
        pid = self.rig.old.postmaster_pid()
        assert reason in last_lines(self.play(succeeds=False, **variables))
        assert self.rig.old.postmaster_pid() == pid
        assert self.rig.old.psql(ROWS, "app") == "100"


@pytest.fixture
def host(make_rig: MakeRig) -> Host:
    """The space in its paths would split a command that went through a shell."""
    rig = make_rig(root="two words")
    discard(rig.new.data)
    configure(rig.old, {"listen_addresses": "", "port": PORT, "autovacuum": "off", "fsync": "off",
                        "unix_socket_directories": rig.old.root})
    rig.old.start()
    return Host(rig)


@pytest.mark.slow
def test_upgrade(host: Host) -> None:
    old, new = host.rig.old, host.rig.new
    (make_dir(old.data / "conf.d") / "tuning.conf").write_text("work_mem = 7MB\n")
    configure(old, {"include_dir": "conf.d"})
    old.psql("ALTER SYSTEM SET temp_buffers = '9MB'")
    with open(old.data / "pg_hba.conf", "a") as file:
        file.write("local app nobody reject\n")

    assert "expected outage" in host.play()
    assert host.report("rehearsal")["status"] == host.report("upgrade")["status"] == "ok"
    paths = {each["name"]: each["path"] for each in host.report("upgrade")["databases"]}
    assert paths["app"] == paths["other"] == "stage"
    assert new.postmaster_pid() and not old.postmaster_pid()
    assert (new.data / "pg_hba.conf").read_text() == (old.data / "pg_hba.conf").read_text()
    assert old.psql(f"SHOW data_directory; SHOW work_mem; SHOW temp_buffers; {ROWS};"
                    "SELECT count(*) > 0 FROM pg_stats WHERE tablename = 'items'",
                    "app").splitlines() == [str(new.data), "7MB", "9MB", "100", "t"]


@pytest.mark.slow
def test_failed_rehearsal_leaves_the_old_server_running(host: Host) -> None:
    host.rig.old.psql(UNRESTORABLE, "app")
    host.assert_refused_without_outage("doomed")
    assert host.report("rehearsal")["failures"][0]["database"] == "app"


@pytest.mark.slow
def test_prepare_first_and_upgrade_later(host: Host) -> None:
    """Until its real start, the new server must keep out of production's archive."""
    old, archive = host.rig.old, make_dir(host.rig.root / "archive")
    configure(old, {"archive_mode": "on", "archive_command": f'cp %p "{archive}"',
                    "synchronous_standby_names": "absent", "synchronous_commit": "local"})
    pid = old.postmaster_pid()
    host.play("--check")
    assert not host.workdir.exists()
    host.play("--tags", "prepare")
    assert old.postmaster_pid() == pid
    assert list(archive.iterdir()) == []
    host.play(upgrade_options=["-j", "3"])
    assert host.report("upgrade")["jobs"] == 3
    assert (old.data / "global/pg_control").exists()
    assert old.psql("SHOW archive_mode; SHOW data_directory") == f"on\n{host.rig.new.data}"


@pytest.mark.slow
def test_failure_before_the_transfer_restarts_the_old_server(host: Host) -> None:
    """The damage is done by an overridden stop command, so after the rehearsal."""
    old = host.rig.old
    damage = old.psql_command("-h", old.root, "-U", SUPERUSER, "-c", UNRESTORABLE, "app")
    stop = old.command("pg_ctl", "stop", "-D", old.data)
    pid = old.postmaster_pid()
    output = host.play(succeeds=False, stop_old=["sh", "-c", f"{damage} && {stop}"])
    assert "The old server is in service again" in last_lines(output)
    assert host.report("upgrade")["status"] == "failed"
    assert old.postmaster_pid() not in (None, pid)
    assert old.psql(ROWS, "app") == "100"


@pytest.mark.slow
def test_cluster_with_data_is_not_overwritten(host: Host) -> None:
    rig = host.rig
    other = rig.store.old(rig.source, rig.new.major).copy(rig.root / "other")
    before = (other.data / "postgresql.conf").read_text()
    host.assert_refused_without_outage("holds a cluster that has been used", new_datadir=other.data)
    assert (other.data / "postgresql.conf").read_text() == before


@pytest.mark.slow
def test_relative_path_is_refused(host: Host) -> None:
    host.assert_refused_without_outage("absolute paths", new_datadir="data")
