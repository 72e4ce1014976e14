"""pg_hoist in the place of pg_upgrade, under the tools that call it. See docs/callers.md."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from bindir import Bindir, quote
from debian import Debian
from harness import majors
from harness.cluster import PORT, SUPERUSER, discard
from harness.process import Command, make_dir
from harness.store import Store
from rig import MakeRig, Rig, assert_rows, configure, own_lines, slow, unshare

DATABASES = ("app", "other", "postgres", "template1")

# Rarely a machine's default, so it shows that the file was read.
JOBS = 3

PRIVATE_UMASK = ("sh", "-c", 'umask 077 && exec "$@"', "sh")


def link_as_pg_upgrade(store: Store, folder: Path) -> Path:
    (make_dir(folder) / "pg_upgrade").symlink_to(store.pg_hoist())
    return folder


def divert(store: Store, real: Path, folder: Path, suffix: str = "distrib") -> Path:
    """A bin directory in which pg_hoist has taken pg_upgrade's place."""
    Bindir(real, folder)
    (folder / "pg_upgrade").rename(folder / f"pg_upgrade.{suffix}")
    return link_as_pg_upgrade(store, folder)


def search_path(*folders: Path) -> str:
    return os.pathsep.join(map(str, folders))


def paths_in(report: Any) -> dict[str, str]:
    assert report["status"] == "ok"
    return {database["name"]: database["path"] for database in report["databases"]}


def assert_accelerated(report: Any, jobs: int = JOBS) -> None:
    assert paths_in(report) == dict.fromkeys(DATABASES, "replay")
    assert report["jobs"] == jobs


def assert_accelerated_without_report(rig: Rig) -> None:
    """Needs --retain. pg_restore would have listed each object in its database's log."""
    surveys = rig.new.data.glob("pg_upgrade_output.d/*/dump/*.survey")
    assert len(list(surveys)) == len(DATABASES)
    assert "pg_restore" in rig.logs() and "pg_restore: creating" not in rig.logs()


@pytest.mark.parametrize("layout", ["distrib", "real", "path", "path_with_copies"])
def test_real_pg_upgrade_is_found(store: Store, workdir: Path, layout: str) -> None:
    """Given no option, only the real program asks for the old cluster's binaries."""
    real = majors.default_pair()[1].bindir
    if layout in ("distrib", "real"):
        folders = [divert(store, real, workdir / "bin", layout)]
    else:
        folders = [link_as_pg_upgrade(store, workdir / "bin"), real]
    if layout == "path_with_copies":
        folders.insert(1, make_dir(workdir / "copies"))
        for name in ("pg_upgrade", "pg_upgrade.distrib"):
            shutil.copy(store.pg_hoist(), folders[1] / name)
    result = Command(["timeout", "10", "env", f"PATH={search_path(*folders)}", "pg_upgrade"],
                     workdir).run(check=False)
    assert result.returncode == 1
    assert result.stdout.count("the old cluster binaries reside") == 1


@pytest.mark.parametrize("args", [[], ["-B", "bin"]], ids=["searched", "named"])
def test_it_never_calls_itself(store: Store, workdir: Path, args: list[str]) -> None:
    """As after a diversion that was made twice, which loses the real program."""
    folder = link_as_pg_upgrade(store, workdir / "bin")
    shutil.copy(store.pg_hoist(), folder / "pg_upgrade.distrib")
    os.link(folder / "pg_upgrade.distrib", folder / "pg_upgrade.real")
    result = Command(["timeout", "10", "env", f"PATH={folder}", "pg_upgrade", *args],
                     workdir).run(check=False)
    assert result.returncode == 1
    assert own_lines(result.stderr).count("could not find") == 1


class Diverting(Debian):
    """pg_upgradecluster, with pg_hoist in the place of pg_upgrade."""

    REPORT = "/var/log/postgresql/pg_hoist.json"

    def slot_in(self, settings: str = "") -> None:
        program = f"{self.bindir(self.new)}/pg_upgrade"
        self.run("dpkg-divert", "--local", "--rename", "--add", program)
        self.run("ln", "-s", "/usr/local/bin/pg_hoist", program)
        self.outside("/etc/pg_hoist.conf").write_text(
            f"jobs = {JOBS}\nreport = '{self.REPORT}'\n{settings}")

    def take_out(self) -> None:
        program = f"{self.bindir(self.new)}/pg_upgrade"
        self.run("rm", program)
        self.run("dpkg-divert", "--local", "--rename", "--remove", program)

    def upgrade(self, *args: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.run("pg_upgradecluster", "-v", str(self.new.number), "-m", "upgrade", *args,
                        str(self.old.number), "main", check=check)

    def report(self) -> Any:
        return json.loads(self.outside(self.REPORT).read_text())


@pytest.fixture
def debian(store: Store, workdir: Path) -> Diverting:
    return Diverting(store, workdir)


def test_pg_upgradecluster(debian: Diverting) -> None:
    debian.slot_in()
    debian.start_old()
    assert "Success. Please check" in debian.upgrade().stdout
    assert_accelerated(debian.report())
    debian.assert_upgraded()
    debian.take_out()
    assert ((debian.root / "bin/pg_upgrade").read_bytes()
            == debian.new.program("pg_upgrade").read_bytes())


@pytest.mark.slow
def test_pg_upgradecluster_reuses_a_stage(debian: Diverting) -> None:
    debian.slot_in("stage = '/var/lib/postgresql/stage'\n")
    debian.start_old()
    debian.run("setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups",
               "pg_hoist", "rehearse", "-b", debian.bindir(debian.old),
               "-B", debian.bindir(debian.new),
               "-d", f"{debian.CONFIGURATION}/{debian.old.number}/main")
    debian.upgrade("--link", "-j", "2")
    paths = paths_in(debian.report())
    assert (paths["app"], paths["other"], debian.report()["jobs"]) == ("stage", "stage", 2)
    debian.assert_upgraded()


@pytest.mark.slow
def test_pg_upgradecluster_fails(debian: Diverting) -> None:
    """It drops the new cluster with pg_upgrade's logs, so the cause must be in the output."""
    debian.slot_in()
    debian.start_old()
    debian.psql("CREATE FUNCTION shaky(int) RETURNS int IMMUTABLE LANGUAGE internal AS 'int4abs';"
                "CREATE TABLE doomed (n int) PARTITION BY RANGE (shaky(n));"
                "ALTER FUNCTION shaky VOLATILE")
    result = debian.upgrade("--link", check=False)
    assert result.returncode == 1
    assert "doomed" in own_lines(result.stdout) and "doomed" in debian.report()["error"]
    assert not debian.outside(f"/var/lib/postgresql/{debian.new.number}/main").exists()
    # Some releases of pg_upgradecluster leave the old server stopped.
    debian.run("pg_ctlcluster", str(debian.old.number), "main", "restart")
    assert debian.psql("SELECT count(*) FROM items") == "100"


def config_file(rig: Rig) -> Mapping[str, str]:
    path = rig.root / "pg_hoist.conf"
    path.write_text(f"jobs = {JOBS}\nreport = '{rig.upgrade.report_file}'\n")
    return {"PG_HOIST_CONFIG": str(path), "TMPDIR": str(rig.tmp)}


@pytest.mark.slow
def test_postgresql_setup(make_rig: MakeRig) -> None:
    """The later of two bin directories wins. Both servers get one port, and PGDATA is the new."""
    rig = make_rig(tool="wrap")
    old, new, home = rig.old, rig.new, make_dir(rig.root / "home")
    pgsetup_pgupgrade_options = [f"--old-bindir={rig.upgrade.wrap('-b')}",
                                 f"--new-bindir={rig.upgrade.wrap('-B')}", "--jobs=2", "--retain"]
    Command([*PRIVATE_UMASK, new.major.program("pg_upgrade"), f"--old-bindir={old.major.bindir}",
             f"--new-bindir={new.major.bindir}", f"--old-datadir={old.data}",
             f"--new-datadir={new.data}", "--link", f"--old-port={PORT}", f"--new-port={PORT}",
             f"--username={SUPERUSER}", *pgsetup_pgupgrade_options],
            home, {"PGDATA": str(new.data), "PGPORT": str(PORT), **config_file(rig)}).run()
    assert_accelerated_without_report(rig)
    rig.assert_nothing_left()
    assert_rows(new)


@pytest.mark.slow
def test_cloudnativepg(make_rig: MakeRig) -> None:
    """It gives no -B and no -j, works in the new data directory, and then deletes the old one."""
    rig = make_rig()
    old, new = rig.old, rig.new
    pg_upgrade = link_as_pg_upgrade(rig.store, rig.root / "image") / "pg_upgrade"
    before = set(os.listdir(new.data))
    Command([*PRIVATE_UMASK, pg_upgrade, "--link", "--username", SUPERUSER,
             "--old-bindir", old.major.bindir, "--old-datadir", old.data,
             "--new-datadir", new.data], new.data,
            {"PATH": f"{os.defpath}:{new.major.bindir}", "PGDATA": str(old.data),
             "PGHOST": str(make_dir(rig.root / "run")), "PGPORT": str(PORT),
             **config_file(rig)}).run()
    assert_accelerated(rig.upgrade.report())
    assert set(os.listdir(new.data)) - before == {"delete_old_cluster.sh", "postmaster.opts",
                                                  "pg_hoist.record"}
    rig.assert_nothing_left()
    discard(old.data)
    assert_rows(new)


@pytest.mark.slow
def test_spilo(make_rig: MakeRig) -> None:
    """It checks the live server without naming its port, and quotes values inside -O."""
    rig = make_rig()
    old, new = rig.old, rig.new
    bindir = divert(rig.store, new.major.bindir, rig.root / "bin")
    archive = make_dir(rig.root / "archive")
    configure(new, {"archive_mode": "on", "archive_command": f"cp %p {quote(archive)}"})

    def pg_upgrade(*check: str) -> None:
        folder = make_dir(old.root / "data_upgrade")
        Command([bindir / "pg_upgrade", "-k", "-j", "2", "-b", old.major.bindir, "-B", bindir,
                 "-d", old.data, "-D", new.data, "-O", "-c timescaledb.restoring='on'",
                 "-O", "-c archive_mode='off'", "-U", SUPERUSER, *check],
                folder, config_file(rig)).run()
        shutil.rmtree(folder)

    with old.running():
        pid = old.postmaster_pid()
        pg_upgrade("--check")
        assert old.postmaster_pid() == pid
    pg_upgrade()
    assert_accelerated(rig.upgrade.report(), jobs=2)
    assert list(archive.iterdir()) == []
    rig.assert_nothing_left()
    assert_rows(new)


@pytest.mark.parametrize("slot", [slow("path"), slow("wrap")])
def test_docker_postgres_upgrade(make_rig: MakeRig, slot: str) -> None:
    """The entry point ends by becoming the first pg_upgrade in PATH, which is then PID 1."""
    rig = make_rig()
    old, new = rig.old, rig.new
    folders = [*map(Path, os.defpath.split(os.pathsep)), new.major.bindir]
    old_bin, new_bin, args = old.major.bindir, new.major.bindir, ["--link"]
    if slot == "path":
        folders.insert(0, link_as_pg_upgrade(rig.store, rig.root / "local"))
    else:
        old_bin, new_bin, args = rig.upgrade.wrap("-b"), rig.upgrade.wrap("-B"), ["--link", "-r"]
    variables = {"PGBINOLD": old_bin, "PGBINNEW": new_bin, "PGDATAOLD": old.data,
                 "PGDATANEW": new.data, "PGDATA": new.data, "PGUSER": SUPERUSER,
                 "PATH": search_path(*folders), **config_file(rig)}
    Command([*unshare(rig.root, "--pid", "--fork", "--kill-child", "--mount-proc"),
             "pg_upgrade", *args], rig.root,
            {name: str(value) for name, value in variables.items()}).run()
    if slot == "path":
        assert_accelerated(rig.upgrade.report())
    else:
        assert_accelerated_without_report(rig)
    assert_rows(new)


def test_a_script_in_the_place_of_pg_upgrade(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--check"])
    rig.bin.before("pg_upgrade", f'exec "{rig.upgrade.pg_hoist}" upgrade "$@"')
    assert "has called pg_hoist again" in rig.run(check=False).output
    (rig.bin.folder / "pg_upgrade.real").symlink_to(rig.new.major.program("pg_upgrade"))
    assert "Clusters are compatible" in rig.run().output


def test_version_under_the_name_pg_upgrade(make_rig: MakeRig) -> None:
    rig = make_rig()
    real, ours = (Command([folder / "pg_upgrade", "--version"], rig.root).run().stdout
                  for folder in (rig.new.major.bindir, rig.upgrade.wrap("-B")))
    assert ours == real


@pytest.mark.slow
def test_cutover_through_pg_ctlcluster(debian: Diverting) -> None:
    """The first attempt fails at the start, and so needs all three commands."""
    old, new = (f"{major.number} main" for major in (debian.old, debian.new))
    create = (f"pg_createcluster --no-status -p {PORT + 1} -o ssl=off --locale=C -e UTF8 {new} --"
              f" --data-checksums && pg_conftool {new} set port {PORT}")
    debian.start_old()

    def cutover(start: str) -> "subprocess.CompletedProcess[str]":
        debian.run("sh", "-c", create)
        return debian.run(
            "runuser", "-u", SUPERUSER, "--", "env", "-C", "/tmp", "pg_hoist", "cutover", "--link",
            "-b", debian.bindir(debian.old), "-B", debian.bindir(debian.new),
            "-d", f"{debian.CONFIGURATION}/{debian.old.number}/main",
            "-D", f"{debian.CONFIGURATION}/{debian.new.number}/main",
            "--stop-command", f"pg_ctlcluster {old} stop", "--start-command", start,
            "--restart-old-command", f"pg_ctlcluster {old} start", check=False)

    version = "SELECT current_setting('server_version_num')::int / 10000, count(*) FROM items"
    assert "in service again" in cutover("false").stdout
    assert debian.psql(version) == f"{debian.old.number}|100"
    discard(debian.outside(f"{debian.CONFIGURATION}/{debian.new.number}"))
    assert cutover(f"pg_ctlcluster {new} start").returncode == 0
    assert debian.psql(version) == f"{debian.new.number}|100"
