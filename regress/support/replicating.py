"""Standbys and subscribers, for the tests of upgrades and of rehearsals."""

from harness.cluster import PORT, SUPERUSER, Cluster
from harness.process import hand_over
from harness.store import Store
from rig import Rig, Server, configure, wait_until

APPLYING = {"max_logical_replication_workers": 4, "wal_retrieve_retry_interval": "50ms"}
LOGICAL = {"wal_level": "logical"}


def address(cluster: Cluster) -> str:
    return f"host={cluster.root} port={PORT} user={SUPERUSER}"


def follow(standby: Cluster, primary: Cluster) -> None:
    (standby.data / "standby.signal").touch()
    hand_over(standby.data / "standby.signal")
    configure(standby, {"primary_conninfo": address(primary)})
    configure(primary, {"wal_keep_size": "64MB"})


def wait_for_rows(cluster: Cluster, table: str, count: int) -> None:
    wait_until(lambda: cluster.psql(f"SELECT count(*) FROM {table}", "app") == str(count),
               f"{count} rows in {table}")


def subscribe(store: Store, rig: Rig) -> Cluster:
    """Returns a running publisher, with a row that the stopped old cluster has yet to apply."""
    publisher = store.empty(rig.old.major).copy(rig.root / "publisher")
    publisher.start(LOGICAL)
    publisher.psql("CREATE TABLE feed (x int PRIMARY KEY); CREATE PUBLICATION news FOR TABLE feed")
    with rig.old.running(APPLYING):
        rig.old.psql("CREATE TABLE feed (x int PRIMARY KEY); CREATE SUBSCRIPTION news"
                     f" CONNECTION '{address(publisher)} dbname=postgres' PUBLICATION news", "app")
        wait_until(lambda: rig.old.psql("SELECT srsubstate FROM pg_subscription_rel", "app") == "r",
                   "the first synchronization")
        publisher.psql("INSERT INTO feed VALUES (1)")
        wait_for_rows(rig.old, "feed", 1)
    publisher.psql("INSERT INTO feed VALUES (2)")
    return publisher


def assert_cannot_apply(server: Server) -> None:
    """It has an enabled subscription, and no worker for it now or until its next start."""
    assert server.psql("SELECT subenabled FROM pg_subscription") == "t"
    assert server.psql("SHOW max_logical_replication_workers") == "0"
    assert server.psql("SELECT count(*) FROM pg_stat_activity"
                       " WHERE backend_type LIKE 'logical replication%'") == "0"
