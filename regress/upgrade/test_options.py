"""pg_hoist upgrade takes pg_upgrade's options and variables, and gives its output and status."""

import os
from pathlib import Path

import pytest

from harness.cluster import PORT, SUPERUSER, Cluster
from harness.process import Command, hand_over, make_dir
from harness.upgrade import Tool
from rig import (WITH_TABLESPACES, MakeRig, Rig, Server, assert_replayed, assert_rows,
                 needs_major, slow)


def stock_lines(rig: Rig) -> list[str]:
    return rig.upgrade.output().replace(str(rig.root), "ROOT").splitlines()


def files_with(text: str, rig: Rig) -> list[Path]:
    """Among all that a run prints or leaves behind, apart from the data."""
    paths = [*rig.root.iterdir(), *rig.old.data.iterdir(), *rig.new.data.iterdir(),
             *rig.new.data.glob("pg_upgrade_output.d/**/*")]
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


def test_output_and_files_are_stocks(make_rig: MakeRig) -> None:
    """Callers parse the output, and run the commands that it names long after the upgrade."""
    stock, rig = make_rig(tool="stock", root="stock"), make_rig(root="hoist")
    rig.add("--progress=off")
    configuration = {path: path.read_bytes() for path in rig.root.glob("*/data/*.conf")}
    stock.run()
    outcome = rig.run()
    assert stock_lines(rig) == stock_lines(stock)
    assert set(os.listdir(rig.root)) == {*os.listdir(stock.root), "report.json"}
    assert set(os.listdir(rig.new.data)) == {*os.listdir(stock.new.data), "pg_hoist.record"}
    assert {path: path.read_bytes() for path in configuration} == configuration
    rig.assert_nothing_left()

    assert_replayed(outcome)
    databases = outcome.report["databases"]
    assert sorted(each["name"] for each in databases) == ["app", "other", "postgres", "template1"]
    for each in databases:
        assert each["entries"] > 0
        assert 0 <= each["dump"]["start"] <= each["dump"]["end"] <= each["restore"]["end"]
        assert each["restore"]["start"] <= each["restore"]["end"] <= outcome.report["seconds"]
    assert outcome.report["seconds"] <= outcome.seconds


@pytest.mark.parametrize("args", [[], slow(["--verbose"])], ids=["quiet", "verbose"])
def test_retained_files_name_no_temporary_path(make_rig: MakeRig, args: list[str]) -> None:
    """The run's directory is gone afterwards, so a path into it would be a dead end."""
    rig = make_rig(WITH_TABLESPACES, ["--retain", *args])
    assert_replayed(rig.run())
    assert (rig.root / "delete_old_cluster.sh").exists()
    assert (rig.new.data / "postmaster.opts").exists()
    assert files_with(str(rig.tmp), rig) == []
    archives = list(rig.new.data.glob("pg_upgrade_output.d/*/dump/*.custom"))
    assert len(archives) == 4
    listings = [rig.new.command("pg_restore", "--list", path).run().stdout for path in archives]
    assert sum("TABLE public items" in listing for listing in listings) == 2
    for path in archives:
        assert Path(f"{path}.survey").read_bytes().startswith(b"pg_hoist survey\t2")
    assert [path for path in archives[0].parents[1].rglob("*") if path.stat().st_mode & 0o77] == []


@pytest.mark.parametrize("mode, since", [("--copy", 16), ("--link", 15), ("--swap", 18)])
def test_transfer_mode(make_rig: MakeRig, mode: str, since: int) -> None:
    needs_major(since, mode)
    rig = make_rig(WITH_TABLESPACES, [mode])
    rig.upgrade.sync = True
    assert_replayed(rig.run())
    assert (rig.old.data / "global/pg_control.old").exists() == (mode in ("--link", "--swap"))
    rig.assert_equals_stock()


@pytest.mark.parametrize("mode, since", [("--clone", 15), ("--copy-file-range", 17)])
def test_optional_transfer_mode(make_rig: MakeRig, mode: str, since: int) -> None:
    """Where the file system or the build lacks it, the check fails once the dumps have begun."""
    needs_major(since, mode)
    stock, rig = make_rig(args=[mode], tool="stock", root="stock"), make_rig(args=[mode])
    expected, outcome = stock.run(check=False), rig.run(check=False)
    if expected.status == 0:
        assert_replayed(outcome)
        assert_rows(rig.new)
    else:
        assert stock_lines(stock)[-2] in stock_lines(rig)
        rig.assert_failed_safely(outcome, expected.status)
        rig.assert_old_shut_down()


def test_variables_stand_for_options(make_rig: MakeRig) -> None:
    """Called as pg_upgrade, too: that is how a script that names the program gets pg_hoist."""
    rig = make_rig()
    sockets = make_dir(rig.root / "sockets")
    (rig.root / "pg_upgrade").symlink_to(rig.store.pg_hoist())
    variables = {"PGBINOLD": rig.old.major.bindir, "PGBINNEW": rig.new.major.bindir,
                 "PGDATAOLD": rig.old.data, "PGDATANEW": rig.new.data, "PGPORTOLD": 50001,
                 "PGPORTNEW": 50002, "PGSOCKETDIR": sockets, "PGUSER": SUPERUSER}
    Command([rig.root / "pg_upgrade", "--report=report.json"], rig.root,
            {name: str(value) for name, value in variables.items()}).run()
    assert {each["path"] for each in rig.upgrade.report()["databases"]} == {"replay"}
    last_start = (rig.new.data / "postmaster.opts").read_text()
    assert "50002" in last_start and str(sockets) in last_start
    assert_rows(rig.new)


def test_abbreviated_and_bundled_options_and_relative_paths(make_rig: MakeRig) -> None:
    """getopt_long accepts them all. --re stays short for --retain, in spite of --report."""
    rig = make_rig()
    Command([rig.store.pg_hoist(), "upgrade", "--report", "report.json",
             f"--old-bin={rig.old.major.bindir}/", "--new-bin", rig.new.major.bindir,
             "--old-data", "old/data/", "-D./new/data", "--user", SUPERUSER, "-Nkj3", "--re"],
            rig.root, {"PGDATAOLD": "overridden", "PGBINNEW": "overridden"}).run()
    assert {each["path"] for each in rig.upgrade.report()["databases"]} == {"replay"}
    assert (rig.old.data / "global/pg_control.old").exists()
    assert "pg_upgrade_server.log" in rig.upgrade.logs()
    assert_rows(rig.new)


def test_callers_server_options_win(make_rig: MakeRig) -> None:
    """Also over what pg_hoist sets for the run; repeated options add up, as with stock."""
    rig = make_rig(args=["-o", "-c jit=on", "-o", "-c work_mem=5MB",
                         "-O", "-c max_locks_per_transaction=77", "-O", "-c work_mem=6MB"])
    checks, restore = rig.hold("checks"), rig.hold("globals")
    running = rig.start()
    checks.wait(running)
    assert Server.of(rig.old).psql("SHOW jit; SHOW work_mem") == "on\n5MB"
    checks.open()
    restore.wait(running)
    assert Server.of(rig.new).psql("SHOW max_locks_per_transaction; SHOW work_mem") == "77\n6MB"
    restore.open()
    assert_replayed(running.wait())
    assert rig.new.recorded_settings()["max_locks_per_xact setting"] == "77"


@pytest.mark.parametrize("args", [["--frobnicate"], ["stray"], ["-d", "nowhere"], ["-p", "0"]],
                         ids=" ".join)
def test_bad_arguments_fail_as_with_stock(make_rig: MakeRig, args: list[str]) -> None:
    rig = make_rig(args=args)
    before = rig.old.controldata()
    outcome = rig.run(check=False)
    assert outcome.status == 1
    assert args[-1].lstrip("-") in outcome.output or "invalid old port" in outcome.output
    assert rig.old.controldata() == before
    rig.assert_nothing_left()


def test_check_changes_nothing(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--check"])
    assert "Clusters are compatible" in rig.run().output
    rig.assert_nothing_left()
    for cluster, original in ((rig.old, rig.store.old(rig.source, rig.old.major)),
                              (rig.new, rig.store.empty(rig.new.major))):
        assert cluster.recorded_settings() == original.recorded_settings()
    rig.upgrade.args = []
    assert_replayed(rig.run())


def test_live_server_is_left_running(make_rig: MakeRig) -> None:
    """Neither a check, nor a failed check, nor an upgrade begun by mistake may stop production."""
    rig = make_rig()
    connection = ["-p", str(PORT), "-P", "50002", "-s", str(rig.old.root)]
    with rig.old.running():
        pid = rig.old.postmaster_pid()
        rig.upgrade.args = ["--check", *connection]
        assert "Clusters are compatible" in rig.run().output
        rig.old.psql("CREATE TABLE unfit (f regproc)", "app")
        outcome = rig.run(check=False)
        assert outcome.status == 1 and "reg*" in outcome.output
        rig.upgrade.args = connection
        outcome = rig.run(check=False)
        assert outcome.status == 1 and "postmaster servicing the old cluster" in outcome.output
        assert rig.old.postmaster_pid() == pid
        assert rig.old.psql("SELECT count(*) FROM items", "app") == "100"


def move_configuration(cluster: Cluster) -> Path:
    folder = make_dir(cluster.root / "etc")
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        (cluster.data / name).rename(folder / name)
    with open(folder / "postgresql.conf", "a") as file:
        file.write(f"data_directory = '{cluster.data}'\n")
    return folder


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_configuration_only_directories(make_rig: MakeRig, tool: Tool) -> None:
    """Debian's layout."""
    rig = make_rig(WITH_TABLESPACES, tool=tool)
    old, new = move_configuration(rig.old), move_configuration(rig.new)
    rig.add("-d", old, "-D", new)
    outcome = rig.run()
    if tool == "hoist":
        assert_replayed(outcome)
    rig.assert_nothing_left()
    for path in new.glob("*.conf"):
        path.rename(rig.new.data / path.name)
    assert_rows(rig.new)


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_no_statistics(make_rig: MakeRig, tool: Tool) -> None:
    needs_major(18, "--no-statistics")
    rig = make_rig(args=["--no-statistics"], tool=tool)
    rig.run()
    with rig.new.running():
        assert rig.new.psql("SELECT count(*) FROM pg_stats WHERE schemaname = 'public'",
                            "app") == "0"
        assert rig.new.psql("SELECT reltuples FROM pg_class WHERE relname = 'items'", "app") == "-1"


@pytest.mark.parametrize("tool, way", [("hoist", "PGPASSWORD"), slow("hoist", "PGPASSFILE"),
                                       ("wrap", "PGPASSFILE")])
def test_password_is_used_and_never_written(make_rig: MakeRig, tool: Tool, way: str) -> None:
    password = "tr0ub4dor-and-3"
    rig = make_rig(args=["--retain", "--verbose"], tool=tool)
    for cluster in (rig.old, rig.new):
        with cluster.running({"password_encryption": "scram-sha-256"}):
            cluster.psql(f"ALTER ROLE {SUPERUSER} PASSWORD '{password}'")
        (cluster.data / "pg_hba.conf").write_text("local all all scram-sha-256\n")
    passfile = make_dir(rig.root / "secret") / "pgpass"
    passfile.write_text(f"*:*:*:{SUPERUSER}:{password}\n")
    hand_over(passfile).chmod(0o600)
    rig.upgrade.env = {**rig.upgrade.env, way: password if way == "PGPASSWORD" else str(passfile)}
    rig.run()
    assert files_with(password, rig) == []
    (rig.new.data / "pg_hba.conf").write_text("local all all trust\n")
    assert_rows(rig.new)


def test_read_only_default_and_timeouts_do_not_reach_the_restore(make_rig: MakeRig) -> None:
    """pg_upgrade overrides the first through PGOPTIONS, and pg_restore resets the second."""
    rig = make_rig()
    with rig.old.running():
        rig.old.psql("ALTER DATABASE app SET default_transaction_read_only = on;"
                     "ALTER DATABASE other SET statement_timeout = '1s'")
    rig.bin.edit_dump("other", "COMMENT ON TABLE", r"SELECT pg_sleep(1.1); \g<0>")
    assert_replayed(rig.run())
    assert_rows(rig.new)
