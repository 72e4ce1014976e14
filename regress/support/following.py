"""A standby that is ready for `pg_hoist standby`."""

from pathlib import Path

from harness.cluster import Cluster
from harness.process import make_dir
from replicating import address
from rig import wait_until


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
