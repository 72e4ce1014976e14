"""The rehearsal and --check find what the outage would meet besides the schema, in one run."""

import re
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import PORT
from harness.process import Command, scratch_dir
from harness.sources import Source
from harness.upgrade import Outcome
from rig import MakeRig, Rig, assert_rows, configure, slow, unshare
from staging import Rehearsal


def rehearse(rig: Rig, *args: str | Path) -> Outcome:
    return Rehearsal(rig.upgrade, *args).run(check=False)


def check(rig: Rig, *args: str | Path) -> Outcome:
    arguments = rig.upgrade.args
    rig.add("--check", "-p", PORT, *args)
    outcome = rig.run(check=False)
    rig.upgrade.args = arguments
    return outcome


def found(outcome: Outcome, kind: str, pattern: str) -> dict:
    """The one finding that matches. The summary has it too, with its remedy."""
    [finding] = [each for each in outcome.report[kind] if re.search(pattern, each["message"])]
    assert finding["hint"] and outcome.output.count(finding["hint"].split("\n")[0]) >= 2
    return finding


STORED = r"""
    CREATE ROLE batch; CREATE ROLE app;
    ALTER ROLE batch SET force_parallel_mode = off;
    ALTER ROLE batch IN DATABASE app SET work_mem = '5MB';
    ALTER ROLE ALL SET force_parallel_mode = off;
    ALTER DATABASE other SET force_parallel_mode = off;
    CREATE FUNCTION public.f(int) RETURNS int LANGUAGE sql SET force_parallel_mode = off
        AS 'SELECT 1';
    ALTER DATABASE postgres SET role = app;
    DO $$ BEGIN UPDATE pg_database SET datname = E'two\nlines' WHERE datname = 'app'; END $$;
"""


@pytest.mark.parametrize("look", [pytest.param(rehearse, marks=pytest.mark.sanitize), check])
def test_stored_settings_and_their_remedies(make_rig: MakeRig,
                                            look: Callable[..., Outcome]) -> None:
    rig = make_rig()
    with rig.old.running():
        rig.old.psql(STORED, "other")
        outcome = look(rig)
        assert outcome.status == 1
        found(outcome, "failures", "line break")
        for pattern in ("role batch sets force_parallel_mode", "database other sets",
                        r"function public.f\(integer\) sets",
                        "database postgres has .* role = app"):
            remedy = re.search("ALTER .*;", found(outcome, "failures", pattern)["hint"])
            rig.old.psql(remedy[0], "other")
        rig.old.psql('ALTER DATABASE "two\nlines" RENAME TO app')
        assert look(rig).status == 0


def add_setting(line: str) -> Callable[[Rig], None]:
    return lambda rig: configure(rig.old, dict([line.split(" = ")]))


def lower_wal_level(rig: Rig) -> None:
    rig.old.psql("SELECT pg_create_physical_replication_slot('standby')")
    configure(rig.old, {"wal_level": "minimal", "max_wal_senders": 0})


def break_rules(rig: Rig) -> None:
    with open(rig.old.data / "pg_hba.conf", "a") as file:
        file.write("host all all nonsense\n")


@pytest.mark.parametrize("old, look, spoil, cause", [
    (15, check, add_setting("shared_buffers = lots"), "shared_buffers"),
    (15, check, add_setting("shared_buffers = 7TB"), "more memory"),
    (15, rehearse, add_setting("shared_preload_libraries = absent"), "absent"),
    (10, check, break_rules, r"old/data/pg_hba.conf"),
    slow(15, check, lower_wal_level, "wal_level is set too low"),
    slow(15, check, lambda rig: configure(rig.old, {"logging_collector": "on",
                                                    "log_directory": "no/such"}), "log_directory"),
    slow(13, check, add_setting("ssl = on"), "server.crt"),
    slow(15, check, add_setting("wal_level = minimal"), "wal_level"),
    slow(15, check, lambda rig: (rig.old.data / "recovery.signal").touch(), "recovery.signal")])
def test_old_server_would_not_start(make_rig: MakeRig, old: int, look: Callable[..., Outcome],
                                    spoil: Callable[[Rig], None], cause: str) -> None:
    rig = make_rig(pair=(majors.find(old), majors.find(18)))
    with rig.old.running():
        spoil(rig)
        outcome = look(rig)
    failure = found(outcome, "failures", "would not start again")
    assert outcome.status == 1 and re.search(cause, failure["message"] + failure["detail"])
    rig.assert_nothing_left()


def test_warnings(make_rig: MakeRig) -> None:
    rig = make_rig()
    settings = {"wal_level": "logical", "max_prepared_transactions": 1}
    configure(rig.old, settings)
    with rig.old.running():
        rig.old.psql("""
            SELECT pg_create_physical_replication_slot('standby');
            SELECT pg_create_logical_replication_slot('feed', 'pgoutput');
            CREATE EXTENSION hstore VERSION '1.4';
            CREATE TABLE names (name text COLLATE "sv-x-icu" PRIMARY KEY, other text UNIQUE);
            UPDATE pg_collation SET collversion = '1.2.3' WHERE collname = 'sv-x-icu';
            BEGIN; PREPARE TRANSACTION 'pending'""", "app")
        outcome = rehearse(rig)
    assert outcome.status == 0, outcome.output
    for pattern in '"standby" will be left', '"feed" will be left', "are prepared transactions":
        found(outcome, "warnings", pattern)
    assert 'ALTER EXTENSION "hstore" UPDATE' in found(outcome, "warnings", "from 1.4 to")["hint"]
    assert found(outcome, "warnings", "ICU collation")["detail"] == "They are: public.names_pkey."
    assert "could not check" not in outcome.output


def test_slot_that_is_behind(make_rig: MakeRig) -> None:
    rig = make_rig(pair=(majors.find(17), majors.find(18)))
    configure(rig.old, {"wal_level": "logical"})
    with rig.old.running():
        rig.old.psql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput');"
                     "INSERT INTO items DEFAULT VALUES", "app")
        outcome = rehearse(rig)
    assert outcome.status == 0
    found(outcome, "warnings", '"feed" is inactive, and .* behind')


@pytest.mark.parametrize("old", [slow(9.6), 10, slow(13), slow(18)])
def test_nothing_to_say_of_a_plain_cluster(make_rig: MakeRig, old: float) -> None:
    rig = make_rig(pair=(majors.find(old), majors.find(18)))
    with rig.old.running():
        configure(rig.old, {"work_mem": "5MB"})
        # The superuser's own setting wins.
        rig.old.psql("CREATE ROLE app; ALTER DATABASE app SET role = app;"
                     "ALTER ROLE postgres SET role = postgres")
        outcomes = [check(rig)]
    for outcome in [*outcomes, check(rig)]:
        assert (outcome.status, outcome.report["warnings"]) == (0, [])


@pytest.mark.parametrize("mode, cause", [("--copy", "too little free space"),
                                         ("--link", "cannot cross file systems")])
def test_another_file_system(make_rig: MakeRig, mode: str, cause: str) -> None:
    rig = make_rig()
    small = scratch_dir("small", rig.root)
    prefix = [*unshare(rig.root, "--mount"), "sh", "-c",
              'mount -t tmpfs -o size=40m none "$0" && exec "$@"', small]
    with rig.old.running():
        rehearsal = Rehearsal(rig.upgrade, "-D", small / "18" / "data", mode)
        command = rehearsal.command()
        result = Command([*prefix, *command.argv], command.cwd, command.env).run(check=False)
    assert result.returncode == 1
    assert [cause in each["message"] for each in rehearsal.report()["failures"]] == [True]


@pytest.mark.parametrize("sql, new, message, advice", [
    ("CREATE ROLE b PASSWORD 'hidden'; ALTER ROLE b SET force_parallel_mode = off", 18,
     'unrecognized configuration parameter "force_parallel_mode"', "ALTER ROLE b RESET"),
    ("CREATE ROLE app; ALTER DATABASE other SET role = app", 17, "permission denied",
     "ALTER DATABASE other RESET role")], ids=["parameter", "role"])
def test_failure_names_the_setting(make_rig: MakeRig, sql: str, new: int, message: str,
                                   advice: str) -> None:
    rig = make_rig(pair=(majors.find(15), majors.find(new)))
    with rig.old.running():
        rig.old.psql(sql)
    outcome = rig.run(check=False)
    rig.assert_failed_safely(outcome)
    assert message in outcome.output.rpartition("pg_hoist: error:")[2]
    assert advice in outcome.output and "SCRAM" not in outcome.output


@pytest.mark.parametrize("option, cause", [
    ("-O", 'FATAL:  could not access file "absent"'),
    ("-o", 'FATAL:  could not access file "absent"')])
def test_failure_shows_the_servers_complaint(make_rig: MakeRig, option: str, cause: str) -> None:
    outcome = make_rig(args=[option, "-c shared_preload_libraries=absent"]).run(check=False)
    assert cause in outcome.report["error"]


def test_failure_repeats_pg_upgrades_own_complaint(make_rig: MakeRig) -> None:
    outcome = make_rig(Source("regproc", "CREATE TABLE b (p regproc)")).run(check=False)
    assert "reg* data types" in outcome.report["error"]


def test_role_that_is_only_a_number(make_rig: MakeRig) -> None:
    rig = make_rig(pair=(majors.find(14), majors.find(15)))
    with rig.old.running():
        rig.old.psql("CREATE ROLE founder SUPERUSER; SET ROLE founder;"
                     "CREATE EXTENSION pg_stat_statements; RESET ROLE;"
                     "REASSIGN OWNED BY founder TO postgres; DROP ROLE founder", "app")
        failure = rehearse(rig).report["failures"][0]
        assert "pg_init_privs" in failure["detail"]
        rig.old.psql(re.search("DELETE .*;", failure["hint"])[0], "app")
    rig.run()
    assert_rows(rig.new)
