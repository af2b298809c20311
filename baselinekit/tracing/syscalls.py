"""Seeing every file that a key's process and its descendants open or test for, on Linux.

A seccomp filter pauses each `open` and `stat` until the parent has read its path. That covers C's `fopen`,
Rust, and subprocesses, and unlike inotify it says whose call it was. In a copy of the tree it also pauses
the calls that change files, and refuses those that would change the user's.
"""

import ctypes
import errno
import fcntl
import importlib._bootstrap_external
import io
import os
import re
import signal
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from baselinekit.files import UNWATCHED, unwatched
from baselinekit.tracing import borrowing
from baselinekit.tracing.borrowing import Write
from baselinekit.tracing.events import Event, EventFile, kind_of_open
from baselinekit.tracing.places import Places


class _SyscallNumbers(NamedTuple):
    architecture: int
    seccomp: int
    openat: int
    execve: int
    open: int
    fstatat: int
    statx: int
    faccessat: int
    old_probes: tuple[int, ...]
    """`stat`, `lstat` and `access`, which take no descriptor."""
    changes: dict[int, str]
    """The names of the calls in `_CHANGES`."""


_ENTRY, _CONTENTS = Write.ENTRY, Write.CONTENTS
_CHANGES: dict[str, list[tuple[Write, int | None, int]]] = {
    "truncate": [(_CONTENTS, None, 0)],
    "creat": [(Write.NEW_CONTENTS, None, 0)],
    "chmod": [(_CONTENTS, None, 0)],
    "fchmodat": [(_CONTENTS, 0, 1)],
    "mkdir": [(_ENTRY, None, 0)],
    "mkdirat": [(_ENTRY, 0, 1)],
    "rmdir": [(_CONTENTS, None, 0)],
    "unlink": [(_ENTRY, None, 0)],
    "unlinkat": [(_ENTRY, 0, 1)],
    "rename": [(_ENTRY, None, 0), (_ENTRY, None, 1)],
    "renameat": [(_ENTRY, 0, 1), (_ENTRY, 2, 3)],
    "link": [(_CONTENTS, None, 0), (_ENTRY, None, 1)],
    "linkat": [(_CONTENTS, 0, 1), (_ENTRY, 2, 3)],
    "symlink": [(_ENTRY, None, 1)],
    "symlinkat": [(_ENTRY, 1, 2)],
}
"""Each write of a call comes with the positions of its descriptor and its path among the arguments."""
# fmt: off
_CHANGES_ON_X86 = {
    76: "truncate", 82: "rename", 83: "mkdir", 84: "rmdir", 85: "creat", 86: "link", 87: "unlink", 88: "symlink",
    90: "chmod", 258: "mkdirat", 263: "unlinkat", 264: "renameat", 265: "linkat", 266: "symlinkat", 268: "fchmodat",
    316: "renameat",
}
_CHANGES_ON_ARM = {
    34: "mkdirat", 35: "unlinkat", 36: "symlinkat", 37: "linkat", 38: "renameat", 45: "truncate", 53: "fchmodat",
    276: "renameat",
}
# fmt: on

_MACHINES = {
    "x86_64": _SyscallNumbers(0xC000003E, 317, 257, 59, 2, 262, 332, 269, (4, 6, 21), _CHANGES_ON_X86),
    "aarch64": _SyscallNumbers(0xC00000B7, 277, 56, 221, 56, 79, 291, 48, (), _CHANGES_ON_ARM),
}
_NUMBERS = _MACHINES.get(os.uname().machine)
_OPENAT2, _FACCESSAT2 = 437, 439
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_TRACED = "traced-"
_RELEASE = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
_LIBC = ctypes.CDLL(None)

is_installed = False


def install(*, is_in_a_copy: bool) -> int | None:
    """Start pausing this process's calls. Returns the descriptor to `answer` on, or None where that is not possible."""
    global is_installed
    if sys.platform != "linux" or _NUMBERS is None or _RELEASE < (5, 8):
        return None
    steps = _filter(_NUMBERS, _NUMBERS.changes if is_in_a_copy else ())
    code = ctypes.create_string_buffer(b"".join(steps))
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
    _let_imports_pass()
    is_installed = True
    return listener


class _Step(NamedTuple):
    """An instruction of BPF. A jump names a label, or else goes on with the next step."""

    operation: int
    value: int
    if_so: str = ""
    if_not: str = ""
    label: str = ""


def _filter(numbers: _SyscallNumbers, changes: Iterable[int]) -> list[bytes]:
    load, equals, has_bits, finish = 0x20, 0x15, 0x45, 0x06
    number, architecture, first_argument, third_argument, fourth_argument = 0, 4, 16, 32, 40
    always = (numbers.open, numbers.execve, _OPENAT2, *numbers.old_probes, *changes)
    steps = [
        _Step(load, architecture),
        _Step(equals, numbers.architecture, if_not="allow"),
        _Step(load, number),
        _Step(equals, numbers.openat, if_so="descriptor"),
        *(_Step(equals, each, if_so="notify") for each in always),
        _Step(equals, numbers.faccessat, if_so="descriptor"),
        _Step(equals, _FACCESSAT2, if_so="descriptor"),
        _Step(equals, numbers.statx, if_so="statx"),
        _Step(equals, numbers.fstatat, if_not="allow"),
        # With this flag, the call is about a file that is open already.
        _Step(load, fourth_argument),
        _Step(has_bits, _AT_EMPTY_PATH, if_so="allow", if_not="descriptor"),
        _Step(load, third_argument, label="statx"),
        _Step(has_bits, _AT_EMPTY_PATH, if_so="allow"),
        _Step(load, first_argument, label="descriptor"),
        _Step(equals, UNWATCHED, if_not="notify"),
        _Step(finish, 0x7FFF0000, label="allow"),
        _Step(finish, 0x7FC00000, label="notify"),
    ]
    places = {step.label: at for at, step in enumerate(steps)}
    packed = []
    for at, step in enumerate(steps):
        skips = [places[label] - at - 1 if label else 0 for label in (step.if_so, step.if_not)]
        packed.append(struct.pack("HBBI", step.operation, *skips, step.value))
    return packed


def _let_imports_pass() -> None:
    """Each import makes several calls of `stat`, and the tracer knows better which of them count."""
    stat = os.stat

    def unwatched_stat(path: str) -> os.stat_result:
        return stat(path if os.path.isabs(path) else os.path.join(os.getcwd(), path), dir_fd=UNWATCHED)

    get_data = SourceFileLoader.get_data

    def get_bytecode_unwatched(loader: SourceFileLoader, path: str) -> bytes:
        return read_unwatched(path) if str(path).endswith(".pyc") else get_data(loader, path)

    vars(importlib._bootstrap_external)["_path_stat"] = unwatched_stat
    SourceFileLoader.get_data = get_bytecode_unwatched  # type: ignore[assignment,method-assign]


def read_unwatched(path: str) -> bytes:
    """For Python's source and bytecode and for our own files, of which the parent would take no note anyway."""
    with io.FileIO(unwatched(path, os.O_RDONLY)) as file:
        return file.readall()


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
    folder: Path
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
    process, is_allowed = process_of(thread), False
    try:
        is_allowed = not (process and process.places.is_a_copy) or _allows(
            process.places, thread, number, args
        )
        if process and _NUMBERS and number not in _NUMBERS.changes:
            _note_call(process, thread, number, args)
    finally:
        error, goes_on = (0, 1) if is_allowed else (-errno.EACCES, 0)
        with suppress(OSError):
            fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", ticket, 0, error, goes_on)))


def _allows(places: Places, thread: int, number: int, args: list[int]) -> bool:
    assert _NUMBERS
    writes = []
    with suppress(OSError, OverflowError):  # A bad pointer or descriptor, which the call itself will report.
        if number in _NUMBERS.changes:
            for write, descriptor, path in _CHANGES[_NUMBERS.changes[number]]:
                writes.append(
                    (write, _path(thread, _AT_FDCWD if descriptor is None else args[descriptor], args[path]))
                )
        else:
            opened, flags = _path_and_flags(thread, number, args)
            if flags and (of_open := borrowing.write_of_open(flags)):
                writes.append((of_open, opened))
    try:
        return all(borrowing.allows(write, path, places) for write, path in writes)
    except OSError:
        return False


def _note_call(process: Watched, thread: int, number: int, args: list[int]) -> None:
    event_file = process.event_file
    try:
        path, flags = _path_and_flags(thread, number, args)
        path = event_file.absolute(path)
        if process.places.is_system(path):
            if flags is not None and not process.places.is_never_traced(path):
                event_file.note(Event.SYSTEM_FILE_OPENED, path)
            return
        by_subprocess = not _is_own(process, thread)
        if flags is not None:
            _note_open(process, path, flags, by_subprocess=by_subprocess)
        elif process.places.in_repository(path):
            event_file.note(Event.PROBED_BY_SUBPROCESS if by_subprocess else Event.SYSTEM_PROBED, path)
    except PermissionError:
        event_file.note(Event.SYSCALL_UNREADABLE)
    except (OSError, OverflowError):
        pass  # A bad pointer or descriptor, which the call itself will now report.


def count_as_own(scratch: str) -> None:
    """Say that this forked process has the tracer too. The folder is the job's, and it opens nothing to say so."""
    os.mkdir(f"{scratch}/{_TRACED}{os.getpid()}")


def _is_own(process: Watched, thread: int) -> bool:
    if os.path.exists(f"/proc/{process.pid}/task/{thread}"):
        return True
    names = os.listdir(process.folder)
    pids = (name.removeprefix(_TRACED) for name in names if name.startswith(_TRACED))
    return any(os.path.exists(f"/proc/{pid}/task/{thread}") for pid in pids)


def _note_open(process: Watched, path: str, flags: int, *, by_subprocess: bool) -> None:
    note, event = process.event_file.note, kind_of_open(path, flags)
    is_listing = flags & os.O_DIRECTORY
    if event is not Event.READ:
        note(event, path)
        if by_subprocess:
            note(Event.WRITTEN_BY_SUBPROCESS, path)
    elif is_listing and path.rstrip("/") == "/dev/shm":
        pass  # LLVM's OpenMP opens it after each fork, to register there. So it is never the same twice.
    elif by_subprocess:
        note(Event.LISTED if is_listing else Event.OPENED_BY_SUBPROCESS, path)
    elif is_listing:
        if process.places.in_repository(path):
            note(Event.SYSTEM_LISTED, path)
    elif not path.endswith((".py", ".pyc")):
        note(Event.OPENED, path)
    elif path.endswith(".py") and not flags & os.O_CLOEXEC:
        # Python always sets that flag. Of the source files that it opens, the tracer knows which count.
        note(Event.TEXT_READ, path)


def _path_and_flags(thread: int, number: int, args: list[int]) -> tuple[str, int | None]:
    """A call that opens nothing has no flags."""
    assert _NUMBERS
    takes_no_descriptor = number in (_NUMBERS.execve, _NUMBERS.open, *_NUMBERS.old_probes)
    if takes_no_descriptor and number != _NUMBERS.openat:
        args = [_AT_FDCWD, *args]
    flags = {_NUMBERS.openat: args[2], _NUMBERS.open: args[2], _NUMBERS.execve: 0}.get(number)
    if number == _OPENAT2:
        [flags] = struct.unpack("Q", _memory(thread, args[2], 8))
    return _path(thread, args[0], args[1]), flags


def _path(thread: int, descriptor: int, address: int) -> str:
    path = os.fsdecode(_memory(thread, address, 4096).partition(b"\0")[0])
    if path.startswith("/"):
        return path
    descriptor = ctypes.c_int(descriptor).value
    link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.path.join(os.readlink(f"/proc/{thread}/{link}"), path)


def _memory(thread: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)
