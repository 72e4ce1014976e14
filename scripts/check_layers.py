"""Fail on an include that points up or sideways, and on a circle of includes and calls."""

import graphlib
import re
import sys
from pathlib import Path

# A folder includes only itself and folders on later lines.
LAYERS = """
    cli
    cutover
    rehearse
    upgrade standby restore
    standin state
    engine switch
    stage preflight copy service
    patch verify data kit replication config proof
    replay server
    cluster
    io shortcut
    plan report
    archive
    base
"""
DEPTH = {folder: depth for depth, line in enumerate(LAYERS.strip().splitlines())
         for folder in line.split()}


DEFINITION = re.compile(r"^(?!static\b)\w[\w *]*?\b(\w+)\([^;{}]*\)\n\{", re.MULTILINE)
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)


def find_calls(root: Path) -> dict[str, set[str]]:
    """The files whose functions each file calls, whichever header declares them."""
    code = {f"{path.parent.name}/{path.stem}": COMMENT_OR_LITERAL.sub("", path.read_text())
            for path in root.glob("src/*/*.c")}
    homes = {name: module for module, text in code.items() for name in DEFINITION.findall(text)}
    return {module: {homes[name] for name in re.findall(r"(?<![\w.>])(\w+)\(", text)
                     if name in homes} - {module}
            for module, text in code.items()}


def find_faults(root: Path) -> list[str]:
    """A source file and its header count as one file."""
    faults = []
    uses = find_calls(root)
    for path in sorted([*root.glob("src/*/*.c"), *root.glob("include/*/*.h")]):
        folder, name = path.parent.name, path.relative_to(root)
        module = f"{folder}/{path.stem}"
        if folder not in DEPTH:
            faults.append(f"{name}: folder {folder} is in no layer")
            continue
        for used in re.findall(r'^\s*#\s*include\s*"(.*)\.h"', path.read_text(), re.MULTILINE):
            other = used.partition("/")[0]
            if other != folder and DEPTH.get(other, -1) <= DEPTH[folder]:
                faults.append(f"{name}: {used}.h is not in a lower layer")
            uses.setdefault(module, set()).update({used} - {module})
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as circle:
        faults.append(f"circle of files: {' <- '.join(circle.args[1])}")
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(sys.argv[1] if sys.argv[1:] else "."))) or None)
