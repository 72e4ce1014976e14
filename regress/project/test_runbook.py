"""The runbook's commands work as written, and the troubleshooting page quotes real messages."""

import json
import os
import re
import shlex
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT, SUPERUSER, Cluster, Settings
from harness.majors import Major
from harness.process import CHECKOUT, Command, HarnessError, copy_tree, hand_over, make_dir
from harness.store import Store
from rig import SAMPLE, needs_major, wait_until

NOT_RUN = "# NOT RUN by the tests: "
SLOT = "standby"


def read_blocks() -> dict[str, str]:
    """By heading. The second block under one is "heading/2"."""
    blocks = {}
    seen: Counter[str] = Counter()
    heading = ""
    for match in re.finditer(r"^#+ (?:\d\. )?([^\n]+)$|^ *```[^\n]*\n(.*?)^ *```$",
                             (CHECKOUT / "docs" / "runbook.md").read_text(), re.M | re.S):
        if match[1]:
            heading = match[1]
        else:
            seen[heading] += 1
            blocks[heading if seen[heading] == 1 else f"{heading}/{seen[heading]}"] = match[2]
    return blocks


BLOCKS = read_blocks()

# Each step is a host and a block.
Steps = list[tuple[str, str]]
STOP: Steps = [("primary", "Rehearse"), ("primary", "Create the new cluster"), ("primary", "Check"),
               ("primary", "Stop"), ("standby", "Stop/2")]
UPGRADE: Steps = [("primary", "Upgrade")]
RSYNC: Steps = [("primary", "Upgrade the standbys")]
START: Steps = [("primary", "Start"), ("standby", "Start/2")]
FINISH: Steps = [("primary", "Analyze"), ("primary", "Clean up")]
UNLINK: Steps = [("primary", "Undo the link")]
RESUME: Steps = [("primary", "Start the old cluster"), ("standby", "Start the old cluster")]
REBUILD: Steps = [RESUME[0], ("standby", "Rebuild a standby")]
PROMOTE: Steps = [("primary", "Promote the spare"), ("standby", "Promote the spare/2")]


@dataclass
class Host:
    """`client` only connects: it reaches whichever server runs here."""

    client: Cluster
    variables: dict[str, str]

    def path(self, variable: str) -> Path:
        return Path(self.variables[variable])

    def configure(self, folder: Path, settings: Settings) -> None:
        chosen = {"listen_addresses": "", "port": PORT, "fsync": "off",
                  "unix_socket_directories": self.client.root, **settings}
        (folder / "postgresql.conf").write_text(
            "".join(f"{name} = '{value}'\n" for name, value in chosen.items()))
        hand_over(folder / "postgresql.conf")

    def rows(self) -> int:
        return int(self.client.psql("SELECT count(*) FROM items", "app"))


class Site:
    """A primary and a standby of the old version, running and in step."""

    def __init__(self, store: Store, root: Path) -> None:
        if not shutil.which("rsync"):
            pytest.skip("rsync is not installed")
        self.old, self.new = majors.default_pair()
        if self.old.number < 12:
            raise majors.MissingMajor("standby.signal needs PostgreSQL 12 or later")
        self.root = root
        self.search_path = f"{store.pg_hoist().parent}{os.pathsep}{os.environ['PATH']}"

        # The standby's paths are the primary's, under a root directory of its own.
        home, remote = root / "pg", make_dir(root / "remote")
        self.primary = self.host("primary", home, remote)
        self.standby = self.host("standby", remote / home.relative_to("/"), remote)
        following = {"primary_conninfo": self.standby.variables["PRIMARY"],
                     "primary_slot_name": SLOT}
        for host in (self.primary, self.standby):
            settings = following if host is self.standby else {}
            copy_tree(store.old(SAMPLE, self.old).data, host.path("OLD"))
            host.configure(host.path("OLD"), settings)
            host.configure(make_dir(host.path("CONF")), settings)
        (self.standby.path("OLD") / "standby.signal").touch()
        hand_over(self.standby.path("OLD") / "standby.signal")
        self.start(self.primary)
        self.primary.client.psql(f"SELECT pg_create_physical_replication_slot('{SLOT}', true)")
        self.start(self.standby)
        self.assert_replicating(self.old, 101)

    def host(self, name: str, home: Path, remote: Path) -> Host:
        """Both data directories are called main, as on Debian."""
        client = Cluster.at(self.new, make_dir(self.root / name))
        values = {"OLDBIN": self.old.bindir, "NEWBIN": self.new.bindir,
                  "OLD": make_dir(home / "old") / "main", "NEW": make_dir(home / "new") / "main",
                  "WORK": home / "work", "CONF": home / "conf", "JOBS": 2, "SLOT": SLOT,
                  "PRIMARY": f"host={self.root / 'primary'} port={PORT} user={SUPERUSER}",
                  "STANDBY": remote, "PGHOST": client.root, "PGPORT": PORT, "PGUSER": SUPERUSER,
                  "PGDATABASE": "postgres"}
        assert set(values) == set(re.findall(r"\b([A-Z]+)=", BLOCKS["Variables"]))
        return Host(client, {name: str(value) for name, value in values.items()})

    def start(self, host: Host) -> None:
        Command([self.old.program("pg_ctl"), "start", "-D", host.path("OLD"),
                 "-l", host.client.log], self.root).run()

    def run(self, steps: Steps) -> dict[str, str]:
        """Returns what each block printed. No -e: the operator's shell has none."""
        printed = {}
        for name, block in steps:
            host: Host = getattr(self, name)
            own = "".join(f"{key}={shlex.quote(value)}\n" for key, value in host.variables.items())
            script = BLOCKS["Variables"] + own + BLOCKS[block]
            result = Command(["timeout", "120", "sh", "-uc", script], host.client.root,
                             {"PATH": self.search_path, "TMPDIR": str(self.root)}).run()
            print(f"--- {block}, on the {name}\n{result.stdout}{result.stderr}")
            printed[block] = result.stdout
        return printed

    def stop(self) -> dict[str, str]:
        printed = self.run(STOP)
        assert printed["Stop"].splitlines()[-1].startswith("Latest checkpoint location")
        assert printed["Stop"].splitlines()[-1] == printed["Stop/2"].splitlines()[-1]
        return printed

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
    run = {block for _, block in [*STOP, *UPGRADE, *RSYNC, *START, *FINISH, *UNLINK, *RESUME,
                                  *REBUILD, *PROMOTE]}
    marked = {name for name, text in BLOCKS.items() if text.startswith(NOT_RUN)}
    assert set(BLOCKS) - marked == {"Variables", *run}
    for name in marked:
        assert re.search(r"\b(systemctl|patronictl|ssh)\b", BLOCKS[name]), f"{name} could be run"
        Command(["sh", "-n"], Path("/")).run(BLOCKS[name])


def test_the_way_forward(site: Site) -> None:
    needs_major(18, "--missing-stats-only")
    check = site.stop()["Check"]
    assert 'Database "app" would be adopted' in check and "streaming" in check
    site.run(UPGRADE + RSYNC)
    report = json.loads((site.primary.path("WORK") / "upgrade.json").read_text())
    assert {database["path"] for database in report["databases"]} == {"stage"}
    site.run(START)
    site.assert_replicating(site.new, 102)

    file = site.standby.client.psql("SELECT pg_relation_filepath('items')", "app")
    assert (site.standby.path("NEW") / file).samefile(site.standby.path("OLD") / file)
    with pytest.raises(HarnessError):
        site.run(UNLINK)
    assert not (site.primary.path("OLD") / "global" / "pg_control").exists()

    site.run(FINISH)
    assert not site.primary.path("OLD").exists()
    site.assert_replicating(site.new, 103)


@pytest.mark.slow
def test_rollback_after_rsync(site: Site) -> None:
    site.stop()
    site.run(UPGRADE + RSYNC + UNLINK + REBUILD)
    site.assert_replicating(site.old, 102)
    assert not site.primary.path("NEW").exists() and not site.standby.path("NEW").exists()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[], UPGRADE + UNLINK], ids=["stopped", "linked"])
def test_rollback_before_rsync(site: Site, steps: Steps) -> None:
    site.stop()
    site.run(steps + RESUME)
    site.assert_replicating(site.old, 102)


def test_rollback_after_a_failure_and_second_attempt(site: Site) -> None:
    site.stop()
    site.primary.configure(site.primary.path("NEW"), {"shared_preload_libraries": "absent"})
    with pytest.raises(HarnessError, match="The old cluster is intact"):
        site.run(UPGRADE)
    site.run(RESUME)
    site.assert_replicating(site.old, 102)

    site.primary.path("NEW").rename(site.root / "abandoned")
    site.stop()
    site.run(UPGRADE + RSYNC + START)
    site.assert_replicating(site.new, 103)


@pytest.mark.slow
def test_rollback_to_the_spare(site: Site) -> None:
    site.stop()
    site.run(UPGRADE + START[:1])
    site.primary.client.psql("DELETE FROM items", "app")
    site.run(PROMOTE)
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
