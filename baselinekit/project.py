"""Where a project keeps its things. Paths are relative to the repository's root unless they are `Path`s."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from baselinekit import config, globs
from baselinekit.config import Config
from baselinekit.errors import BaselineError
from baselinekit.git import Git
from baselinekit.keys import fixture_of


class Checkout:
    """A project's files in some folder: the working tree, a snapshot, or a copy on another machine."""

    def __init__(
        self, root: Path, prefix: str, origin: Path, cache: Path, settings: Config | None = None
    ) -> None:
        self.root = root
        self.prefix = prefix
        """The project's folder in the repository, with a final slash unless it is empty."""
        self.origin = origin
        """The working tree."""
        self.cache = cache
        self.config = settings or config.load(root / prefix)
        for pattern in self.config.fixtures:
            globs.check(pattern, prefix, "the config's fixtures")

    def path(self, within_project: str) -> str:
        return posixpath.normpath(self.prefix + within_project)

    @property
    def fixture_folders(self) -> list[str]:
        return [globs.fixed_folder(self.path(pattern)) or "." for pattern in self.config.fixtures]

    @cached_property
    def import_roots(self) -> list[str]:
        roots = [self.path(folder) for folder in (".", "src", *self.config.pythonpath)]
        return list(dict.fromkeys([*roots, *self.fixture_folders, "."]))

    def is_fixture_file(self, path: str) -> bool:
        return (
            path.endswith(".py")
            and not posixpath.basename(path).startswith(("_", "."))
            and any(globs.matches(self.path(pattern), path) for pattern in self.config.fixtures)
        )

    def fixture_files(self) -> list[str]:
        found = {path for glob in self.config.fixtures for path in globs.expand(self.root, self.path(glob))}
        return sorted(filter(self.is_fixture_file, found))


class Project:
    def __init__(self, git: Git, folder: Path) -> None:
        self.git = git
        self.folder = folder
        self.prefix = "" if folder == git.root else f"{folder.relative_to(git.root).as_posix()}/"
        self.store = f"{self.prefix}baselines"
        self.refs = f"{self.store}/refs"
        self.objects = f"{self.store}/objects"
        self.footprints = f"{self.store}/footprints"
        self.cache = git.common / "baselinekit"
        self.state = git.folder / "baselinekit"

    @classmethod
    def find(cls, start: Path | None = None, *, create: bool = False) -> "Project":
        here = (start or Path.cwd()).resolve()
        git = Git(here)
        above = [folder for folder in (here, *here.parents) if folder.is_relative_to(git.root)]
        for folder in above:
            marks = ("baselines/fixtures", "baselines/refs", "baselinekit.toml")
            if any((folder / mark).exists() for mark in marks) or config.find_table(folder):
                return cls(git, folder)
        if below := git.tracked_like("*/baselines/.gitattributes"):
            return cls(git, (git.root / below[0]).parents[1])
        if not create:
            raise BaselineError(f"{git.root} has no baselines. Run `baselinekit init`.")
        packages = (at for at in above if (at / "pyproject.toml").exists() or (at / "setup.py").exists())
        return cls(git, next(packages, git.root))

    @cached_property
    def worktree(self) -> Checkout:
        return Checkout(self.git.root, self.prefix, self.git.root, self.cache)

    def from_here(self, path: str) -> str:
        """`path` as the user would type it in the current directory."""
        return os.path.relpath(self.git.root / path)

    def ref_path(self, key: str) -> str:
        return f"{self.refs}/{key}.json"

    def object_path(self, sha256: str) -> str:
        return f"{self.objects}/{sha256}.safetensors"

    def footprint_path(self, fixture: str) -> str:
        return f"{self.footprints}/{fixture}.txt"

    def key_at(self, path: str) -> str | None:
        is_ref = path.startswith(self.refs + "/") and path.endswith(".json")
        return path[len(self.refs) + 1 : -len(".json")] if is_ref else None

    def fixture_at(self, path: str) -> str | None:
        is_footprint = path.startswith(self.footprints + "/") and path.endswith(".txt")
        return path[len(self.footprints) + 1 : -len(".txt")] if is_footprint else None

    def owner_of(self, path: str) -> str | None:
        """The fixture that `path` is a ref or the footprint of."""
        return fixture_of(self.key_at(path) or "") or self.fixture_at(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer of this working tree's store. The lock goes with the process that holds it."""
        import fcntl

        self.state.mkdir(exist_ok=True)
        with open(self.state / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
