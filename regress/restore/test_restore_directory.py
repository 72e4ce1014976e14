"""pg_hoist restore against pg_restore, on directory archives."""

import gzip
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import majors
from harness.cluster import Cluster
from harness.process import copy_tree, hand_over, make_dir
from harness.store import Store
from restore_samples import BIG_ROWS, COMPRESSIONS, MATES, SAMPLE, Sample
from restoring import Server, dump, new_server
from rig import slow

OBJECTS = "SELECT count(DISTINCT loid), sum(length(data)) FROM pg_largeobject"


def copy_of(server: Server, archive: Path) -> Path:
    copy = make_dir(server.path())
    copy_tree(archive, copy)
    return copy


def file_of(server: Server, archive: Path, table: str) -> Path:
    listing = server.run("-l", archive, stock=True).stdout
    [number] = re.findall(rf"^(\d+); \d+ \d+ TABLE DATA public {table} ", listing, re.MULTILINE)
    [file] = archive.glob(f"{number}.dat*")
    return file


def list_with(archive: Path, oid: int) -> Path:
    [file] = [file for file in archive.glob("blobs*.toc") if f"{oid} " in file.read_text()]
    return file


def compress(file: Path) -> None:
    packed = file.with_name(f"{file.name}.gz")
    packed.write_bytes(gzip.compress(file.read_bytes()))
    hand_over(packed)
    file.unlink()


@pytest.mark.sanitize
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_compressions(server: Server, sample: Sample, compression: str) -> None:
    result = server.compare(sample("-Fd", "-j2", f"-Z{compression}"))
    assert result.stdout == ""
    # The sample has one empty large object.
    assert "OIDs: 5000." in result.stderr if compression in ("lz4", "zstd") else not result.stderr


@pytest.mark.parametrize("number", [14, slow(15), slow(16), slow(17)])
def test_archives_of_older_majors(server: Server, oldest: Cluster, number: int) -> None:
    """Before 17 all large objects share one list."""
    server.compare(dump(oldest, "postgres", server.path(), "-Fd", major=majors.find(number)))


@pytest.mark.slow
def test_archive_of_19(store: Store) -> None:
    with new_server(store, major=19) as own:
        own.compare(own.archive_of(SAMPLE, "-Fd"))


def test_files_that_were_packed_or_unpacked_afterwards(server: Server, sample: Sample) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", "-Zgzip"))
    for file in file_of(server, archive, "big"), archive / "blob_5010.dat.gz":
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    for file in archive.glob("*toc*"):
        compress(file)
    server.compare(archive)


@pytest.mark.slow
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_large_objects_of_all_sizes(server: Server, compression: str) -> None:
    server.compare(server.archive_of("""
        SELECT count(lo_from_bytea(i, int4send(i))) FROM generate_series(20001, 22100) i;
        SELECT lo_create(1), lo_from_bytea(4294967295, 'b'), lo_from_bytea(2, (
            SELECT string_agg(sha512(int4send(i)), '') FROM generate_series(1, 50000) i))""",
                                     "-Fd", f"-Z{compression}"))


def test_a_list_as_an_editor_saves_it(server: Server, sample: Sample) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", "-Zgzip"))
    file = list_with(archive, 5020)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    server.compare(archive)


def test_format_that_is_given(server: Server) -> None:
    archive = server.archive_of(MATES, "-Fd")
    server.compare(archive, "--format=directory")
    server.compare(archive, "-Fc", status=1, handover=True)


# Damage


def spoil(file: Path) -> None:
    data = file.read_bytes()
    file.write_bytes(data[:len(data) // 2] + b"\x55" * 8 + data[len(data) // 2 + 8:])


DAMAGE: dict[str, Callable[[Path], object]] = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:file.stat().st_size // 2]),
    "spoiled": spoil,
    "directory": lambda file: (file.unlink(), make_dir(file)),
}


def damages(*without: tuple[str, str]) -> pytest.MarkDecorator:
    """Only gzip has a checksum, which notices a spoiled file."""
    quick = [("missing", "gzip"), ("cut", "gzip"), ("spoiled", "gzip"), ("cut", "zstd")]
    return pytest.mark.parametrize("damage, compression", [
        case if case in quick else slow(*case)
        for case in [(damage, method) for damage in DAMAGE for method in COMPRESSIONS]
        if case not in without and (case[0] != "spoiled" or case[1] == "gzip")])


@damages()
def test_damaged_table_spoils_no_other(server: Server, sample: Sample, damage: str,
                                       compression: str) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", f"-Z{compression}"))
    file = file_of(server, archive, "big")
    DAMAGE[damage](file)
    with server.database() as database:
        result = server.restore(archive, database, "-j2")
        assert (result.status, len(result.errors)) == (1, 1)
        assert f"{archive}/{file.name.partition('.')[0]}.dat" in result.stderr
        assert server.psql("SELECT (SELECT count(*) FROM big), (SELECT count(*) FROM parted),"
                           " to_regclass('big_body_idx')", database) == "0|50|big_body_idx"


def test_table_that_is_cut_between_rows(server: Server, sample: Sample) -> None:
    """pg_restore takes it for the whole table."""
    archive = copy_of(server, sample("-Fd", "-j2", "-Znone"))
    file = file_of(server, archive, "big")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:BIG_ROWS // 2]))
    with server.database() as database:
        result = server.restore(archive, database)
        assert result.status == 1 and file.name in result.stderr
        assert server.psql("SELECT count(*) FROM big", database) == "0"


# Except with gzip, pg_dump writes an empty file for an empty object.
@damages(("cut", "none"), ("empty", "none"), ("empty", "lz4"), ("empty", "zstd"))
def test_damaged_large_object_spoils_no_other(server: Server, sample: Sample, damage: str,
                                              compression: str) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", f"-Z{compression}"))
    [file] = archive.glob("blob_5020.dat*")
    DAMAGE[damage](file)
    with server.database() as database:
        result = server.restore(archive, database, "-j2")
        assert (result.status, len(result.errors)) == (1, 1) and "blob_5020.dat" in result.stderr
        assert server.psql(OBJECTS, database) == server.psql(
            f"{OBJECTS} WHERE loid <> 5020", "sample")


@pytest.mark.parametrize("method, other", [("lz4", "zst"), slow("zstd", "lz4")])
def test_empty_file_of_a_large_object(server: Server, method: str, other: str) -> None:
    """Object 1 is empty and 2 looks the same. pg_dump cannot have written the file of 3."""
    archive = server.archive_of("SELECT lo_create(1); SELECT lo_from_bytea(i, 'kept')"
                                " FROM generate_series(2, 4) i", "-Fd", f"-Z{method}")
    next(archive.glob("blob_2.dat.*")).write_bytes(b"")
    with server.database() as database:
        result = server.restore(archive, database)
        assert result.status == 0 and "OIDs: 1, 2." in result.stderr
    next(archive.glob("blob_3.dat.*")).rename(archive / f"blob_3.dat.{other}").write_bytes(b"")
    with server.database() as database:
        result = server.restore(archive, database)
        assert result.status == 1 and "large object 3 was not loaded" in result.stderr
        assert server.psql(OBJECTS, database) == "1|4"


def test_large_object_that_is_damaged_late_is_not_written(server: Server) -> None:
    archive = server.archive_of("SELECT lo_from_bytea(1, repeat('x', 5 << 20)::bytea),"
                                " lo_from_bytea(2, 'kept')", "-Fd")
    file = archive / "blob_1.dat.gz"
    file.write_bytes(file.read_bytes()[:-20])
    with server.database("SELECT lo_from_bytea(1, 'old')") as database:
        assert server.restore(archive, database).status == 1
        assert server.psql("SELECT length(lo_get(1)), length(lo_get(2))", database) == "3|4"


@pytest.mark.parametrize("text", [None, "5020 blob_5020.dat\n", slow("nonsense\n"),
                                  slow("1" * 5000)], ids=["missing", "short", "nonsense", "long"])
def test_damaged_list_of_large_objects(server: Server, sample: Sample, text: str | None) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", "-Zgzip"))
    file = list_with(archive, 5020)
    file.write_text(text) if text else file.unlink()
    with server.database() as database:
        result = server.restore(archive, database, "-j2")
        assert (result.status, len(result.errors)) == (1, 1) and file.name in result.stderr
        assert server.psql("SELECT count(*), length(lo_get(5003)) FROM big",
                           database) == f"{BIG_ROWS}|{32 * 9}"


@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_damaged_table_of_contents(server: Server, sample: Sample, damage: str) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", "-Zgzip"))
    DAMAGE[damage](archive / "toc.dat")
    with server.database() as database:
        result = server.restore(archive, database)
        assert result.status == 1 and "toc.dat" in result.stderr
        assert server.psql("SELECT to_regclass('big')", database) == ""


def test_table_of_contents_in_place_of_the_directory(server: Server, sample: Sample) -> None:
    result = server.restore(sample("-Fd", "-j2", "-Zgzip") / "toc.dat", "postgres")
    assert result.status == 1 and "Name its directory" in result.stderr


def test_a_file_that_is_not_selected_is_not_missed(server: Server, sample: Sample) -> None:
    archive = copy_of(server, sample("-Fd", "-j2", "-Zgzip"))
    file_of(server, archive, "big").unlink()
    list_with(archive, 5020).unlink()
    server.compare(archive, "-t", "no_columns")
