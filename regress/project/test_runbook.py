"""The commands of the tutorial and the runbook work as written, and quoted messages are real."""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, SUPERUSER, Cluster
from harness.majors import Major
from harness.process import CHECKOUT, Command, HarnessError, copy_tree, hand_over
from harness.store import Store
from rig import SAMPLE, configure, wait_until
from runbook import BLOCKS, NOT_RUN, PATRONI, SLOT, TUTORIAL, TUTORIAL_OUTPUT, Host

CUT_OVER = ["Prepare", "Cut over"]
GO_BACK = ["Rolling back", "Go back to the old cluster"]
OTHERS = ["Variables", "Upgrade the standbys", "Clean up", "Promote an old standby",
          "Promote an old standby/2", "Rebuild a standby"]


class Site:
    """A primary and a standby of the old version, running and in step."""

    def __init__(self, store: Store, root: Path) -> None:
        self.old, self.new = majors.default_pair()
        if self.old.number < 12:
            raise majors.MissingMajor("standby.signal needs PostgreSQL 12 or later")
        self.primary, self.standby = (Host(store, root / name, self.old, self.new)
                                      for name in ("primary", "standby"))
        self.standby.variables["PRIMARY"] = f"host={self.primary.root} port={PORT} user={SUPERUSER}"
        for host in (self.primary, self.standby):
            copy_tree(store.old(SAMPLE, self.old).data, host.old.data)
            configure(host.old, {"listen_addresses": "", "fsync": "off",
                                 "unix_socket_directories": host.root})
        configure(self.standby.old, {"primary_conninfo": self.standby.variables["PRIMARY"],
                                     "primary_slot_name": SLOT})
        (self.standby.old.data / "standby.signal").touch()
        hand_over(self.standby.old.data / "standby.signal")
        self.start(self.primary.old)
        self.primary.client.psql(f"SELECT pg_create_physical_replication_slot('{SLOT}', true)")
        self.start(self.standby.old)
        self.assert_replicating(self.old, 101)

    def start(self, cluster: Cluster, *options: str) -> None:
        cluster.command("pg_ctl", "start", "-D", cluster.data, "-l", cluster.log, *options).run()

    def assert_replicating(self, major: Major, rows: int) -> None:
        """Adds a row, which makes `rows`."""
        self.primary.client.psql("INSERT INTO items (label) VALUES ('more')", "app")
        wait_until(lambda: self.standby.rows() == rows, f"{rows} rows on the standby")
        for host, recovering in ((self.primary, "f"), (self.standby, "t")):
            assert host.client.psql("SELECT current_setting('server_version_num')::int / 10000,"
                                    " pg_is_in_recovery()") == f"{major.number}|{recovering}"


@pytest.fixture
def site(store: Store, workdir: Path) -> Site:
    return Site(store, workdir)


def test_every_block_is_run_or_marked() -> None:
    marked = {name for name, text in BLOCKS.items() if text.startswith(NOT_RUN)}
    assert set(BLOCKS) - marked == {*CUT_OVER, *GO_BACK, *OTHERS, *PATRONI}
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
    run("Prepare and rehearse", "new cluster", "expected outage", "is prepared")
    run("Cut over", "outage", "health:", "to do:")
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
    hand_over(Path(shutil.copy(site.primary.work / "kit", site.standby.work)))
    site.standby.run("Upgrade the standbys")
    site.assert_replicating(site.new, 102)
    with pytest.raises(HarnessError, match="no safe way back"):
        site.primary.run(*GO_BACK)
    site.primary.run("Clean up")
    assert not site.primary.old.data.exists()
    site.assert_replicating(site.new, 103)


@pytest.mark.slow
def test_going_back_and_a_second_attempt(site: Site) -> None:
    site.primary.old.stop()
    site.primary.shell("pg_hoist upgrade --initdb --link")
    assert "Way back:     open" in site.primary.run(*GO_BACK)
    site.assert_replicating(site.old, 102)

    site.standby.old.stop()
    site.primary.run(*CUT_OVER)
    site.standby.run("Rebuild a standby")
    site.start(site.standby.new, "-o", f"-k {site.standby.root}")
    site.assert_replicating(site.new, 103)


@pytest.mark.slow
def test_going_back_to_an_old_standby(site: Site) -> None:
    site.primary.run("Cut over")
    site.primary.client.psql("DELETE FROM items", "app")
    site.primary.run("Promote an old standby")
    site.standby.run("Promote an old standby/2")
    site.standby.client.psql("INSERT INTO items (label) VALUES ('more')", "app")
    assert site.standby.rows() == 102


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
