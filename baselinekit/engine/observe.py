"""What each fixture was seen to read, as its footprint should have it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from baselinekit.engine.discover import Discovery
from baselinekit.model.dependencies import IN_FOOTPRINTS, Dependency, Kind, looked_for_by_pytest
from baselinekit.model.footprints import Footprint
from baselinekit.model.keys import Key
from baselinekit.model.measurements import FilesRead, Measured, Measurement


@dataclass(frozen=True, kw_only=True)
class PathFacts:
    """How git and the disk see the paths that footprints name."""

    tracked: Collection[str]
    ignored: Collection[str] = ()
    untracked: Collection[str] = ()
    """Files that are not ignored either. Needed only if some fixture lists a folder."""
    missing: Collection[str] = ()
    """Files and folders that are no longer on disk."""
    probed_files: Collection[str] = ()
    """Probed paths that are files, those that pytest looks for included."""
    only_by_filter: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each fixture, those that not every machine can see it read."""

    def tracked_as(self, path: str) -> str | None:
        """The path itself, or the submodule that holds it."""
        while path and path not in self.tracked:
            path = posixpath.dirname(path)
        return path or None


@dataclass(frozen=True, kw_only=True)
class Observation:
    seen: Footprint
    """What the fixture declares, and what it read in this run."""
    accumulated: Footprint
    """That, and what its stored footprint names that still exists, since other keys and machines may read it."""
    untracked_files: tuple[str, ...] = ()
    """Those that it reads, which git neither tracks nor ignores."""
    untracked_in_listings: tuple[str, ...] = ()
    """Such files in the folders that it lists. It need not have minded them."""
    only_by_filter: Collection[str] = ()


def traced_footprints(discovery: Discovery, measurements: Mapping[Key, Measurement]) -> dict[str, Footprint]:
    """For each fixture, what its import and its keys read together, ignored paths included."""
    parts: dict[object, set[frozenset[Dependency]]] = defaultdict(set)
    for footprint in discovery.declared.values():
        parts[_reader(footprint)].add(footprint.dependencies)
    for reader, files_read in _reads(discovery, measurements):
        parts[reader].add(files_read.dependencies)
    read = {
        reader: frozenset(each for part in sets for each in part if each.kind in IN_FOOTPRINTS)
        for reader, sets in parts.items()
    }
    return {
        name: footprint._replace(dependencies=read[_reader(footprint)])
        for name, footprint in discovery.declared.items()
    }


def seen_only_by_filter(discovery: Discovery, measurements: Mapping[Key, Measurement]) -> dict[str, set[str]]:
    paths: dict[object, set[str]] = defaultdict(set)
    for reader, files_read in _reads(discovery, measurements):
        paths[reader] |= files_read.only_by_filter
    return {name: paths[_reader(footprint)] for name, footprint in discovery.declared.items()}


def _reader(footprint: Footprint) -> object:
    """What runs once in a file counts for all its tests, so they read as one."""
    declaration = footprint.declaration
    return declaration.files if declaration.is_test else declaration.fixture


def _reads(
    discovery: Discovery, measurements: Mapping[Key, Measurement]
) -> Iterator[tuple[object, FilesRead]]:
    for key, measurement in measurements.items():
        if isinstance(measurement, Measured):
            yield _reader(discovery.declared[key.fixture]), measurement.files_read


def observe(
    traced: Mapping[str, Footprint], stored: Mapping[str, Footprint], paths: PathFacts
) -> dict[str, Observation]:
    untracked_by_folder = defaultdict(list)
    for path in paths.untracked:
        untracked_by_folder[posixpath.dirname(path) or "."].append(path)
    as_git_sees_them = cache(partial(_as_git_sees_them, paths=paths))  # The tests of a file have the same.
    observations = {}
    for name, footprint in traced.items():
        seen = footprint._replace(dependencies=as_git_sees_them(footprint.dependencies))
        earlier = stored[name].dependencies if name in stored else frozenset()
        kept = {
            each for each in earlier if each.kind in (Kind.PROBE, Kind.GLOB) or each.name not in paths.missing
        }
        listed = [folder for kind, folder in footprint.dependencies if kind is Kind.FOLDER]
        observations[name] = Observation(
            seen=seen,
            accumulated=stored.get(name, seen)._replace(
                declaration=seen.declaration, dependencies=seen.dependencies | kept
            ),
            only_by_filter=paths.only_by_filter.get(name, ()),
            untracked_files=_untracked_files(seen, paths),
            untracked_in_listings=tuple(
                sorted(path for folder in listed for path in untracked_by_folder[folder])
            ),
        )
    return observations


def _as_git_sees_them(dependencies: Collection[Dependency], paths: PathFacts) -> frozenset[Dependency]:
    """Without ignored paths, and with the submodule of each path that lies in one."""
    visible = set()
    for dependency in dependencies:
        if dependency.kind is Kind.GLOB:
            visible.add(dependency)
        elif dependency.name not in paths.ignored:
            visible.add(dependency)
            holder = paths.tracked_as(dependency.name)
            if holder and holder != dependency.name:
                visible.add(Dependency(Kind.FILE, holder))
    return frozenset(visible)


def _untracked_files(footprint: Footprint, paths: PathFacts) -> tuple[str, ...]:
    files = set(footprint.declaration.case_files)
    for kind, name in footprint.dependencies:
        if kind is Kind.FILE or (kind is Kind.PROBE and name in paths.probed_files):
            files.add(name)
        elif kind is Kind.PYTEST:
            files.update(path for path in looked_for_by_pytest(name) if path in paths.probed_files)
    return tuple(sorted(file for file in files if file not in paths.ignored and not paths.tracked_as(file)))
