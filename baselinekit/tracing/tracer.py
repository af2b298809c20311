"""Noting what a key's process depends on, as far as Python can see."""

import fcntl
import inspect
import os
import pathlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

from baselinekit.tracing import calls
from baselinekit.tracing.events import Event, EventFile, kind_of_open
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import BASELINEKIT, STDLIB, Places

_IMPORT_MACHINERY = (
    "<frozen importlib",
    "<frozen zipimport",
    *(STDLIB + name for name in ("importlib/metadata", "linecache.py", "inspect.py")),
)
_PYTESTS_SEARCH = ("/_pytest/pathlib.py", "/_pytest/main.py", "/_pytest/python.py")
"""These go through every folder on the way to a test file."""
MOST_SOURCES_READ_AS_DATA = 50
"""A project that reads more Python files as text is scanning itself, as transformers does for its imports."""
# Libraries read these to find their caches and programs. They count only when the project reads them.
_EVERYDAY_VARIABLES = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "TEMP",
    "TMP",
    "VIRTUAL_ENV",
    "LANG",
    "LC_",
    "XDG_",
)

_running: "Tracer | None" = None
_paused = threading.local()


class Caller(Enum):
    PROJECT = auto()
    LIBRARY = auto()
    PYTHON = auto()
    """Python itself, as it imports a module or looks up source."""


class Tracer:
    def __init__(self, places: Places, folder: str) -> None:
        self.places = places
        self._patches = Patches()
        self.event_file = EventFile(folder)
        self.note, self._absolute = self.event_file.note, self.event_file.absolute
        self.temporary_paths: list[str] = []
        """The files and folders that the project had `tempfile` make."""
        self._source_read_as_text: dict[Caller, set[str]] = {caller: set() for caller in Caller}
        self._calls: calls.Calls | None = None
        self._has_started_subprocess = False
        self._compiled_texts: set[bytes] = set()
        self._has_executed_text = False
        self._imported_copies: list[bytes] = []
        """The source of each module that was imported from neither the project nor a package."""

    def watch_calls(self) -> None:
        """Without this, each source file counts whole."""
        self._calls = calls.Calls()
        self._patches.callback(self._calls.close)

    def seeing_calls(self, is_on: bool) -> AbstractContextManager[None]:
        return self._calls.switched(is_on) if self._calls else nullcontext()

    def start(self) -> None:
        global _running
        self._listen_to_audit_events()
        self._watch_unaudited_calls()
        observe(
            self._patches,
            type(os.environ),
            "__getitem__",
            lambda _, name: self._on_variable(os.fsdecode(name)),
        )
        observe(self._patches, type(os.environ), "__iter__", lambda _: self._on_variable("*"))
        # TorchScript, Triton and their like read a function's source and never call it.
        observe(self._patches, inspect, "findsource", self._on_source_lookup)
        _running = self

    def _listen_to_audit_events(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.rename": lambda _, target, *rest: self.note_path(Event.WRITTEN, target),
            "os.mkdir": self._on_mkdir,
            "ctypes.dlopen": self._on_dlopen,
            "import": lambda _, extension_file, *rest: self.note_path(Event.READ, extension_file),
            "exec": lambda code: self._on_exec(code, by=sys._getframe(2)),
            "compile": self._on_compile,
            "subprocess.Popen": lambda _, words, *rest: self._on_subprocess(words),
            "os.posix_spawn": lambda _, words, *rest: self._on_subprocess(words),
            "os.system": lambda command: self._on_subprocess(os.fsdecode(command).split()),
            "tempfile.mkstemp": self._on_temporary_path,
            "tempfile.mkdtemp": self._on_temporary_path,
            "os.fork": lambda: self.note(Event.CALLS_HIDDEN),
        }
        if not calls.SEES_THREADS:  # Then the calls are seen by a profiler, which another one displaces.
            handlers["sys.setprofile"] = self._on_profiler

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in handlers and current() is self:
                with _harmlessly():
                    handlers[event](*args)

        sys.addaudithook(audit)  # Python cannot take one away again.
        self._patches.callback(handlers.clear)

    def _watch_unaudited_calls(self) -> None:
        """These raise no audit event, or one that leaves `dir_fd` out."""
        observers: dict[str, Callable[..., None]] = {
            **dict.fromkeys(("stat", "lstat", "access"), self._on_probe),
            "readlink": self._on_readlink,
            "open": self._on_open_at,
        }
        for name, observer in observers.items():
            original = getattr(os, name)
            observe(self._patches, os, name, observer)
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in functions:
                    functions.add(getattr(os, name))
                    self._patches.callback(functions.discard, getattr(os, name))
        if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 keeps its own copy.
            self._patches.replace(accessor, "stat", staticmethod(os.stat))

    def stop(self) -> None:
        global _running
        _running = None
        self._note_calls(self._calls.stop() if self._calls else [])
        if not self._calls or self._calls.missed_threads():
            self.note(Event.CALLS_HIDDEN)
        self._note_text_that_was_data()
        self._note_text_that_ran()
        self._patches.close()

    def note_calls_so_far(self) -> None:
        """Call while paused."""
        if self._calls:
            self._note_calls(self._calls.take())

    def _note_calls(self, codes: list[CodeType]) -> None:
        if calls.ran_a_compiler(codes):
            self.note(Event.CALLS_HIDDEN)
        if calls.spawned_a_worker(codes):
            self._on_subprocess([])
        self._note_functions(codes)

    def sources_read_as_text(self) -> frozenset[str]:
        read = self._source_read_as_text
        by_each = (read[Caller.PROJECT], read[Caller.LIBRARY])
        return frozenset(
            path for paths in by_each if len(paths) <= MOST_SOURCES_READ_AS_DATA for path in paths
        )

    def note_path(self, event: Event, name: Any) -> None:
        """`name` is whatever the user's code passed for a path."""
        if isinstance(name, (str, bytes, os.PathLike)):
            path = self._absolute(os.fsdecode(name))
            if not (self.places.is_never_traced if event is Event.PROBED else self.places.is_system)(path):
                self.note(event, path)

    def note_import(self, path: str, source: bytes, *, is_rewritten: bool) -> None:
        self.note(Event.SOURCE_USED if is_rewritten else Event.IMPORTED, path)
        if not self.places.in_repository(path):
            self._imported_copies.append(source)

    def caller(self, *, behind_imports: bool = False) -> Caller:
        """Whose code is running. `behind_imports` looks past the import machinery, for who began the import."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            file = frame.f_code.co_filename
            if not behind_imports and _is_import_machinery(file):
                return Caller.PYTHON
            if not _is_pythons_or_ours(file):
                return Caller.PROJECT if self.places.in_repository(file) else Caller.LIBRARY
            frame = frame.f_back
        return Caller.PYTHON

    def _note_functions(self, codes: list[CodeType]) -> None:
        first_lines: dict[str, set[int]] = {}
        for code in codes:
            if code.co_name != "<module>" and not code.co_filename.startswith("<"):
                first_lines.setdefault(code.co_filename, set()).add(code.co_firstlineno)
        for file, lines in first_lines.items():
            path = os.path.abspath(file)
            if not self.places.is_system(path):
                self.note(Event.FUNCTIONS_RAN, path, tuple(sorted(lines)))

    def _note_text_that_was_data(self) -> None:
        read = self._source_read_as_text
        if self._has_started_subprocess:  # It may have run a copy.
            paths = read[Caller.PROJECT] | read[Caller.LIBRARY]
        else:
            paths = read[Caller.PROJECT] if len(read[Caller.PROJECT]) <= MOST_SOURCES_READ_AS_DATA else set()
        for path in paths:
            self.note(Event.SOURCE_USED, path)

    def _note_text_that_ran(self) -> None:
        """Any other source that was read as text counts once it has also run, through `exec` or as a copy."""
        executed = self._compiled_texts if self._has_executed_text else set()
        texts = [text.replace(b"\r\n", b"\n") for text in (*executed, *self._imported_copies)]
        if not texts:
            return
        # A library may have read thousands of files, and run as many short texts.
        longest, all_texts = max(map(len, texts)), b"\0".join(texts)
        for path in set().union(*self._source_read_as_text.values()):
            with suppress(OSError), open(path, "rb") as file:
                source = file.read().replace(b"\r\n", b"\n").strip()
                if 0 < len(source) <= longest and source in all_texts:
                    self.note(Event.SOURCE_USED, path)

    def _on_open(self, name: Any, mode: str | None, flags: int) -> None:
        path = self._absolute(os.fsdecode(name))
        if self.places.is_never_traced(path) or path.endswith(".pyc"):
            return
        if self.places.is_system(path) and self.caller() is not Caller.PROJECT:
            return
        # A link outside the repository may be gone by the time the event file is read.
        if not self.places.in_repository(path) and self.places.in_repository(os.path.realpath(path)):
            path = os.path.realpath(path)
        event = kind_of_open(path, flags)
        if event is not Event.READ:
            self.note(event, path)
        elif not os.path.lexists(path):
            # Without a mode this is os.open, where the name may be relative to a descriptor.
            if mode is not None:
                self._on_probe(path)
        elif path.endswith(".py"):
            self._source_read_as_text[self.caller()].add(path)
        else:
            self.note(Event.READ, path)

    def _on_open_at(self, path: Any, flags: int, *_: object, dir_fd: int | None = None, **__: object) -> None:
        if dir_fd is not None:
            self._on_open(_from_descriptor(path, dir_fd), "r", flags)

    def _on_readlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        if self.caller() is Caller.PROJECT:
            self.note_path(Event.LINKS_FOLLOWED, _from_descriptor(path, dir_fd))

    def _on_listing(self, name: Any) -> None:
        if self.caller() is not Caller.PYTHON:
            name = _path_of(name) if isinstance(name, int) else name
            self.note_path(Event.LISTED, "." if name is None else name)

    def _on_mkdir(self, path: Any, *_: object) -> None:
        if not os.path.lexists(path):
            self.note_path(Event.WRITTEN, path)

    def _on_temporary_path(self, path: Any) -> None:
        if self.caller() is Caller.PROJECT:
            self.temporary_paths.append(os.fsdecode(path))

    def _on_profiler(self) -> None:
        if self._calls and not self._calls.is_switching:
            self.note(Event.CALLS_HIDDEN)

    def _on_dlopen(self, name: object) -> None:
        if "/" in str(name):  # The system's loader looks for a bare name in its own folders.
            self.note_path(Event.READ, name)

    def _on_probe(self, path: Any, *_: object, dir_fd: int | None = None, **__: object) -> None:
        caller = self.caller()
        if caller is not Caller.PYTHON:
            event = Event.PROBED if caller is Caller.PROJECT else Event.PROBED_BY_LIBRARY
            self.note_path(event, _from_descriptor(path, dir_fd))

    def _on_source_lookup(self, thing: Any) -> None:
        """`findsource` gives the whole file, of which `getsourcelines` passes on only the function's own lines."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename.startswith(BASELINEKIT):
            frame = frame.f_back
        code = getattr(getattr(thing, "__func__", thing), "__code__", None)
        if isinstance(code, CodeType) and frame and frame.f_code is inspect.getsourcelines.__code__:
            self._note_functions([code])
        else:
            self.note_path(Event.SOURCE_USED, inspect.getfile(thing))

    def _on_variable(self, name: str) -> None:
        is_everyday = name == "*" or name.startswith(_EVERYDAY_VARIABLES)
        if not is_everyday or self.caller() is Caller.PROJECT:
            self.note(Event.VARIABLE_READ, name)

    def _on_compile(self, source: object, _: object) -> None:
        if isinstance(source, bytes):
            self._compiled_texts.add(source)

    def _on_exec(self, code: object, *, by: FrameType) -> None:
        if not _is_pythons_or_ours(by.f_code.co_filename):
            self._has_executed_text = True
        file = getattr(code, "co_filename", "<unknown>")
        if not file.startswith("<") and self.caller() is not Caller.PYTHON:
            self.note_path(Event.SOURCE_USED, file)

    def _on_subprocess(self, words: Any) -> None:
        self._has_started_subprocess = True
        self.note(Event.SUBPROCESS_STARTED)
        self.note(Event.VARIABLE_READ, "*")
        for word in [words] if isinstance(words, (str, bytes)) else words:
            self.note_path(Event.NAMED_IN_COMMAND, word)


def _is_import_machinery(file: str) -> bool:
    return (
        file.startswith(_IMPORT_MACHINERY)
        or "-packages/importlib_metadata/" in file
        or file.endswith(_PYTESTS_SEARCH)
    )


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _from_descriptor(name: Any, dir_fd: int | None) -> str:
    return os.fsdecode(name) if dir_fd is None else os.path.join(_path_of(dir_fd), os.fsdecode(name))


def _is_pythons_or_ours(file: str) -> bool:
    # Installed packages may lie below the standard library, and we among them.
    return file.startswith(("<frozen", BASELINEKIT, STDLIB)) and "-packages/" not in file.removeprefix(
        BASELINEKIT
    )


def current() -> Tracer | None:
    """The tracer, unless none is running or this thread has paused it."""
    return None if getattr(_paused, "depth", 0) else _running


@contextmanager
def paused() -> Iterator[None]:
    """Keep our own reads out of the trace."""
    _paused.depth = getattr(_paused, "depth", 0) + 1
    try:
        yield
    finally:
        _paused.depth -= 1


@contextmanager
def _harmlessly() -> Iterator[None]:
    """An error of ours over a bad argument would surface in the user's code, in place of the one that is due."""
    with suppress(TypeError, ValueError, OSError), paused():
        yield


def observe(patches: Patches, owner: Any, name: str, observer: Callable[..., object]) -> None:
    """Have `observer` see the arguments of each call to `owner.name` that is being traced."""

    def if_tracing(*args: Any, **kwargs: Any) -> None:
        if current():
            with _harmlessly():
                observer(*args, **kwargs)

    patches.call_before(owner, name, if_tracing)


def note_path(event: Event, name: object) -> None:
    """For code that may run without a tracer. It notes the path even while the tracer is paused."""
    if _running:
        _running.note_path(event, name)


def note(event: Event, name: str = "") -> None:
    """Likewise, for an event that names no path."""
    if _running:
        _running.note(event, name)
