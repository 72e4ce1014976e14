"""The blocks of the runbook and the tutorial, and hosts on which to run them."""

import os
import re
import shlex
from collections import Counter
from pathlib import Path

from harness.cluster import PORT, SUPERUSER, Cluster
from harness.majors import Major
from harness.process import CHECKOUT, Command, make_dir
from harness.store import Store

NOT_RUN = "# NOT RUN by the tests"
PATRONI = ["Patroni", "Patroni/3", "Start Patroni again"]


def _read_blocks(page: str, language: str) -> dict[str, str]:
    """By heading. The second block of that language under one is "heading/2"."""
    blocks = {}
    seen: Counter[str] = Counter()
    heading = ""
    for match in re.finditer(r"^#+ (?:\d\. )?([^\n]+)$|^ *```([^\n]*)\n(.*?)^ *```$",
                             (CHECKOUT / "docs" / page).read_text(), re.M | re.S):
        if match[1]:
            heading = match[1]
        elif match[2] == language:
            seen[heading] += 1
            blocks[heading if seen[heading] == 1 else f"{heading}/{seen[heading]}"] = match[3]
    return blocks


BLOCKS = _read_blocks("runbook.md", "sh") | _read_blocks("patroni.md", "sh")
TUTORIAL = _read_blocks("tutorial.md", "sh")
TUTORIAL_OUTPUT = _read_blocks("tutorial.md", "text")


class Host:
    """`client` only connects: it reaches whichever server runs here."""

    def __init__(self, store: Store, root: Path, old: Major, new: Major) -> None:
        self.root, self.work = root, make_dir(root / "work")
        self.old, self.new = (Cluster.at(major, make_dir(root / name))
                              for major, name in ((old, "old"), (new, "new")))
        self.client = Cluster.at(new, root)
        self.environment = {"PATH": f"{store.pg_hoist().parent}{os.pathsep}{os.environ['PATH']}",
                            "TMPDIR": str(root)}
        self.variables: dict[str, object] = {
            "PGBINOLD": old.bindir, "PGBINNEW": new.bindir, "PGDATAOLD": self.old.data,
            "PGDATANEW": self.new.data, "PGHOST": root, "PGPORT": PORT, "PGUSER": SUPERUSER,
            "WORK": self.work, "KEEP": "db3", "STANDBY": "false"}
        assert set(self.variables) == set(re.findall(r"\b([A-Z]+)=", BLOCKS["Variables"]))

    def shell(self, script: str, preamble: str = BLOCKS["Variables"]) -> str:
        """No -e: the operator's shell has none. This host's values replace the preamble's."""
        own = "".join(f"{key}={shlex.quote(str(value))}\n" for key, value in self.variables.items())
        result = Command(["timeout", "120", "sh", "-uc", preamble + own + script],
                         self.root, self.environment).run()
        print(f"--- on the {self.root.name}\n{script}{result.stdout}{result.stderr}")
        return result.stdout

    def standby_command(self) -> str:
        """The runbook's own for this host, which is reached without ssh."""
        remote = 'ssh $PG_HOIST_STANDBY_HOST '
        command = self.shell(BLOCKS["Variables"][BLOCKS["Variables"].index("STANDBY="):]
                             + 'printf %s "$STANDBY"')
        assert command.startswith(remote)
        return command.removeprefix(remote)

    def run(self, *blocks: str) -> str:
        return "".join(self.shell(BLOCKS[block]) for block in blocks)

    def rows(self) -> int:
        return int(self.client.psql("SELECT count(*) FROM items", "app"))
