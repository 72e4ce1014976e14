"""What goes to stock pg_restore, to which one, and the report of a restore."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster
from harness.process import hand_over, make_dir
from restore_samples import MATES, Sample, file_first, pipe_first
from restoring import NEWEST, Server, dump
from rig import slow


@file_first
@pytest.mark.parametrize("option", ["--single-transaction", slow("--transaction-size=5"),
                                    slow("--use-set-session-authorization"),
                                    slow("--enable-row-security"), slow("--superuser=postgres")])
def test_other_options_go_to_stock(server: Server, mates: Path, option: str, pipe: bool) -> None:
    [line] = server.compare(mates, option, jobs=None, pipe=pipe, handover=True).handovers
    assert f'option "{option.partition("=")[0]}" is not accelerated' in line


def test_abbreviated_options_are_accelerated(server: Server, mates: Path) -> None:
    server.compare(mates, "--no-own", "--tab=t3")


@pipe_first
@pytest.mark.parametrize("option", ["-Ft", "--inserts"])
def test_other_archives_go_to_stock(server: Server, option: str, pipe: bool) -> None:
    """It is longer than one read, so pg_restore gets bytes that were read and bytes that not."""
    archive = server.archive_of(
        "CREATE TABLE t AS SELECT repeat(md5(i::text), 200) FROM generate_series(1, 100) i",
        option, "-Z0")
    assert archive.stat().st_size > 600_000
    server.compare(archive, jobs=None, pipe=pipe, handover=True)


def test_jobs_do_not_spoil_a_handover_from_a_pipe(server: Server) -> None:
    server.compare(server.archive_of(MATES, "--inserts"), jobs=2, pipe=True, handover=True)


@pytest.mark.slow
def test_indexes_without_their_tables_go_to_stock(server: Server, sample: Sample) -> None:
    server.compare(sample("--section=post-data"), handover=True,
                   before=sample("--section=pre-data", "--section=data"))


@pytest.mark.parametrize("form", ["-Fc", "-Fd", "-Ft"])
@pytest.mark.parametrize("named", [NEWEST, 15, None])
def test_the_pg_restore_can_read_the_archive(server: Server, form: str, named: int | None) -> None:
    """Whatever PGBINNEW names, an older one comes first in PATH."""
    archive = server.archive_of("CREATE TABLE t ()", form)
    path = [majors.find(15).bindir, *[majors.find(NEWEST).bindir] * (named != NEWEST)]
    result = server.run("-l", archive, env={
        "PATH": os.pathsep.join(map(str, path)),
        "PGBINNEW": str(majors.find(named).bindir) if named else ""})
    assert (result.status, len(result.handovers)) == (0, 1)
    assert result.stdout == server.run("-l", archive, stock=True).stdout


def test_a_release_that_lists_too_little_is_not_asked(server: Server, oldest: Cluster) -> None:
    """The wrapper claims an older minor, and fails if it is used."""
    program = make_dir(server.path()) / "pg_restore"
    program.write_text('#!/bin/sh\necho "pg_restore (PostgreSQL) 14.12"; [ $# = 1 ]')
    program.chmod(0o755)
    server.compare(dump(oldest, "postgres", server.path()), "-t", "parted",
                   env={"PGBINNEW": str(program.parent)})


@pytest.mark.parametrize("option, named", [("-tt3", None), ("--no-data", 17)])
def test_selection_without_a_pg_restore_that_fits(server: Server, mates: Path, option: str,
                                                  named: int | None) -> None:
    """17 takes --no-data for the abbreviation of another option."""
    if any(number >= 17 and major.bindir.is_relative_to("/usr")
           for number, major in majors.installed().items()):
        pytest.skip("a pg_restore that fits is installed where pg_hoist always looks")
    with server.database() as database:
        result = server.restore(mates, database, option, env={
            "PATH": str(make_dir(server.path())),
            "PGBINNEW": str(majors.find(named).bindir) if named else ""})
        assert result.status == 1 and "PGBINNEW" in result.stderr
        assert server.psql("SELECT to_regclass('t3')", database) == ""


# The report


def report_of(server: Server, archive: Path, *options: str, before: str = "") -> dict:
    file = server.path()
    with server.database(before) as database:
        result = server.restore(archive, database, f"--report={file}", *options)
    report = json.loads(file.read_text())
    assert (report["format"], report["status"]) == (1, "failed" if result.status else "ok")
    return report


def test_report(server: Server, sample: Sample) -> None:
    report = report_of(server, sample("-Fd"), "-j2")
    [database] = report["databases"]
    assert (report["status"], report["failures"], report["jobs"]) == ("ok", [], 2)
    assert [phase["name"] for phase in report["phases"]] == ["preparation", "restore"]
    assert database["path"] == "replay" and database["restore"]["end"] and database["batches"]
    assert 'TABLE DATA "public"."big"' in [each["object"] for each in report["slowest_objects"]]


@pytest.mark.parametrize("options", [[], ["-e"]])
def test_report_names_the_failures(server: Server, mates: Path, options: list[str]) -> None:
    report = report_of(server, mates, *options, before="CREATE TABLE t5 (id int)")
    [failure] = report["failures"]
    assert report["status"] == "failed" and report["error"] and "t5" in failure["message"]


@pytest.mark.parametrize("before, status", [("", "ok"), ("CREATE TABLE t5 ()", "failed")])
def test_report_of_a_handover(server: Server, mates: Path, before: str, status: str) -> None:
    report = report_of(server, mates, "-1", before=before)
    [database] = report["databases"]
    assert (report["status"], database["path"]) == (status, "stock")
    assert "single-transaction" in database["reason"]


@pytest.mark.parametrize("options", [["-Unobody"], ["--strict-names", "-tnone"]])
def test_report_of_a_restore_that_never_began(server: Server, mates: Path,
                                              options: list[str]) -> None:
    assert "not finished" not in report_of(server, mates, *options)["error"]


def test_an_upgrades_report_is_not_overwritten(server: Server, mates: Path) -> None:
    file = server.path()
    server.compare(mates, env={"PG_HOIST_REPORT": str(file)})
    assert not file.exists()


def test_an_archive_is_not_overwritten(server: Server) -> None:
    archive = server.archive_of("")
    before = archive.read_bytes()
    result = server.run("-d", "postgres", "--report", archive)
    assert result.status == 1 and archive.read_bytes() == before


@pytest.mark.parametrize("name", ["archive/toc.dat", "list"])
def test_no_input_is_overwritten(server: Server, name: str) -> None:
    folder = make_dir(server.path())
    server.archive_of(MATES, "-Fd").rename(folder / "archive")
    hand_over(Path(shutil.copy(__file__, folder / "list")))
    before = (folder / name).read_bytes()
    result = server.restore(folder / "archive", "postgres", f"-L{folder}/list",
                            f"--report={folder / name}")
    assert result.status == 1 and (folder / name).read_bytes() == before
