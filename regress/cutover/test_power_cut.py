"""After a power cut at any step, the advice of status leads to a server with every commit.

Each test records one run, and then starts from what the disk held at many moments of it. The quick
variants cut the power as each step becomes durable. The slow ones also cut it between the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from bindir import quote
from cutting import PSQL, on_clusters, rollback, shown, status
from following import stopped_standby
from harness.cluster import PORT, Cluster, discard
from harness.cutover import Cutover
from harness.process import Command, HarnessError, make_dir
from harness.released import built_tree, obstacle
from harness.store import Store
from harness.upgrade import Upgrade
from power import Disk, Image
from rig import SAMPLE, WITH_TABLESPACES, MakeRig, Rig, assert_replayed, needs_major, slow

DEPTHS = pytest.mark.parametrize("thorough", [False, slow(True)], ids=["steps", "thorough"])
BY_TABLE_AND_INDEX = ("SELECT count(label), sum(id) FROM items;"
                      "SET enable_seqscan = off; SELECT label FROM items WHERE id = 100")


@dataclass
class Recording:
    """`commits` has the moment at which each of the rows 1, 2, ... of `hook` was acknowledged."""

    rig: Rig
    old: Cluster
    new: Cluster
    disk: Disk
    thorough: bool
    commits: list[int] = field(default_factory=list)
    moments: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, rig: Rig, thorough: bool) -> "Recording":
        return cls(rig, rig.old, rig.new, Disk(rig.store, rig.root), thorough)

    def run(self, command: Command) -> int:
        """Returns the moment at which the command reported its success."""
        assert "--no-sync" not in command.argv
        assert shown(replace(command, env={**command.env, **self.disk.env})).returncode == 0
        self.moments.append(self.disk.now())
        return self.moments[-1]

    def aspect(self, image: Image) -> object:
        """The power is cut whenever this changes."""
        old, new = self.old.data, self.new.data
        seen: list[object] = [[image.start >= moment for moment in self.moments + self.commits],
                              image.read(new / "pg_hoist.record")]
        for data in old, new:
            seen += [name for name in image.names(data / "global") if name.startswith("pg_control")]
            if self.thorough:
                seen += image.read(data / "global/pg_control"), image.read(data / "postmaster.opts")
                seen += [image.names(folder) for folder in (
                    data, *(data / "base" / name for name in image.names(data / "base")))]
        if self.thorough:
            seen += [image.names(link) for link in (self.old.tablespace_dir / "near",
                                                    self.old.tablespace_dir / "far")]
            seen.append(image.last_sync == "the file system" and image.start)
        return seen

    def has_twins(self, image: Image) -> bool:
        """Whether both clusters could be started on the same files.

        No server opens the links that wait for a switch, as long as they have no control file.
        """
        old, new = self.old.data, self.new.data
        assert not image.exists(new / "pg_hoist.switch/whole/global/pg_control")
        return (all(image.exists(data / "global/pg_control") for data in (old, new))
                and any(image.shared_files(old, new / name) for name in image.names(new)
                        if name != "pg_hoist.switch"))

    def assert_serves(self, cluster: Cluster, image: Image) -> None:
        cluster.start()
        try:
            for database in "app", "other":
                assert cluster.psql(BY_TABLE_AND_INDEX, database) == "100|5050\nitem 2"
            owed = {str(row) for row, moment in enumerate(self.commits, 1) if moment <= image.start}
            assert not owed or owed <= set(cluster.psql("TABLE hook", "app").split())
        finally:
            cluster.stop("immediate" if (cluster.data / "standby.signal").exists() else "fast")

    def follow_advice(self, image: Image) -> dict:
        """Where there is a choice, each way is taken from the same image."""
        clusters = {"old": self.old, "new": self.new}
        assert not self.has_twins(image)
        image.restore()
        answer = status(self.rig, **clusters)
        assert not answer["busy"] and answer["live"] != "unknown"
        if answer["live"] == "neither":
            # The manual says that there is no way back or forward while --swap moves the files.
            assert "--swap" in self.rig.upgrade.args and answer["step"] == "restored"
            assert not answer["can_roll_back"] and "backup" in answer["next"]
            return answer
        assert answer["can_roll_back"] == (answer["live"] == "old")
        if answer["live"] == "new" or answer["new"] == "ready":
            self.assert_serves(self.new, image)
            assert not status(self.rig, **clusters)["can_roll_back"]
            if answer["live"] == "new":
                return answer
            image.restore()
        if "pg_hoist standby" in answer["next"]:
            assert shown(standby_command(self.rig, self.old, self.new)).returncode == 0
            self.assert_serves(self.new, image)
            image.restore()
        if "pg_hoist rollback" in answer["next"]:
            assert rollback(self.rig, **clusters).returncode == 0
            assert rollback(self.rig, **clusters).returncode == 0
            assert answer["new"] == "unused" or not (self.new.data / "global/pg_control").exists()
        self.assert_serves(self.old, image)
        return answer

    def cut_everywhere(self, then: Callable[[Image, dict], None] = lambda image, answer: None,
                       since: int = 0) -> list[tuple[str, str]]:
        """Returns the live cluster and the state of the new one, as they change from cut to cut."""
        states: list[tuple[str, str]] = []
        for image in self.disk.cuts(self.aspect):
            if image.start < since:
                continue
            print(f"--- the power is cut at {image.start}, after a sync of {image.last_sync}")
            if "--swap" in self.rig.upgrade.args and self.has_twins(image):
                # pg_upgrade does not sync its disabling of the old cluster before it moves files.
                assert b"step\trestored" in image.read(self.new.data / "pg_hoist.record")
                continue
            answer = self.follow_advice(image)
            then(image, answer)
            if states[-1:] != [(answer["live"], answer["new"])]:
                states.append((answer["live"], answer["new"]))
        return states


def recorded_rig(make_rig: MakeRig, *args: str, **options: object) -> Rig:
    if "--swap" in args:
        needs_major(18, "--swap")
    rig = make_rig(args=args, root="disk", **options)
    rig.upgrade.sync = True
    return rig


def standby_command(rig: Rig, old: Cluster, new: Cluster) -> Command:
    return on_clusters(rig, "standby", "--kit", rig.root.with_name("kit"), old=old, new=new)


@DEPTHS
def test_upgrade_by_links(make_rig: MakeRig, thorough: bool) -> None:
    rig = recorded_rig(make_rig, "--link", source=WITH_TABLESPACES)
    recording = Recording.of(rig, thorough)
    recording.run(rig.upgrade.command())

    def try_again(image: Image, answer: dict) -> None:
        assert answer["live"] == "old"
        if answer["new"] == "unfinished" and (thorough or answer["old"] == "disabled"):
            again = Upgrade(rig.old, rig.new, rig.root, "hoist", rig.upgrade.pg_hoist,
                            ["--initdb", "--link"], 2)
            assert_replayed(again.run())
            recording.assert_serves(rig.new, image)

    assert recording.cut_everywhere(try_again) == [
        ("old", "unused"), ("old", "unfinished"), ("old", "ready")]


@DEPTHS
def test_upgrade_by_swapping(make_rig: MakeRig, thorough: bool) -> None:
    rig = recorded_rig(make_rig, "--swap", source=WITH_TABLESPACES)
    recording = Recording.of(rig, thorough)
    recording.run(rig.upgrade.command())
    assert recording.cut_everywhere() == [
        ("old", "unused"), ("old", "unfinished"), ("neither", "unfinished"), ("new", "ready")]


@pytest.mark.slow
def test_a_missing_sync_is_noticed(store: Store, make_rig: MakeRig) -> None:
    """This commit did not sync the WAL of the last checkpoint under --swap."""
    commit = "9534d9be4af76ce422fb33299c5afd7e37d6cd61"
    if reason := obstacle(commit):
        pytest.skip(reason)
    rig = recorded_rig(make_rig, "--swap")
    rig.upgrade.pg_hoist = built_tree(store, "-O0", commit) / "pg_hoist"
    recording = Recording.of(rig, False)
    end = recording.run(rig.upgrade.command())
    with pytest.raises(HarnessError, match="could not locate a valid checkpoint record"):
        recording.cut_everywhere(since=end)


@DEPTHS
def test_rollback(make_rig: MakeRig, thorough: bool) -> None:
    rig = recorded_rig(make_rig, "--link", source=WITH_TABLESPACES)
    rig.run()
    recording = Recording.of(rig, thorough)
    recording.run(on_clusters(rig, "rollback"))
    assert recording.cut_everywhere() == [
        ("old", "ready"), ("old", "abandoned"), ("old", "absent")]


@pytest.mark.parametrize("mode, thorough", [("--link", False), slow("--link", True),
                                            slow("--swap", True)])
def test_cutover(make_rig: MakeRig, mode: str, thorough: bool) -> None:
    """One commit is the old server's last, and one is the new server's first.

    A switch makes links under --swap too, so the old cluster stays whole until the new one starts.
    """
    rig = recorded_rig(make_rig, mode)
    rig.upgrade = Cutover.like(rig.upgrade)
    discard(rig.new.data)
    recording = Recording.of(rig, thorough)
    moments = rig.root.with_name("commits")
    for row, option in enumerate(("--pause-command", "--resume-command"), 1):
        rig.add(option, f"{PSQL} -d app -c 'INSERT INTO hook VALUES ({row})' &&"
                        f" stat -c %s {quote(recording.disk.journal)} >> {quote(moments)}")

    # The harness would start it with fsync off, which the new server would inherit.
    recording.run(rig.old.command("pg_ctl", "start", "-w", "-D", rig.old.data, "-l", rig.old.log,
                                  "-o", f"-c listen_addresses= -p {PORT} -k {rig.old.root}"))
    recording.run(rig.upgrade.command())
    assert all(each["path"] == "stage" for each in rig.upgrade.report()["databases"])
    assert rig.old.psql("SHOW fsync") == "on"
    rig.new.stop("immediate")
    recording.commits = [int(line) for line in moments.read_text().split()]
    assert len(recording.commits) == 2
    states = recording.cut_everywhere()
    assert states[0] == ("old", "absent") and ("old", "unfinished") in states
    assert states[-2:] == [("old", "ready"), ("new", "used")]


@DEPTHS
def test_standby(make_rig: MakeRig, workdir: Path, thorough: bool) -> None:
    primary = make_rig(SAMPLE, ["--link", "--standby-kit", str(workdir / "kit")], root="primary")
    root = make_dir(workdir / "disk")
    old = stopped_standby(primary.old, root / "old")
    new = Cluster.at(primary.new.major, make_dir(root / "new"))
    primary.run()
    recording = Recording(primary, old, new, Disk(primary.store, root), thorough)
    recording.run(standby_command(primary, old, new))
    assert recording.cut_everywhere() == [
        ("old", "absent"), ("old", "unfinished"), ("old", "ready")]
