"""No setting of the old server is dropped unnamed, and nobody gets in who could not before."""

import shlex
from pathlib import Path

import pytest

from cutting import cutover_rig, serving
from harness.cluster import PORT, Cluster, discard
from harness.process import Command, hand_over, make_dir
from rig import MakeRig, Rig, configure, last_lines, slow
from staging import check_stage

QUICK = ("--link", "--no-rehearsal")
PLAIN_START = ('"$PG_HOIST_NEW_BINDIR/pg_ctl" start -D "$PG_HOIST_NEW_DATADIR"'
               ' -l "$PG_HOIST_NEW_DATADIR/log"')
STRICT = "local all guest reject\nlocal all all trust\nlocal replication all trust\n"


def strict_rules(rig: Rig) -> Path:
    (rig.root / "strict.conf").write_text(STRICT)
    return hand_over(rig.root / "strict.conf")


def assert_guest_is_rejected(cluster: Cluster) -> None:
    attempt = cluster.psql_command("-c", "", env={"PGUSER": "guest"}).run(check=False)
    assert "pg_hba.conf rejects" in attempt.stderr


def test_command_line_and_changes_on_both_sides(make_rig: MakeRig) -> None:
    """The start command passes no option, as a later restart would not."""
    rig = cutover_rig(make_rig, *QUICK, "--start-command", PLAIN_START)
    rig.old.psql("CREATE ROLE guest LOGIN; ALTER SYSTEM SET work_mem = '5MB'")
    rig.old.stop()
    rig.old.start({"hba_file": strict_rules(rig), "work_mem": "7MB"})
    process = rig.old.postmaster_pid()
    assert check_stage(rig).status == 0
    configure(rig.new, {"temp_buffers": "11MB"})
    configure(rig.old, {"max_connections": 300})
    for _ in range(2):
        outcome = rig.run(check=False)
        assert outcome.status == 1 and "postgresql.conf.merge" in last_lines(outcome.output)
        assert rig.old.postmaster_pid() == process

    (rig.new.data / "postgresql.conf.merge").rename(rig.new.data / "postgresql.conf")
    configure(rig.new, {"temp_buffers": "11MB"})
    rig.run()
    assert serving(rig) == rig.new.data
    assert rig.old.psql("SHOW work_mem; SHOW temp_buffers; SHOW max_connections").split() == [
        "7MB", "11MB", "300"]
    assert_guest_is_rejected(rig.old)


def test_command_line_of_a_stopped_server_outlives_a_check(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--initdb", "--copy-config"])
    discard(rig.new.data)
    with rig.old.running({"hba_file": strict_rules(rig), "work_mem": "7MB"}):
        rig.old.psql("CREATE ROLE guest LOGIN")
    assert check_stage(rig).status == 0
    rig.run()
    with rig.new.running():
        assert rig.new.psql("SHOW work_mem") == "7MB"
        assert_guest_is_rejected(rig.new)


def move_configuration(cluster: Cluster, port: int) -> Path:
    """Lays the cluster out as pg_createcluster does."""
    etc = make_dir(cluster.root / "etc")
    make_dir(etc / "conf.d")
    configure(cluster, {"data_directory": cluster.data, "hba_file": etc / "pg_hba.conf",
                        "ident_file": etc / "pg_ident.conf", "include_dir": "conf.d",
                        "external_pid_file": cluster.root / "main.pid", "port": port,
                        "listen_addresses": ""})
    for name in "postgresql.conf", "pg_hba.conf", "pg_ident.conf":
        (cluster.data / name).rename(etc / name)
    return etc


def start_as_debian(cluster: Cluster, etc: Path) -> list[str]:
    return [str(cluster.major.program("pg_ctl")), "start", "-D", str(cluster.data), "-l",
            str(cluster.log), "-o", f"-c config_file={etc}/postgresql.conf"]


@pytest.mark.parametrize("copied, rehearsed", [(False, False), (True, False), slow(False, True),
                                               slow(True, True)])
def test_configuration_directories(make_rig: MakeRig, copied: bool, rehearsed: bool) -> None:
    rig = cutover_rig(make_rig, "--link", *["--no-rehearsal"] * (not rehearsed),
                      *["--copy-config"] * copied)
    rig.old.psql("CREATE ROLE guest LOGIN; ALTER SYSTEM SET work_mem = '7MB';"
                 "ALTER SYSTEM SET max_connections = 120")
    rig.old.stop()
    rig.store.empty(rig.new.major).copy(rig.new.root)
    configure(rig.old, {"temp_buffers": "9MB", "unix_socket_directories": rig.old.root})
    configure(rig.new, {"temp_buffers": "11MB", "unix_socket_directories": rig.old.root})
    old, new = move_configuration(rig.old, PORT), move_configuration(rig.new, PORT + copied)
    (old / "pg_hba.conf").write_text(STRICT)
    (old / "conf.d" / "own.conf").write_text("shared_preload_libraries = 'pg_stat_statements'\n")
    Command(start_as_debian(rig.old, old), rig.root).run()
    rig.add("-d", old, "-D", new, "--start-command", shlex.join(start_as_debian(rig.new, new)))
    if not copied:
        outcome = rig.run(check=False)
        assert outcome.status == 1 and "local all guest reject" in last_lines(outcome.output)
        for rules in ("local all postgres trust\nlocal all all md5\n" + STRICT,
                      STRICT + "host all all 192.0.2.0/24 scram-sha-256\n"):
            (new / "pg_hba.conf").write_text(rules)
            assert "This rule admits more" in last_lines(rig.run(check=False).output)
        (new / "pg_hba.conf").write_text(STRICT.replace("local replication all trust\n", ""))
    written = (new / "postgresql.conf").read_text()

    output = rig.run().output
    print(output)
    assert serving(rig) == rig.new.data
    assert rig.old.psql("SHOW work_mem; SHOW max_connections; SHOW shared_preload_libraries;"
                        "SHOW temp_buffers; SHOW external_pid_file").split() == [
        "7MB", "120", "pg_stat_statements", "9MB" if copied else "11MB",
        str(rig.new.root / "main.pid")]
    assert_guest_is_rejected(rig.old)
    if not copied:
        assert (new / "postgresql.conf").read_text() == written
        assert (rig.new.data / "postgresql.auto.conf").read_text().count("work_mem") == 1
        assert "keeps its own value of temp_buffers" in output
        assert "Only in the old cluster: local replication all trust" in output
