"""The file to which each event is appended as it happens, so that forked workers are heard too."""

import json
import os
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

from baselinekit.files import read_if_present, unwatched


class Event(str, Enum):
    # These name a path.
    READ = "read"
    WRITTEN = "written"
    """The file holds only what the process put there."""
    WRITTEN_BY_SUBPROCESS = "written by a subprocess"
    """It comes on top of one of the other two."""
    APPENDED = "appended"
    LISTED = "listed"
    PROBED = "probed"
    """The project tested for its existence."""
    MISSED = "missed"
    """Likewise, outside the repository, and it was not there."""
    PROBED_BY_LIBRARY = "probed by a library"
    SIZE_OR_MODE_READ = "size or mode read"
    PROBED_BY_SUBPROCESS = "probed by a subprocess"
    LINKS_FOLLOWED = "links followed"
    """Only the links on the way to it count."""
    IMPORTED = "imported"
    """Python source, of which only the functions that ran count."""
    SOURCE_USED = "source used"
    """Python source that counts whole, since it ran in a way that hides its calls."""
    TEXT_READ = "text read"
    """Python source that was data, so that its comments count too."""
    LINE_NUMBERS_READ = "line numbers read"
    IMPORTED_FROM = "imported from"
    """A folder that was on the import path."""
    OPENED = "opened"
    """A system call opened it. That may be a READ as well, or native code's doing."""
    OPENED_BY_SUBPROCESS = "opened by a subprocess"
    SYSTEM_FILE_OPENED = "system file opened"
    """By a library, in a folder such as /usr or /etc."""
    NAMED_IN_COMMAND = "named in a command"
    READ_AS_PYTEST_CONFIG = "read as pytest's config"
    CASE_FILE_PARSED = "case file parsed"
    CASE_USED = "case used"
    """The key is one of this file's cases."""
    FUNCTIONS_RAN = "functions ran"
    """Comes with their first lines."""

    # These name a path too, and are counted. What the system did more often than Python asked, native code did.
    SYSTEM_LISTED = "system listed"
    PYTHON_LISTED = "Python listed"
    SYSTEM_PROBED = "system probed"
    PYTHON_PROBED = "Python probed"

    # These name a glob or a variable.
    GLOB_DECLARED = "glob declared"
    VARIABLE_READ = "variable read"

    TEST_BEGAN = "test began"
    """It names the key."""
    TEST_ENDED = "test ended"
    """It comes with the answer, which depends on no later event."""

    # These name nothing.
    TRACER_STARTED = "tracer started"
    TRACER_STOPPED = "tracer stopped"
    SUBPROCESS_STARTED = "subprocess started"
    CONNECTED = "connected"
    """To a server."""
    VARIABLES_LISTED = "variables listed"
    CALLS_HIDDEN = "calls hidden"
    """Functions may have run unseen: in another thread, a forked worker or compiled code."""
    SYSCALLS_WATCHED = "system calls watched"
    SYSCALL_UNREADABLE = "system call unreadable"


COUNTED = (Event.SYSTEM_LISTED, Event.PYTHON_LISTED, Event.SYSTEM_PROBED, Event.PYTHON_PROBED)


def kind_of_open(path: str, flags: int) -> Event:
    if flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not os.path.lexists(path)):
        return Event.WRITTEN
    return Event.APPENDED if flags & os.O_ACCMODE == os.O_WRONLY else Event.READ


class EventFile:
    def __init__(self, folder: str) -> None:
        self._file = _open(folder)
        self._noted: set[tuple[object, ...]] = set()

    def note(self, event: Event, name: str = "", lines: tuple[int, ...] = ()) -> None:
        row = (event, name, lines)
        if row not in self._noted or event in COUNTED:
            if event is not Event.TEST_ENDED:
                self._noted.add(row)
            os.write(self._file, json.dumps(row).encode() + b"\n")

    def absolute(self, path: str) -> str:
        """As the system resolves it, for which `link/..` is the parent of the link's target."""
        if ".." not in path:
            return os.path.abspath(path)
        walked = "/" if path.startswith("/") else os.getcwd()
        for part in path.split("/"):
            if part == ".." and os.path.islink(walked):
                self.note(Event.LINKS_FOLLOWED, walked)
                walked = os.path.realpath(walked)
            walked = os.path.normpath(os.path.join(walked, part))
        return walked

    def fileno(self) -> int:
        return self._file

    def contents(self, start: int = 0) -> bytes:
        return os.pread(self._file, os.fstat(self._file).st_size - start, start)

    def inherit(self, contents: bytes) -> None:
        """Begin with what a template has noted."""
        os.write(self._file, contents)

    def move_to(self, folder: str) -> None:
        """Go on in the event file that has inherited this one."""
        os.close(self._file)
        self._file = _open(folder)

    def start_again_in(self, folder: str, contents: bytes) -> None:
        self.move_to(folder)
        self.inherit(contents)
        self._noted.clear()

    def close(self) -> None:
        os.close(self._file)


def read_events(folder: str) -> bytes:
    return read_if_present(_path(folder)) or b""


def remove_events(folder: str) -> None:
    _path(folder).unlink(missing_ok=True)


def rows(contents: bytes) -> Iterator[tuple[Event, str, Any]]:
    for event, name, lines in json.loads(b"[%s]" % b",".join(contents.split(b"\n")[:-1])):
        yield Event(event), name, lines


def _open(folder: str) -> int:
    return unwatched(_path(folder), os.O_RDWR | os.O_CREAT | os.O_APPEND)


def _path(folder: str) -> Path:
    return Path(folder, "events")
