"""A cutover does not stop by itself a server that systemd would start again."""

from cutting import QUICK, cutover_rig
from harness.upgrade import Outcome
from rig import MakeRig, Rig, unshare

UNIT = "/system.slice/system-postgresql.slice/postgresql@15-main.service"
SESSION = "/user.slice/user-1000.slice/session-3.scope"


def cutover_among(rig: Rig, servers: str, own: str) -> Outcome:
    """pg_hoist reads these texts as the control groups of the old server and of itself."""
    (rig.root / "servers").write_text(servers + "\n")
    (rig.root / "own").write_text(own + "\n")
    script = (f"mount --bind servers /proc/{rig.old.postmaster_pid()}/cgroup &&"
              ' mount --bind own /proc/$$/cgroup && exec "$@"')
    prefix = [*unshare(rig.root, "--mount"), "sh", "-c", script, "sh"]
    return rig.start(prefix).wait(check=False, timeout=120)


def test_a_unit_needs_the_operators_commands(make_rig: MakeRig) -> None:
    rig = cutover_rig(make_rig, *QUICK)
    process = rig.old.postmaster_pid()
    for groups in f"0::{UNIT}", f"4:memory:/\n1:name=systemd:{UNIT}\n0::/":
        outcome = cutover_among(rig, groups, f"0::{SESSION}")
        assert outcome.status == 1
        assert "run by systemd, as postgresql@15-main.service" in outcome.output
        assert "--stop-command" in outcome.output
        assert rig.old.postmaster_pid() == process and not rig.new.data.exists()

    # A server in a login session, or in pg_hoist's own unit, was started by hand.
    rig.add("--check")
    for servers, own in (SESSION, UNIT), (UNIT, UNIT):
        outcome = cutover_among(rig, f"0::{servers}", f"0::{own}")
        assert outcome.status == 0, outcome.output

    pg_ctl = '"$PG_HOIST_{0}_BINDIR/pg_ctl" -w -D "$PG_HOIST_{0}_DATADIR"'
    start = f" -l log -o '-c listen_addresses= -k {rig.old.root}' start"
    rig.add("--stop-command", pg_ctl.format("OLD") + " stop",
            "--start-command", pg_ctl.format("NEW") + start,
            "--restart-old-command", pg_ctl.format("OLD") + start)
    outcome = cutover_among(rig, f"0::{UNIT}", f"0::{SESSION}")
    assert outcome.status == 0, outcome.output
