"""Standbys for `pg_hoist standby`."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from cutting import on_clusters, shown
from harness.cluster import Cluster
from harness.process import Word, make_dir
from harness.sources import Source
from replicating import address
from rig import Rig, configure, wait_until
from staging import listing

CONTENTS = r"""
    \set near :tablespace_dir/near
    \setenv TABLESPACES :tablespace_dir
    \! mkdir "$TABLESPACES/near"
    CREATE TABLESPACE near LOCATION :'near';
    CREATE TABLE items (id serial PRIMARY KEY, label text) TABLESPACE near;
    INSERT INTO items (label) SELECT 'table data ' || i FROM generate_series(1, 100) i;
    CREATE TABLE wide AS SELECT string_agg(md5(i::text), '') FROM generate_series(1, 3000) i;
    CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY); INSERT INTO fleeting VALUES (1);
    SELECT lo_from_bytea(7000, 'large');
"""
RICH = Source("rich", CONTENTS, analyze=False)
WRITES = "INSERT INTO items (label) VALUES ('more'); SELECT lo_from_bytea(0, 'more')"
ROWS = ("SELECT md5(string_agg(items::text, '' ORDER BY id)) FROM items; SELECT md5(wide::text)"
        " FROM wide; SELECT md5(string_agg(lo_get(oid), '' ORDER BY oid))"
        " FROM pg_largeobject_metadata")


@dataclass
class Standby:
    rig: Rig
    old: Cluster
    new: Cluster

    @classmethod
    def of(cls, rig: Rig, upstream: Cluster, name: str, slot: bool = True) -> "Standby":
        """Running, with its tablespaces in a place of its own."""
        old = Cluster.at(rig.old.major, make_dir(rig.root / name))
        mapping = [f"-T{link.readlink()}={old.tablespace_dir / link.name}"
                   for link in upstream.tablespace_links()]
        if slot:
            upstream.psql(f"SELECT pg_create_physical_replication_slot('{name}')")
        upstream.command("pg_basebackup", "-d", address(upstream), "-D", old.data, "-NR", "-cfast",
                         *mapping, *[f"-S{name}"] * slot).run()
        configure(old, {"cluster_name": name})
        old.start()
        wait_until(lambda: old.psql("SELECT status FROM pg_stat_wal_receiver") == "streaming", name)
        return cls(rig, old, Cluster.at(rig.new.major, make_dir(rig.root / f"{name}-new")))

    def stop_in_step(self) -> None:
        wait_until(lambda: self.old.psql("SELECT pg_last_wal_replay_lsn() >="
                                         " pg_last_wal_receive_lsn()") != "f", "the replay")
        self.old.stop()

    def upgrade(self, *args: Word, kit: Path | None = None) -> "subprocess.CompletedProcess[str]":
        return shown(on_clusters(self.rig, "standby", "--kit", kit or self.rig.root / "kit", *args,
                                 old=self.old, new=self.new))

    def assert_refused(self, message: str, kit: Path | None = None) -> None:
        before = listing(self.old.root)
        result = self.upgrade(kit=kit)
        assert result.returncode == 1 and message in result.stderr
        assert listing(self.old.root) == before and not self.new.data.exists()

    def assert_follows(self, primary: Cluster) -> None:
        primary.psql(WRITES, "app")
        rows = primary.psql(ROWS, "app")
        wait_until(lambda: self.new.psql(ROWS, "app") == rows, "the primary's rows")
        assert self.new.psql("SELECT pg_is_in_recovery(), current_setting('cluster_name')") == (
            f"t|{self.old.root.name}")

    def assert_sound(self) -> None:
        new = self.new
        new.command("pg_ctl", "promote", "-D", new.data).run()
        new.command("pg_amcheck", "--all", "--install-missing", "--heapallindexed").run()
        assert new.psql(f"VACUUM (DISABLE_PAGE_SKIPPING); {WRITES};"
                        "INSERT INTO fleeting VALUES (1); SELECT count(*) FROM fleeting",
                        "app").endswith("\n1")
        new.stop()
        if new.controldata()["Data page checksum version"] != "0":
            new.command("pg_checksums", "--check", "-D", new.data).run()


def stopped_standby(primary: Cluster, root: Path) -> Cluster:
    """It has replayed the last checkpoint of the primary, which is stopped before and after."""
    standby = Cluster.at(primary.major, make_dir(root))
    with primary.running():
        primary.command("pg_basebackup", "-d", address(primary), "-D", standby.data, "-NR",
                        "-cfast").run()
        standby.start()
        wait_until(lambda: standby.psql("SELECT status FROM pg_stat_wal_receiver") == "streaming",
                   "the standby")
    wait_until(lambda: standby.psql("SELECT pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn()")
               == "t", "the replay")
    standby.stop()
    return standby
