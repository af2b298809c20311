"""Getting a side's code onto the disk.

A copy has files of its own for the side's code. It borrows the rest from the working tree through links: weights,
builds, submodules and other large files. `tracing/borrowing.py` keeps its processes from writing through those.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.git.index import Git
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.sides import Side
from baselinekit.project import Project
from baselinekit.tracing import borrowing
from baselinekit.tracing.places import Places

_LARGE_BYTES = 1_000_000


class OnDisk(NamedTuple):
    checkout: Checkout
    stale_submodules: tuple[str, ...] = ()
    """Those that hold another commit than the side names, since the clone lacks that one."""


def needs_copy(project: Project, side: Side) -> bool:
    """False if the working tree holds the same code."""
    if side.is_copied or side.is_edited:
        return True
    return bool(
        project.git.outside_sparse_checkout if side.tree == WORKTREE else differing_paths(project, side.tree)
    )


def differing_paths(project: Project, tree: str) -> set[str]:
    """Where the working tree's code is not the tree's, also if git has been told to overlook it."""
    paths = {change.path for change in project.git.changes(tree, WORKTREE)} | {*project.git.hidden_edits()}
    return {path for path in paths if not project.is_data_of_store(path)}


def make_copy(project: Project, side: Side, scratch: Path) -> OnDisk:
    """Of the working tree, it is what that would hold if it were not sparse."""
    git, root = project.git, Path(tempfile.mkdtemp(dir=scratch)) / "tree"
    root.mkdir()
    stale_submodules: tuple[str, ...] = ()
    if side.tree == WORKTREE:
        _copy_working_tree(project, root)
    else:
        revision = git.write_tree() if side.tree == INDEX else side.tree
        paths = [path for path in git.entries(revision) if not project.is_data_of_store(path)]
        stale_submodules = tuple(_export(git, revision, paths, root))
    _borrow_the_rest(git, root, but=_code_that_is_not_the_sides(project, side))
    places = Places(root=str(root), worktree=str(git.root), scratch=str(scratch))
    for path in side.lacking:
        _remove(root / path, places)
    for path, data in side.replaced:
        _remove(root / path, places)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return OnDisk(project.checkout_at(root, is_offline=bool(side.lacking)), stale_submodules)


def remove_copy(on_disk: OnDisk) -> None:
    shutil.rmtree(on_disk.checkout.root.parent, ignore_errors=True)


def _code_that_is_not_the_sides(project: Project, side: Side) -> list[str]:
    """Untracked modules are in no commit. The hook's side keeps them, so that it can say which ones to add."""
    if not side.is_copied or side.tree in (WORKTREE, INDEX):
        return []
    return [path for path in project.git.untracked() if path.endswith(".py")]


def _copy_working_tree(project: Project, root: Path) -> None:
    git = project.git
    if git.outside_sparse_checkout:
        git.export(git.write_tree(), git.outside_sparse_checkout, root)
    for name in {*git.entries(INDEX), *git.untracked()}:
        path, copy = git.root / name, root / name
        if project.is_data_of_store(name) or not os.path.lexists(path):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():  # A link within the repository is to lead to the copy of its target.
            target = Path(os.readlink(path))
            copy.symlink_to(
                root / target.relative_to(git.root) if target.is_relative_to(git.root) else target
            )
        elif path.is_file() and (name.endswith(".py") or path.stat().st_size < _LARGE_BYTES):
            shutil.copy2(path, copy)
        else:
            copy.symlink_to(path)


def _export(git: Git, revision: str, paths: Collection[str], root: Path) -> Iterator[str]:
    """Yields the stale submodules. The others that the working tree holds at the right commit are borrowed."""
    git.export(revision, paths, root)
    submodules = [path for path in paths if (root / path).is_dir() and not (root / path).is_symlink()]
    for change in git.changes(revision, WORKTREE, *submodules) if submodules else ():
        inner, commit, folder = git.submodule(change.path), change.old, root / change.path
        if inner and inner.object_id(commit + "^{commit}"):
            yield from (
                f"{change.path}/{each}" for each in _export(inner, commit, inner.entries(commit), folder)
            )
            _borrow_the_rest(inner, folder)
            submodules.remove(change.path)
        else:
            yield change.path
    for path in submodules:
        (root / path).rmdir()
        (root / path).symlink_to(git.root / path)


def _borrow_the_rest(git: Git, root: Path, but: Collection[str] = ()) -> None:
    left_out = {git.root / path for path in but}
    with_gaps = {folder for path in left_out for folder in path.parents}

    def borrow(path: Path, copy: Path) -> None:
        if path.name == "__pycache__" or path in left_out:
            return
        if not os.path.lexists(copy) and path not in with_gaps:
            copy.symlink_to(path)
        elif path.is_dir() and not (copy.is_symlink() or copy.is_file()):
            for name in os.listdir(path):
                copy.mkdir(exist_ok=True)
                borrow(path / name, copy / name)
            with suppress(OSError):  # Unless it is empty, which Python would take for a package.
                copy.rmdir()

    for path in git.untracked_or_ignored():
        if (root / path).parent.is_dir():
            borrow(git.root / path, root / path)


def _remove(path: Path, places: Places) -> None:
    """From the copy, and never from where one of its links leads."""
    is_allowed = borrowing.allows(borrowing.Write.ENTRY, str(path), places)
    if not is_allowed or not path.parent.resolve().is_relative_to(places.root):
        raise BaselineError(
            f"{places.in_repository(str(path))} lies behind a link that leads out of the copy."
        )
    path.unlink(missing_ok=True)
    with suppress(OSError):  # Unless it is empty. A project may look only for its cache's folder.
        os.removedirs(path.parent)
