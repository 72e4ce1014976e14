"""--copy-config: the new cluster runs on the old one's settings and access rules."""

import os
import shutil
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, Cluster, discard
from harness.process import Command, hand_over, make_dir
from harness.upgrade import Outcome
from rig import MakeRig, Rig, assert_rows, configure, slow
from staging import Rehearsal, assert_switched

SECRET = "s3cret word"


def write(path: Path, text: str | bytes, mode: int = 0o600) -> Path:
    make_dir(path.parent)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    path.chmod(mode)
    return hand_over(path)


def append(path: Path, text: str) -> None:
    with open(path, "a", newline="") as file:
        file.write(text)


def copying_rig(make_rig: MakeRig, old: float = 15, new: int = 18) -> Rig:
    rig = make_rig(args=["--initdb", "--copy-config"], pair=(majors.find(old), majors.find(new)))
    discard(rig.new.data)
    return rig


def changes(outcome: Outcome) -> dict[str, str]:
    return {each["parameter"]: each["change"] for each in outcome.report["configuration"]}


def files_of(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*.conf")}


def show(cluster: Cluster, *names: str) -> list[str]:
    script = "".join(f"SHOW {name};" for name in names)
    return cluster.psql(script, env={"PGPASSWORD": SECRET}).split("\n")


def make_certificate(folder: Path) -> None:
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    Command(["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
             "ec_paramgen_curve:prime256v1", "-subj", "/CN=db", "-keyout", "server.key",
             "-out", "tls.crt"], folder).run()


@pytest.mark.parametrize("old, new", [pytest.param(14, 18, marks=pytest.mark.sanitize),
                                      slow(13, 16), slow(15, 19)])
def test_whole_configuration(make_rig: MakeRig, old: int, new: int) -> None:
    rig = copying_rig(make_rig, old, new)
    data, outside = rig.old.data, make_dir(rig.root / "etc it's")
    with rig.old.running():
        rig.old.psql(f"ALTER ROLE postgres PASSWORD '{SECRET}'; ALTER SYSTEM SET work_mem = '7MB';"
                     "ALTER SYSTEM SET vacuum_defer_cleanup_age = 5")
    make_certificate(data)
    write(data / "archive.sh", f"#!/bin/sh\ncp $1 {data}/archive\n", 0o700)
    write(data / "lib" / "own.so", "")
    write(outside / "names", r"krb /^(.*)\@EXAMPLE\.COM$ \1")
    with open(write(data / "log", ""), "w") as large:
        large.truncate(70 << 20)
    write(data / "conf.d" / "10.conf", b"# \xe9t\xe9\r\nForce_Parallel_Mode on # kept\r\n"
          b"cluster_name = 'caf\xe9'\r\n")
    write(data / "conf.d" / "20.conf", "INCLUDE '../deep/more.conf'")
    write(data / "deep" / "more.conf", "max_replication_slots = 25\nssl_ecdh_curve = secp384r1")
    write(outside / "site.conf", f"include_if_exists = '{data}/conf.d/absent'\nrandom_page_cost 2")
    write(outside / "admins", "postgres\n")
    write(outside / "rules", "# The operator's.\nlocal all @admins md5\n")
    quoted = str(outside).replace("'", "''")
    append(data / "postgresql.conf", f"""include_dir '{data}/conf.d'
include = '{quoted}/site.conf'  # site
hba_file = '{quoted}/rules'
data_directory = '{data}'
ssl = on
ssl_cert_file = '{data}/tls.crt'
archive_command = '{data}/archive.sh %p {data}-archive/%f'
primary_conninfo = 'password=''{SECRET}'' passfile={data}/pgpass'
statement_timeout = '1h'
ident_file = '{quoted}/names'
client_min_messages = log
dynamic_library_path = '$libdir:{data}/lib'
restore_command = '../data/archive.sh ../archive/%f -c{data}/x >> log'
""")
    before = files_of(data)
    rig.upgrade.env = {**rig.upgrade.env, "PGPASSFILE": str(write(
        rig.root / "pgpass", f"*:*:*:*:{SECRET}\n"))}
    outcome = rig.run()

    assert files_of(data) == before
    assert SECRET not in outcome.output + str(outcome.report)
    assert changes(outcome).items() >= {
        "force_parallel_mode": "renamed", "vacuum_defer_cleanup_age": "removed",
        "hba_file": "moved", "ssl_cert_file": "moved", "archive_command": "moved"}.items()
    assert "force_parallel_mode (conf.d/10.conf:2): renamed" in outcome.output
    if old < 15:
        assert changes(outcome)["hash_mem_multiplier"] == "default"
    assert b"\xe9t\xe9" in (rig.new.data / "conf.d" / "10.conf").read_bytes()
    assert b"# kept" in (rig.new.data / "conf.d" / "10.conf").read_bytes()
    assert os.access(rig.new.data / "archive.sh", os.X_OK)
    assert 'the copied file "archive.sh" names the old data directory' in outcome.output
    assert (rig.new.data / "lib" / "own.so").exists()
    assert (rig.new.data / "pg_ident.conf").read_text() == (outside / "names").read_text()
    assert (f"'{rig.new.data}/archive.sh {rig.old.root}/archive/%f -c{rig.new.data}/x >> log'"
            in (rig.new.data / "postgresql.conf").read_text())

    discard(data)
    discard(outside)
    with rig.new.running():
        assert show(rig.new, "work_mem", "debug_parallel_query", "random_page_cost", "ssl") == [
            "7MB", "on", "2", "on"]
        assert rig.new.psql("SELECT setting FROM pg_file_settings WHERE name = 'archive_command'",
                            env={"PGPASSWORD": SECRET}) == (
            f"{rig.new.data}/archive.sh %p {data}-archive/%f")
        if new >= 18:
            assert show(rig.new, "max_active_replication_origins", "ssl_groups") == [
                "25", "secp384r1"]
        assert "password" in rig.new.psql_command("-wc", "").run(check=False).stderr


@pytest.mark.parametrize("old", [10, slow(9.6)])
def test_old_spellings(make_rig: MakeRig, old: float) -> None:
    rig = copying_rig(make_rig, old)
    make_certificate(rig.old.data)
    configure(rig.old, {"wal_keep_segments": 4, "password_encryption": "on", "ssl": "on",
                        "ssl_cert_file": "tls.crt", "ssl_ca_file": "tls.crt",
                        "stats_temp_directory": make_dir(rig.root / "stats")})
    append(rig.old.data / "pg_hba.conf", "hostssl all all ::1/128 md5 clientcert=1\n")
    assert changes(rig.run())["stats_temp_directory"] == "removed"
    with rig.new.running():
        assert show(rig.new, "wal_keep_size", "password_encryption") == ["64MB", "md5"]
        assert rig.new.psql("SELECT options FROM pg_hba_file_rules WHERE type = 'hostssl'") == (
            "{clientcert=verify-ca}")


def test_configuration_directory_and_a_repeated_copy(make_rig: MakeRig) -> None:
    """As on Debian. The check leaves the live server's pid file alone."""
    rig = copying_rig(make_rig)
    etc, pid_file = make_dir(rig.root / "etc"), rig.root / "old.pid"
    for name in "postgresql.conf", "pg_hba.conf", "pg_ident.conf":
        (rig.old.data / name).rename(etc / name)
    append(etc / "postgresql.conf", f"data_directory = '{rig.old.data}'\ninclude_dir 'conf.d'\n"
           f"external_pid_file = '{pid_file}'\n")
    write(etc / "conf.d" / "gone.conf", "work_mem = 9MB\n")
    rig.add("-d", etc)
    arguments = rig.upgrade.args
    rig.add("--check")
    Command([rig.old.major.program("pg_ctl"), "start", "-D", etc, "-l", rig.old.log, "-o",
             f"-k {rig.old.root} -p {PORT} -h ''"], rig.root).run()
    assert "configuration: data_directory (postgresql.conf:" in rig.run().output
    assert int(pid_file.read_text()) == rig.old.postmaster_pid()
    rig.old.stop()

    append(rig.new.data / "pg_hba.conf", "# Mine.\n")
    (etc / "conf.d" / "gone.conf").unlink()
    append(etc / "postgresql.conf", "temp_buffers = 9MB\n")
    rig.upgrade.args = arguments
    [warning] = rig.run().report["warnings"]
    assert "pg_hba.conf\" has been edited" in warning["message"]
    assert (rig.new.data / "pg_hba.conf").read_text().endswith("# Mine.\n")
    discard(etc)
    with rig.new.running():
        assert show(rig.new, "work_mem", "temp_buffers") == ["4MB", "9MB"]


def test_refused_configuration_and_second_attempt(make_rig: MakeRig) -> None:
    rig = copying_rig(make_rig, 15, 17)
    original = (rig.old.data / "postgresql.conf").read_text()
    append(rig.old.data / "postgresql.conf", "shared_preload_libraries = 'only_in_old'\n")
    library = next((rig.old.major.bindir.parent / "lib").rglob("auto_explain.so"))
    shutil.copy(library, make_dir(rig.root / "lib") / "only_in_old.so")
    rig.add("-o", f"-c dynamic_library_path={rig.root / 'lib'}")
    outcome = rig.run(check=False)
    assert outcome.status == 1 and "does not start with the copied" in outcome.report["error"]
    assert "only_in_old" in outcome.report["error"]
    rig.assert_nothing_left()
    (rig.old.data / "postgresql.conf").write_text(original)
    rig.run()
    assert_rows(rig.new)


def test_rehearsal_is_confined_and_its_stage_fits(make_rig: MakeRig) -> None:
    rig = copying_rig(make_rig)
    logs, seen = make_dir(rig.root / "logs"), rig.root / "seen"
    configure(rig.old, {"shared_preload_libraries": "pg_stat_statements", "array_nulls": "off",
                        "shared_buffers": "300MB", "promote_trigger_file": "promote"})
    rig.bin.before("psql", f"""[ -e {seen} ] || "$real" -h "$(sed -n 5p data/postmaster.pid)" \
        -p 50432 -U postgres -XAt -d template1 \
        -c 'SHOW shared_buffers' -c 'SHOW archive_mode' -c 'SHOW listen_addresses' > {seen}""")
    with rig.old.running():
        configure(rig.old, {"logging_collector": "on", "log_directory": logs, "archive_mode": "on",
                            "archive_command": f"touch {logs}/%f", "listen_addresses": "*",
                            "external_pid_file": logs / "pid"})
        outcome = Rehearsal(rig.upgrade, "-B", rig.bin.folder, "--copy-config", "--stage",
                            rig.root / "stage").run()
    assert outcome.report["rehearsal"]["preloaded_libraries"] == "pg_stat_statements"
    assert changes(outcome)["promote_trigger_file"] == "removed"
    assert "configuration: promote_trigger_file" in outcome.output
    assert "has the old one's archive_command" in outcome.output
    assert seen.read_text() == "128MB\noff\n\n" and list(logs.iterdir()) == []
    rig.add("--stage", rig.root / "stage")
    assert_switched(rig.run())


@pytest.mark.parametrize("option", ["--copy-config", "--waldir=wal"])
def test_needs_initdb(make_rig: MakeRig, option: str) -> None:
    assert "needs --initdb" in make_rig(args=[option]).run(check=False).report["error"]
