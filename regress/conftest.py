"""Shared clusters, scratch directories, and what a missing major means."""

import os
import signal
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness import majors
from harness.cluster import discard
from harness.process import UMASK, fast_parent, scratch_dir
from harness.store import Store
from harness.upgrade import Tool

if TYPE_CHECKING:
    from rig import MakeRig

pytest.register_assert_rewrite("rig")

_ROOT = pytest.StashKey[Path]()
_ROOM_NEEDED = 6 << 30
_KEPT_SECONDS = 600
# Their files take little time. At the end of a run, they keep all workers busy.
_LAST_FOLDERS = {"restore": 1, "wrap": 2, "cli": 3}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--keep", action="store_true", help="keep every test's clusters")
    parser.addoption("--tool", choices=("hoist", "wrap", "stock"), default="hoist",
                     help="what to compare with stock; stock itself tests the comparison")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "slow: runs only when -m selects it")
    config.addinivalue_line("markers", "sanitize: make check runs it under ASan and UBSan")
    config.option.markexpr = config.option.markexpr or "not slow"
    os.umask(UMASK)
    if worker := getattr(config, "workerinput", None):
        config.stash[_ROOT] = Path(worker["root"])
        return
    # While it is ignored, the exit status of every child is lost. The workers inherit this.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A rehearsal lowers its priority, and would otherwise starve beside the other workers' tests.
    os.nice(max(0, 18 - os.nice(0)))
    # Not tmp_path: it is private to root, and too long for a socket's name.
    root = config.stash[_ROOT] = scratch_dir("pg_hoist-", fast_parent(_ROOM_NEEDED))
    if not config.getoption("keep"):
        config.add_cleanup(lambda: discard(root))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["root"] = str(node.config.stash[_ROOT])


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: _LAST_FOLDERS.get(item.path.parent.name, 0))


def pytest_report_header(config: pytest.Config) -> list[str]:
    found = list(majors.installed())
    lines = [f"PostgreSQL majors: {found}; clusters in {config.stash[_ROOT]}"]
    if len(found) == 1:
        lines.append(f"only PostgreSQL {found[0]} is installed, so it is upgraded to itself")
    return lines


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item,
                              call: "pytest.CallInfo[None]") -> Generator[None, Any, None]:
    """A missing major skips the test. In CI, where that would go unnoticed, only a new one does."""
    report = (yield).get_result()
    if call.excinfo and call.excinfo.errisinstance(majors.MissingMajor):
        if os.environ.get("CI") != "true" or call.excinfo.errisinstance(
                majors.MissingUpcomingMajor):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1], str(call.excinfo.value))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """How the stages of the random schemas met their migrations."""
    results = [(report.nodeid, value) for report in terminalreporter.getreports("passed")
               for name, value in report.user_properties if name == "migration"]
    counts = Counter(value.partition(":")[0] for _, value in results)
    for test, value in results:
        if value.startswith("restored"):
            terminalreporter.write_line(f"{test.rpartition('::')[2]}: {value}")
    if results:
        terminalreporter.write_line("random migrations: " + ", ".join(
            f"{counts[path]} {path}" for path in ("reused", "patched", "restored")))


@pytest.fixture(autouse=True)
def sanitized_program(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """$PG_HOIST_SANITIZED takes the place of $PG_HOIST in the tests that are marked for it."""
    program = os.environ.get("PG_HOIST_SANITIZED")
    if program and request.node.get_closest_marker("sanitize"):
        monkeypatch.setenv("PG_HOIST", program)


@pytest.fixture(scope="session")
def store(pytestconfig: pytest.Config) -> Store:
    return Store(pytestconfig.stash[_ROOT] / "store")


@pytest.fixture(autouse=True)
def bounded_store(request: pytest.FixtureRequest) -> None:
    """The clusters of all slow tests together would fill tens of gigabytes of memory."""
    if request.node.get_closest_marker("slow"):
        request.getfixturevalue("store").forget_unused(_KEPT_SECONDS)


@pytest.fixture
def workdir(pytestconfig: pytest.Config) -> Iterator[Path]:
    """Belongs to the server's user. Servers left running in it are ended with the test."""
    folder = scratch_dir("t", pytestconfig.stash[_ROOT])
    print(f"working in {folder}")
    yield folder
    if not pytestconfig.getoption("keep"):
        discard(folder)


@pytest.fixture
def tool(pytestconfig: pytest.Config) -> Tool:
    chosen: Tool = pytestconfig.getoption("tool")
    return chosen


@pytest.fixture
def make_rig(store: Store, workdir: Path) -> Iterator["MakeRig"]:
    """Takes the arguments of Rig, and `root` for a directory inside the test's."""
    from rig import Rig  # Only now: its assertions are rewritten on import.
    made: list[Rig] = []

    def make(*args: Any, root: str = "", **options: Any) -> Rig:
        made.append(Rig(store, workdir / root, *args, **options))
        return made[-1]

    yield make
    for rig in made:
        rig.close()
