"""Which fixtures a change touches, from their footprints. Every hook runs this, so it imports little."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from baselinekit import config, globs
from baselinekit.git.trees import UNHASHED, WORKTREE, Change
from baselinekit.model.choice import Touched
from baselinekit.model.dependencies import PYTEST_CONFIGS, PYTEST_MODULES, Dependency, Kind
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
    changes_python = any(path.endswith(".py") for path in (*named, *(change.path for change in changes)))
    diff, watched = _Diff(project, old, new, named), watchlist.load(project, old, with_imports=changes_python)
    hits = _Hits()
    for path in watched.damaged:  # Nothing is known of what it says.
        fixture = project.fixture_of_footprint(path)
        (hits.by_fixture[fixture] if fixture else hits.of_every_fixture).add(path)
    hits.of_every_fixture |= _added_though_ignored(project, changes) | _hiding_installed_modules(
        project, changes
    )
    for change in [*changes, *(Change(path, UNHASHED, UNHASHED) for path in named)]:
        _note_hits(hits, project, change, diff, watched)
    if hits.by_dependency or hits.of_every_fixture:
        _look_up_in_footprints(hits, project, old, diff)
    paths_by_fixture = {name: tuple(sorted(paths)) for name, paths in hits.by_fixture.items()}
    return Touched(paths_by_fixture, frozenset(hits.fixture_files))


class _Hits:
    """The changed paths that matter, by what they matter to."""

    def __init__(self) -> None:
        self.by_fixture: dict[str, set[str]] = defaultdict(set)
        self.by_dependency: dict[Dependency, set[str]] = defaultdict(set)
        self.of_every_fixture: set[str] = set()
        self.fixture_files: set[str] = set()
        self.may_name_more_files = False
        """Whether other files may now be fixture files."""


def _note_hits(hits: _Hits, project: Project, change: Change, diff: "_Diff", watched: Watchlist) -> None:
    path = change.path
    if owner := project.fixture_stored_at(path):
        hits.by_fixture[owner].add(path)
    elif project.name_of_shared_facts(path):
        if change.old:  # A new one takes nothing from any footprint.
            hits.of_every_fixture.add(path)
    elif diff.changes_settings(path) or (change.is_link and _leads_to_fixtures(project, path)):
        hits.of_every_fixture.add(path)
        hits.may_name_more_files |= change.is_link or posixpath.basename(path) in config.FILES
    elif not project.is_object(path):
        dependencies = list(diff.dependencies_hit(change, watched))
        is_fixture_file = path.endswith(".py") and project.worktree.is_fixture_file(path)
        if (dependencies or is_fixture_file) and not diff.may_change_behaviour(change):
            # Comments count only for a fixture that has the file as a probe or under a glob.
            dependencies = [each for each in dependencies if each.kind is not Kind.FILE]
            is_fixture_file = is_fixture_file and bool(dependencies)
        for dependency in dependencies:
            hits.by_dependency[dependency].add(path)
        if is_fixture_file:
            hits.fixture_files.add(path)


def _look_up_in_footprints(hits: _Hits, project: Project, tree: str, diff: "_Diff") -> None:
    from baselinekit.store.view import Store

    footprints, touching = Store(project, tree).footprints, {}
    for fixture, footprint in footprints.items():
        if paths := hits.of_every_fixture | diff.paths_touching(footprint, hits.by_dependency):
            hits.by_fixture[fixture] |= paths
            touching[fixture] = paths
        declaration = footprint.declaration
        if any(Dependency(Kind.FILE, file) in hits.by_dependency for file in declaration.case_files):
            hits.fixture_files.update(declaration.files)
    # What runs once in a file counts for all its tests, whichever of them were recorded together.
    by_file: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for fixture, footprint in footprints.items():
        by_file[footprint.declaration.files].append(fixture)
    for files, fixtures in by_file.items():
        paths = set().union(*(touching.get(fixture, ()) for fixture in fixtures))
        for fixture in fixtures if paths and any(map(project.worktree.is_test_file, files)) else ():
            hits.by_fixture[fixture] |= paths
    for fixture in footprints.damaged:
        hits.by_fixture[fixture] |= hits.of_every_fixture.union(*hits.by_dependency.values())
    if hits.may_name_more_files:
        hits.fixture_files |= set(project.worktree.fixture_files()) - declaring_files(footprints.values())


def _hiding_installed_modules(project: Project, changes: Sequence[Change]) -> set[str]:
    """Footprints name no installed module, so any fixture may import the one that a new file hides."""
    added = [each.path for each in changes if not each.old and not project.is_data_of_store(each.path)]
    if not added:
        return set()
    return set(filter(hiding_modules.InstalledModules(project.worktree).may_be_hidden_by, added))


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
        if posixpath.basename(path) == "uv.lock" and path not in self._named:
            return settings.uv_locks_differ(*self._old_and_new(path))
        return settings.is_lock_file(path)

    def dependencies_hit(self, change: Change, watched: Watchlist) -> Iterator[Dependency]:
        if change.path in watched.files:
            yield Dependency(Kind.FILE, change.path)
        for pattern in watched.globs:
            if globs.matches(pattern, change.path):
                yield Dependency(Kind.GLOB, pattern)
        folder, name = posixpath.split(change.path)
        if (folder or ".") in watched.pytest_folders and self._matters_to_pytest(change, name):
            yield Dependency(Kind.PYTEST, folder or ".")
        if change.is_edit:
            if change.path in watched.probes:  # Only the memo knows whether more than its existence counts.
                yield Dependency(Kind.PROBE, change.path)
        else:
            yield from self._hit_by_existence(change.path, watched)
            if change.new and change.path.endswith(".py"):
                for file in hiding_modules.hidden_by(
                    change.path, watched.files, self._project.worktree.import_roots
                ):
                    yield Dependency(Kind.FILE, file)

    def _matters_to_pytest(self, change: Change, name: str) -> bool:
        if not change.is_edit:
            return name in PYTEST_CONFIGS + PYTEST_MODULES
        if name not in PYTEST_CONFIGS:
            return False
        old, new = (settings.of_pytest(change.path, data) for data in self._old_and_new(change.path))
        return change.path in self._named or change.is_link or old != new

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
        """False for a Python edit that only moves comments or layout."""
        if not change.is_edit or not change.path.endswith(".py") or change.path in self._named:
            return True
        from baselinekit.selection import source
        from baselinekit.store.imports import imports_in

        old, new = self._old_and_new(change.path)
        # Layout can take an import out of a footprint, as when a `;` joins two.
        return not source.mean_the_same(old, new) or imports_in(old) != imports_in(new)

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
