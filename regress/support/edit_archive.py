"""Filter a custom-format archive: edit_archive.py PATTERN REPLACEMENT < IN > OUT

Replaces the first match, which must lie inside one string, and corrects that string's length.
"""

import os
import re
import sys


def edit(archive: bytes, pattern: bytes, replacement: bytes) -> bytes:
    match = re.search(pattern, archive)
    if not match:
        raise ValueError(f"the archive does not contain {pattern!r}")
    text = match.expand(replacement)
    # A string holds no zero byte, and follows its length, whose last byte is zero below 16 MB.
    start = archive.rindex(b"\0", 0, match.start()) + 1
    length = int.from_bytes(archive[start - 4:start], "little") + len(text) - len(match[0])
    return b"".join([archive[:start - 4], length.to_bytes(4, "little"),
                     archive[start:match.start()], text, archive[match.end():]])


if __name__ == "__main__":
    sys.stdout.buffer.write(edit(sys.stdin.buffer.read(), *map(os.fsencode, sys.argv[1:])))
