"""Where a project keeps its things. Paths are relative to the repository's root unless they are `Path`s."""

import os
import posixpath
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from baselinekit import config
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.git.index import Git
from baselinekit.git.trees import Change
from baselinekit.model.keys import Key
from baselinekit.state import Caches, WorktreeState

if TYPE_CHECKING:
    from baselinekit.git.history import History

_SIGNS_OF_A_PROJECT = ("baselines/fixtures", "baselines/refs", "baselinekit.toml")
_SIGN_OF_A_STORE = "baselines/.gitattributes"
_SECONDS_OF_SILENT_WAITING = 0.5


class Project:
    def __init__(self, git: Git, folder: Path, *, unguarded: Iterable[str] = ()) -> None:
        self.git = git
        self.folder = folder
        self.prefix = "" if folder == git.root else f"{folder.relative_to(git.root).as_posix()}/"
        self.store = f"{self.prefix}baselines"
        self.refs = f"{self.store}/refs"
        self.objects = f"{self.store}/objects"
        self.footprints = f"{self.store}/footprints"
        self.shared_facts = f"{self.footprints}/+shared"
        """No fixture's name starts with a `+`."""
        self.caches = Caches(git.common_folder)
        self.state = WorktreeState(git.folder)
        self._unguarded = tuple(unguarded)
        """The prefixes of other projects that a search from the same folder found too."""

    @classmethod
    def find(cls, start: Path | None = None, *, create: bool = False) -> "Project":
        """The project around `start`, or else the one below the repository's root, where hooks run."""
        here = (start or Path.cwd()).resolve()
        git = Git(here)
        above = [folder for folder in (here, *here.parents) if folder.is_relative_to(git.root)]
        for folder in above:
            if any((folder / sign).exists() for sign in _SIGNS_OF_A_PROJECT) or config.find_table(folder):
                return cls(git, folder)
        if prefixes := _prefixes_of_stores(git):
            return cls(git, git.root / prefixes[0], unguarded=prefixes[1:])
        if not create:
            raise BaselineError(f"{git.root} has no baselines. Run `baselinekit init`.")
        for folder in above:
            if (folder / "pyproject.toml").exists() or (folder / "setup.py").exists():
                return cls(git, folder)
        return cls(git, git.root)

    def refuse_second_store(self) -> None:
        """Call before the first write to a store. The hooks would guard only one of two."""
        prefixes = _prefixes_of_stores(self.git)
        if prefixes and self.prefix not in prefixes:
            raise _two_projects(guarded=prefixes[0], other=self.prefix)

    def refuse_changes_to_other_projects(self, changes: Iterable[Change]) -> None:
        """A second project can also arrive by a merge, and must not pass for guarded."""
        for change in changes:
            for other in self._unguarded:
                if change.path.startswith(other):
                    raise _two_projects(guarded=self.prefix, other=other)

    def refuse_sparse_store(self) -> None:
        """Call before using the working tree's store, in which such files would look deleted."""
        for path in self.git.outside_sparse_checkout:
            if self.is_data_of_store(path):
                raise BaselineError(
                    f"the sparse checkout leaves out {path}. Run `git sparse-checkout add {self.store}`."
                )

    @cached_property
    def history(self) -> "History":
        from baselinekit.git.history import History

        return History(self.git.root)

    @cached_property
    def worktree(self) -> Checkout:
        return self.checkout_at(self.git.root)

    def checkout_at(self, root: Path, *, is_offline: bool = False) -> Checkout:
        settings = config.load(root / self.prefix)
        return Checkout(
            root,
            prefix=self.prefix,
            worktree=self.git.root,
            caches=self.caches,
            config=settings,
            other_worktrees=self.git.other_worktrees(),
            is_offline=is_offline,
        )

    def from_here(self, path: str) -> str:
        """`path` as the user would type it in the current directory."""
        return os.path.relpath(self.git.root / path)

    def ref_path(self, key: str) -> str:
        return f"{self.refs}/{key}.json"

    def object_path(self, sha256: str) -> str:
        return f"{self.objects}/{sha256}.safetensors"

    def footprint_path(self, fixture: str, amendment: str = "") -> str:
        return f"{self.footprints}/{fixture}{f'~{amendment}' if amendment else ''}.txt"

    def shared_facts_path(self, name: str) -> str:
        return f"{self.shared_facts}/{name}.txt"

    def is_object(self, path: str) -> bool:
        return path.startswith(self.objects + "/")

    def is_data_of_store(self, path: str) -> bool:
        return path.startswith((f"{self.refs}/", f"{self.objects}/", f"{self.footprints}/"))

    def key_of_ref(self, path: str) -> Key | None:
        """None if `path` is no ref."""
        if _is_in_store(path, self.refs, ".json"):
            return Key(path.removeprefix(self.refs + "/").removesuffix(".json"))
        return None

    def keys_of_refs(self, paths: Iterable[str]) -> list[Key]:
        return list(filter(None, map(self.key_of_ref, paths)))

    def fixture_of_footprint(self, path: str) -> str | None:
        """None if `path` is neither a fixture's footprint nor an amendment to one."""
        if _is_in_store(path, self.footprints, ".txt") and not self.name_of_shared_facts(path):
            return path.removeprefix(self.footprints + "/").removesuffix(".txt").partition("~")[0]
        return None

    def name_of_shared_facts(self, path: str) -> str | None:
        """None if `path` is no shared file of footprints."""
        if _is_in_store(path, self.shared_facts, ".txt"):
            return path.removeprefix(self.shared_facts + "/").removesuffix(".txt")
        return None

    def fixture_stored_at(self, path: str) -> str | None:
        """The fixture that `path` is a ref or the footprint of."""
        key = self.key_of_ref(path)
        return key.fixture if key else self.fixture_of_footprint(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer of this working tree's store. The lock goes with the process that holds it."""
        from filelock import FileLock, Timeout

        self.state.folder.mkdir(exist_ok=True)
        lock = FileLock(self.state.lock)
        try:
            held = lock.acquire(timeout=_SECONDS_OF_SILENT_WAITING)
        except Timeout:
            print(
                f"Waiting for another baselinekit command that writes {self.from_here(self.store)}/, such as a "
                "`record --interactive` at its prompt. Finish that one, or press Ctrl-C here.",
                file=sys.stderr,
                flush=True,
            )
            held = lock.acquire()
        with held:
            yield


def _is_in_store(path: str, folder: str, ending: str) -> bool:
    """macOS keeps a file's attributes in a `._` file beside it, where the file system has no room for them."""
    return path.startswith(folder + "/") and path.endswith(ending) and "/._" not in path[len(folder) :]


def _prefixes_of_stores(git: Git) -> list[str]:
    paths = git.tracked_like(_SIGN_OF_A_STORE, posixpath.join("*", _SIGN_OF_A_STORE))
    return sorted({path.removesuffix(_SIGN_OF_A_STORE) for path in paths})


def _two_projects(*, guarded: str, other: str) -> BaselineError:
    return BaselineError(
        f"a repository holds one project, and the hooks guard the one in {guarded or './'}, not the one in "
        f"{other or './'}. Keep one baselines/ folder, and name the other's code under `fixtures` and "
        "`pythonpath` in its config."
    )
