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
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, Protocol

from baselinekit.tracing.events import Event, EventFile, kind_of_open
from baselinekit.tracing.places import Places


class _SyscallNumbers(NamedTuple):
    architecture: int
    seccomp: int
    openat: int
    execve: int
    open: int


_MACHINES = {
    "x86_64": _SyscallNumbers(0xC000003E, 317, 257, 59, 2),
    "aarch64": _SyscallNumbers(0xC00000B7, 277, 56, 221, 56),
}
_NUMBERS = _MACHINES.get(os.uname().machine)
_OPENAT2 = 437
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_AT_FDCWD = -100
_RELEASE = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
_LIBC = ctypes.CDLL(None)


def install() -> int | None:
    """Start pausing this process's calls. Returns the descriptor to `answer` on, or None where that is not possible."""
    if sys.platform != "linux" or _NUMBERS is None or _RELEASE < (5, 8):
        return None
    load, jump_if_equal, finish, allow, notify = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
    watched = [_NUMBERS.openat, _NUMBERS.open, _NUMBERS.execve, _OPENAT2]
    # A BPF program: allow other architectures' calls, and notify of the watched ones.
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
    # From Linux 5.19, a signal no longer interrupts a call that we have been told of.
    only_killable = 32 if _RELEASE >= (5, 19) else 0
    flags = keep_speculation | new_listener | only_killable
    listener = int(_LIBC.syscall(word(_NUMBERS.seccomp), word(set_filter), word(flags), program))
    if listener < 0:
        return None
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, 1)  # Hand over on the same core, from Linux 6.6.
    _restart_interrupted_opens()
    return listener


def _restart_interrupted_opens() -> None:
    """A paused `open` can fail with EINTR, which native code does not expect of a file.

    So the signals that Python handles restart the call. That delays a handler until a blocking `read` or `wait`
    has ended, but not a sleep, a `poll` or a lock with a timeout.
    """
    install_handler = signal.signal

    @wraps(install_handler)
    def with_restart(number: Any, handler: Any) -> Any:
        previous = install_handler(number, handler)
        signal.siginterrupt(number, False)
        return previous

    signal.signal = with_restart  # type: ignore[assignment]


class Watched(Protocol):
    pid: int
    places: Places
    event_file: EventFile


def answer(listener: int, process_of: Callable[[int], Watched | None]) -> None:
    """Note one paused call for the process that its thread belongs to, and let it go on."""
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except OSError:
        return  # The caller was interrupted or killed.
    ticket, thread, _, number, _, _, *args = struct.unpack("QIIiIQ6Q", notice)
    process = process_of(thread)
    try:
        if process:
            _note_call(process, thread, number, args)
    finally:
        with suppress(OSError):
            fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", ticket, 0, 0, 1)))


def _note_call(process: Watched, thread: int, number: int, args: list[int]) -> None:
    event_file = process.event_file
    try:
        path, flags = _path_and_flags(thread, number, args)
        path = event_file.absolute(path)
        if not process.places.is_system(path):
            _note(
                event_file,
                path,
                flags,
                by_subprocess=not os.path.exists(f"/proc/{process.pid}/task/{thread}"),
            )
    except PermissionError:
        event_file.note(Event.SYSCALL_UNREADABLE)
    except (OSError, OverflowError):
        pass  # A bad pointer or descriptor, which the call itself will now report.


def _note(event_file: EventFile, path: str, flags: int, *, by_subprocess: bool) -> None:
    event = kind_of_open(path, flags)
    is_listing = flags & os.O_DIRECTORY
    if event is not Event.READ:
        event_file.note(event, path)
    elif by_subprocess:
        event_file.note(Event.LISTED if is_listing else Event.OPENED_BY_SUBPROCESS, path)
    elif not is_listing and not path.endswith((".py", ".pyc")):
        # Of the process's own listings and source files, the tracer inside it knows which count.
        event_file.note(Event.OPENED, path)


def _path_and_flags(thread: int, number: int, args: list[int]) -> tuple[str, int]:
    assert _NUMBERS
    if number not in (_NUMBERS.openat, _OPENAT2):  # Give `open` and `execve` the arguments of `openat`.
        args = [_AT_FDCWD, args[0], 0 if number == _NUMBERS.execve else args[1]]
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.fsdecode(os.pread(memory, 4096, args[1]).partition(b"\0")[0])
        flags = struct.unpack("Q", os.pread(memory, 8, args[2]))[0] if number == _OPENAT2 else args[2]
    finally:
        os.close(memory)
    if not path.startswith("/"):
        descriptor = ctypes.c_int(args[0]).value
        link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
        path = os.path.join(os.readlink(f"/proc/{thread}/{link}"), path)
    return path, flags
