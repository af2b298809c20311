"""Holding what Python itself writes in a copy of the tree to `borrowing.py`, with or without the system call filter."""

import errno
import os
import sys
import threading
from typing import Any

from baselinekit.tracing import tracer
from baselinekit.tracing.borrowing import Write, allows, write_of_open
from baselinekit.tracing.places import Places

_AUDITED = {
    "os.remove": [(Write.ENTRY, 0, 1)],
    "os.rmdir": [(Write.CONTENTS, 0, 1)],
    "os.mkdir": [(Write.ENTRY, 0, 2)],
    "os.rename": [(Write.ENTRY, 0, 2), (Write.ENTRY, 1, 3)],
    "os.symlink": [(Write.ENTRY, 1, 2)],
    "os.link": [(Write.CONTENTS, 0, 2), (Write.ENTRY, 1, 3)],
    "os.chmod": [(Write.CONTENTS, 0, 2)],
    "os.utime": [(Write.CONTENTS, 0, 3)],
    "os.truncate": [(Write.CONTENTS, 0, 2)],
    "shutil.rmtree": [(Write.ALL_BELOW, 0, 1)],
}
"""Python's audit events. Each write comes with the positions of its path and of its `dir_fd` among the arguments."""
_checking = threading.local()
_places: Places | None = None


def guard(places: Places) -> None:
    """For as long as this process lasts."""
    global _places
    _places = places
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and (write := write_of_open(args[2])):
        check(write, args[0])
    for write, path, dir_fd in _AUDITED.get(event, ()):
        check(write, args[path], args[dir_fd] if len(args) > dir_fd else None)


def check(write: Write, name: object, dir_fd: int | None = None) -> None:
    """Raises what the system would for a file that may not be written. `name` is whatever was passed for a path."""
    if not _places or not isinstance(name, (str, bytes, os.PathLike)) or getattr(_checking, "is_on", False):
        return
    _checking.is_on = True
    try:
        with tracer.paused():
            folder = os.getcwd() if dir_fd is None or dir_fd < 0 else tracer.path_of(dir_fd)
            path = os.path.join(folder, os.fsdecode(name))
            if not allows(write, path, _places):
                raise PermissionError(
                    errno.EACCES, "a copy of the tree may not write to the working tree", path
                )
    finally:
        _checking.is_on = False
