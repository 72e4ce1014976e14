"""Stock pg_upgrade, accelerated through wrap directories with no parent process."""

from pathlib import Path

import pytest

from bindir import HOOK, PROGRAMS, Bindir, dump_of, quote
from harness import majors
from harness.process import Command, make_dir
from harness.store import Store
from rig import MakeRig, assert_rows, needs_major, own_lines


def test_programs_report_the_real_version(store: Store, workdir: Path) -> None:
    """pg_upgrade demands its own version string of each. Writing the directory again is fine."""
    old, new = majors.default_pair()
    for option, major, programs in (
            ("-B", new, set(PROGRAMS) - {"pg_upgrade"}),
            ("-b", old, {"postgres", "pg_controldata", "pg_ctl", "pg_resetwal"})):
        folder = workdir / f"wrap{option}"
        for _ in range(2):
            Command([store.pg_hoist(), "wrap", option, major.bindir, folder], workdir).run()
        for program in programs:
            for flag in ("-V", "--version"):
                assert (Command([folder / program, flag], workdir).run().stdout
                        == Command([major.program(program), flag], workdir).run().stdout)


def test_real_programs_are_never_overwritten(store: Store, workdir: Path) -> None:
    new = majors.default_pair()[1]
    own = Bindir(new.bindir, workdir / "bin")
    own.before("pg_dump", "true")
    script = (own.folder / "pg_dump").read_bytes()
    for real in (own.folder, new.bindir):
        result = Command([store.pg_hoist(), "wrap", "-B", real, own.folder],
                         workdir).run(check=False)
        assert result.returncode == 1
        assert (own.folder / "pg_dump").read_bytes() == script


@pytest.mark.sanitize
def test_new_side_alone_by_variable(make_rig: MakeRig) -> None:
    """Statistics travel in the side file: pg_dump is told to leave them out."""
    needs_major(18, "transferring statistics")
    rig = make_rig(tool="wrap")
    command = rig.by_hand(rig.new.major.program("pg_upgrade"), "-b", rig.old.major.bindir, "-Nr")
    Command(command.argv, make_dir(rig.root / "elsewhere"),
            {**command.env, "PGBINNEW": str(rig.upgrade.wrap("-B"))}).run()
    archives = list(rig.new.data.glob("pg_upgrade_output.d/*/dump/*.custom"))
    assert len(archives) == 4
    for path in archives:
        assert Path(f"{path}.survey").read_bytes().startswith(b"pg_hoist survey\t2")
        assert "STATISTICS DATA" not in rig.new.command("pg_restore", "-l", path).run().stdout
    rig.assert_nothing_left()
    rig.assert_equals_stock()
    with rig.new.running():
        assert rig.new.psql("SELECT count(*) FROM pg_stats WHERE tablename = 'items'", "app") == "2"


@pytest.mark.parametrize("damage", [
    pytest.param('rm "$survey"', id="missing"),
    pytest.param("sed -i '1s/\t2/\t999/' \"$survey\"", id="later_version"),
    pytest.param('truncate -s "$(($(wc -c < "$survey") / 2))" "$survey"', id="cut"),
    pytest.param("sed -i '$d' \"$survey\"", id="cut_at_a_line"),
])
def test_bad_side_file_is_an_error(make_rig: MakeRig, damage: str) -> None:
    """Going on without it would skip the verification and lose the statistics, silently."""
    rig = make_rig(tool="wrap")
    dumps = f"{quote(rig.new.data)}/pg_upgrade_output.d/*/dump"
    rig.bin.before("psql", f"for survey in {dumps}/*_?????.custom.survey; do {damage}; done")
    assert rig.run(check=False).status == 1
    assert ".survey" in own_lines(rig.logs())
    rig.assert_nothing_left()
    assert_rows(rig.old)


def test_verification_runs_here_too(make_rig: MakeRig) -> None:
    rig = make_rig(tool="wrap")
    behind = Bindir(rig.new.major.bindir, rig.root / "behind")
    behind.edit_dump("app", r"(items_id_seq\"', )100", r"\g<1>99")
    Command([rig.store.pg_hoist(), "wrap", "-B", behind.folder, "wrap-new"], rig.root).run()
    assert rig.run(check=False).status == 1
    assert "does not match the old cluster" in own_lines(rig.logs())
    assert "items_id_seq" in own_lines(rig.logs())


@pytest.mark.parametrize("step", ["dump", "restore"])
def test_failure_reaches_pg_upgrade(make_rig: MakeRig, step: str) -> None:
    rig = make_rig(tool="wrap", args=["--link"])
    behind = Bindir(rig.new.major.bindir, rig.root / "behind")
    if step == "dump":
        behind.after("pg_dump", "echo 'division by zero' >&2; exit 1", dump_of("app"))
    else:
        behind.edit_dump("app", HOOK, "SELECT 1 / 0;")
    Command([rig.store.pg_hoist(), "wrap", "-B", behind.folder, "wrap-new"], rig.root).run()
    assert rig.run(check=False).status == 1
    assert "division by zero" in rig.logs()
    assert_rows(rig.old)
