"""Phase times and memory of one upgrade."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .upgrade import Report, Upgrade

# What pg_upgrade prints, unbuffered, when a phase begins. The next "ok" ends the phase.
_PHASE_TITLES = {"dump": b"Creating dump of database schemas",
                 "restore": b"Restoring database schemas in the new cluster"}
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Measurement:
    """Seconds and bytes. Under pg_hoist the dump and the restore may overlap."""

    dump: float
    restore: float
    total: float
    own_steps: float  # pg_upgrade's: all but its waits for the dumps and the restores
    own_memory: int | None
    dump_backend_memory: int
    restore_backend_memory: int
    # Of the rehearsal before a staged run: its expected downtime without and with the stage.
    estimate: float = 0
    staged_estimate: float = 0
    rehearsal: float = 0
    repeated_rehearsal: float = 0
    outage: float = 0  # the longest gap between a client's commits
    # What each way of bringing a standby along adds to it.
    kit: float = 0
    rsync: float = 0


def _backends(postmaster: int) -> list[str]:
    try:
        return Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
    except OSError:
        pass
    # Not every kernel is built with that file.
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            if int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]) \
                    == postmaster:
                found.append(pid)
    return found


def _largest_backend(cluster: Cluster) -> int:
    """RssAnon is a counter, whereas reading smaps walks the page tables and stalls the backend."""
    largest = 0
    postmaster = cluster.postmaster_pid()
    for pid in _backends(postmaster) if postmaster else []:
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{pid}/status").read_bytes()
            largest = max(largest, int(status.partition(b"RssAnon:")[2].split()[0]) * 1024)
    return largest


@contextlib.contextmanager
def _sampling(*clusters: Cluster) -> Iterator[list[int]]:
    peaks = [0] * len(clusters)
    over = threading.Event()

    def sample() -> None:
        while not over.wait(_SAMPLE_SECONDS):
            peaks[:] = [max(peak, _largest_backend(one)) for peak, one in zip(peaks, clusters)]

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        over.set()
        sampler.join()


def _printed_phase(output: bytes, arrivals: list[tuple[int, float]], phase: str) -> float:
    def arrival(offset: int) -> float:
        return next(moment for length, moment in arrivals if length > offset)

    title = output.index(_PHASE_TITLES[phase])
    return arrival(output.index(b"ok\n", title)) - arrival(title)


def _reported_phase(report: Report, phase: str) -> float:
    """The time during which any database was in the phase."""
    seconds = reached = 0.0
    for start, end in sorted((each[phase]["start"], each[phase]["end"])
                             for each in report["databases"] if each[phase]["start"]):
        seconds += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return seconds


def measure(upgrade: Upgrade) -> Measurement:
    command = upgrade.command()
    output, arrivals = b"", []
    with _sampling(upgrade.old, upgrade.new) as peaks:
        started = time.monotonic()
        with command.spawn(stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
            assert child.stdout
            while chunk := os.read(child.stdout.fileno(), 65536):
                output += chunk
                arrivals.append((len(output), time.monotonic()))
        total = time.monotonic() - started
    upgrade.output_file.write_bytes(output)
    if child.returncode != 0:
        raise upgrade.failure(f"exited with {child.returncode}")
    report = upgrade.report()
    dump, restore = (_reported_phase(report, phase) if report
                     else _printed_phase(output, arrivals, phase) for phase in _PHASE_TITLES)
    own_steps = total - sum(_printed_phase(output, arrivals, phase) for phase in _PHASE_TITLES)
    return Measurement(dump, restore, total, own_steps, report.get("peak_memory_bytes"), *peaks)
