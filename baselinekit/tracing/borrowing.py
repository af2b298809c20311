"""Keeping a process that runs in a copy of the tree from writing to the user's files.

A copy borrows what git does not have, such as weights and builds, through links into the working tree. Before a write
goes through such a link, the copy gets a file or a folder of its own in the link's place. A write that would still
reach a working tree is refused.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from enum import Enum, auto

from baselinekit.tracing.places import Places


class Write(Enum):
    ENTRY = auto()
    """It makes, removes or renames the path, and leaves alone whatever a link there leads to."""
    CONTENTS = auto()
    NEW_CONTENTS = auto()
    """It has no use for the old ones."""
    ALL_BELOW = auto()


def write_of_open(flags: int) -> Write | None:
    if flags & os.O_TRUNC:
        return Write.NEW_CONTENTS
    return Write.CONTENTS if flags & (os.O_ACCMODE | os.O_CREAT) else None


def allows(write: Write, path: str, places: Places) -> bool:
    """Call before the write, with an absolute path."""
    path = path.rstrip("/")
    if path.startswith(places.root):
        with suppress(
            OSError
        ):  # Another key in this copy may be at it too. What follows decides in any case.
            _own_the_way_to(path, write, places)
    folder, name = os.path.split(path)
    real = os.path.join(os.path.realpath(folder), name) if write is Write.ENTRY else os.path.realpath(path)
    return not _is_the_users(real, places)


def _is_the_users(path: str, places: Places) -> bool:
    return places.tree_of(path) not in (None, places.root)


def _own_the_way_to(path: str, write: Write, places: Places) -> None:
    *folders, name = path.removeprefix(places.root).split("/")
    walked = places.root
    for folder in folders:
        walked = os.path.join(walked, folder)
        _own(walked, Write.CONTENTS, places)
    if write is not Write.ENTRY:
        _own(os.path.join(walked, name), write, places)


def _own(path: str, write: Write, places: Places) -> None:
    """A folder becomes one of links, so that only what is written is ever copied."""
    if _is_the_users(os.path.realpath(os.path.dirname(path)), places):
        return  # A link of the user's own has led out of the copy.
    if os.path.islink(path) and _is_the_users(target := os.readlink(path), places):
        if os.path.isdir(target):
            own = tempfile.mkdtemp(dir=os.path.dirname(places.root[:-1]))
            for name in os.listdir(target):
                os.symlink(os.path.join(target, name), os.path.join(own, name))
            os.unlink(path)
            os.rename(own, path)
        elif write is not Write.ALL_BELOW:
            os.unlink(path)
            if write is Write.CONTENTS and os.path.isfile(target):
                shutil.copy2(target, path)
            elif os.path.isfile(target):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, os.stat(target).st_mode & 0o777))
    if write is Write.ALL_BELOW and os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            is_users_link = os.path.islink(below := os.path.join(path, name)) and os.path.islink(
                os.readlink(below)
            )
            if not is_users_link:
                _own(below, write, places)
