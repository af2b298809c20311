"""Noting what a key's process depends on, as far as Python can see."""

import fcntl
import glob
import inspect
import linecache
import os
import pathlib
import posix
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any

from baselinekit.files import UNWATCHED
from baselinekit.model.dependencies import ALL_VARIABLES, PYTEST_CONFIGS
from baselinekit.tracing import callers, calls, syscalls
from baselinekit.tracing.callers import Caller
from baselinekit.tracing.events import Event, EventFile, kind_of_open
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import Places
from baselinekit.tracing.variables import VariablesRead

_LINE_NUMBERS = frozenset({"f_lineno", "tb_lineno", "co_firstlineno", "__firstlineno__", "co_lines"})
"""A comment can move the result of a function that uses one of these."""
MOST_SOURCES_READ_AS_DATA = 50
"""A package whose import reads more Python files as text is scanning itself, as transformers does."""

_running: "Tracer | None" = None
_paused = threading.local()


def _reads_line_numbers(code: CodeType) -> bool:
    names = _LINE_NUMBERS.intersection(code.co_names)
    # From Python 3.13, the body of each class sets this one.
    is_of_a_class = not code.co_flags & CO_OPTIMIZED and code.co_name != "<module>"
    return bool(names - {"__firstlineno__"} if is_of_a_class else names)


class Tracer:
    def __init__(self, places: Places, folder: str) -> None:
        self.places = places
        self._patches = Patches()
        self.event_file = EventFile(folder)
        self.note, self._absolute = self.event_file.note, self.event_file.absolute
        self.temporary_paths: list[str] = []
        """The files and folders that the project had `tempfile` make."""
        self.has_fed_a_compiler = False
        """Whether a function's source was looked up. TorchScript does that once, for all later keys too."""
        self._events_of_loading = b""
        self._scanned: set[str] = set()
        """The Python files that were read as data while a package was being imported."""
        self._read_by_tools: set[str] = set()
        """Those that Python, pytest or a compiler read."""
        self._first_definitions: dict[str, int] = {}
        """For each imported file that defines functions, a line before which it has none."""
        self._has_functions = False
        self._import_path: list[str] = []
        self._calls: calls.Calls | None = None
        self._has_started_subprocess = False
        self._variables = VariablesRead(places, self.note)
        self._names_of_files = cache(self._name_if_followed)
        self._sources: dict[str, bytes] = {}
        self._texts_that_ran: set[bytes] = set()
        self._compiled_texts: set[bytes] = set()
        self._has_executed_text = False
        self._imported_copies: list[bytes] = []
        """The source of each module that was imported from neither the project nor a package."""

    def watch_calls(self) -> None:
        """Without this, each source file counts whole."""
        if self._calls:
            self._calls.close()
        self._calls = calls.Calls()

    @contextmanager
    def seeing_calls(self, is_on: bool) -> Iterator[None]:
        """Calls go unseen only while the project has no function yet that could be called."""
        if not self._calls:
            yield
        elif is_on or not self._calls.is_costly or self._project_has_functions():
            if is_on:
                self._calls.switch(True)
            yield
        else:
            self._calls.switch(False)
            try:
                yield
            finally:
                self._calls.switch(True)

    def _project_has_functions(self) -> bool:
        if not self._has_functions:
            lines = {frame.f_code.co_filename: frame.f_lineno for frame in callers.frames()}
            firsts = self._first_definitions.items()
            self._has_functions = any(lines.get(path, first) >= first for path, first in firsts)
        return self._has_functions

    def start(self) -> None:
        global _running
        self._listen_to_audit_events()
        self._watch_unaudited_calls()
        observe(
            self._patches,
            type(os.environ),
            "__getitem__",
            lambda _, name: self._variables.on_read(os.fsdecode(name)),
        )
        observe(self._patches, type(os.environ), "__iter__", lambda _: self._variables.on_listing())
        # TorchScript, Triton and their like read a function's source and never call it.
        observe(self._patches, inspect, "findsource", self._on_source_lookup)
        observe(self._patches, linecache, "getlines", self._on_lines_lookup)
        self.note(Event.TRACER_STARTED)
        _running = self

    def _listen_to_audit_events(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.rename": lambda _, target, *rest: self.note_path(Event.WRITTEN, target),
            "os.mkdir": self._on_mkdir,
            "ctypes.dlopen": self._on_dlopen,
            "import": self._on_import,
            "exec": lambda code: self._on_exec(code, by=sys._getframe(2)),
            "compile": self._on_compile,
            "subprocess.Popen": lambda _, words, *rest: self._on_subprocess(words),
            "os.posix_spawn": lambda _, words, *rest: self._on_subprocess(words),
            "os.system": lambda command: self._on_subprocess(os.fsdecode(command).split()),
            "tempfile.mkstemp": self._on_temporary_path,
            "tempfile.mkdtemp": self._on_temporary_path,
            "socket.connect": self._on_connect,
            "os.fork": lambda: self.note(Event.CALLS_HIDDEN),
        }
        if not calls.SEES_THREADS:  # Then the calls are seen by a profiler, which another one displaces.
            handlers["sys.setprofile"] = self._on_profiler

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event not in handlers or _running is not self:
                return
            if event in ("os.listdir", "os.scandir"):
                _harmlessly(lambda: self._count(Event.PYTHON_LISTED, _name_of_folder(args[0])))
            if current():
                _harmlessly(handlers[event], *args)

        sys.addaudithook(audit)  # Python cannot take one away again.
        self._patches.callback(handlers.clear)

    def _watch_unaudited_calls(self) -> None:
        """These raise no audit event, or one that leaves `dir_fd` out."""
        observers: dict[str, Callable[..., None]] = {
            "stat": self._on_stat,
            "lstat": self._on_stat,
            "access": self._on_access,
            "readlink": self._on_readlink,
            "open": self._on_open_at,
        }
        for name, observer in observers.items():
            original = getattr(os, name)
            if syscalls.is_installed and name in ("stat", "lstat", "access"):
                self._patches.replace(os, name, self._told_from_native_probes(original))
            observe(self._patches, os, name, observer)
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in functions:
                    functions.add(getattr(os, name))
                    self._patches.callback(functions.discard, getattr(os, name))
            for owner, attribute in _copies_of(getattr(posix, name)):
                self._patches.replace(owner, attribute, staticmethod(getattr(os, name)))

    def _told_from_native_probes(self, probe: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(probe, updated=())
        def told(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
            if dir_fd is None and not isinstance(path, int) and os.path.isabs(path):
                dir_fd = UNWATCHED
            elif _running is self and not isinstance(path, int):
                _harmlessly(lambda: self._count(Event.PYTHON_PROBED, _from_descriptor(path, dir_fd)))
            return probe(path, *args, dir_fd=dir_fd, **kwargs)

        return told

    def _count(self, event: Event, name: str) -> None:
        """Also while the tracer is paused, since the system calls go on being watched."""
        if syscalls.is_installed and self.places.in_repository(path := self._absolute(name)):
            self.note(event, path)

    def note_its_end(self) -> None:
        global _running
        _running = None
        self.note(Event.TRACER_STOPPED)
        self.note_the_rest()

    def stop(self) -> None:
        if _running is self:
            self.note_its_end()
        self._patches.close()
        if self._calls:
            self._calls.close()

    def end_loading(self) -> None:
        """Each key of a process that runs several is taken to have read all that was read up to here."""
        with paused():
            self.note_the_rest()
        self._events_of_loading = self.event_file.contents()
        self.has_fed_a_compiler = False

    def begin_key(self, folder: str | None = None) -> None:
        """Any key but the first has its own `folder`."""
        if folder:
            self.event_file.start_again_in(folder, self._events_of_loading)
        self._sources, self._texts_that_ran = {}, set()
        if self._calls:
            with paused():
                self.watch_calls()

    def end_key(self) -> None:
        self.note(Event.TRACER_STOPPED)
        with paused():
            self.note_the_rest()

    def begin_test(self, key: str) -> None:
        self.note(Event.TEST_BEGAN, key)
        if self._calls:
            with paused():
                self._note_calls(self._calls.stop())
                self._calls.begin_again()

    def see_no_more_calls(self) -> None:
        """For the rest of a test's run, which is all ours."""
        if self._calls:
            self._calls.switch(False)

    def end_test(self) -> dict[str, list[int]]:
        """Returns the first lines of the project's functions that ran in it, by file."""
        with paused():
            own: dict[str, set[int]] = {}
            for code in self.note_the_rest():
                if file := self._names_of_files(code.co_filename):
                    own.setdefault(file, set()).add(code.co_firstlineno)
            if self._calls:
                self._calls.forget()
        return {file: sorted(lines) for file, lines in own.items()}

    def note_the_rest(self) -> list[CodeType]:
        """What it has so far only collected, with the calls among that. It sees no more of them after this."""
        self._note_import_path()
        codes = self._note_calls(self._calls.stop() if self._calls else [])
        if not self._calls or self._calls.may_have_gaps():
            self.note(Event.CALLS_HIDDEN)
        self._note_text_that_was_data()
        self._note_text_that_ran()
        return codes

    def note_calls_so_far(self) -> None:
        """Call while paused."""
        self._note_import_path()
        if self._calls:
            self._note_calls(self._calls.take())

    def _name_if_followed(self, file: str) -> str | None:
        """Empty for a file outside the repository, and None if its functions are of no interest."""
        path = os.path.abspath(file)
        if file.startswith("<") or (self.places.is_system(path) and not calls.may_hide_calls(file)):
            return None
        return self.places.in_repository(path) or ""

    def _note_calls(self, codes: list[CodeType]) -> list[CodeType]:
        """Returns those of any interest."""
        codes = [code for code in codes if self._names_of_files(code.co_filename) is not None]
        if calls.ran_a_compiler(codes):
            self.note(Event.CALLS_HIDDEN)
        if calls.spawned_a_worker(codes):
            self._on_subprocess([])
        self._note_functions(codes)
        return codes

    def sources_read_as_text(self) -> frozenset[str]:
        """Those that the event file does not name yet."""
        return frozenset(self._scanned if len(self._scanned) <= MOST_SOURCES_READ_AS_DATA else ())

    def note_path(self, event: Event, name: Any) -> None:
        """`name` is whatever the user's code passed for a path."""
        if isinstance(name, (str, bytes, os.PathLike)):
            path = self._absolute(os.fsdecode(name))
            if not (self.places.is_never_traced if event is Event.PROBED else self.places.is_system)(path):
                self.note(event, path)
            elif event is Event.READ and not self.places.is_never_traced(path):
                self.note(Event.SYSTEM_FILE_OPENED, path)

    def note_import(self, path: str, source: bytes, *, is_rewritten: bool) -> None:
        self.note(Event.SOURCE_USED if is_rewritten else Event.IMPORTED, path)
        if not self.places.in_repository(path):
            self._imported_copies.append(source)
        if definition := re.search(rb"\b(def|lambda)\b", source):
            self._first_definitions[path] = source.count(b"\n", 0, definition.start()) + 1

    def caller(self, *, behind_imports: bool = False) -> Caller:
        return callers.caller(self.places, behind_imports=behind_imports)

    def _note_import_path(self) -> None:
        if sys.path != self._import_path:
            self._import_path = list(sys.path)
            for folder in self._import_path:
                self.note_path(Event.IMPORTED_FROM, folder)

    def _note_functions(self, codes: list[CodeType]) -> None:
        first_lines: dict[str, set[int]] = {}
        for code in codes:
            if _reads_line_numbers(code) and self._names_of_files(code.co_filename):
                self.note(Event.LINE_NUMBERS_READ)
            if code.co_name != "<module>" and not code.co_filename.startswith("<"):
                first_lines.setdefault(code.co_filename, set()).add(code.co_firstlineno)
        for file, lines in first_lines.items():
            path = os.path.abspath(file)
            if self._names_of_files(file) or not self.places.is_system(path):
                self.note(Event.FUNCTIONS_RAN, path, tuple(sorted(lines)))

    def _note_text_that_was_data(self) -> None:
        for path in self.sources_read_as_text():
            self.note(Event.TEXT_READ, path)
        for path in self._scanned if self._has_started_subprocess else ():  # It may have run a copy.
            self.note(Event.SOURCE_USED, path)

    def _note_text_that_ran(self) -> None:
        """Any other source that was read as text counts once it has also run, through `exec` or as a copy."""
        executed = self._compiled_texts if self._has_executed_text else set()
        texts = {*executed, *self._imported_copies}
        new_texts, self._texts_that_ran = texts - self._texts_that_ran, texts
        if not texts:
            return
        new_sources = {}
        for path in (self._scanned | self._read_by_tools) - self._sources.keys():
            new_sources[path] = b""
            with suppress(OSError):
                new_sources[path] = syscalls.read_unwatched(path).replace(b"\r\n", b"\n").strip()
        self._note_sources_within(new_texts, self._sources)
        self._note_sources_within(texts, new_sources)
        self._sources |= new_sources

    def _note_sources_within(self, texts: set[bytes], sources: dict[str, bytes]) -> None:
        if not (texts and sources):
            return
        # A library may have read thousands of files, and run as many short texts.
        longest, all_texts = max(map(len, texts)), b"\0".join(texts).replace(b"\r\n", b"\n")
        for path, source in sources.items():
            if 0 < len(source) <= longest and source in all_texts:
                self.note(Event.SOURCE_USED, path)

    def _on_open(self, name: Any, mode: str | None, flags: int) -> None:
        path = self._absolute(os.fsdecode(name))
        if self.places.is_never_traced(path) or path.endswith(".pyc"):
            return
        if self.places.is_system(path) and self.caller() is not Caller.PROJECT:
            self.note(Event.SYSTEM_FILE_OPENED, path)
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
            self._on_source_read(path)
        elif path.endswith(PYTEST_CONFIGS) and callers.is_pytest_reading_its_config():
            self.note(Event.READ_AS_PYTEST_CONFIG, path)
        else:
            self.note(Event.READ, path)

    def _on_source_read(self, path: str) -> None:
        if not callers.takes_source_as_data(self.places):
            self._read_by_tools.add(path)
        elif callers.is_importing_a_package() and self.caller() is not Caller.PYTHON:
            self._scanned.add(path)
        else:
            self.note(Event.TEXT_READ, path)

    def _on_lines_lookup(self, filename: str, *_: object, **__: object) -> None:
        """All of `inspect` and `traceback` come through here, whether or not the file was read before."""
        # Each `torch.manual_seed` formats the whole stack three times, so the quick test comes first.
        is_traced = filename.endswith(".py") and not self.places.is_system(filename)
        if is_traced and callers.takes_source_as_data(self.places):
            self.note_path(Event.TEXT_READ, filename)

    def _on_import(self, _: str, extension_file: str | None, *__: object) -> None:
        self.note_path(Event.READ, extension_file)
        self._note_import_path()

    def _on_open_at(self, path: Any, flags: int, *_: object, dir_fd: int | None = None, **__: object) -> None:
        if dir_fd is not None:
            self._on_open(_from_descriptor(path, dir_fd), "r", flags)

    def _on_readlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        if self.caller() is Caller.PROJECT:
            self.note_path(Event.LINKS_FOLLOWED, _from_descriptor(path, dir_fd))

    def _on_listing(self, name: Any) -> None:
        if self.caller() is not Caller.PYTHON:
            self.note_path(Event.LISTED, _name_of_folder(name))

    def _on_mkdir(self, path: Any, *_: object) -> None:
        if not os.path.lexists(path):
            self.note_path(Event.WRITTEN, path)

    def _on_temporary_path(self, path: Any) -> None:
        if self.caller() is Caller.PROJECT:
            self.temporary_paths.append(os.fsdecode(path))

    def _on_connect(self, _: object, address: object) -> None:
        if isinstance(address, tuple):  # The others are local, as those of multiprocessing are.
            self.note(Event.CONNECTED)

    def _on_profiler(self) -> None:
        if self._calls and not self._calls.is_switching:
            self.note(Event.CALLS_HIDDEN)

    def _on_dlopen(self, name: object) -> None:
        if "/" in str(name):  # The system's loader looks for a bare name in its own folders.
            self.note_path(Event.READ, name)

    def _on_stat(self, path: Any, *, dir_fd: int | None = None, **_: object) -> None:
        self._on_probe(_from_descriptor(path, dir_fd), callers.sees_size_and_mode)

    def _on_access(self, path: Any, mode: int, *, dir_fd: int | None = None, **_: object) -> None:
        self._on_probe(_from_descriptor(path, dir_fd), lambda: mode != os.F_OK)

    def _on_probe(self, name: str, sees_size_or_mode: Callable[[], bool] = lambda: False) -> None:
        caller = self.caller()
        if caller is Caller.PYTHON or callers.is_making_a_folder():
            return
        self.note_path(Event.PROBED if caller is Caller.PROJECT else Event.PROBED_BY_LIBRARY, name)
        if (
            caller is Caller.PROJECT
            and not self.places.in_repository(self._absolute(name))
            and not os.path.lexists(name)
        ):
            self.note_path(Event.MISSED, name)
        # Libraries look at sources to tell whether their caches are stale.
        could_matter = caller is Caller.PROJECT or (
            not name.endswith(".py") and self.places.in_repository(self._absolute(name))
        )
        if could_matter and sees_size_or_mode():
            self.note_path(Event.SIZE_OR_MODE_READ, name)

    def _on_source_lookup(self, thing: Any) -> None:
        """`findsource` gives the whole file, of which `getsourcelines` passes on only the function's own lines."""
        asker = next(callers.frames()).f_code
        code = getattr(getattr(thing, "__func__", thing), "__code__", None)
        if isinstance(code, CodeType) and asker is inspect.getsourcelines.__code__:
            self._note_functions([code])
            self.has_fed_a_compiler |= not self.places.is_system(os.path.abspath(code.co_filename))
        else:
            self.note_path(Event.SOURCE_USED, inspect.getfile(thing))

    def _on_compile(self, source: object, _: object) -> None:
        if isinstance(source, bytes):
            self._compiled_texts.add(source)

    def _on_exec(self, code: object, *, by: FrameType) -> None:
        if not callers.is_pythons_or_ours(by.f_code.co_filename):
            self._has_executed_text = True
        file = getattr(code, "co_filename", "<unknown>")
        if not file.startswith("<") and self.caller() is not Caller.PYTHON:
            self.note_path(Event.SOURCE_USED, file)

    def _on_subprocess(self, words: Any) -> None:
        self._has_started_subprocess = True
        self.note(Event.SUBPROCESS_STARTED)
        self.note(Event.VARIABLE_READ, ALL_VARIABLES)
        for word in [words] if isinstance(words, (str, bytes)) else words:
            self.note_path(Event.NAMED_IN_COMMAND, word)


def _copies_of(function: object) -> Iterator[tuple[type, str]]:
    """Where a class has bound a function of `os`, as pathlib does in Python 3.10 and glob in 3.13."""
    for owner in (*vars(pathlib).values(), *vars(glob).values()):
        for name, value in list(vars(owner).items()) if isinstance(owner, type) else ():
            if value is function or (isinstance(value, staticmethod) and value.__func__ is function):
                yield owner, name


def _name_of_folder(listed: Any) -> str:
    if isinstance(listed, int):
        return path_of(listed)
    return "." if listed is None else os.fsdecode(listed)


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _from_descriptor(name: Any, dir_fd: int | None) -> str:
    return os.fsdecode(name) if dir_fd is None else os.path.join(path_of(dir_fd), os.fsdecode(name))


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


def follow_into_rank(scratch: str) -> None:
    """Call in a rank that was forked while paused. What it does then counts as the key's process's own."""
    syscalls.count_as_own(scratch)
    _paused.depth = 0


def finish_rank() -> None:
    """A rank never stops the tracer, which would end the count of system calls for the others too."""
    if _running:
        with paused():
            _running.note_the_rest()


def _harmlessly(observer: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """An error of ours over a bad argument would surface in the user's code, in place of the one that is due.

    It runs for every file and variable that is looked at, where context managers would take most of the time.
    """
    _paused.depth = getattr(_paused, "depth", 0) + 1
    try:
        observer(*args, **kwargs)
    except (TypeError, ValueError, OSError):
        pass
    finally:
        _paused.depth -= 1


def observe(patches: Patches, owner: Any, name: str, observer: Callable[..., object]) -> None:
    """Have `observer` see the arguments of each call to `owner.name` that is being traced."""

    def if_tracing(*args: Any, **kwargs: Any) -> None:
        if current():
            _harmlessly(observer, *args, **kwargs)

    patches.call_before(owner, name, if_tracing)


def note_path(event: Event, name: object) -> None:
    """For code that may run without a tracer. It notes the path even while the tracer is paused."""
    if _running:
        _running.note_path(event, name)


def note(event: Event, name: str = "") -> None:
    """Likewise, for an event that names no path."""
    if _running:
        _running.note(event, name)
