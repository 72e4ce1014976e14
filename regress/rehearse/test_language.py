"""What pg_hoist reads from other programs does not depend on the user's language."""

import pytest

from cutting import on_clusters, shown
from harness import majors
from harness.process import Command
from harness.rehearsal import rehearsal_command
from rig import MakeRig


def test_german(make_rig: MakeRig) -> None:
    """Debian's build has translations."""
    rig = make_rig(pair=(majors.find(14), majors.find(15, debian=True)))
    rig.upgrade.env = {**rig.upgrade.env, "LC_ALL": "C.UTF-8", "LANGUAGE": "de"}
    stock = Command([rig.new.major.program("pg_upgrade"), "--help"], rig.root, rig.upgrade.env)
    if "Aufruf:" not in stock.run().stdout:
        pytest.skip("pg_upgrade does not speak German here")
    rig.old.start()
    rig.old.psql("CREATE TABLE odd (odd_column regproc)")
    rehearsed = shown(rehearsal_command(rig.upgrade))
    assert rehearsed.returncode == 1 and "status 1: Your installation contains" in rehearsed.stderr

    # Callers read this output, so it stays as with stock.
    checked = shown(on_clusters(rig, "upgrade", "--check", "-U", "postgres"))
    assert "Konsistenzprüfungen" in checked.stdout
