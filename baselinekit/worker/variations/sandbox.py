"""Limits for a call that no author has tried. The process already runs in a copy of the tree, and has a timeout."""

import errno
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from baselinekit.tracing import tracer

MORE_MEMORY = 2 << 30
# These are Python's audit events, each with the positions of the paths that it changes.
_CHANGING_FILES = {
    "open": (0,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.truncate": (0,),
    "os.chmod": (0,),
    "shutil.rmtree": (0,),
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "os.symlink": (1,),
}
_REACHING_OUT = {
    *("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "socket.bind"),
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"),
}
_writable: list[str] = []
"""The one folder that may be written to. Empty outside a call."""


@contextmanager
def sandbox(scratch: str) -> Iterator[None]:
    _set_limits(os.getpid())
    earlier, tempfile.tempdir = tempfile.tempdir, scratch
    _writable.append(os.path.realpath(scratch) + "/")
    try:
        yield
    finally:
        _writable.clear()
        tempfile.tempdir = earlier


@cache
def _set_limits(_: int) -> None:
    """Once in each process."""
    sys.addaudithook(_refuse)
    if sys.platform == "linux":  # macOS ignores this limit.
        with tracer.paused(), open("/proc/self/statm") as sizes:
            most = int(sizes.read().split()[0]) * resource.getpagesize() + MORE_MEMORY
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or most < soft:
            resource.setrlimit(resource.RLIMIT_AS, (most, hard))


def _refuse(event: str, args: tuple[Any, ...]) -> None:
    if not _writable or (event not in _CHANGING_FILES and event not in _REACHING_OUT) or not tracer.current():
        return
    if event in _REACHING_OUT:
        raise PermissionError(errno.EPERM, "a varied call may neither start a program nor reach the network")
    if event == "open" and not args[2] & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT):
        return
    for path in (args[position] for position in _CHANGING_FILES[event]):
        if not isinstance(path, int) and not _may_change(os.path.realpath(os.fsdecode(path)), event):
            raise PermissionError(errno.EACCES, "a varied call may write no file", os.fsdecode(path))


def _may_change(path: str, event: str) -> bool:
    is_no_change = path == os.devnull or (event == "os.mkdir" and os.path.isdir(path))
    return is_no_change or path.startswith(_writable[0])
