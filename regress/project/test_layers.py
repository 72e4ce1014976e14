"""The check that keeps includes pointing down."""

from pathlib import Path

import pytest

from check_layers import find_faults


def test_the_source_passes() -> None:
    assert find_faults(Path(__file__).parents[2]) == []


@pytest.mark.parametrize("files, fault", [
    ({"src/base/a.c": "plan/b"}, "plan/b.h is not in a lower layer"),
    ({"include/stage/a.h": "preflight/b"}, "preflight/b.h is not in a lower layer"),
    ({"src/plan/a.c": "plan/b", "src/plan/b.c": "plan/a"}, "circle of files"),
    ({"src/elsewhere/a.c": "base/b"}, "is in no layer"),
], ids=["up", "sideways", "circle", "new folder"])
def test_fault(tmp_path: Path, files: dict[str, str], fault: str) -> None:
    for name, included in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{included}.h"\n')
    [found] = find_faults(tmp_path)
    assert fault in found


def test_circle_through_a_shared_header(tmp_path: Path) -> None:
    """a.h declares a function of b.c, so no include shows that a.c needs b.c."""
    files = {"include/plan/a.h": "void a_run(void);\nvoid b_run(void);\n",
             "src/plan/a.c": '#include "plan/a.h"\nvoid a_run(void)\n{\n    b_run();\n}\n',
             "src/plan/b.c": '#include "plan/a.h"\nvoid b_run(void)\n{\n}\n'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    [found] = find_faults(tmp_path)
    assert "circle of files" in found
