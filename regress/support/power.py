"""A disk that loses all that was not synced, at any moment of a run that was recorded once.

A file keeps the contents that it had when it was last synced, and a directory keeps the names
that it had when it was last synced. What has a name but was never synced is empty. That is the
least that POSIX promises, and real file systems keep more.
"""

import mmap
import os
import stat
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from harness.cluster import discard
from harness.process import CHECKOUT, Command, decode, hand_over, make_dir
from harness.store import Store


class Entry(NamedTuple):
    inode: bytes
    mode: int
    target: str


@dataclass(frozen=True)
class Image:
    """What a power cut leaves from the moment `start` until the next sync."""

    root: Path
    top: bytes = b""
    last_sync: str = ""
    start: int = 0
    files: dict[bytes, tuple[int, memoryview]] = field(default_factory=dict, repr=False)
    listings: dict[bytes, dict[str, Entry]] = field(default_factory=dict, repr=False)

    def _inode(self, path: Path) -> bytes:
        inode = self.top
        for name in path.relative_to(self.root).parts:
            entry = self.listings.get(inode, {}).get(name)
            inode = entry.inode if entry else b""
        return inode

    def exists(self, path: Path) -> bool:
        return bool(self._inode(path))

    def names(self, path: Path) -> list[str]:
        return sorted(self.listings.get(self._inode(path), {}))

    def read(self, path: Path) -> bytes:
        """Without most of the zeroes at the end, and empty if there is no such file."""
        return bytes(self.files.get(self._inode(path), (0, b""))[1])

    def _walk(self, inode: bytes, folder: str) -> Iterator[tuple[str, Entry]]:
        for name, entry in self.listings.get(inode, {}).items():
            yield f"{folder}/{name}", entry
            yield from self._walk(entry.inode, f"{folder}/{name}")

    def shared_files(self, one: Path, other: Path) -> bool:
        first, second = ({entry.inode for _, entry in self._walk(self._inode(path), "")}
                         for path in (one, other))
        return not first.isdisjoint(second)

    def restore(self) -> None:
        """Replace the tree. It keeps its path, which the record and the tablespaces depend on."""
        discard(self.root)
        owner = make_dir(self.root).stat()
        entries = list(self._walk(self.top, str(self.root)))

        # A rollback compares the times of birth of links and directories, so their order is kept.
        nursery = make_dir(self.root.with_name("nursery"))
        born = {}
        for path, entry in sorted(entries, key=lambda each: each[1].inode):
            if stat.S_ISDIR(entry.mode) or stat.S_ISLNK(entry.mode):
                born[path] = nursery / str(len(born))
                if entry.target:
                    born[path].symlink_to(entry.target)
                else:
                    born[path].mkdir(stat.S_IMODE(entry.mode))
                hand_over(born[path])

        written: dict[bytes, str] = {}
        for path, entry in entries:
            if path in born:
                born[path].rename(path)
            elif entry.inode in written:
                os.link(written[entry.inode], path)
            elif stat.S_ISREG(entry.mode):
                written[entry.inode] = path
                size, contents = self.files.get(entry.inode, (0, b""))
                fd = os.open(path, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(entry.mode))
                assert os.write(fd, contents) == len(contents)
                os.ftruncate(fd, size)
                os.fchown(fd, owner.st_uid, owner.st_gid)
                os.close(fd)


def _build_library(folder: Path) -> None:
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-D_GNU_SOURCE", "-o",
                    folder / "sync_journal.so", CHECKOUT / "regress/support/sync_journal.c"],
                   check=True)


class Disk:
    """Records the syncs under `root` by programs that have `env`. What is there now is durable."""

    def __init__(self, store: Store, root: Path) -> None:
        self.root, self.journal = root, root.with_name("journal")
        library = store.once("sync-journal", _build_library) / "sync_journal.so"
        self.env = {"LD_PRELOAD": str(library), "SYNC_ROOT": str(root),
                    "SYNC_JOURNAL": str(self.journal)}
        Command(["sync", "--file-system", root], root, self.env).run()

    def now(self) -> int:
        """A moment is the size of the journal."""
        return self.journal.stat().st_size

    def _replay(self) -> Iterator[Image]:
        """One image for each sync. They share their dictionaries, which the next sync changes."""
        with open(self.journal, "rb") as file:
            journal = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        image = Image(self.root)
        listing: dict[str, Entry] = {}
        while line := journal.readline():
            kind, *words = line.split()
            if kind == b"directory":
                listing = image.listings[words[0]] = {}
                image = image if image.top else replace(image, top=words[0])
                continue
            start, end = journal.tell(), journal.tell() + int(words[-1])
            journal.seek(end)
            if kind == b"file":
                image.files[words[0]] = int(words[1]), memoryview(journal)[start:end]
            elif kind == b"entry":
                name, _, target = decode(journal[start:end]).partition("\0")
                listing[name] = Entry(words[0], int(words[1]), target)
            else:
                yield replace(image, last_sync=decode(journal[start:end]), start=end)

    def cuts(self, aspect: Callable[[Image], object]) -> Iterator[Image]:
        """Each image that differs in this aspect from the one before it."""
        previous: object = self
        for image in self._replay():
            if (current := aspect(image)) != previous:
                previous = current
                yield image
