"""A project's files in some folder: the working tree, or a copy here or on another machine."""

import os
import posixpath
from functools import cached_property
from pathlib import Path

from baselinekit import globs, pytest_settings
from baselinekit.config import Config
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.model.dependencies import PYTEST_CONFIGS, looked_for_by_pytest
from baselinekit.model.names_of_tests import is_folder_of_tests
from baselinekit.state import Caches


class Checkout:
    def __init__(
        self,
        root: Path,
        *,
        prefix: str,
        worktree: Path,
        caches: Caches,
        config: Config,
        other_worktrees: tuple[Path, ...] = (),
        is_offline: bool = False,
    ) -> None:
        self.root = root
        """Stands for the repository's root."""
        self.prefix = prefix
        """The project's folder in the repository, with a final slash unless it is empty."""
        self.worktree = worktree
        """The root of the user's working tree, which differs from `root` in a copy."""
        self.other_worktrees = other_worktrees
        """Those of the same clone, which an editable install may point into."""
        self.is_offline = is_offline
        """Whether its keys are kept from downloading what this copy lacks."""
        self.caches = caches
        self.config = config
        self._python_files: dict[Path, list[str]] = {}
        """pytest's setting of that name, by the folder that states it."""
        self._runs_doctests: dict[Path, bool] = {}
        for pattern in config.fixtures:
            globs.check(pattern, prefix, "the config's fixtures")
        for entry in config.tests:
            globs.check(entry.partition("::")[0], prefix, "the config's tests")

    @property
    def is_copy(self) -> bool:
        return self.root != self.worktree

    def with_config(self, config: Config) -> "Checkout":
        return Checkout(
            self.root,
            prefix=self.prefix,
            worktree=self.worktree,
            caches=self.caches,
            config=config,
            other_worktrees=self.other_worktrees,
            is_offline=self.is_offline,
        )

    def from_project(self, path_in_project: str) -> str:
        """A path from the project's folder, as one from the repository's root."""
        return posixpath.normpath(self.prefix + path_in_project)

    @cached_property
    def fixture_globs(self) -> list[str]:
        return [self.from_project(pattern) for pattern in self.config.fixtures]

    @property
    def fixture_folders(self) -> list[str]:
        return [globs.fixed_folder(pattern) or "." for pattern in self.fixture_globs]

    @cached_property
    def import_roots(self) -> list[str]:
        roots = [self.from_project(folder) for folder in (".", "src", *self.config.pythonpath)]
        return list(dict.fromkeys([*roots, *self.fixture_folders, "."]))

    @cached_property
    def linked_fixture_folders(self) -> dict[str, str]:
        """The real folder of each path in or above the fixture folders that leads through a link."""
        targets = {}
        for start in self.fixture_folders:
            for folder, _ in globs.folders_below(self.root / start):
                if folder == str(self.root / start) or os.path.islink(folder):
                    targets[os.path.relpath(folder, self.root)] = self._real_name(folder)
        return {link: target for link, target in targets.items() if link != target}

    def _real_name(self, path: "str | Path") -> str:
        """A copy's own links lead into the working tree. A path outside both stays absolute."""
        real = Path(os.path.realpath(path))
        for root in (self.root.resolve(), self.worktree):
            if real.is_relative_to(root):
                return real.relative_to(root).as_posix()
        return str(real)

    @cached_property
    def _test_entries(self) -> list[tuple[str, str]]:
        """Each glob, and the class or test that follows its `::`."""
        parts = (entry.partition("::") for entry in self.config.tests)
        return [(self.from_project(pattern), name) for pattern, _, name in parts]

    def chosen_tests(self, path: str) -> list[str]:
        """The names that the config picks from a file. An empty one stands for all."""
        name = posixpath.basename(path)
        if not name.endswith(".py") or name in ("conftest.py", "__init__.py"):
            return []
        return [
            tests
            for pattern, tests in self._test_entries
            if (pattern == "." or globs.matches(pattern, path))
            and (pattern.endswith(".py") or self._may_hold_tests(path) or self._has_doctests(path))
        ]

    def _may_hold_tests(self, path: str) -> bool:
        """By its name. pytest has the last word, when it is asked to collect the file."""
        stated = pytest_settings.python_files_among(self.config.pytest_args)
        if pytest_settings.matches_any([*pytest_settings.USUAL_PYTHON_FILES, *stated], self.root / path):
            return True
        for folder in Path(path).parents:
            if folder not in self._python_files:
                self._python_files[folder] = pytest_settings.python_files_in(self.root / folder)
            if pytest_settings.matches_any(self._python_files[folder], self.root / path):
                return True
        return False

    def _has_doctests(self, path: str) -> bool:
        """That pytest is told to run."""
        is_asked = "--doctest-modules" in self.config.pytest_args
        for folder in Path(path).parents:
            if folder not in self._runs_doctests:
                self._runs_doctests[folder] = pytest_settings.runs_doctests_in(self.root / folder)
            is_asked |= self._runs_doctests[folder]
        return is_asked and b">>>" in (read_if_present(self.root / path) or b"")

    def named_for_pytest(self, test_file: str) -> str:
        """The file itself or the nearest folder above it that the config names, as a shell expands a glob."""
        top_down = [each.as_posix() for each in (*reversed(Path(test_file).parents), Path(test_file))]
        deepest = 0
        for pattern, _ in self._test_entries:
            matching = (depth for depth, path in enumerate(top_down) if globs.matches(pattern, path))
            deepest = max(deepest, next(matching, 0))
        return top_down[deepest]

    def anchor_for_pytest(self, test_file: str) -> str:
        """The nearest file above it that pytest starts from. With none, it is the test file itself."""
        for folder in Path(test_file).parents:
            for path in looked_for_by_pytest(folder.as_posix(), ("conftest.py", *PYTEST_CONFIGS)):
                if (self.root / path).is_file():
                    return path
        return test_file

    def is_test_file(self, path: str) -> bool:
        return bool(self.chosen_tests(path))

    def is_test_code(self, path: str) -> bool:
        """A test file, a conftest.py, or a helper in a folder of tests."""
        if posixpath.basename(path) == "conftest.py":
            return True
        # A module that pytest collects only for its doctests is the product's.
        if self.is_test_file(path) and (self._may_hold_tests(path) or not self._has_doctests(path)):
            return True
        return any(map(self._holds_only_tests, (folder.as_posix() for folder in Path(path).parents)))

    def _holds_only_tests(self, folder: str) -> bool:
        if folder in self.import_roots and not is_folder_of_tests(folder):
            return False
        for pattern, _ in self._test_entries:
            named = globs.fixed_folder(pattern) if pattern.endswith(".py") or "*" in pattern else pattern
            is_above, is_below = (
                f"{named}/".startswith(f"{folder}/"),
                named == "." or folder.startswith(f"{named}/"),
            )
            if (is_above or is_below) and is_folder_of_tests(folder):
                return True
            if folder == pattern and not (self.root / folder / "__init__.py").exists():
                return True
        return False

    def test_files(self) -> list[str]:
        patterns = {"**" if pattern == "." else pattern for pattern, _ in self._test_entries}
        paths = {path for pattern in patterns for path in globs.expand(self.root, pattern)}
        return sorted(filter(self.is_test_file, paths))

    def is_fixture_file(self, path: str) -> bool:
        """A test file is one too."""
        if self.is_test_file(path):
            return True
        if not path.endswith(".py") or posixpath.basename(path).startswith(("_", ".")):
            return False
        return self._matches(path) or any(
            path.startswith(f"{target}/") and self._matches(link + path.removeprefix(target))
            for link, target in self.linked_fixture_folders.items()
        )

    def _matches(self, path: str) -> bool:
        return any(globs.matches(pattern, path) for pattern in self.fixture_globs)

    def fixture_files(self) -> list[str]:
        """By the names that git knows them by, which lead through no linked folder."""
        matching = {path for pattern in self.fixture_globs for path in globs.expand(self.root, pattern)}
        files = set()
        for path in filter(self.is_fixture_file, matching):
            folder = self._real_name((self.root / path).parent)
            if posixpath.isabs(folder):
                raise BaselineError(
                    f"the fixture file {path} lies in {folder}, outside the repository, where no commit can guard "
                    "it. Replace the link with the files."
                )
            files.add(posixpath.normpath(f"{folder}/{posixpath.basename(path)}"))
        return sorted({*files, *self.test_files()})
