"""The tarball, the Debian package, `make install`, the man page and the completion.

Builds run as the server's user, so they need no root and cannot write to the machine's /etc.
"""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import majors
from harness.process import CHECKOUT, Command, Word, hand_over, make_dir
from harness.store import Store
from rig import MakeRig, Rig, assert_replayed, assert_rows

Complete = Callable[[list[str]], list[str]]

SAMPLE_CONFIG = CHECKOUT / "configs" / "pg_hoist.conf"

# `make check` hands its own variables and job server down to the tests.
NO_PARENT_MAKE = {"MAKEFLAGS": "", "BUILD": "build", "DESTDIR": ""}


def needs(program: str) -> None:
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed; scripts/setup.sh check installs it")


def output(cwd: Path, *argv: Word, **env: str) -> str:
    return Command(argv, cwd, env).run().stdout


def make(source: Path, *args: str, **env: str) -> None:
    output(source, "env", "-u", "PREFIX", "make", "-s", f"-j{os.cpu_count()}", *args,
           **NO_PARENT_MAKE, **env)


def files_in(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def installed_from(source: Path) -> set[str]:
    """What must be under the prefix, besides the man page."""
    pages = [source / "README.md", *source.glob("docs/**/*.md")]
    return {"bin/pg_hoist", "share/bash-completion/completions/pg_hoist",
            *(f"share/doc/pg-hoist/{page.relative_to(source)}" for page in pages),
            *(f"share/doc/pg-hoist/examples/{file.name}" for file in source.glob("configs/*"))}


def assert_upgrades(rig: Rig, program: Path) -> None:
    rig.upgrade.pg_hoist = program
    assert_replayed(rig.run())
    assert_rows(rig.new)


def options_by_command(program: Path) -> dict[str, list[str]]:
    """Each option as --help spells it, such as "-j, --jobs=NUM"."""
    overview = output(program.parent, program, "--help")
    commands = re.findall(r"^  pg_hoist (\w+)", overview, re.MULTILINE)
    assert {"upgrade", "rehearse", "wrap", "restore", "plan"} <= set(commands)
    return {command: re.findall(r"^ +((?:-., )?--\S+)",
                                output(program.parent, program, command, "--help"), re.MULTILINE)
            for command in commands}


@pytest.fixture
def tarball(store: Store) -> Path:
    def build(folder: Path) -> None:
        subprocess.run(["make", "-s", "dist", f"BUILD={folder}"], cwd=CHECKOUT, check=True,
                       env={**os.environ, **NO_PARENT_MAKE}, umask=0o022)

    [found] = store.once("tarball", build).iterdir()
    return found


def unpack(tarball: Path, folder: Path) -> Path:
    output(folder, "tar", "-xf", tarball)
    return folder / tarball.name.removesuffix(".tar.gz")


def build_package(store: Store, tarball: Path, options: str) -> Path:
    """From the tarball. It is unpacked into `root` beside it, and its sources are gone."""
    def build(folder: Path) -> None:
        source = unpack(tarball, folder)
        make(source, "deb", DEB_BUILD_OPTIONS=options)
        [built] = source.glob("build/*.deb")
        output(folder, "dpkg-deb", "--raw-extract", built.rename(folder / built.name), "root")
        shutil.rmtree(source)

    needs("dpkg-shlibdeps")
    [found] = store.once(f"package-{options}", build).glob("*.deb")
    return found


@pytest.fixture
def package(store: Store, tarball: Path) -> Path:
    """Not optimised, which saves most of the time. The slow tests build the real one."""
    return build_package(store, tarball, "noopt")


def lintian(package: Path, workdir: Path, *options: str) -> str:
    needs("lintian")
    return output(workdir, "lintian", "--fail-on", "error,warning", *options, package,
                  TMPDIR=str(workdir), LC_ALL="C.UTF-8")


def test_the_tarball_is_clean_and_makes_itself_again(tarball: Path, workdir: Path) -> None:
    with tarfile.open(tarball) as archive:
        paths = [Path(name).parts for name in archive.getnames()]
    assert {f"{parts[0]}.tar.gz" for parts in paths} == {tarball.name}
    assert not {"build", ".git", "__pycache__"} & {part for parts in paths for part in parts}
    source = unpack(tarball, workdir)
    make(source, "dist")
    assert (source / "build" / tarball.name).read_bytes() == tarball.read_bytes()


def test_the_package_passes_lintian(package: Path, workdir: Path) -> None:
    assert lintian(package, workdir) == ""


def test_the_package_holds_everything(package: Path, tarball: Path, workdir: Path) -> None:
    root = package.parent / "root"
    assert files_in(root / "usr") >= {*installed_from(unpack(tarball, workdir)),
                                      "share/man/man1/pg_hoist.1.gz",
                                      "share/doc/pg-hoist/copyright",
                                      "share/doc/pg-hoist/changelog.gz"}
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/pg_hoist.conf\n"
    for sample in ("etc/pg_hoist.conf", "usr/share/doc/pg-hoist/configs/pg_hoist.conf"):
        assert (root / sample).read_text() == SAMPLE_CONFIG.read_text()
    version, depends = output(workdir, "dpkg-deb", "--showformat=${Version}\n${Depends}",
                              "--show", package).split("\n")
    assert output(workdir, root / "usr/bin/pg_hoist", "--version") == f"pg_hoist {version}\n"
    for library in ("libc6", "libpq5", "libuv1", "libjansson4", "libarchive13",
                    "liblz4-1", "libzstd1", "libxxhash0", "zlib1g"):
        assert library in depends
    assert "postgresql" not in depends


def test_the_package_upgrades(package: Path, make_rig: MakeRig) -> None:
    assert_upgrades(make_rig(), package.parent / "root/usr/bin/pg_hoist")


def test_the_man_page_covers_every_option_and_setting(package: Path, workdir: Path) -> None:
    needs("man")
    usr = package.parent / "root/usr"
    shown = Command(["man", "--warnings", "-M", usr / "share/man", "pg_hoist"], workdir,
                    {"MANWIDTH": "80"}).run()
    assert shown.stderr == ""
    sections = dict(re.findall(r"^   (\w+)\n((?: {4}.*\n|\n)+)", shown.stdout, re.MULTILINE))
    for command, options in options_by_command(usr / "bin/pg_hoist").items():
        assert f"pg_hoist {command} " in shown.stdout.partition("DESCRIPTION")[0]
        entries = sections[command].strip().split("\n\n")[1:]
        assert [re.findall(r"^ *((?:-., )?--\S+)", entry) for entry in entries] == [
            [option] for option in options]
    keys = re.findall(r"^#(\w+) *=", SAMPLE_CONFIG.read_text(), re.MULTILINE)
    assert set(re.findall(r"(PG_HOIST_\w+) \((\w+)\)", shown.stdout)) == {
        (f"PG_HOIST_{key.upper()}", key) for key in keys}


@pytest.mark.slow
def test_the_optimised_package_is_hardened(store: Store, tarball: Path, workdir: Path) -> None:
    package = build_package(store, tarball, "")
    assert "hardening" not in lintian(package, workdir, "--display-info", "--pedantic")
    assert b"__stack_chk_fail" in (package.parent / "root/usr/bin/pg_hoist").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("number", majors.ACCELERATED)
def test_one_packaged_binary_serves_every_major(store: Store, tarball: Path, make_rig: MakeRig,
                                                number: int) -> None:
    rig = make_rig(pair=(majors.find(14), majors.find(number)))
    assert_upgrades(rig, build_package(store, tarball, "").parent / "root/usr/bin/pg_hoist")
    rig.assert_equals_stock()


def test_install_from_a_fresh_clone(workdir: Path, make_rig: MakeRig) -> None:
    needs("git")
    if not (CHECKOUT / ".git").exists():
        pytest.skip("these sources are not a git checkout")
    clone = workdir / "clone"
    subprocess.run(["git", "clone", "-q", "--depth=1", CHECKOUT.as_uri(), clone], check=True)
    for path in [clone, *clone.rglob("*")]:
        hand_over(path)
    wanted = {*installed_from(clone), "share/man/man1/pg_hoist.1"}

    prefix = workdir / "my programs"
    make(clone, "install", "CFLAGS=-O0", f"PREFIX={prefix}")
    assert files_in(prefix) >= wanted

    private = workdir / "private"
    make(clone, "install", f"DESTDIR={private}", "PREFIX=/opt/hoist")
    assert files_in(private) == {f"opt/hoist/{name}" for name in files_in(prefix)}

    system = workdir / "system"
    config = system / "etc/pg_hoist.conf"
    make(clone, "install", f"DESTDIR={system}")
    assert files_in(system / "usr/local") == files_in(prefix)
    assert config.read_text() == (clone / "configs/pg_hoist.conf").read_text()
    config.write_text("jobs = 3\n")
    make(clone, "install", f"DESTDIR={system}")
    assert config.read_text() == "jobs = 3\n"
    config.unlink()
    config.symlink_to("not-mounted")
    make(clone, "install", f"DESTDIR={system}")
    assert config.is_symlink() and not config.exists()

    shutil.rmtree(clone)
    assert_upgrades(make_rig(root="rig"), prefix / "bin/pg_hoist")


@pytest.fixture(params=["sourced", "on-demand"])
def complete(request: pytest.FixtureRequest, store: Store, workdir: Path) -> Complete:
    """Types each line into an interactive bash, and returns the words that it has become."""
    script = make_dir(workdir / "share/bash-completion/completions") / "pg_hoist"
    script.write_bytes((CHECKOUT / "scripts/package/completion.bash").read_bytes())
    loader = Path("/usr/share/bash-completion/bash_completion")
    if request.param == "on-demand" and not loader.exists():
        pytest.skip("bash-completion is not installed; scripts/setup.sh check installs it")
    home = make_dir(workdir / "home")
    make_dir(home / "data dir")
    (home / "dump.custom").touch()
    env = {"PATH": f"{store.pg_hoist().parent}:{os.defpath}", "TERM": "dumb", "HISTFILE": "",
           "INPUTRC": os.devnull, "XDG_DATA_DIRS": str(workdir / "share")}

    def type_lines(lines: list[str]) -> list[str]:
        keys = f"source {script if request.param == 'sourced' else loader}\n"
        keys += "".join(f"pg_hoist {line}\N{START OF HEADING}echo \n" for line in lines)
        shown = Command(["setsid", "--wait", "bash", "--norc", "-i"], home, env).run(keys).stdout
        return [line.removeprefix("pg_hoist ") for line in shown.splitlines()]

    return type_lines


def test_completion_offers_every_command_and_option(complete: Complete, store: Store) -> None:
    insert_all = "\N{ESCAPE}*"
    known = options_by_command(store.pg_hoist())
    commands, *lines = complete([insert_all, *(f"{name} -{insert_all}" for name in known)])
    assert set(commands.split()) == set(known)
    assert [set(line.split()) for line in lines] == [
        {name, *re.findall(r"--[\w-]+", " ".join(options))} for name, options in known.items()]


def test_completion_knows_what_an_option_takes(complete: Complete) -> None:
    cases = {
        "up\t--li\t": "upgrade --link",
        "--v\t": "--version",
        "upgrade -d d\t": "upgrade -d data dir/",
        "upgrade --new-datadir=d\t": "upgrade --new-datadir=data dir/",
        "upgrade --stage=\t": "upgrade --stage=data dir/",
        "upgrade --config du\t": "upgrade --config dump.custom",
        "upgrade --progress p\t": "upgrade --progress plain",
        "upgrade --sync-method=s\t": "upgrade --sync-method=syncfs",
        "upgrade -j \t": "upgrade -j",
        "upgrade --link du\t": "upgrade --link du",
        "restore -d du\t": "restore -d du",
        "restore -F c\t-c du\t": "restore -F custom -c dump.custom",
        "plan du\t": "plan dump.custom",
        "wrap -B /x d\t": "wrap -B /x data dir/",
        "nonsense --\t": "nonsense --",
    }
    assert dict(zip(cases, complete(list(cases)))) == cases
