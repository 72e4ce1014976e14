"""The runbook's section on Patroni, with the real one and etcd on the loopback interface."""

import contextlib
import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import SUPERUSER, Cluster
from harness.process import Command, HarnessError, hand_over
from harness.store import Store
from rig import wait_until
from runbook import PATRONI, Host

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(not (shutil.which("patroni") and shutil.which("etcd")),
                                 reason="patroni, etcd-server or python3-etcd is not installed")]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def daemon(folder: Path, *argv: str | Path) -> Iterator[None]:
    with open(folder / "daemon.log", "ab") as log:
        child = Command(argv, folder).spawn(stdout=log, stderr=subprocess.STDOUT)
    try:
        yield
    finally:
        child.terminate()
        child.wait()
        print((folder / "daemon.log").read_text()[-3000:])


class Member(Host):
    def __init__(self, store: Store, root: Path, etcd: int) -> None:
        # The majors that Debian's Patroni knows.
        super().__init__(store, root, majors.find(14), majors.find(15))
        self.etcd, self.api, self.port = etcd, free_port(), free_port()
        self.variables.update(PGPORT=self.port, CLUSTER="main")
        self.environment["PATRONICTL_CONFIG_FILE"] = str(root / "patroni.yml")

    def patroni(self, cluster: Cluster) -> contextlib.AbstractContextManager[None]:
        api, address = f"127.0.0.1:{self.api}", f"127.0.0.1:{self.port}"
        rules = [f"{kind} {database} all {host} trust" for database in ("all", "replication")
                 for kind, host in (("local", ""), ("host", "127.0.0.1/32"))]
        (self.root / "patroni.yml").write_text(json.dumps({
            "scope": "main", "name": self.root.name, "etcd3": {"host": f"127.0.0.1:{self.etcd}"},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {"dcs": {"loop_wait": 1, "ttl": 20, "retry_timeout": 3,
                                  "postgresql": {"parameters": {"work_mem": "7MB"}}}},
            "postgresql": {
                "listen": address, "connect_address": address, "data_dir": str(cluster.data),
                "bin_dir": str(cluster.major.bindir), "pgpass": str(self.root / "pgpass"),
                "pg_hba": rules, "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": str(self.root), "fsync": "off"},
                "authentication": {"superuser": {"username": SUPERUSER},
                                   "replication": {"username": SUPERUSER}}}}))
        return daemon(self.root, "patroni", hand_over(self.root / "patroni.yml"))

    def answers(self, sql: str, expected: str) -> bool:
        with contextlib.suppress(HarnessError):
            return self.client.psql(sql, env={"PGPORT": str(self.port)}) == expected
        return False

    def lists(self, *roles: str) -> bool:
        with contextlib.suppress(HarnessError):
            return sorted(each["Role"] for each in json.loads(self.shell("patronictl list -f json"))
                          if each["State"] in ("running", "streaming")) == list(roles)
        return False


def test_patroni(store: Store, workdir: Path) -> None:
    port = free_port()
    leader, replica = (Member(store, workdir / name, port) for name in ("leader", "replica"))
    url, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    with daemon(workdir, "etcd", "--listen-client-urls", url, "--advertise-client-urls", url,
                "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
                "--initial-cluster", f"default={peers}"):
        with leader.patroni(leader.old):
            wait_until(lambda: leader.lists("Leader"), "the leader", 60)
            with replica.patroni(replica.old):
                wait_until(lambda: leader.lists("Leader", "Replica"), "the replica", 60)
                assert leader.answers("CREATE TABLE t AS SELECT 1", "")
                with pytest.raises(HarnessError, match="run by Patroni"):
                    leader.run("Cut over")
                leader.run(PATRONI[0])
        leader.run(PATRONI[1])
        hand_over(Path(shutil.copy(leader.work / "kit", replica.work)))
        replica.run("Upgrade the standbys")
        with leader.patroni(leader.new):
            wait_until(lambda: leader.lists("Leader"), "the new leader", 60)
            with replica.patroni(replica.new):
                wait_until(lambda: leader.lists("Leader", "Replica"), "the new replica", 60)
                leader.run(PATRONI[2])
                assert leader.answers("INSERT INTO t VALUES (2); SHOW work_mem", "7MB")
                wait_until(lambda: replica.answers(
                    "SELECT count(*), current_setting('server_version_num')::int / 10000 FROM t",
                    "2|15"), "the row")
