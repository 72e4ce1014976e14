"""Cutovers through the real PgBouncer, pg_ctlcluster and Patroni."""

import re
import shutil
import subprocess

import pytest

from cutting import cutover_rig, serving
from harness.cluster import PORT
from harness.process import Command, hand_over, make_dir
from rig import MakeRig, wait_until


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def test_pgbench_sees_no_error(make_rig: MakeRig) -> None:
    pgbouncer = program("pgbouncer")
    rig = cutover_rig(make_rig, "--link", "--no-rehearsal")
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
pool_mode = transaction
""")
    console = f'"$PG_HOIST_NEW_BINDIR/psql" -h {folder} -p {PORT} -U postgres pgbouncer -c'
    rig.add("--pause-command", f"{console} PAUSE", "--resume-command", f"{console} RESUME")
    rig.old.psql("CREATE TABLE commits (); CREATE TABLE over ()", "app")
    # The division ends pgbench, once the test has said so.
    (folder / "script").write_text("INSERT INTO commits DEFAULT VALUES;\n"
                                   "SELECT 1 / (1 - count(*)) FROM over;\n")
    with Command([pgbouncer, "-q", hand_over(folder / "ini")], folder).spawn() as pooler:
        try:
            wait_until((folder / f".s.PGSQL.{PORT}").exists, "PgBouncer")
            clients = rig.old.command("pgbench", "-n", "-c3", "-R50", "-T600",
                                      "-f", folder / "script",
                                      database="app", env={"PGHOST": str(folder)}).spawn(
                stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            rig.run()
            count = "SELECT count(*) FROM commits"
            so_far = int(rig.old.psql(count, "app"))
            wait_until(lambda: int(rig.old.psql(count, "app")) > so_far + 5, "more commits")
            rig.old.psql("INSERT INTO over DEFAULT VALUES", "app")
            output, errors = map(bytes.decode, clients.communicate(timeout=60))
        finally:
            pooler.terminate()
    assert serving(rig) == rig.new.data
    assert errors.count("client") == errors.count("division by zero") == 3
    processed = int(re.search(r"actually processed: (\d+)", output)[1])
    assert int(rig.old.psql(count, "app")) == processed + 3
