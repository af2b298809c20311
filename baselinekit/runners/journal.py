"""Reading a finished process's journal as a trace."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselinekit.files import read_if_present
from baselinekit.fixtures.places import Places
from baselinekit.measurements import Fact, Trace

NATIVE_SOURCES = "**/*.{c,cc,cpp,cxx,cu,cuh,h,hpp,hip,metal,mm,pyx,pxd,rs}"
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_PACKAGING = re.compile(r"\.(egg|dist)-info(/|$)|\n")


def read(folder: str, places: Places) -> Trace:
    events: dict[str, set[Any]] = defaultdict(set)
    lines: dict[str, list[int]] = {}
    for line in (read_if_present(Path(folder, "journal")) or b"").split(b"\n")[:-1]:
        kind, *rest = json.loads(line)
        value = rest[0] if rest else ""
        if kind == "ran":
            lines[value] = rest[1]
        # What the fixture wrote before it read it is no input.
        elif (
            kind not in ("read", "native", "foreign", "list", "import", "whole")
            or value not in events["write"]
        ):
            events[kind].add(value)

    watched = bool(events["watched"]) and not events["blind"]
    whole = {_source_of(path) for path in events["whole"] | events["foreign"]}
    # op_cases reads its files unseen, to count each case alone. Only the system calls show those reads.
    read = events["read"] | (events["native"] - events["casefile"]) | whole | events["import"] | set(lines)
    if not watched:
        # A library that looks at a data file, or a command that names one, is about to read it.
        read |= events["argument"] | {path for path in events["glance"] if not path.endswith(".py")}
    files = {
        path for path in read - (events["write"] - events["read"] - events["native"]) if os.path.isfile(path)
    }
    folders = {path for path in events["list"] if os.path.isdir(path) and not path.endswith("__pycache__")}
    data_folders = {os.path.dirname(path) for path in files if not path.endswith(".py")} - {places.root[:-1]}
    glances = {path for path in events["glance"] | events["native"] if os.path.dirname(path) in data_folders}
    probes = {
        path
        for path in (events["probe"] | glances | (events["list"] - folders))
        - files
        - folders
        - events["write"]
        if os.path.dirname(path) not in folders
        and path not in events["casefile"]
        and not any(other.startswith(path + "/") for other in files)
    }

    inputs = {("variable", name) for name in events["variable"]} | {("glob", glob) for glob in events["glob"]}
    for kind, paths in (("file", files), ("folder", folders), ("probe", probes), ("cases", events["cases"])):
        inputs.update(fact for path in paths for fact in _facts(kind, path, places))
    if any(kind == "file" and _LIBRARY.search(name) for kind, name in inputs):
        inputs.add(("variable", "*"))
        if not events["glob"]:
            inputs.add(("glob", NATIVE_SOURCES))
    imported = events["import"] - whole - events["read"] if not events["opaque"] else set()
    names = [places.relative(os.path.realpath(path)) for path in imported]
    ran = {
        name: lines.get(path, [])
        for path, name in zip(imported, names, strict=True)
        if name and names.count(name) == 1
    }
    escaped = [name for path in files if places.redirected(path) != path and (name := places.relative(path))]
    return Trace(frozenset(inputs), ran, watched or not events["process"], tuple(sorted(escaped)))


def _source_of(path: str) -> str:
    return re.sub(r"__pycache__/([^/.]+)\.[^/]*pyc$", r"\1.py", path)


def _facts(kind: str, path: str, places: Places) -> Iterator[Fact]:
    """A path's name in the repository, and that of each link on the way to it."""
    if _PACKAGING.search(path):
        return
    real = os.path.realpath(path)
    if real != path:
        for link in _links(path):
            # A snapshot's link to the same name in the working tree is ours, not the project's.
            if (name := places.relative(link)) and name != places.relative(os.path.realpath(link)):
                yield "file", name
    if name := places.relative(real):
        yield kind, name
    elif kind != "probe" and not places.is_system(real):
        # A link in the repository is a fact of its own. One outside is followed each time.
        yield "outside", real if places.relative(path) else path


def _links(path: str, depth: int = 0) -> Iterator[str]:
    walked = "/"
    for part in path.split("/"):
        step = os.path.join(walked, part)
        if os.path.islink(step) and depth < 40:
            yield step
            yield from _links(os.path.normpath(os.path.join(walked, os.readlink(step))), depth + 1)
        walked = os.path.realpath(step)
