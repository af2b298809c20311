"""Seeing every file that a key's process and its descendants open, on Linux.

A seccomp filter pauses each `open` until the parent has read its path. That covers C's `fopen`,
Rust, and subprocesses, and unlike inotify it says whose call it was. Nothing is ever refused.
"""

import ctypes
import fcntl
import os
import re
import signal
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from baselinekit.fixtures.places import Places
from baselinekit.fixtures.tracing import Journal, access


class _Numbers(NamedTuple):
    architecture: int
    seccomp: int
    openat: int
    execve: int
    open: int


_MACHINES = {
    "x86_64": _Numbers(0xC000003E, 317, 257, 59, 2),
    "aarch64": _Numbers(0xC00000B7, 277, 56, 221, 56),
}
_NUMBERS = _MACHINES.get(os.uname().machine)
_OPENAT2 = 437
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_AT_FDCWD = -100
_RELEASE = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
_LIBC = ctypes.CDLL(None)


def die_with_parent() -> None:
    set_parent_death_signal = 1
    _LIBC.prctl(set_parent_death_signal, ctypes.c_long(signal.SIGKILL))


def install() -> int | None:
    """Start pausing this process's calls. Returns the descriptor to `answer` on, or None where that is not possible."""
    if sys.platform != "linux" or _NUMBERS is None or _RELEASE < (5, 8):
        return None
    load, jump_if_equal, finish, allow, notify = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
    watched = [_NUMBERS.openat, _NUMBERS.open, _NUMBERS.execve, _OPENAT2]
    steps = [
        (load, 0, 0, 4),
        (jump_if_equal, 0, len(watched) + 1, _NUMBERS.architecture),
        (load, 0, 0, 0),
        *((jump_if_equal, len(watched) - at, 0, number) for at, number in enumerate(watched)),
        (finish, 0, 0, allow),
        (finish, 0, 0, notify),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    word = ctypes.c_long
    no_new_privileges, set_filter, keep_speculation, new_listener = 38, 1, 4, 8
    _LIBC.prctl(no_new_privileges, word(1), word(0), word(0), word(0))
    listener = int(
        _LIBC.syscall(
            word(_NUMBERS.seccomp), word(set_filter), word(keep_speculation | new_listener), program
        )
    )
    if listener < 0:
        return None
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, 1)  # Hand over on the same core, from Linux 6.6.
    return listener


def answer(listener: int, process: int, places: Places, journal: Journal) -> None:
    """Note one paused call and let it go on."""
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except OSError:
        return  # The caller was interrupted or killed.
    ticket, thread, _, number, _, _, *args = struct.unpack("QIIiIQ6Q", notice)
    try:
        path, flags = _opening(thread, number, args)
        if not places.is_system(path):
            own = os.path.exists(f"/proc/{process}/task/{thread}")
            if (use := access(path, flags)) != "read":
                journal.note(use, path)
            elif not own:
                journal.note("list" if flags & os.O_DIRECTORY else "foreign", path)
            elif not flags & os.O_DIRECTORY and not path.endswith((".py", ".pyc")):
                journal.note("native", path)
    except PermissionError:
        journal.note("blind")
    except (OSError, OverflowError):
        pass  # A bad pointer or descriptor, which the call itself will now report.
    finally:
        with suppress(OSError):
            fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", ticket, 0, 0, 1)))


def _opening(thread: int, number: int, args: list[int]) -> tuple[str, int]:
    assert _NUMBERS
    if number not in (_NUMBERS.openat, _OPENAT2):
        args = [_AT_FDCWD, args[0], 0 if number == _NUMBERS.execve else args[1]]
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.fsdecode(os.pread(memory, 4096, args[1]).partition(b"\0")[0])
        flags = struct.unpack("Q", os.pread(memory, 8, args[2]))[0] if number == _OPENAT2 else args[2]
    finally:
        os.close(memory)
    if not path.startswith("/"):
        folder = ctypes.c_int(args[0]).value
        path = (
            os.readlink(f"/proc/{thread}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}")) + "/" + path
        )
    return os.path.normpath(path), flags
