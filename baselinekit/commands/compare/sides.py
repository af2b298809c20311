"""The two sides of a comparison, and the settings that both run with."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from baselinekit import config, pytest_settings
from baselinekit.checkout import Checkout
from baselinekit.config import Config
from baselinekit.errors import BaselineError
from baselinekit.git.trees import EMPTY, WORKTREE
from baselinekit.model.sides import Side
from baselinekit.project import Project
from baselinekit.selection import source
from baselinekit.vary.change import Change


@dataclass(frozen=True)
class Sides:
    """Each runs in a copy, so that no test leaves anything in the working tree."""

    old: Side
    new: Side
    """It has the old side's tests and fixtures."""
    change: Change
    other_paths: frozenset[str]
    """The changed ones that are neither Python nor the tests'."""


def trees_of(project: Project, revisions: str) -> tuple[str, str]:
    git = project.git
    if git.head == EMPTY:
        raise BaselineError("this repository has no commit to compare with. Commit the code as it was first.")
    if "..." in revisions:
        return git.resolve_range(revisions)
    old, dots, new = revisions.partition("..")
    return git.resolve(old or "HEAD"), git.resolve(new or "HEAD") if dots else WORKTREE


def settings_of(project: Project, tests: Sequence[str], expression: str) -> Config:
    """Those of the working tree, since the old side may have none."""
    settings = project.worktree.config._replace(daemon=False, isolate=False)
    if expression:
        settings = settings._replace(pytest_args=(*settings.pytest_args, "-k", expression))
    if tests:
        return settings._replace(tests=tuple(_from_project(project, entry) for entry in tests), fixtures=())
    if settings.tests or (config.find_table(project.folder) and project.worktree.fixture_files()):
        return settings
    return settings._replace(tests=pytest_settings.testpaths_in(project.folder) or (".",))


def _from_project(project: Project, entry: str) -> str:
    path, colons, name = entry.partition("::")
    relative = os.path.relpath(os.path.abspath(path), project.folder)
    if relative.split(os.sep)[0] == os.pardir:
        raise BaselineError(
            f"--tests {entry} lies outside the project in {project.folder}. Name a path within it."
        )
    return relative + colons + name


def sides_of(project: Project, old: str, new: str, of_old: Checkout) -> Sides:
    git = project.git
    paths = {change.path for change in git.changes(old, new)} | set(
        git.untracked() if new == WORKTREE else ()
    )
    paths = {path for path in paths if not project.is_data_of_store(path)}
    of_tests = {
        path
        for path in paths
        if of_old.is_test_code(path) or (of_old.is_fixture_file(path) and not of_old.is_test_file(path))
    }
    python = {path for path in paths - of_tests if path.endswith(".py")}
    before, after = git.read(old, python), git.read(new, python)
    for path in before.keys() & after.keys():
        if source.mean_the_same(before[path], after[path]):
            del before[path], after[path]
    return Sides(
        Side(old, is_copied=True),
        Side(new, replaced=tuple(sorted(git.read(old, of_tests).items())), is_copied=True),
        Change(before, after, lambda path: git.read(old, [path]).get(path, b"")),
        frozenset(
            path for path in paths - of_tests - python if posixpath.basename(path) != "baselinekit.toml"
        ),
    )
