"""Settings from options, variables, the file and the cgroup."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from harness.process import CHECKOUT, Command, Word, make_dir
from harness.store import Store
from rig import MakeRig, assert_replayed, unshare

Settle = Callable[..., dict[str, Any]]

SAMPLE = (CHECKOUT / "configs" / "pg_hoist.conf").read_text()
CLEAN = "jobs = 7\npipeline = off\nstage = '/srv/it''s #1'\n"


@pytest.fixture
def settle(store: Store, workdir: Path) -> Settle:
    """The settings of a run that is refused for its -B, with the message under "error"."""
    def run(text: str | bytes | None, *args: Word, env: Mapping[str, str] = {},
            prefix: Sequence[Word] = ()) -> dict[str, Any]:
        if text is not None:
            (workdir / "c.conf").write_bytes(text.encode() if isinstance(text, str) else text)
            args = ("--config", "c.conf", *args)
        result = Command([*prefix, store.pg_hoist(), "upgrade", "-B", "nowhere", "--report", "r",
                          *args], workdir, env).run(check=False)
        assert result.returncode == 1
        report = json.loads((workdir / "r").read_text())
        refused = "could not find pg_upgrade" not in report["error"]
        return {**report["settings"], "error": result.stderr if refused else None}

    return run


@pytest.mark.parametrize("text", [
    CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), "\ufeff" + CLEAN, CLEAN.rstrip(),
    "JOBS=7\nPipeline=OFF\nStage='/srv/it\\'s #1'",
    "\n  jobs '7' # seven\n\tpipeline = \"false\"# no\n# jobs = 9\nstage = \"/srv/it's #1\"  \n",
    "jobs = 2\npipeline = yes\n" + CLEAN,
], ids=ascii)
def test_a_file_reads_like_a_clean_one(settle: Settle, text: str) -> None:
    clean = settle(CLEAN)
    assert (clean["jobs"], clean["pipeline"], clean["stage"]) == (7, False, "/srv/it's #1")
    assert settle(text) == clean


@pytest.mark.parametrize("line, complaint", [
    (b"job = 2", 'unrecognized key "job"'), (b"jobs = 0", 'invalid value "0" for jobs'),
    (b"jobs = 1025", "1 to 1024"), (b"spool_mb = 1GB", "without a unit"),
    (b"shortcuts = maybe", '"on" or "off"'), (b"progress = loud", '"plain"'),
    (b"jobs", "no value"), (b"jobs = # 4", "no value"), (b"stage = '/a", "not closed"),
    (b"stage = /a b", "in quotes"), ("stage = \u2018/a\u2019".encode(), "typographic"),
    ("jobs = 2".encode("utf-16"), "UTF-8"), (b"\033[2J = 1", r"\x1b[2J"),
], ids=ascii)
def test_a_fault_names_its_line(settle: Settle, workdir: Path, line: bytes, complaint: str) -> None:
    error = settle(b"# one\r\n\r\n" + line + b"\nworse still\n")["error"]
    assert f'line 3 of "{workdir}/c.conf"' in error and complaint.lower() in error.lower()


def test_options_beat_variables_which_beat_the_file(settle: Settle, workdir: Path) -> None:
    env = {"PG_HOIST_JOBS": "5", "PG_HOIST_PIPELINE": "on"}
    found = settle(CLEAN, env=env)
    assert (found["jobs"], found["pipeline"]) == (5, True)
    found = settle(CLEAN, "-j3", "--no-pipeline", "--stage=", env=env)
    assert (found["jobs"], found["pipeline"], found["stage"]) == (3, False, None)

    (make_dir(workdir / "etc") / "other").write_text("jobs = 6\ntrace = t.json")
    env = {"PG_HOIST_CONFIG": "etc/other"}
    assert settle(CLEAN, env=env)["jobs"] == 7
    found = settle(None, env=env)
    assert (found["jobs"], found["trace"]) == (6, f"{workdir}/etc/t.json")


def test_a_named_file_must_exist(settle: Settle) -> None:
    assert "No such file" in settle(None, "--config", "absent")["error"]
    assert "No such file" in settle(None, env={"PG_HOIST_CONFIG": "absent"})["error"]


def mounted(workdir: Path, target: str, files: Mapping[str, str]) -> list[Word]:
    """A command prefix under which `target` holds just these files."""
    folder = make_dir(workdir / "mounted")
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text + "\n")
    return [*unshare(workdir, "--mount", "--cgroup"), "sh", "-c",
            'mount --bind "$0" "$1" && shift && exec "$@"', folder, target]


def test_the_default_place(settle: Settle, workdir: Path) -> None:
    found = settle(None, prefix=mounted(workdir, "/etc", {"pg_hoist.conf": CLEAN}))
    assert (found["jobs"], found["config_file"]) == (7, "/etc/pg_hoist.conf")


@pytest.mark.parametrize("files, most", [
    ({"cpu.max": "max 100000", "memory.max": "max"}, 1024), ({"cpu.max": "50000 100000"}, 1),
    ({"cpu.max": "150000 100000"}, 2), ({"memory.max": str(900 << 20)}, 1),
    ({"memory.high": "1000000"}, 1), ({"memory.max": str(1024 << 20)}, 2),
    ({"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "100000"}, 1),
    ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 1024),
    ({"memory.limit_in_bytes": str(600 << 20)}, 1),
], ids=str)
def test_default_jobs_respect_the_cgroup(settle: Settle, workdir: Path, files: dict[str, str],
                                         most: int) -> None:
    prefix = mounted(workdir, "/sys/fs/cgroup", files)
    assert settle(None, prefix=prefix)["jobs"] == min(most, len(os.sched_getaffinity(0)))
    assert settle(None, "-j9", prefix=prefix)["jobs"] == 9


def test_stand_ins_read_the_file(make_rig: MakeRig) -> None:
    rig = make_rig(tool="wrap")
    (rig.root / "c.conf").write_text("jobs = many")
    rig.upgrade.env = {**rig.upgrade.env, "PG_HOIST_CONFIG": str(rig.root / "c.conf")}
    assert rig.run(check=False).status == 1
    assert 'invalid value "many" for jobs in line 1' in rig.logs()


def test_a_configured_stage_does_not_fail_a_check(make_rig: MakeRig) -> None:
    """Callers check with the server down, and must upgrade even if nobody has rehearsed."""
    rig = make_rig(args=["--check"])
    rig.upgrade.env = {**rig.upgrade.env, "PG_HOIST_STAGE": str(rig.root / "absent")}
    rig.run()
    rig.upgrade.args = []
    assert_replayed(rig.run())


def test_help_manual_and_sample_are_in_step(store: Store, settle: Settle, workdir: Path) -> None:
    def page(name: str) -> str:
        return (CHECKOUT / "docs" / name).read_text()

    helps = {command: Command([store.pg_hoist(), command, "--help"], workdir).run().stdout
             for command in ("upgrade", "rehearse", "wrap", "plan", "restore", "cutover",
                             "status", "rollback", "standby")}
    keys = set(re.findall(r"^  (\w+) +(PG_HOIST_\w+)$", "".join(helps.values()), re.M))
    assert len(keys) > 5
    assert set(re.findall(r"^\| `(\w+)` \| `(PG_HOIST_\w+)`", page("configuration.md"),
                          re.M)) == keys
    assert {(key, variable) for variable, key in
            re.findall(r"ariable (PG_HOIST_\w+)\.\n#(\w+) = ", SAMPLE)} == keys
    assert settle(re.sub(r"^#(?=\w)", "", SAMPLE, flags=re.M)) == settle(SAMPLE)

    options = {command: set(re.findall(r"^  (?:-.,|   ) (--[\w-]+)", text, re.M))
               for command, text in helps.items()}
    for command, listed in options.items():
        manual = page("restore.md") if command == "restore" else "".join(
            map(page, ("usage.md", "cutover.md", "standbys.md")))
        assert listed - {"--help", "--version"} <= set(re.findall(r"--[\w-]+", manual)), command
    for text in page("configuration.md"), SAMPLE, *re.findall(r"^\| (`-.*?) \|", "\n".join(
            [page("usage.md"), page("restore.md")]), re.M):
        assert set(re.findall(r"--\w[\w-]+", text)) <= set().union(*options.values())


def test_auto_jobs_on_the_command_line_beat_the_file(settle: Settle) -> None:
    """pg_upgrade reads every other word after -j as 1."""
    default = settle(None)["jobs"]
    assert settle(f"jobs = {default + 1}", "-j", "auto")["jobs"] == default
