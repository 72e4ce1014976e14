"""The commands of the tutorial and the runbook work as written, and quoted messages are real."""

import json
import re
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, SUPERUSER, Cluster
from harness.majors import Major
from harness.process import CHECKOUT, Command, HarnessError, copy_tree, hand_over
from harness.store import Store
from rig import SAMPLE, configure, wait_until
from runbook import BLOCKS, NOT_RUN, PATRONI, TUTORIAL, TUTORIAL_OUTPUT, Host

CUT_OVER = ["Prepare", "Cut over"]
GO_BACK = "Rolling back"
DETACH, STOP, PROMOTE, SUBSCRIBE = (f"Going back to a kept standby{number}"
                                    for number in ("", "/2", "/3", "/4"))
OTHERS = ["Variables", "Clean up", GO_BACK, DETACH, STOP, PROMOTE, SUBSCRIBE, "Rebuild a standby",
          "Upgrade the standbys"]


def address(host: Host) -> str:
    return f"host={host.root} port={PORT} user={SUPERUSER}"


class Site:
    """A primary and two standbys of the old version, running and in step."""

    def __init__(self, store: Store, root: Path) -> None:
        self.store, self.root = store, root
        self.old, self.new = majors.default_pair()
        if self.old.number < 12:
            raise majors.MissingMajor("standby.signal needs PostgreSQL 12 or later")
        self.primary, self.standby, self.kept = map(self.host, ("db1", "db2", "db3"))
        self.primary.variables["STANDBY"] = self.standby.standby_command()
        self.start(self.primary.old)
        for host in (self.standby, self.kept):
            name = host.root.name
            host.variables.update(PRIMARY=address(self.primary), SLOT=name)
            configure(host.old, {
                "primary_conninfo": f"{address(self.primary)} application_name={name}",
                "primary_slot_name": name, "wal_retrieve_retry_interval": "100ms"})
            (host.old.data / "standby.signal").touch()
            hand_over(host.old.data / "standby.signal")
            self.primary.client.psql(f"SELECT pg_create_physical_replication_slot('{name}', true)")
            self.start(host.old)
        self.assert_replicating(self.old, 101, self.standby, self.kept)

    def host(self, name: str) -> Host:
        host = Host(self.store, self.root / name, self.old, self.new)
        copy_tree(self.store.old(SAMPLE, self.old).data, host.old.data)
        configure(host.old, {"listen_addresses": "", "fsync": "off", "wal_level": "logical",
                             "unix_socket_directories": host.root})
        return host

    def start(self, cluster: Cluster, *options: str) -> None:
        cluster.command("pg_ctl", "start", "-D", cluster.data, "-l", cluster.log, *options).run()

    def assert_replicating(self, major: Major, rows: int, *standbys: Host) -> None:
        """Adds a row, which makes `rows`."""
        self.primary.client.psql("INSERT INTO items (label) VALUES ('more')", "app")
        wait_until(lambda: all(host.rows() == rows for host in standbys), f"{rows} rows")
        for host in (self.primary, *standbys):
            assert host.client.psql(
                "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery()"
            ) == f"{major.number}|{'f' if host is self.primary else 't'}"


@pytest.fixture
def site(store: Store, workdir: Path) -> Site:
    return Site(store, workdir)


def test_every_block_is_run_or_marked() -> None:
    marked = {name for name, text in BLOCKS.items() if text.startswith(NOT_RUN)}
    assert set(BLOCKS) - marked == {*CUT_OVER, *OTHERS, *PATRONI}
    for name in marked:
        assert "systemctl" in BLOCKS[name], f"{name} could be run"
        Command(["sh", "-n"], Path("/")).run(BLOCKS[name])


def without_particulars(output: str) -> list[str]:
    """Its lines, without the paths and numbers that differ from run to run."""
    return re.sub(r'"/[^"]*"|\d+(\.\d+)?', "…", output).splitlines()


def test_the_tutorial(store: Store, workdir: Path) -> None:
    host = Host(store, workdir, *majors.default_pair())
    copy_tree(store.old(SAMPLE, majors.default_pair()[0]).data, host.old.data)
    configure(host.old, {"listen_addresses": "", "fsync": "off",
                         "unix_socket_directories": host.root})
    host.old.command("pg_ctl", "start", "-D", host.old.data, "-l", host.old.log).run()
    variables = "Say where the clusters are"
    assert set(re.findall(r"\b([A-Z]+)=", TUTORIAL[variables])) <= set(host.variables)
    not_run = set(TUTORIAL) - {variables}

    def run(block: str, *shown: str) -> str:
        """The lines that the tutorial shows with any of these texts must be printed."""
        not_run.discard(block)
        output = host.shell("exec 2>&1\n" + TUTORIAL[block], TUTORIAL[variables])
        for text in shown:
            lines = [line for line in without_particulars(TUTORIAL_OUTPUT[block]) if text in line]
            assert lines and set(lines) <= set(without_particulars(output))
        return output

    run(f"{variables}/2")
    host.old.stop()
    assert "Way back:     open" in run("The cutover was killed")
    assert "server started" in run("The cutover was killed/2")
    run("Prepare and rehearse", "new cluster", "expected outage", "will be stopped", "way back",
        "is prepared")
    run("Cut over", "(… s)", "outage", "health:", "to do:")
    run("Check the result", ":")
    with pytest.raises(HarnessError, match="no safe way back"):
        run("The cutover was killed/2")
    run("Clean up")
    assert not host.old.data.exists() and host.rows() == 100
    assert not_run == {"Install"} and TUTORIAL["Install"].startswith(NOT_RUN)


def test_the_way_forward(site: Site) -> None:
    site.primary.run(*CUT_OVER)
    report = json.loads((site.primary.work / "cutover.json").read_text())
    assert {database["path"] for database in report["databases"]} == {"stage"}
    site.assert_replicating(site.new, 102, site.standby)
    assert site.kept.rows() == 101
    assert f'"db3". It lacks the commits since the cutover. Read "{DETACH}"' in site.primary.shell(
        "pg_hoist status")
    with pytest.raises(HarnessError, match="no safe way back"):
        site.primary.run(GO_BACK)
    site.primary.run("Clean up")
    assert not site.primary.old.data.exists()
    site.assert_replicating(site.new, 103, site.standby)


@pytest.mark.slow
def test_going_back_and_a_second_attempt(site: Site) -> None:
    site.primary.old.stop()
    site.primary.shell("pg_hoist upgrade --initdb --link")
    assert "Way back:     open" in site.primary.run(GO_BACK)
    site.assert_replicating(site.old, 102, site.standby, site.kept)

    site.primary.run(*CUT_OVER)
    site.kept.old.stop()
    site.kept.run("Rebuild a standby")
    site.start(site.kept.new, "-o", f"-k {site.kept.root}")
    site.assert_replicating(site.new, 103, site.standby, site.kept)


@pytest.mark.slow
def test_going_back_to_a_kept_standby(site: Site) -> None:
    subscriber = site.host("subscriber")
    subscriber.variables["KEPT"] = address(site.kept)
    site.start(subscriber.old)
    subscriber.client.psql("DROP TABLE hook", "app")  # Its foreign key forbids TRUNCATE.
    site.primary.client.psql("CREATE PUBLICATION news FOR TABLE items", "app")
    subscriber.shell(BLOCKS[SUBSCRIBE].replace("$KEPT", address(site.primary)))
    wait_until(lambda: subscriber.client.psql("SELECT srsubstate FROM pg_subscription_rel", "app")
               == "r", "the first copy")
    site.primary.run("Cut over")
    site.primary.client.psql("DELETE FROM items", "app")
    wait_until(lambda: subscriber.rows() == 0, "the new server's change")

    subscriber.run(DETACH)
    site.primary.run(STOP)
    site.standby.run(STOP)
    site.kept.run(PROMOTE)
    subscriber.run(SUBSCRIBE)
    wait_until(lambda: subscriber.rows() == 101, "the second copy")
    site.kept.client.psql("INSERT INTO items (label) VALUES ('more')", "app")
    wait_until(lambda: subscriber.rows() == 102, "the promoted server's row")


def source_messages() -> str:
    """Every string of the program on a line, with … for each conversion."""
    found = []
    for path in (CHECKOUT / "src").rglob("*.c"):
        text = re.sub(r'"\s*PRI\w+', 'd"', path.read_text())
        text = re.sub(r'(?<!\\)"\s+"', "", text)
        found += re.findall(r'"((?:[^"\\\n]|\\.)*)"', text)
        found += [f'could not {verb} "%s"'
                  for verb in re.findall(r'error_file\([^,]+,\s*"([^"]+)"', text)]
    return re.sub(r"%[-.*\d]*[lz]*[sduf]", "…", "\n".join(found).replace('\\"', '"'))


def test_quoted_messages_exist() -> None:
    page = (CHECKOUT / "docs" / "troubleshooting.md").read_text()
    cells = re.findall(r"^\| (?!Message )(.*?) \|", page, re.M)
    assert len(cells) > 40 and all(cell.startswith("`") for cell in cells)
    messages = source_messages()
    assert [quoted for cell in cells for quoted in re.findall("`(.*?)`", cell)
            if quoted not in messages] == []
