"""A further rehearsal brings a stage up to date, and never costs the operator a good one."""

from pathlib import Path

import pytest

from harness.store import Store
from rig import SAMPLE, MakeRig, Rig, assert_rows, slow
from staging import (UNQUALIFIED_CALL, Rehearsal, assert_switched, check_stage, database_folders,
                     database_report, dumped, reasons, staged, use_stage)


@pytest.fixture
def rig(store: Store, make_rig: MakeRig) -> Rig:
    made = make_rig(staged(store, SAMPLE))
    use_stage(made)
    return made


def rehearse(rig: Rig) -> Rehearsal:
    return Rehearsal(rig.upgrade, "--stage", rig.root / "stage")


def contents(stage: Path) -> dict[Path, tuple[int, int]]:
    return {path.relative_to(stage): (path.stat().st_ino, path.stat().st_mtime_ns)
            for path in stage.rglob("*") if path.is_file()}


@pytest.mark.sanitize
def test_only_what_changed_is_done(rig: Rig) -> None:
    stage = rig.root / "stage"
    with rig.old.running():
        rig.old.psql("CREATE INDEX late ON items (label); CREATE DATABASE newborn", "app")
        before = contents(stage)
        forecast = check_stage(rig)
        assert contents(stage) == before
        outcome = rehearse(rig).run()
        again = check_stage(rig)
    assert 'Database "other" would be taken from the stage' in forecast.output
    assert ('Database "app" would need schema changes in 1 entry: '
            'INDEX "public"."late" has been added') in forecast.output
    assert "would lengthen the outage" in forecast.output
    assert again.output.count("would be taken from the stage") == 5
    assert "lengthen" not in again.output

    assert dumped(outcome) == {"app", "newborn"}
    assert database_report(outcome)["mended_entries"] == 1
    assert ("Databases: 3 taken from the stage, 1 more with schema changes, 1 restored."
            in outcome.output)
    assert len(database_folders(stage)) == 5

    assert_switched(rig.run())
    assert_rows(rig.new)


def test_failed_rehearsal_leaves_the_stage(rig: Rig) -> None:
    before = contents(rig.root / "stage")
    with rig.old.running():
        rig.old.psql(UNQUALIFIED_CALL, "app")
        outcomes = check_stage(rig), rehearse(rig).run(check=False)
    for outcome in outcomes:
        assert outcome.status == 1 and "path_across" in outcome.output
    assert contents(rig.root / "stage") == before


def test_used_stage_is_made_anew(rig: Rig) -> None:
    """And a dropped database leaves it."""
    stage = rig.root / "stage"
    (stage / "SPENT").touch()
    with rig.old.running():
        rig.old.psql("DROP DATABASE other")
        assert len(dumped(rehearse(rig).run())) == 3
    assert len(database_folders(stage)) == 3
    assert_switched(rig.run())


def test_stage_of_another_format_is_built_again(rig: Rig) -> None:
    manifest = rig.root / "stage" / "manifest"
    manifest.write_text(manifest.read_text().replace("\t3\n", "\t9\n", 1))
    with rig.old.running():
        assert len(dumped(rehearse(rig).run())) == 4
    assert_switched(rig.run())


@pytest.mark.parametrize("edit, question", [
    ("REVOKE EXECUTE ON FUNCTION pg_sleep FROM PUBLIC",
     "SELECT proacl IS NOT NULL FROM pg_proc WHERE proname = 'pg_sleep'"),
    slow("COMMENT ON TABLE pg_am IS 'edited'",
         "SELECT obj_description('pg_am'::regclass) IS NOT NULL")])
def test_edits_to_template0_are_kept(rig: Rig, edit: str, question: str) -> None:
    """Stock creates every database from it."""
    rig.new.command("postgres", "--single", "-D", rig.new.data, "template0").run(edit)
    assert len(reasons(rig.run())) == 4
    with rig.new.running():
        assert rig.new.psql(question, "app") == "t"
