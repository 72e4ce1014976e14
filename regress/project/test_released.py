"""What the released program made, shipped or offered keeps working with the program under test."""

import dataclasses
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from cutting import on_clusters, rollback, shown, status
from following import stopped_standby
from harness.cluster import Cluster, discard
from harness.process import Command, hand_over, make_dir
from harness.released import FIRST_RELEASE, RELEASED, built_tree, obstacle
from harness.sources import Source
from harness.store import Store
from rig import SAMPLE, MakeRig, Rig, assert_replayed, assert_rows, configure, own_lines, slow
from staging import (ANY_TRAFFIC, UNQUALIFIED_CALL, Rehearsal, assert_switched, dumped, staged,
                     use_stage)


@pytest.fixture
def sources(store: Store) -> Path:
    """The released tree, built."""
    if reason := obstacle():
        pytest.skip(reason)
    return built_tree(store, "-O0", RELEASED)


@pytest.fixture
def released(sources: Path) -> Path:
    return sources / "pg_hoist"


@pytest.mark.parametrize("commit, number", [(RELEASED, 2), slow(FIRST_RELEASE, 1)],
                         ids=["2", "1"])
def test_a_stage_of_an_earlier_format_is_a_lost_cache(store: Store, make_rig: MakeRig, commit: str,
                                                      number: int) -> None:
    """An upgrade says so and goes on without it, and a rehearsal builds it again."""
    if reason := obstacle(commit):
        pytest.skip(reason)
    source = dataclasses.replace(staged(store, Source("released", SAMPLE.script), ANY_TRAFFIC),
                                 pg_hoist=built_tree(store, "-O0", commit) / "pg_hoist")
    rig = make_rig(source, ["--link"])
    stage = use_stage(rig)
    assert (stage / "manifest").read_text().startswith(f"pg_hoist stage\t{number}\n")
    outcome = rig.run()
    assert_replayed(outcome)
    assert re.search("stage.*format", own_lines(outcome.output))

    again = make_rig(source, ["--link", "--stage", str(stage)], root="again")
    with again.old.running():
        assert len(dumped(Rehearsal(again.upgrade, "--stage", stage).run())) == 4
    assert_switched(again.run())
    again.assert_equals_stock()


def test_its_record_and_its_kit_are_read(make_rig: MakeRig, released: Path) -> None:
    """The package is updated after the primary's upgrade, and before the standby's."""
    rig = make_rig(args=["--link", "--standby-kit", "kit"])
    rig.upgrade.pg_hoist = released
    old = stopped_standby(rig.old, rig.root / "standby")
    new = Cluster.at(rig.new.major, make_dir(rig.root / "standby-new"))
    rig.run()

    assert shown(on_clusters(rig, "standby", "--kit", "kit", old=old, new=new)).returncode == 0
    assert_rows(new)

    answer = status(rig)
    assert (answer["live"], answer["new"], answer["step"]) == ("old", "ready", "upgraded")
    assert rollback(rig).returncode == 0
    assert not (rig.root / "kit").exists()
    assert_rows(rig.old)


def test_its_copied_configuration_is_kept_up(store: Store, make_rig: MakeRig,
                                             released: Path) -> None:
    """Only its list of copies tells a file that may be copied again from one that was edited."""
    rig = make_rig(args=["--initdb", "--copy-config", "--check"])
    discard(rig.new.data)
    rig.upgrade.pg_hoist = released
    rig.run()
    configure(rig.old, {"work_mem": "7MB"})
    rules = rig.new.data / "pg_hba.conf"
    rules.write_text(edited := rules.read_text() + "local all guest reject\n")

    rig.upgrade.pg_hoist, rig.upgrade.args = store.pg_hoist(), ["--initdb", "--copy-config"]
    assert_replayed(rig.run())
    assert rules.read_text() == edited
    with rig.new.running():
        assert rig.new.psql("SHOW work_mem") == "7MB"


def test_its_wrap_directories_survive_an_update(store: Store, make_rig: MakeRig,
                                                released: Path) -> None:
    """A package replaces the program under its name, and does not write them again."""
    rig = make_rig(args=["--retain"], tool="wrap")
    installed = make_dir(rig.root / "installed") / "pg_hoist"
    rig.upgrade.pg_hoist = hand_over(Path(shutil.copy(released, installed)))
    stand_ins = [rig.upgrade.wrap("-b") / "pg_ctl", rig.upgrade.wrap("-B") / "pg_restore"]
    installed.unlink()
    hand_over(Path(shutil.copy(store.pg_hoist(), installed)))
    assert all(program.samefile(installed) for program in stand_ins)
    rig.run()
    assert len(list(rig.new.data.glob("pg_upgrade_output.d/*/dump/*.survey"))) == 4
    rig.assert_equals_stock()


def test_its_configuration_file_is_obeyed(make_rig: MakeRig, sources: Path) -> None:
    """With every key in use: those that a report shows at other values than their defaults."""
    rig = make_rig(jobs=None)
    chosen = {"jobs": "3", "shortcuts": "off", "pipeline": "off", "stage": "'absent'",
              "trace": "'trace.json'"}

    def enable(line: re.Match[str]) -> str:
        return f"{line[1]} = {chosen.get(line[1], line[2])}"

    shipped = (sources / "configs" / "pg_hoist.conf").read_text()
    text, keys = re.subn(r"^#(\w+) = (.*)", enable, shipped, flags=re.M)
    assert keys == 16
    (rig.root / "pg_hoist.conf").write_text(text)
    rig.add("--config", rig.root / "pg_hoist.conf")
    outcome = rig.run()
    assert_replayed(outcome)
    assert {key: outcome.report["settings"][key] for key in chosen} == {
        "jobs": 3, "shortcuts": False, "pipeline": False, "stage": str(rig.root / "absent"),
        "trace": str(rig.root / "trace.json")}
    assert_rows(rig.new)


def interface(program: Path) -> set[tuple[str, str]]:
    """Each command with its options, as in "-j, --jobs=", and its variables, by its own help."""
    def help_of(*command: str) -> str:
        return Command([program, *command, "--help"], program.parent).run().stdout

    found = set()
    for command in re.findall(r"^  pg_hoist ([a-z]+)", help_of(), re.M):
        text = help_of(command)
        found |= {(command, word) for word in re.findall(r"^ +((?:-., )?--[\w-]+=?)", text, re.M)}
        found |= {(command, word) for word in re.findall(r"PG_HOIST_\w+", text)}
    return found


def test_its_commands_options_and_variables_remain(store: Store, sources: Path,
                                                   released: Path) -> None:
    before, now = interface(released), interface(store.pg_hoist())
    assert {("upgrade", "-j, --jobs="), ("restore", "PG_HOIST_SPOOL_MB")} <= before
    assert before - now == set()
    documented = re.findall(r"PG_HOIST_\w+", (sources / "configs" / "pg_hoist.conf").read_text())
    assert set(documented) - {word for _, word in now} == set()


def keys_of(value: object, path: str) -> Iterator[str]:
    """The path of each key, and again with the type of its value unless that is null."""
    yield path
    if isinstance(value, dict):
        for key, member in value.items():
            yield from keys_of(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def report_keys(rig: Rig, program: Path) -> set[str]:
    """Of a rehearsal that fails, one that succeeds, and the upgrade."""
    rig.upgrade.pg_hoist = program
    with rig.old.running():
        rig.old.psql(UNQUALIFIED_CALL, "app")
        reports = {"failure": Rehearsal(rig.upgrade).run(check=False).report}
        rig.old.psql("DROP TABLE path", "app")
        reports["rehearsal"] = Rehearsal(rig.upgrade, "--stage", rig.root / "stage").run().report
    reports["upgrade"] = rig.run().report
    return {key for name, report in reports.items() for key in keys_of(report, name)}


def test_its_report_keys_remain(store: Store, make_rig: MakeRig, released: Path) -> None:
    before = report_keys(make_rig(root="before"), released)
    assert {"failure.failures[].detail", "rehearsal.rehearsal.dump_locks: number",
            "upgrade.databases[].verify.end", "upgrade.slowest_objects[].object"} <= before
    assert before - report_keys(make_rig(root="now"), store.pg_hoist()) == set()
