"""A project's files in some folder: the working tree, a snapshot, or a copy on another machine."""

import posixpath
from functools import cached_property
from pathlib import Path

from baselinekit import globs
from baselinekit.config import Config
from baselinekit.state import Caches


class Checkout:
    def __init__(self, root: Path, *, prefix: str, worktree: Path, caches: Caches, config: Config) -> None:
        self.root = root
        """Stands for the repository's root."""
        self.prefix = prefix
        """The project's folder in the repository, with a final slash unless it is empty."""
        self.worktree = worktree
        """The root of the user's working tree, which differs from `root` in a snapshot."""
        self.caches = caches
        self.config = config
        for pattern in config.fixtures:
            globs.check(pattern, prefix, "the config's fixtures")

    @property
    def is_snapshot(self) -> bool:
        return self.root != self.worktree

    def with_config(self, config: Config) -> "Checkout":
        return Checkout(
            self.root, prefix=self.prefix, worktree=self.worktree, caches=self.caches, config=config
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

    def is_fixture_file(self, path: str) -> bool:
        return (
            path.endswith(".py")
            and not posixpath.basename(path).startswith(("_", "."))
            and any(globs.matches(pattern, path) for pattern in self.fixture_globs)
        )

    def fixture_files(self) -> list[str]:
        matching = {path for pattern in self.fixture_globs for path in globs.expand(self.root, pattern)}
        return sorted(filter(self.is_fixture_file, matching))
