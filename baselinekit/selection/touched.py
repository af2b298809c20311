"""Which fixtures a change touches, from their footprints. Every hook runs this, so it imports little."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from baselinekit import config, globs
from baselinekit.errors import BaselineError
from baselinekit.git import WORKTREE, Change
from baselinekit.project import Project
from baselinekit.selection import rivals, watchlist
from baselinekit.selection.watchlist import Watched

_LOCK_FILE = (
    r"(^|/)((uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|(conda-lock|environment)\.ya?ml"
    r"|([^/]*(requirements|constraints)[^/]*|requirements/[^/]*)\.(txt|in|lock))$"
)


class Touch(NamedTuple):
    fixtures: dict[str, list[str]]
    """The paths that touch each fixture."""
    files: set[str]
    """Fixture files that may now declare other keys."""

    def __bool__(self) -> bool:
        return bool(self.fixtures or self.files)


def in_worktree(project: Project, since: str) -> Touch:
    added = [Change(path, "", "0") for path in project.git.untracked()]
    return touched(project, since, WORKTREE, [*project.git.changes(since, WORKTREE), *added])


def touched(
    project: Project, old: str, new: str, changes: Sequence[Change], named: Iterable[str] = ()
) -> Touch:
    """What `changes` between two trees touch. The `named` paths count as edited, whatever they hold."""
    edit = _Edit(project, old, new, set(named))
    touch = Touch({}, set())
    watched = watchlist.of(project, old) if changes or edit.named else {}
    # Nothing is known of what a fixture with an unreadable footprint reads.
    touch.fixtures.update({name: [project.footprint_path(name)] for name in watched.get("damaged", ())})
    hits: dict[tuple[str, str], list[str]] = {}
    everything = []
    for change in [*changes, *(Change(path, "0", "0") for path in sorted(edit.named))]:
        path = change.path
        if fixture := project.owner_of(path):
            touch.fixtures.setdefault(fixture, []).append(path)
            continue
        if path.startswith(project.objects + "/"):
            continue
        facts, declares = (
            list(edit.facts(change, watched)),
            path.endswith(".py") and project.worktree.is_fixture_file(path),
        )
        if edit.changes_settings(path):
            everything.append(path)
        elif (facts or declares) and edit.matters(change):
            touch.files.update([path] * declares)
            for fact in facts:
                hits.setdefault(fact, []).append(path)
    if not hits and not everything:
        return touch

    from baselinekit.store import footprints
    from baselinekit.store.view import Store

    known = Store(project, old).footprints
    for name, footprint in known.items():
        paths = list(everything)
        for kind, value in footprint.facts & hits.keys():
            if kind == "cases":
                touch.files.update(footprint.of("defined"))
            if kind != "cases" or edit.changes_case(value, name):
                paths += hits[kind, value]
        if paths:
            touch.fixtures[name] = sorted({*paths, *touch.fixtures.get(name, ())})
    if any(posixpath.basename(path) in config.FILES for path in everything):
        claimed = footprints.named(known.values(), "defined")
        touch.files.update(set(project.worktree.fixture_files()) - claimed)
    return touch


class _Edit:
    def __init__(self, project: Project, old: str, new: str, named: set[str]) -> None:
        self.project, self.trees, self.named = project, (old, new), named
        self.sides = cache(self._sides)
        self.folder_came_or_went = cache(self._folder_came_or_went)

    def _sides(self, path: str) -> tuple[bytes, bytes]:
        old, new = (self.project.git.read(tree, [path]).get(path, b"") for tree in self.trees)
        return old, new

    def _folder_came_or_went(self, folder: str) -> bool:
        return not all(self.project.git.paths(tree, folder) for tree in self.trees)

    def facts(self, change: Change, watched: Watched) -> Iterator[tuple[str, str]]:
        path = change.path
        yield from ((kind, path) for kind in ("defined", "file", "cases") if path in watched[kind])
        yield from (("glob", pattern) for pattern in watched["glob"] if globs.matches(pattern, path))
        if change.old and change.new:
            return
        step = path
        while step:
            parent = posixpath.dirname(step)
            near = [
                fact for fact in (("probe", step), ("folder", parent or ".")) if fact[1] in watched[fact[0]]
            ]
            if near and (step == path or self.folder_came_or_went(step)):
                yield from near
            step = parent
        if change.new and path.endswith(".py"):
            places = rivals.module_places(path, self.project.worktree.import_roots)
            displaced = tuple(place + ending for place in places for ending in (".py", "/"))
            yield from (
                ("file", file)
                for file in watched["file"]
                if file.startswith(displaced) and file.endswith(".py")
            )

    def matters(self, change: Change) -> bool:
        if not (change.old and change.new and change.path.endswith(".py")) or change.path in self.named:
            return True
        from baselinekit.selection import source

        return source.edited_functions(*self.sides(change.path)) != []

    def changes_case(self, path: str, fixture: str) -> bool:
        from baselinekit import casefiles

        return path in self.named or len({casefiles.digest(side, fixture) for side in self.sides(path)}) > 1

    def changes_settings(self, path: str) -> bool:
        if path not in [self.project.prefix + name for name in config.FILES]:
            return re.search(_LOCK_FILE, path) is not None
        try:
            old, new = (_settings(side, path) for side in self.sides(path))
        except (BaselineError, AttributeError):
            return True
        return old != new or path in self.named


def _settings(data: bytes, path: str) -> object:
    document = config.parse_toml(data, path)
    if not path.endswith("pyproject.toml"):
        return document
    tool, package = document.get("tool", {}), document.get("project", {})
    return [
        tool.get("baselinekit") or None,
        tool.get("poetry", {}).get("dependencies"),
        package.get("dependencies"),
        package.get("optional-dependencies"),
        document.get("dependency-groups"),
    ]
