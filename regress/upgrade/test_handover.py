"""What pg_hoist is not tested on goes to the stock programs, with a line that says why."""

import pytest

from harness import majors
from harness.sources import Source
from harness.upgrade import Tool
from rig import SAMPLE, MakeRig, assert_rows, own_lines, slow

# In this encoding the second byte of a character can be a backslash.
SJIS = Source("sjis", f"""{SAMPLE.script}
    COMMENT ON TABLE items IS U&'\\8868';
    INSERT INTO hook SELECT 1 + i % 3 FROM generate_series(1, 30) i;
    ALTER DATABASE other SET client_encoding = 'SJIS';
""")


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_new_major_before_15(make_rig: MakeRig, tool: Tool) -> None:
    rig = make_rig(args=["--retain"], tool=tool, pair=(majors.find(13), majors.find(14)))
    outcome = rig.run()
    logs = "".join(path.read_text() for path in rig.root.glob("pg_upgrade_*.log"))
    assert "stock" in own_lines(outcome.output if tool == "hoist" else logs)
    assert 'pg_restore: creating TABLE "public.items"' in logs
    if tool == "hoist":
        assert outcome.report["status"] == "ok"
        assert {each["path"] for each in outcome.report["databases"]} <= {"stock"}
    assert_rows(rig.new)


@pytest.mark.parametrize("tool", ["hoist", slow("wrap")])
def test_client_only_encoding(make_rig: MakeRig, tool: Tool) -> None:
    """From 18 on the statistics must still arrive, although pg_dump has left them out."""
    rig = make_rig(SJIS, ["--retain"], tool=tool)
    outcome = rig.run()
    assert "stock" in own_lines(outcome.output + rig.logs())
    if tool == "hoist":
        paths = {each["name"]: each["path"] for each in outcome.report["databases"]}
        assert (paths["app"], paths["other"]) == ("replay", "stock")
    rig.assert_equals_stock()


def test_unknown_pg_restore_option(make_rig: MakeRig) -> None:
    """A later minor release of pg_upgrade may pass one, and then it must take effect."""
    rig = make_rig(args=["--retain"], tool="wrap")
    rig.bin.before("pg_restore", 'set -- --no-comments "$@"')
    rig.run()
    assert "stock" in own_lines(rig.logs()) and "--no-comments" in own_lines(rig.logs())
    with rig.new.running():
        assert rig.new.psql("SELECT obj_description('hook'::regclass) IS NULL", "app") == "t"
        statistics = rig.new.psql("SELECT count(*) FROM pg_stats WHERE tablename = 'items'", "app")
    assert statistics == ("2" if rig.new.major.number >= 18 else "0")


def test_unknown_archive_version(make_rig: MakeRig) -> None:
    """The pg_restore of this test reads the archive that its pg_dump has disguised."""
    rig = make_rig()
    rig.bin.filter_dump("app", r"""printf 'PGDMP\001\143'; tail -c +8 "$archive" """)
    rig.bin.before("pg_restore", f"""
        for last; do :; done
        cmp -s -i 7 "$last" {rig.bin.folder}/app.archive &&
            cp {rig.bin.folder}/app.archive "$last" """)
    outcome = rig.run()
    assert "stock" in own_lines(outcome.output) and "1.99" in own_lines(outcome.output)
    assert {each["name"] for each in outcome.report["databases"]
            if each["path"] == "stock"} == {"app"}
    rig.assert_equals_stock()


def test_unknown_kind_of_entry_is_replayed(make_rig: MakeRig) -> None:
    rig = make_rig()
    rig.bin.edit_dump("app", r"(?<=\0)FK CONSTRAINT(?=\0)", "NOVELTY")
    assert {each["path"] for each in rig.run().report["databases"]} == {"replay"}
    rig.assert_equals_stock()
