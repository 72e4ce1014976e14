"""pgbench behind the real PgBouncer."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Iterator

import pytest

from harness.cluster import PORT
from harness.process import Command, hand_over, make_dir
from rig import Rig, wait_until


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


@contextlib.contextmanager
def pooled_clients(rig: Rig, mode: str = "transaction") -> Iterator[None]:
    """Adds the pause and resume commands. No transaction may fail, and none may be lost."""
    pgbouncer = program("pgbouncer")
    folder = make_dir(rig.root / "pooler")
    (folder / "users").write_text('"postgres" ""\n')
    (folder / "ini").write_text(f"""[databases]
app = host={rig.old.root} port={PORT}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = {PORT}
auth_type = trust
auth_file = {folder}/users
admin_users = postgres
pool_mode = {mode}
""")
    console = f'"$PG_HOIST_NEW_BINDIR/psql" -q -h {folder} -p {PORT} -U postgres pgbouncer -c'
    rig.add("--pause-command", f"{console} PAUSE", "--resume-command", f"{console} RESUME")
    rig.old.psql("CREATE TABLE commits (); CREATE TABLE over ()", "app")
    # The division ends pgbench, once the test has said so.
    (folder / "script").write_text("INSERT INTO commits DEFAULT VALUES;\n"
                                   "SELECT 1 / (1 - count(*)) FROM over;\n")
    count = "SELECT count(*) FROM commits"

    def wait_for_commits() -> None:
        so_far = int(rig.old.psql(count, "app"))
        wait_until(lambda: int(rig.old.psql(count, "app")) > so_far + 5, "more commits")

    with Command([pgbouncer, "-q", hand_over(folder / "ini")], folder).spawn() as pooler:
        try:
            wait_until((folder / f".s.PGSQL.{PORT}").exists, "PgBouncer")
            clients = rig.old.command("pgbench", "-n", "-c3", "-R50", "-T600",
                                      "-f", folder / "script",
                                      database="app", env={"PGHOST": str(folder)}).spawn(
                stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            wait_for_commits()
            yield
            wait_for_commits()
            rig.old.psql("INSERT INTO over DEFAULT VALUES", "app")
            output, errors = map(bytes.decode, clients.communicate(timeout=60))
        finally:
            pooler.terminate()
    assert errors.count("client") == errors.count("division by zero") == 3
    processed = int(re.search(r"actually processed: (\d+)", output)[1])
    assert int(rig.old.psql(count, "app")) == processed + 3
