"""--cluster, and other cutovers of clusters whose configuration lies outside their data."""

import subprocess
from pathlib import Path

import pytest

from debian import Debian
from harness.cluster import PORT, SUPERUSER
from harness.store import Store

Result = subprocess.CompletedProcess[str]

RULE = "host app reporter 192.0.2.0/24 scram-sha-256"
AS_OWNER = ("runuser", "-u", SUPERUSER, "--")
QUICK = ("--link", "--no-rehearsal")


class Site(Debian):
    """A running cluster whose configuration somebody has worked on."""

    def __init__(self, store: Store, root: Path) -> None:
        super().__init__(store, root)
        self.source, self.target = (f"{major.number}/main" for major in (self.old, self.new))
        self.run("pg_conftool", str(self.old.number), "main", "set", "work_mem", "7MB")
        self.run(*AS_OWNER, "sh", "-ec",
                 f"cd {self.CONFIGURATION}/{self.source}; echo '{RULE}' >>pg_hba.conf;"
                 "echo 'lock_timeout = 77s' >conf.d/site.conf")
        self.start_old()

    def hoist(self, command: str, *args: str, check: bool = True) -> Result:
        return self.run("pg_hoist", command, "--cluster", self.source, *args, check=check)

    def programs(self) -> list[str]:
        return ["-b", self.bindir(self.old), "-B", self.bindir(self.new)]

    def file(self, cluster: str, name: str) -> Path:
        return self.outside(f"{self.CONFIGURATION}/{cluster}/{name}")

    def clusters(self) -> dict[str, tuple[int, str, str]]:
        """Each one's port, state and start.conf."""
        found = {}
        for line in self.run("pg_lsclusters", "--no-header").stdout.splitlines():
            version, name, port, state = line.split()[:4]
            lines = self.file(f"{version}/{name}", "start.conf").read_text().splitlines()
            [start] = [each for each in lines if each and not each.startswith("#")]
            found[f"{version}/{name}"] = (int(port), state, start)
        return found

    def create_target(self) -> None:
        """As installing the new version's package does."""
        self.run("pg_createcluster", "--no-status", "-o", "ssl=off", "--locale=C", "-e", "UTF8",
                 *self.target.split("/"), "--", "--data-checksums")

    def assert_old_serves(self) -> None:
        clusters = self.clusters()
        assert clusters[self.source] == (PORT, "online", "auto")
        assert self.target not in clusters or clusters[self.target][1:] == ("down", "manual")
        assert f") {self.old.number}." in self.run("pg_dump", "--version").stdout
        assert self.psql("SELECT count(*) FROM items") == "100"

    def assert_configured(self, directory: str) -> None:
        self.assert_upgraded()
        assert self.psql("SELECT setting, sourcefile FROM pg_settings"
                         " WHERE name IN ('lock_timeout', 'work_mem') ORDER BY name").split() == [
            f"77000|{directory}/conf.d/site.conf", f"7168|{directory}/postgresql.conf"]
        assert self.psql("SHOW hba_file") == f"{directory}/pg_hba.conf"
        assert RULE in self.outside(f"{directory}/pg_hba.conf").read_text()
        data = self.outside(self.psql("SHOW data_directory"))
        assert [path.name for path in data.glob("*.conf")] == ["postgresql.auto.conf"]

    def assert_moved(self) -> None:
        clusters = self.clusters()
        assert clusters[self.target] == (PORT, "online", "auto")
        assert clusters[self.source][0] != PORT and clusters[self.source][1:] == ("down", "manual")
        self.assert_configured(f"{self.CONFIGURATION}/{self.target}")
        assert self.psql("SHOW cluster_name") == self.target


@pytest.fixture
def site(store: Store, workdir: Path) -> Site:
    return Site(store, workdir)


def test_one_command(site: Site) -> None:
    site.hoist("cutover", "--link", "--check")
    site.assert_old_serves()
    output = site.hoist("cutover", "--link").stdout
    assert len(output.splitlines()) <= 30 and "warning" not in output
    assert f"pg_dropcluster {site.old.number} main" in output
    site.assert_moved()
    assert "Live cluster: new" in site.hoist("status").stdout
    [sentence] = site.hoist("cutover", "--link", check=False).stdout.splitlines()
    assert "already" in sentence
    site.run("pg_dropcluster", str(site.old.number), "main")
    site.run("pg_ctlcluster", str(site.new.number), "main", "restart")
    site.assert_upgraded()


@pytest.mark.slow
def test_as_the_owner(site: Site) -> None:
    site.run(*AS_OWNER, "pg_hoist", "cutover", "--cluster", site.source, *QUICK)
    site.assert_moved()


@pytest.mark.slow
def test_a_failed_start_goes_back(site: Site) -> None:
    before = site.file(site.source, "start.conf").read_text()
    result = site.hoist("cutover", "--link", "--start-command", "false", check=False)
    assert result.returncode != 0 and "in service again" in result.stdout
    site.assert_old_serves()
    assert site.file(site.source, "start.conf").read_text() == before
    assert "Live cluster: old" in site.hoist("status").stdout
    site.hoist("cutover", "--link")
    site.assert_moved()


@pytest.mark.slow
def test_rollback(site: Site) -> None:
    """The start command kills the cutover, when start.conf has been handed over."""
    site.hoist("cutover", *QUICK, "--start-command", "kill -KILL $PPID", check=False)
    assert site.clusters()[site.source][1:] == ("down", "manual")
    assert "Way back:     open" in site.hoist("status").stdout
    assert f"pg_ctlcluster {site.old.number} main start" in site.hoist("rollback").stdout
    site.start_old()
    site.assert_old_serves()
    site.hoist("cutover", *QUICK)
    site.assert_moved()
    assert site.hoist("rollback", check=False).returncode == 1
    site.assert_moved()


@pytest.mark.slow
def test_standby(site: Site) -> None:
    old, new = (f"{major.number}/copy" for major in (site.old, site.new))
    data = f"/var/lib/postgresql/{old}"
    site.run("pg_createcluster", "--no-status", "-o", "ssl=off", "-o", "work_mem=9MB",
             *old.split("/"))
    site.run(*AS_OWNER, "sh", "-ec",
             f"rm -r {data}; {site.bindir(site.old)}/pg_basebackup -h /run/postgresql -p {PORT}"
             f" -c fast -R -D {data}")
    site.run("pg_ctlcluster", *old.split("/"), "start")
    port = site.clusters()[old][0]
    args = (*QUICK, "--standby-command", f"pg_hoist standby --cluster {old} --restart --kit -")
    args += ("--standby-kit", "/var/lib/postgresql/kit")
    site.hoist("cutover", *args, "--check")
    assert site.clusters()[old] == (port, "online,recovery", "auto")
    assert "1 standby follows" in site.hoist("cutover", *args).stdout
    site.assert_moved()
    site.run("pg_ctlcluster", *new.split("/"), "stop")
    site.run("pg_hoist", "standby", "--cluster", old, "--restart", "--kit",
             "/var/lib/postgresql/kit")
    clusters = site.clusters()
    assert clusters[new] == (port, "online,recovery", "auto")
    assert clusters[old][1].startswith("down") and clusters[old][2] == "manual"
    assert len({each[0] for each in clusters.values()}) == 4
    assert site.run(*AS_OWNER, f"{site.bindir(site.new)}/psql", "-h", "/run/postgresql",
                    "-p", str(port), "-XAtc",
                    "SELECT count(*), current_setting('work_mem') FROM items",
                    "app").stdout == "100|9MB\n"


@pytest.mark.slow
def test_an_unused_cluster_is_taken(site: Site) -> None:
    """The package has also started it."""
    site.create_target()
    for action in ("start", "stop"):
        site.run("pg_ctlcluster", *site.target.split("/"), action)
    site.hoist("cutover", *QUICK)
    site.assert_moved()


@pytest.mark.slow
@pytest.mark.parametrize("created_again", [False, True])
def test_the_prepared_cluster_is_dropped(site: Site, created_again: bool) -> None:
    site.hoist("cutover", *QUICK, "--check")
    site.run("pg_dropcluster", *site.target.split("/"))
    if created_again:
        site.create_target()
    assert "warning" not in site.hoist("cutover", *QUICK).stdout
    site.assert_moved()


@pytest.mark.slow
def test_a_private_umask(site: Site) -> None:
    site.run("sh", "-c", 'umask 077 && exec "$@"', "sh",
             "pg_hoist", "cutover", "--cluster", site.source, *QUICK)
    listed = site.run("runuser", "-u", "nobody", "--", "pg_lsclusters", "--no-header").stdout
    assert listed.splitlines()[1].split()[:4] == [*site.target.split("/"), str(PORT), "online"]


@pytest.mark.slow
def test_a_port_that_alter_system_has_set(site: Site) -> None:
    site.psql(f"ALTER SYSTEM SET port = {PORT}")
    assert "may still have the new one's port" in site.hoist("cutover", *QUICK).stdout
    site.assert_upgraded()


@pytest.mark.slow
def test_a_cluster_in_use_is_left_alone(site: Site) -> None:
    site.create_target()
    site.run("pg_ctlcluster", *site.target.split("/"), "start")
    before = site.clusters()
    result = site.hoist("cutover", *QUICK, check=False)
    assert result.returncode == 1 and "exists already, and is running" in result.stdout
    assert site.clusters() == before

    site.run(*AS_OWNER, f"{site.bindir(site.new)}/createdb", "-h", "/run/postgresql",
             "-p", str(before[site.target][0]), "precious")
    site.run("pg_ctlcluster", *site.target.split("/"), "stop")
    before = site.clusters()
    result = site.hoist("cutover", *QUICK, check=False)
    assert result.returncode == 1 and "has been used" in result.stdout
    assert "pg_renamecluster" in result.stdout
    assert site.clusters() == before

    site.run("pg_renamecluster", *site.target.split("/"), "other")
    site.hoist("cutover", *QUICK)
    site.assert_moved()


@pytest.mark.slow
def test_mistakes(site: Site) -> None:
    old = site.old.number
    for args, message in [
            *(([value], "invalid value") for value in
              ("", "main", f"{old}", f"{old}/", f"{old}-main", f"{old} main", f"{old}/main/")),
            ([f"{old}/mian"], "there is no cluster"),
            ([site.target], "there is no cluster"),
            ([site.source, "-d", "/tmp"], "cannot be used with"),
            ([site.source, "-B", "/usr/bin"], "bin directory of an installed version"),
            ([site.source, "-B", site.bindir(site.old)], "cannot be upgraded to"),
            ([site.source, "-D", "/var/lib/postgresql"], "is not empty"),
            ([site.source, "-D", f"/var/lib/postgresql/{site.source}"], "cannot be in"),
            ([site.source, "-D", f"{site.CONFIGURATION}/{site.target}"], "cannot be in"),
            ([site.source, "-D", f"/var/lib/postgresql/{site.source}/new"], "cannot be in")]:
        result = site.run("pg_hoist", "cutover", "--link", "--cluster", *args, check=False)
        assert result.returncode == 1 and message in result.stdout, args
        assert list(site.clusters()) == [site.source], args
    result = site.run("runuser", "-u", "nobody", "--", "pg_hoist", "cutover",
                      "--cluster", site.source, check=False)
    assert result.returncode == 1 and "only by root and by" in result.stdout
    assert "Live cluster: old" in site.hoist("status").stdout
    site.hoist("rollback", check=False)
    site.assert_old_serves()


@pytest.mark.slow
def test_the_data_directory_is_named(site: Site) -> None:
    """-d is then not where the configuration is."""
    site.run(*AS_OWNER, "env", "-C", "/tmp", "pg_hoist", "cutover", *QUICK, *site.programs(),
             "-d", f"/var/lib/postgresql/{site.source}", "-D", "/var/lib/postgresql/new")
    site.assert_upgraded()
    assert site.psql("SELECT current_setting('work_mem'), current_setting('lock_timeout'),"
                     " current_setting('hba_file')") == (
        "7MB|77s|/var/lib/postgresql/new/pg_hba.conf")


@pytest.mark.slow
def test_a_directory_with_only_configuration(site: Site) -> None:
    directory = "/var/lib/postgresql/settings"
    site.run(*AS_OWNER, "sh", "-ec",
             f"mkdir {directory}; echo \"data_directory = '/var/lib/postgresql/new'\""
             f" >{directory}/postgresql.conf")
    site.run(*AS_OWNER, "env", "-C", "/tmp", "pg_hoist", "cutover", "--link", *site.programs(),
             "-d", f"{site.CONFIGURATION}/{site.source}", "-D", directory)
    site.assert_configured(directory)
