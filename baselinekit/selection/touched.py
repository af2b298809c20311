"""Which fixtures a change touches, from their footprints. Every hook runs this, so it imports little."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from baselinekit import config, globs
from baselinekit.git.trees import UNHASHED, WORKTREE, Change
from baselinekit.model.choice import Touched
from baselinekit.model.dependencies import Dependency, Kind
from baselinekit.model.footprints import Footprint, declaring_files
from baselinekit.project import Project
from baselinekit.selection import hiding_modules, settings, watchlist
from baselinekit.selection.watchlist import Watchlist


def touched_in_worktree(project: Project, since: str, *, named: Collection[str] = ()) -> Touched:
    added = [
        Change(path, old="", new=UNHASHED, is_link=os.path.islink(project.git.root / path))
        for path in project.git.untracked()
    ]
    return touched_between(
        project, since, WORKTREE, [*project.git.changes(since, WORKTREE), *added], named=named
    )


def touched_between(
    project: Project, old: str, new: str, changes: Sequence[Change], *, named: Collection[str] = ()
) -> Touched:
    """What the `changes` between two trees touch. The `named` paths count as edited, whatever they hold."""
    if not changes and not named:
        return Touched()
    diff, watched = _Diff(project, old, new, named), watchlist.load(project, old)
    paths_by_fixture: dict[str, set[str]] = defaultdict(set)
    for fixture in watched.damaged:  # Nothing is known of what it reads.
        paths_by_fixture[fixture].add(project.footprint_path(fixture))
    paths_by_dependency: dict[Dependency, set[str]] = defaultdict(set)
    fixture_files: set[str] = set()
    settings_files = _added_though_ignored(project, changes)
    may_name_more_files = False

    for change in [*changes, *(Change(path, UNHASHED, UNHASHED) for path in named)]:
        path = change.path
        if owner := project.fixture_stored_at(path):
            paths_by_fixture[owner].add(path)
        elif diff.changes_settings(path) or (change.is_link and _leads_to_fixtures(project, path)):
            settings_files.add(path)
            may_name_more_files |= change.is_link or posixpath.basename(path) in config.FILES
        elif not project.is_object(path):
            dependencies = list(diff.dependencies_hit(change, watched))
            is_fixture_file = path.endswith(".py") and project.worktree.is_fixture_file(path)
            if (dependencies or is_fixture_file) and diff.may_change_behaviour(change):
                for dependency in dependencies:
                    paths_by_dependency[dependency].add(path)
                if is_fixture_file:
                    fixture_files.add(path)

    if paths_by_dependency or settings_files:
        from baselinekit.store.view import Store

        footprints = Store(project, old).footprints
        for fixture, footprint in footprints.items():
            if paths := settings_files | diff.paths_touching(footprint, paths_by_dependency):
                paths_by_fixture[fixture] |= paths
            if any(
                Dependency(Kind.FILE, file) in paths_by_dependency
                for file in footprint.declaration.case_files
            ):
                fixture_files.update(footprint.declaration.files)
        if may_name_more_files:
            fixture_files |= set(project.worktree.fixture_files()) - declaring_files(footprints.values())
    return Touched(
        {name: tuple(sorted(paths)) for name, paths in paths_by_fixture.items()}, frozenset(fixture_files)
    )


def _added_though_ignored(project: Project, changes: Sequence[Change]) -> set[str]:
    """Footprints name no ignored path, so any fixture may have read or looked for these."""
    added = [each.path for each in changes if not each.old and not each.path.startswith(f"{project.store}/")]
    return set(project.git.ignored_among(added, even_if_tracked=True))


def _leads_to_fixtures(project: Project, link: str) -> bool:
    checkout = project.worktree
    folders = [
        f"{folder}/" for folder in (*checkout.fixture_folders, *checkout.linked_fixture_folders.values())
    ]
    is_on_the_way = any(
        each.startswith(f"{link}/") or link.startswith(each.removeprefix("./")) for each in folders
    )
    return is_on_the_way and not (checkout.root / link).is_file()


class _Diff:
    def __init__(self, project: Project, old: str, new: str, named: Collection[str]) -> None:
        self._project = project
        self._trees = (old, new)
        self._named = named
        self._old_and_new = cache(self._read_old_and_new)
        self._came_or_went = cache(self._folder_came_or_went)

    def _read_old_and_new(self, path: str) -> list[bytes]:
        return [self._project.git.read(tree, [path]).get(path, b"") for tree in self._trees]

    def _folder_came_or_went(self, folder: str) -> bool:
        return not all(self._project.git.paths(tree, folder) for tree in self._trees)

    def changes_settings(self, path: str) -> bool:
        if path in [self._project.prefix + name for name in config.FILES]:
            return path in self._named or settings.differ(path, *self._old_and_new(path))
        if posixpath.basename(path) == ".gitignore" and not path.startswith(f"{self._project.store}/"):
            return settings.may_ignore_less(*self._old_and_new(path))
        return settings.is_lock_file(path)

    def dependencies_hit(self, change: Change, watched: Watchlist) -> Iterator[Dependency]:
        if change.path in watched.files:
            yield Dependency(Kind.FILE, change.path)
        for pattern in watched.globs:
            if globs.matches(pattern, change.path):
                yield Dependency(Kind.GLOB, pattern)
        if not change.is_edit:
            yield from self._hit_by_existence(change.path, watched)
            if change.new and change.path.endswith(".py"):
                for file in hiding_modules.hidden_by(
                    change.path, watched.files, self._project.worktree.import_roots
                ):
                    yield Dependency(Kind.FILE, file)

    def _hit_by_existence(self, file: str, watched: Watchlist) -> Iterator[Dependency]:
        """The file came or went, and the folders above it may have done so with it."""
        path = file
        while path:
            parent = posixpath.dirname(path)
            hit = []
            if path in watched.probes:
                hit.append(Dependency(Kind.PROBE, path))
            if (parent or ".") in watched.folders:
                hit.append(Dependency(Kind.FOLDER, parent or "."))
            if hit and (path == file or self._came_or_went(path)):
                yield from hit
            path = parent

    def may_change_behaviour(self, change: Change) -> bool:
        """False for a Python edit that only moves comments, docstrings or layout."""
        if not change.is_edit or not change.path.endswith(".py") or change.path in self._named:
            return True
        from baselinekit.selection import source

        return not source.mean_the_same(*self._old_and_new(change.path))

    def paths_touching(
        self, footprint: Footprint, paths_by_dependency: Mapping[Dependency, set[str]]
    ) -> set[str]:
        declaration = footprint.declaration
        files = [*declaration.files]
        for file in declaration.case_files:
            if Dependency(Kind.FILE, file) in paths_by_dependency and self._changes_case(
                file, declaration.fixture
            ):
                files.append(file)
        dependencies = footprint.dependencies | {Dependency(Kind.FILE, file) for file in files}
        return {
            path for each in dependencies & paths_by_dependency.keys() for path in paths_by_dependency[each]
        }

    def _changes_case(self, case_file: str, fixture: str) -> bool:
        from baselinekit import casefiles

        old, new = (casefiles.digest(data, fixture) for data in self._old_and_new(case_file))
        return case_file in self._named or old != new
