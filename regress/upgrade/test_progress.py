"""What a run shows while it works, and what it leaves: the summary, the report and the trace."""

import itertools
import json
import re
import subprocess

import pytest

from harness.process import CHECKOUT
from harness.sources import Source
from rig import MakeRig, Rig, Server, assert_replayed
from terminal import run_on_terminal

CREATE_HOOK = r'CREATE TABLE "public"."hook"'
STAMP = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [+-]\d{4} pg_hoist: "

# Enough tables before the hook for a batch to end, in a database whose name would move the cursor.
MANY = Source("many", r"""
    SELECT format('CREATE TABLE a%s ()', i) FROM generate_series(1, 150) i \gexec
    CREATE TABLE hook ();
    SELECT format('CREATE DATABASE %I', E'x\033[2J\t') \gexec""", analyze=False)


def delay_hook(rig: Rig, sql: str) -> None:
    rig.bin.edit_dump("app", CREATE_HOOK, sql + r" \g<0>")


@pytest.mark.parametrize("colour", [True, pytest.param(False, marks=pytest.mark.sanitize)])
def test_display_on_a_terminal(make_rig: MakeRig, colour: bool) -> None:
    rig = make_rig(MANY, jobs=1)
    checks, hook = rig.hold("checks"), rig.bin.gate("table")
    # The summary names no object that took less than a second.
    delay_hook(rig, f"{hook.sql} SELECT pg_sleep(1.1);")
    cues = {r"pg_hoist: checks, [\d.]+ s so far": checks.open,
            r'database "app": \d+ of 15\d objects, \d+/s, [\d.]+ s left': hook.open}
    rig.upgrade.env = {**rig.upgrade.env, "TERM": "xterm", "NO_COLOR": "" if colour else "1"}
    status, screen = run_on_terminal(rig.upgrade.command(), cues=cues)
    assert status == 0
    assert [pattern for pattern in cues if not re.search(pattern, screen)] == []
    assert bool(re.search(r"\033\[\d*m", screen)) == colour
    assert "\033[2J" not in screen

    # Whatever is drawn is erased before any other text, and the cursor is put back.
    drawn = r"(?:\033D)+\033\[\d+A\033\[J\0337[^\n]*(?:\r\n[^\n]*?)+?\0338"
    assert not re.search(r"\0338(?!\033D|\033\[J)", screen)
    text = re.sub(drawn, "", screen).replace("\033[J", "")
    assert "\033" not in text
    assert re.search(r"^Restoring database schemas in the new cluster +ok\r$", text, re.M)
    slowest = rig.upgrade.report()["slowest_objects"]
    seconds = {each["object"]: each["seconds"] for each in slowest}
    assert seconds['TABLE "public"."hook"'] >= 1.1
    shown = re.search(r'slowest: (.*) in database "app", ([\d.]+) s', text)
    assert shown and shown[1] == slowest[0]["object"]
    assert float(shown[2]) == pytest.approx(slowest[0]["seconds"], rel=0.1)


def test_a_log_says_what_a_stall_waits_for(make_rig: MakeRig) -> None:
    # At a higher WAL level, the lock would use an XID.
    # With so few connections, the dumps do not begin before the lock is taken.
    rig = make_rig(args=["-o", "-c wal_level=minimal -c max_wal_senders=0 -c max_connections=8"])
    held = rig.bin.gate("table")
    delay_hook(rig, held.sql)
    running, gate = rig.start_until("checks")
    server = Server.of(rig.old)
    session = {"PGHOST": str(server.socket_dir), "PGPORT": server.port}
    with rig.old.psql_command(database="other", env=session).spawn(subprocess.PIPE,
                                                                   subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"BEGIN; LOCK hook; SELECT pg_backend_pid();\n")
        holder.stdin.flush()
        blocker = int(holder.stdout.readline())
        gate.open()
        running.wait_for_output(
            f"waiting for AccessShareLock on public.hook, blocked by process {blocker}")
        running.wait_for_output('is at TABLE "public"."hook"; waiting for PgSleep')
    held.open()
    outcome = running.wait()
    assert_replayed(outcome)
    lines = [line for line in outcome.output.split("\n") if "so far" in line]
    assert all(re.match(STAMP, line) for line in lines)
    assert re.search(r'pg_dump in database "other" has run for [\d.]+ s', lines[-1])
    assert re.search(r'database "app": \d+ of \d+ objects', lines[-1])
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f]", outcome.output)


@pytest.mark.sanitize
def test_summary_report_and_trace(make_rig: MakeRig) -> None:
    rig = make_rig(MANY, ["--link", "--trace", "trace.json", "-o", "-c cluster_name=secret"])
    outcome = rig.run()
    summary = outcome.output[outcome.output.index("pg_hoist: upgraded and verified 4 databases"):]
    assert re.search(r"time: checks .* dump .* restore .* transfer ", summary)
    assert f"{rig.new.major.bindir}/vacuumdb -U postgres --all --analyze-in-stages" in summary
    assert "share files" in summary

    report = outcome.report
    assert [phase["name"] for phase in report["phases"]] == [
        "dump", "restore", "checks", "prepare", "transfer"]
    assert all(0 < phase["start"] <= phase["end"] <= report["seconds"]
               for phase in report["phases"])
    assert "jit=off" in report["settings"]["old_server"] and "secret" not in str(report)
    seconds = [slow["seconds"] for slow in report["slowest_objects"]]
    assert len(seconds) == 10 and seconds == sorted(seconds, reverse=True)
    manual = (CHECKOUT / "docs" / "report.md").read_text()
    for keys in report, report["settings"], report["databases"][0], report["slowest_objects"][0]:
        assert [key for key in keys if f"| `{key}` |" not in manual] == []

    events = json.loads((rig.root / "trace.json").read_text())
    lanes = {event["tid"]: event["args"]["name"] for event in events
             if event["name"] == "thread_name"}
    assert set(lanes.values()) == {"phases", "dump", "restore", "connection 1", "connection 2"}
    spans = sorted((event["tid"], event["ts"], event["dur"]) for event in events
                   if event["ph"] == "X")
    for one, following in itertools.pairwise(spans):
        assert one[0] != following[0] or one[1] + one[2] <= following[1]
    assert {(event["name"], event["args"].get("database")) for event in events} >= {
        (name, "app") for name in ("survey", "pg_dump", "replay", "verification")}


def test_progress_off_is_silent(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--progress=off"])
    rig.upgrade.env = {**rig.upgrade.env, "TERM": "xterm"}
    status, screen = run_on_terminal(rig.upgrade.command())
    assert status == 0 and "pg_hoist:" not in screen and "\033" not in screen


def test_trouble_with_the_trace(make_rig: MakeRig) -> None:
    rig = make_rig(args=["--trace", "absent/trace.json"])
    outcome = rig.run(check=False)
    assert outcome.status == 1 and "could not open trace file" in outcome.report["error"]
    rig.upgrade.args = ["--trace", "/dev/full"]
    assert "warning: could not write trace file" in rig.run().output
