"""Debian's postgresql-common, with clusters of its own."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import SUPERUSER, Cluster
from harness.process import Word, copy_tree, make_dir, server_user
from harness.store import Store
from rig import SAMPLE


class Debian:
    """postgresql-common's own programs, run by root in namespaces that hide the machine's clusters.

    Each directory in which they write is one of the test's, and /etc is read-only.
    """

    OWN = ("/usr/lib/postgresql", "/usr/local/bin", "/var/lib/postgresql", "/var/log", "/run",
           "/tmp")
    CONFIGURATION = "/var/lib/postgresql/etc"

    def __init__(self, store: Store, root: Path) -> None:
        self.root = root
        self.old, self.new = majors.default_pair()
        if not shutil.which("pg_upgradecluster"):
            pytest.skip("postgresql-common is not installed")
        if not (user := server_user()) or user.pw_name != SUPERUSER:
            pytest.skip("needs root, and the user postgres")
        if self.old == self.new:
            raise majors.MissingMajor("pg_upgradecluster needs two majors")
        for folder in (*self.OWN, "/etc", "/run/postgresql", "/var/log/postgresql", "/run/dpkg",
                       self.CONFIGURATION):
            make_dir(self.outside(folder))
        shutil.copy(store.pg_hoist(), self.outside("/usr/local/bin"))

        mounts: list[list[Word]] = []
        for major in (self.old, self.new):
            prefix = make_dir(self.outside(f"/usr/lib/postgresql/{major.number}"))
            mounts.append(["--bind", "-o", "ro", major.bindir.parent, prefix])
        copy_tree(self.new.bindir, root / "bin")
        mounts.append(["--bind", root / "bin", self.outside(self.bindir(self.new))])
        mounts.append(["-t", "overlay", "-o", f"lowerdir={root}/etc:/etc", "overlay", "/etc"])
        mounts += [["--rbind", self.outside(folder), folder] for folder in self.OWN]
        self._mounts = "; ".join(shlex.join(["mount", "-n", *map(str, each)]) for each in mounts)
        if (probe := self.run("true", check=False)).returncode != 0:
            pytest.skip(f"this machine does not allow the mounts: {probe.stdout.strip()}")

        data = self.outside(f"/var/lib/postgresql/{self.old.number}/main")
        make_dir(data.parent)
        copy_tree(store.old(SAMPLE, self.old).data, data)
        self.run("pg_createcluster", "--no-status", "-o", "listen_addresses=localhost",
                 "-o", "ssl=off", str(self.old.number), "main")

    @staticmethod
    def bindir(major: majors.Major) -> str:
        return f"/usr/lib/postgresql/{major.number}/bin"

    def outside(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def run(self, *argv: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        result = subprocess.run(
            ["unshare", "--mount", "--net", "sh", "-ec", f'{self._mounts}; exec "$@"', "sh", *argv],
            cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C",
                 "PG_CLUSTER_CONF_ROOT": self.CONFIGURATION, "DPKG_ADMINDIR": "/run/dpkg"},
            text=True, timeout=120)
        print(result.stdout)
        assert result.returncode == 0 or not check
        return result

    def start_old(self) -> None:
        self.run("pg_ctlcluster", str(self.old.number), "main", "start")

    def psql(self, sql: str) -> str:
        """On the first cluster's port, which an upgrade gives to the new one."""
        return Cluster.at(self.new, self.outside("/run/postgresql")).psql(sql, "app")

    def assert_upgraded(self) -> None:
        assert int(self.psql("SHOW server_version_num")) // 10000 == self.new.number
        assert self.psql("SELECT count(label), sum(id) FROM items") == "100|5050"
