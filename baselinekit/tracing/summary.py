"""Summing a finished process's event file up as what it read."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache

from baselinekit.model.dependencies import (
    ALL_VARIABLES,
    Dependency,
    Kind,
    is_native_library,
    looked_for_by_pytest,
)
from baselinekit.model.measurements import FilesRead
from baselinekit.tracing.events import COUNTED, Event, EventFile, read_events, rows
from baselinekit.tracing.places import Places

NATIVE_SOURCES = "**/*.{c,cc,cpp,cxx,cu,cuh,h,hpp,hip,metal,mm,pyx,pxd,rs}"
_PACKAGE_RECORD = re.compile(r"\.(egg|dist)-info(/|$)")
_MOST_LINKS = 40
_MOST_SUMMARIES = 64
_READING = {
    Event.READ,
    Event.READ_AS_PYTEST_CONFIG,
    Event.OPENED,
    Event.OPENED_BY_SUBPROCESS,
    Event.LISTED,
    Event.IMPORTED,
    Event.SOURCE_USED,
    Event.TEXT_READ,
    Event.SIZE_OR_MODE_READ,
}

Events = Mapping[Event, set[str]]
"""The names that each kind of event came with."""


class Summaries:
    """Those of one command, whose keys mostly differ only in the functions that they run."""

    def __init__(self) -> None:
        self._latest: dict[object, FilesRead] = {}

    def files_read_by(self, folder: str, places: Places) -> FilesRead:
        tally = _Tally(read_events(folder))
        events = tally.events(places)
        return replace(
            self.of(events, places), functions=_functions_by_file(events, tally.first_lines, places)
        )

    def of(self, events: Events, places: Places) -> FilesRead:
        """Without the functions."""
        happened = (
            places.root,
            frozenset((event, frozenset(names)) for event, names in events.items() if names),
        )
        files_read = self._latest.pop(happened, None) or _summed_up(events, places)
        self._latest[happened] = files_read
        if len(self._latest) > _MOST_SUMMARIES:
            del self._latest[next(iter(self._latest))]
        return files_read


class TestsOfProcess:
    """Follows the event file of a batch. Each test is taken to have read all that was read up to its end."""

    def __init__(self, summaries: Summaries, places: Places) -> None:
        self._summaries, self._places = summaries, places
        self._tally, self._position = _Tally(), 0
        self._files_read = FilesRead()
        self.running = ""
        """The key of the test that has begun and not ended."""

    def ended(self, file: EventFile) -> list[tuple[str, FilesRead]]:
        """Since it was last asked. They all get the functions that had run by the end of the last one."""
        contents = file.contents(self._position)
        self._position += contents.rfind(b"\n") + 1
        ended, tally = [], self._tally
        for event, name, lines in rows(contents):
            if event is Event.TEST_BEGAN:
                self.running = name
            elif event is Event.TEST_ENDED:
                if tally.take_news():
                    self._files_read = self._summaries.of(tally.events(self._places), self._places)
                ended.append((name, self._files_read))
                self.running = ""
            else:
                tally.add(event, name, lines)
        if not ended:
            return []
        functions = _functions_by_file(tally.events(self._places), tally.first_lines, self._places)
        whole = {id(files_read): replace(files_read, functions=functions) for _, files_read in ended}
        return [(answer, whole[id(files_read)]) for answer, files_read in ended]


def files_read_so_far(contents: bytes, places: Places, read_as_text: Collection[str]) -> FilesRead:
    """Of a template."""
    events = _Tally(contents).events(places)
    events[Event.READ].update(read_as_text, events.pop(Event.CASE_FILE_PARSED, ()))
    return _summed_up(events, places)


def _summed_up(events: Events, places: Places) -> FilesRead:
    """Without the functions."""
    _real.cache_clear()
    _real_folder.cache_clear()
    pytest_folders = _folders_searched_by_pytest(events, places)
    of_pytest = {places.root + path for folder in pytest_folders for path in looked_for_by_pytest(folder)}
    files = _files_read(events, of_pytest)
    folders = {
        path for path in events[Event.LISTED] if os.path.isdir(path) and not path.endswith("__pycache__")
    }
    texts = _read_as_text(events) & files
    sized = _sized(events, files)
    # A footprint says by a probe that any edit to the file may count.
    probes_of_content = {path for path in texts | sized if places.in_repository(_real(path))}
    paths_by_kind = {
        Kind.FILE: files,
        Kind.FOLDER: folders,
        Kind.PROBE: (_paths_probed(events, files, folders, places) - of_pytest) | probes_of_content,
        Kind.TEXT: texts,
        Kind.SIZE_AND_MODE: sized,
        Kind.CASE: events[Event.CASE_USED],
    }
    dependencies = {Dependency(Kind.VARIABLE, name) for name in events[Event.VARIABLE_READ]}
    dependencies |= {Dependency(Kind.NAMES_OF_VARIABLES, "") for _ in events[Event.VARIABLES_LISTED]}
    system_files = filter(os.path.isfile, events[Event.SYSTEM_FILE_OPENED])
    dependencies |= {Dependency(Kind.SYSTEM_FILE, path) for path in system_files}
    dependencies |= {Dependency(Kind.GLOB, pattern) for pattern in events[Event.GLOB_DECLARED]}
    dependencies |= {Dependency(Kind.PYTEST, folder) for folder in pytest_folders}
    for name in filter(None, map(places.in_repository, events[Event.IMPORTED_FROM])):
        dependencies.add(Dependency(Kind.IMPORT_FOLDER, name))
    for kind, paths in paths_by_kind.items():
        for path in paths:
            dependencies.update(_dependencies_on(kind, path, places))
    for path in events[Event.LINKS_FOLLOWED]:
        dependencies.update(_dependencies_on_links(path, places))
    if any(kind is Kind.FILE and is_native_library(name) for kind, name in dependencies):
        dependencies.add(Dependency(Kind.VARIABLE, ALL_VARIABLES))
        if not events[Event.GLOB_DECLARED]:
            dependencies.add(Dependency(Kind.GLOB, NATIVE_SOURCES))
    # What it may have downloaded is an input like any other.
    made = set() if events[Event.CONNECTED] else events[Event.WRITTEN] - events[Event.WRITTEN_BY_SUBPROCESS]
    made = set(filter(os.path.isfile, made))
    strays = (_name_if_stray(kind, path, places) for kind, paths in paths_by_kind.items() for path in paths)
    return FilesRead(
        frozenset(dependencies),
        is_complete=_saw_syscalls(events) or not events[Event.SUBPROCESS_STARTED],
        strays=frozenset(filter(None, strays)),
        made=frozenset(filter(None, map(places.in_repository, made))),
        caches_outside=frozenset(
            path for path in made & events[Event.MISSED] if not places.tree_of(_real(path))
        ),
        only_by_filter=frozenset(filter(None, map(places.in_repository, _only_by_filter(events, folders)))),
        has_connected=bool(events[Event.CONNECTED]),
    )


def _only_by_filter(events: Events, folders: set[str]) -> set[str]:
    opened = set(map(_source_of, events[Event.OPENED] | events[Event.OPENED_BY_SUBPROCESS]))
    files = set(filter(os.path.isfile, opened - events[Event.READ] - events[Event.IMPORTED]))
    return (
        files | folders if events[Event.SUBPROCESS_STARTED] or events[Event.OPENED_BY_SUBPROCESS] else files
    )


class _Tally:
    def __init__(self, contents: bytes = b"") -> None:
        self._names: dict[Event, set[str]] = defaultdict(set)
        self._counts: dict[Event, Counter[str]] = defaultdict(Counter)
        self.first_lines: dict[str, list[int]] = defaultdict(list)
        self._has_news = False
        self._natives_at_last_look: object = None
        for row in rows(contents):
            self.add(*row)

    def add(self, event: Event, name: str, lines: Collection[int]) -> None:
        names = self._names
        if event in _READING and name in names[Event.WRITTEN]:
            return  # What the process wrote before it read it is no input.
        if event in COUNTED:
            if names[Event.TRACER_STARTED] and not names[Event.TRACER_STOPPED]:
                self._counts[event][name] += 1
            return
        if event is Event.FUNCTIONS_RAN:
            self.first_lines[name] = sorted({*self.first_lines[name], *lines})
        is_known = name in names[event] or (event is Event.FUNCTIONS_RAN and name in names[Event.IMPORTED])
        self._has_news |= not is_known
        names[event].add(name)

    def take_news(self) -> bool:
        """Whether anything but functions has come since it was last asked."""
        natives = self._done_natively()
        has_news = self._has_news or natives != self._natives_at_last_look
        self._has_news, self._natives_at_last_look = False, natives
        return has_news

    def _done_natively(self) -> tuple[set[str], set[str]]:
        """The paths that were listed, and those that were probed."""
        counts = self._counts
        return (
            set(counts[Event.SYSTEM_LISTED] - counts[Event.PYTHON_LISTED]),
            set(counts[Event.SYSTEM_PROBED] - counts[Event.PYTHON_PROBED]),
        )

    def events(self, places: Places) -> dict[Event, set[str]]:
        events = defaultdict(set, {event: set(names) for event, names in self._names.items()})
        listed_natively, probed_natively = self._done_natively()
        events[Event.LISTED] |= listed_natively - events[Event.WRITTEN]
        probed = events[Event.PROBED_BY_SUBPROCESS] - _imported_by_subprocess(events) | probed_natively
        probed = {path for path in probed - events[Event.WRITTEN] if "__pycache__" not in path}
        # What was taken from the answer cannot be told.
        events[Event.PROBED] |= probed
        events[Event.SIZE_OR_MODE_READ] |= probed
        if events[Event.LINE_NUMBERS_READ]:
            events[Event.TEXT_READ] |= set(filter(places.in_repository, events[Event.IMPORTED]))
        events[Event.FUNCTIONS_RAN] -= events[Event.IMPORTED]
        return events


def _saw_syscalls(events: Events) -> bool:
    return bool(events[Event.SYSCALLS_WATCHED]) and not events[Event.SYSCALL_UNREADABLE]


def _counted_whole(events: Events) -> set[str]:
    paths = events[Event.SOURCE_USED] | events[Event.TEXT_READ] | events[Event.OPENED_BY_SUBPROCESS]
    return set(map(_source_of, paths))


def _source_of(path: str) -> str:
    return re.sub(r"__pycache__/([^/.]+)\.[^/]*pyc$", r"\1.py", path)


def _imported_by_subprocess(events: Events) -> set[str]:
    """An import first tries to open the bytecode."""
    return {_source_of(path) for path in events[Event.OPENED_BY_SUBPROCESS] if path.endswith(".pyc")}


def _read_as_text(events: Events) -> set[str]:
    paths = events[Event.TEXT_READ] | (events[Event.OPENED_BY_SUBPROCESS] - _imported_by_subprocess(events))
    if not _saw_syscalls(events):
        paths |= events[Event.NAMED_IN_COMMAND]
    return {path for path in paths if path.endswith(".py")}


def _sized(events: Events, files: set[str]) -> set[str]:
    """The files whose size or mode was read, less those that count byte for byte anyway."""
    paths = events[Event.SIZE_OR_MODE_READ] - events[Event.WRITTEN] - events[Event.CASE_FILE_PARSED]
    return {path for path in paths if (path.endswith(".py") or path not in files) and os.path.isfile(path)}


def _folders_searched_by_pytest(events: Events, places: Places) -> set[str]:
    """Those in which each of its files was looked for. A link among them counts as any other path does."""
    probed = {path.removeprefix(places.root) for path in events[Event.PROBED] if path.startswith(places.root)}
    folders = {os.path.dirname(path) or "." for path in probed if path.endswith("conftest.py")}
    return {
        folder
        for folder in folders
        if all(path in probed and _is_plain(path, places) for path in looked_for_by_pytest(folder))
    }


def _is_plain(name: str, places: Places) -> bool:
    """A copy's link to the same name in the working tree is ours, not the project's."""
    return places.in_repository(_real(places.root + name)) == name


def _files_read(events: Events, of_pytest: set[str]) -> set[str]:
    """Less the config files among `of_pytest` that only pytest read."""
    paths = events[Event.READ] | events[Event.IMPORTED] | events[Event.FUNCTIONS_RAN] | _counted_whole(events)
    # op_cases hides its reads, so that each case counts alone. The system calls show them all the same.
    paths |= events[Event.OPENED] - events[Event.CASE_FILE_PARSED] - events[Event.READ_AS_PYTEST_CONFIG]
    paths |= events[Event.READ_AS_PYTEST_CONFIG] - of_pytest
    if not _saw_syscalls(events):
        # A library that tests for a data file, or a command that names one, is about to read it.
        paths |= {path for path in events[Event.PROBED_BY_LIBRARY] - of_pytest if not path.endswith(".py")}
        paths |= events[Event.NAMED_IN_COMMAND]
    only_written = events[Event.WRITTEN] - events[Event.READ] - events[Event.OPENED]
    return set(filter(os.path.isfile, paths - only_written))


def _paths_probed(events: Events, files: set[str], folders: set[str], places: Places) -> set[str]:
    """Less those whose existence the files and folders already imply."""
    # Libraries test for many things. Only their tests beside a data file that was read are likely to matter.
    data_folders = {os.path.dirname(path) for path in files if not path.endswith(".py")} - {places.root[:-1]}
    by_libraries = events[Event.PROBED_BY_LIBRARY] | events[Event.OPENED]
    paths = events[Event.PROBED] | events[Event.LISTED]
    paths |= {path for path in by_libraries if os.path.dirname(path) in data_folders}
    paths -= files | folders | events[Event.WRITTEN] | events[Event.CASE_FILE_PARSED]
    homes = {file.rpartition("/")[0] + "/" for file in files}
    return {
        path
        for path in paths
        if os.path.dirname(path) not in folders and not any(home.startswith(f"{path}/") for home in homes)
    }


def _functions_by_file(
    events: Events, first_lines: Mapping[str, list[int]], places: Places
) -> dict[str, list[int]]:
    if events[Event.CALLS_HIDDEN]:
        return {}
    only_imported = events[Event.IMPORTED] - _counted_whole(events) - events[Event.READ]
    names = {path: places.in_repository(_real(path)) for path in only_imported}
    # A file that was imported under two paths has its calls split between them.
    imports = Counter(names.values())
    return {name: first_lines.get(path, []) for path, name in names.items() if name and imports[name] == 1}


def _dependencies_on(kind: Kind, path: str, places: Places) -> Iterator[Dependency]:
    """On the path itself, and on each of the repository's links on the way to it."""
    if _PACKAGE_RECORD.search(path) or "\n" in path:
        return
    real = _real(path)
    if real != path:
        yield from _dependencies_on_links(path, places)
    if name := places.in_repository(real):
        yield Dependency(kind, name)
    if places.tree_of(real) not in (places.root, places.worktree) and not places.is_never_traced(real):
        # A link in the repository is a dependency of its own. One outside has to be followed each time.
        outside = real if places.in_repository(path) else path
        yield Dependency(Kind.OUTSIDE_PROBE if kind is Kind.PROBE else Kind.OUTSIDE, outside)


def _dependencies_on_links(path: str, places: Places) -> Iterator[Dependency]:
    for link in _links_on_the_way(path):
        name = places.in_repository(link)
        # A copy's link to the same name in the working tree is ours, not the project's.
        if name and name != places.in_repository(os.path.realpath(link)):
            yield Dependency(Kind.FILE, name)


@cache
def _real(path: str) -> str:
    """As `realpath`, which is slow for the hundreds of files that a library has in a few folders."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if os.path.islink(path) else os.path.join(_real_folder(folder), name)


_real_folder = cache(os.path.realpath)


def _name_if_stray(kind: Kind, path: str, places: Places) -> str | None:
    real = _real(path)
    name = places.in_repository(real)
    if name is None or places.tree_of(real) == places.root or _PACKAGE_RECORD.search(path):
        return None
    ours = places.root + name
    try:
        if kind is Kind.PROBE:
            is_alike = os.path.exists(real) == os.path.exists(ours)
        elif kind is Kind.FOLDER:
            is_alike = {*os.listdir(real)} ^ {*os.listdir(ours)} <= {"__pycache__", ".git"}
        else:
            is_alike = os.path.samefile(real, ours) or filecmp.cmp(real, ours, shallow=False)
    except OSError:
        is_alike = False
    return None if is_alike else name


def _links_on_the_way(path: str, depth: int = 0) -> Iterator[str]:
    walked = "/"
    for part in path.split("/"):
        step = os.path.join(walked, part)
        if os.path.islink(step) and depth < _MOST_LINKS:
            yield step
            yield from _links_on_the_way(os.path.normpath(os.path.join(walked, os.readlink(step))), depth + 1)
        walked = os.path.realpath(step)
