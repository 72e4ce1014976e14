"""Rehearsals, and old clusters that were staged and then written to."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import NEUTRAL_SESSION, Cluster
from harness.majors import Major
from harness.process import Command, Word, copy_tree
from harness.rehearsal import rehearsal_command
from harness.sources import DATABASE, Source
from harness.store import Store
from harness.upgrade import Outcome, Upgrade
from rig import Rig

# pg_upgrade's checks accept these indexes, but the restore runs with an empty search path. The
# function changes afterwards because from 17 on CREATE INDEX itself has no search path.
UNQUALIFIED_CALL = """
    CREATE FUNCTION step(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + 1';
    CREATE FUNCTION stride(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT public.step($1)';
    CREATE TABLE path (x int, y int);
    CREATE INDEX path_across ON path (stride(x));
    CREATE INDEX path_along ON path (stride(y));
    CREATE OR REPLACE FUNCTION stride(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT step($1)';
"""

# Takes away what keeps the fixtures and the random schemas from being staged.
NO_OBSTACLES = r"""
    SELECT format('DROP SUBSCRIPTION %I', subname) FROM pg_subscription \gexec
    SELECT format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname)
    FROM pg_constraint WHERE contypid >= 16384 AND (NOT convalidated OR conname ~ '^loop') \gexec
    SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_index
    WHERE pg_get_indexdef(indexrelid) ~ 'reads_late' \gexec
    SELECT 'ALTER DEFAULT PRIVILEGES REVOKE ALL ON LARGE OBJECTS FROM '
        || (aclexplode(defaclacl)).grantee::regrole FROM pg_default_acl WHERE defaclobjtype = 'L'
    EXCEPT SELECT 'ALTER DEFAULT PRIVILEGES REVOKE ALL ON LARGE OBJECTS FROM postgres' \gexec
"""

# Traffic for any schema. A rewrite changes the definition of a table that has a dropped column,
# a missing value or an invalid index, so those are left alone.
ANY_TRAFFIC = r"""
    SELECT setval(seqrelid, seqstart) FROM pg_sequence;
    SELECT format('VACUUM (FULL, ANALYZE) %s', oid::regclass) FROM pg_class c
    WHERE relkind = 'r' AND oid >= 16384 AND NOT relhassubclass
        AND NOT EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid
                        AND (attisdropped OR to_json(a)->>'atthasmissing' = 'true'))
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indisvalid)
    ORDER BY md5(relname), oid LIMIT 25 \gexec
    SELECT lo_unlink(min(oid)) FROM pg_largeobject_metadata;
    SELECT lo_from_bytea(0, 'written after staging');
"""

# This rules out a switch, so pg_upgrade runs, and it leaves every staged database fit for reuse.
LATE_ROLE = "CREATE ROLE latecomer;"


class Rehearsal(Upgrade):
    """Runs like the upgrade that it rehearses, and needs that one's old server running."""

    def __init__(self, upgrade: Upgrade, *args: Word) -> None:
        super().__init__(upgrade.old, upgrade.new, upgrade.root)
        self._command = rehearsal_command(upgrade, "-j", "2", *args)

    @property
    def report_file(self) -> Path:
        return self.root / "rehearsal.json"

    @property
    def output_file(self) -> Path:
        return self.root / "rehearsal.log"

    def command(self) -> Command:
        return self._command


@dataclass(frozen=True, kw_only=True)
class Staged(Source):
    """Filled, given the script `before`, staged for `new`, and then given the script `after`.

    With the script `between`, the stage is made before that, and brought up to date after it.
    To the store it is a source like any other, so stock upgrades the same cluster.
    """

    pg_hoist: Path
    new: Major
    before: str = ""
    between: str = ""
    after: str = ""
    first_xid: int | None = None

    @property
    def key(self) -> str:
        history = ascii((self.pg_hoist, self.new.label, self.before, self.between, self.after,
                         self.first_xid))
        return f"{super().key}-{hashlib.sha256(history.encode()).hexdigest()[:6]}"

    def fill(self, cluster: Cluster) -> None:
        if self.first_xid:
            _set_next_xid(cluster, self.first_xid)
        super().fill(cluster)
        if cluster.major.number == self.new.number and cluster.tablespace_links():
            pytest.skip("pg_upgrade cannot upgrade a major to itself when there are tablespaces")
        upgrade = Upgrade(cluster, Cluster.at(self.new, cluster.root / "absent"), cluster.root,
                          "hoist", self.pg_hoist)
        session = {"PGOPTIONS": NEUTRAL_SESSION["PGOPTIONS"] + " -c search_path=public"}
        with cluster.running():
            cluster.psql(self.before, DATABASE, session)
            Rehearsal(upgrade, "--stage", cluster.root / "stage").run()
            if self.between:
                cluster.psql(self.between, DATABASE, session)
                Rehearsal(upgrade, "--stage", cluster.root / "stage").run()
            cluster.psql(self.after, DATABASE, session)


def _set_next_xid(cluster: Cluster, xid: int) -> None:
    """Once every row is frozen, the counter and the frozen XIDs can be set to anything."""
    with cluster.running():
        cluster.command("vacuumdb", "--all", "--freeze").run()
    segment = cluster.data / "pg_xact" / f"{xid >> 20:04X}"
    Command(["truncate", "--size=256K", segment], cluster.root).run()
    cluster.command("pg_resetwal", "-x", str(xid), "-u", str(xid), cluster.data).run()
    with cluster.running():
        cluster.psql(f"UPDATE pg_database SET datfrozenxid = '{xid}', datallowconn = true")
        for database in cluster.databases():
            cluster.psql(f"UPDATE pg_class SET relfrozenxid = '{xid}' WHERE relkind IN ('r', 't')",
                         database)
        cluster.psql("ALTER DATABASE template0 ALLOW_CONNECTIONS false")


def staged(store: Store, source: Source, after: str = "", before: str = "",
           new: Major | None = None, first_xid: int | None = None, between: str = "") -> Staged:
    return Staged(source.name, source.script, source.variables, source.analyze,
                  pg_hoist=store.pg_hoist(), new=new or majors.default_pair()[1], before=before,
                  between=between, after=after, first_xid=first_xid)


def stage_of(store: Store, source: Staged, old: Major | None = None) -> Path:
    """Shared, like the cluster beside it: copy it before using it."""
    return store.old(source, old or majors.default_pair()[0]).root / "stage"


def use_stage(rig: Rig, original: Path | None = None) -> Path:
    """Gives the upgrade a copy of its source's stage, or of another one."""
    folder = rig.root / "stage"
    copy_tree(original or rig.store.old(rig.source, rig.old.major).root / "stage", folder)
    rig.add("--stage", folder)
    return folder


def reasons(outcome: Outcome) -> dict[str, str]:
    """Why each database that was not reused was not."""
    assert outcome.report["status"] == "ok"
    databases = outcome.report["databases"]
    # In a patch, a new trigger's OID may be in the name of an earlier one.
    assert not any(each["retried_batches"] and not each["mended_entries"] for each in databases)
    assert all((database["path"] == "stage") == (database["reason"] is None)
               for database in databases)
    return {database["name"]: database["reason"] for database in databases if database["reason"]}


def assert_staged(outcome: Outcome) -> None:
    assert reasons(outcome) == {}, reasons(outcome)


def assert_switched(outcome: Outcome, switched: bool = True) -> None:
    """Every database has come from the stage, by a switch or else under pg_upgrade."""
    assert outcome.report["switched"] == switched, outcome.report["switch_reason"]
    assert_staged(outcome)


def assert_reused(outcome: Outcome) -> None:
    assert_switched(outcome, False)


def database_folders(stage: Path) -> list[Path]:
    """Those of template1, postgres, app and whatever was created later."""
    return sorted((folder for folder in stage.glob("[0-9]*") if folder.name not in ("0", "4")),
                  key=lambda folder: int(folder.name))


def database_report(outcome: Outcome, name: str = DATABASE) -> dict:
    [found] = [database for database in outcome.report["databases"] if database["name"] == name]
    return found


def dumped(outcome: Outcome) -> set[str]:
    return {database["name"] for database in outcome.report["databases"]
            if database["dump"]["start"] is not None}


def check_stage(rig: Rig) -> Outcome:
    arguments = rig.upgrade.args
    rig.add("--check")
    outcome = rig.run(check=False)
    rig.upgrade.args = arguments
    return outcome


def listing(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
