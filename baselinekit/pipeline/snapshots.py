"""Getting a tree's code onto the disk."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from baselinekit.checkout import Checkout
from baselinekit.git.index import Git
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.pipeline.session import Session
from baselinekit.project import Project


class OnDisk(NamedTuple):
    checkout: Checkout
    stale_submodules: tuple[str, ...] = ()
    """Those that hold another commit than the tree names, since the clone lacks that one."""


def put_on_disk(session: Session, tree: str) -> OnDisk:
    """The working tree if that holds the same code, and else a snapshot."""
    project = session.project
    differs = project.git.outside_sparse_checkout if tree == WORKTREE else differing_paths(project, tree)
    return snapshot(session, tree) if differs else OnDisk(project.worktree)


def differing_paths(project: Project, tree: str) -> set[str]:
    """Where the working tree's code is not the tree's, also if git has been told to overlook it."""
    paths = {change.path for change in project.git.changes(tree, WORKTREE)} | {*project.git.hidden_edits()}
    return {path for path in paths if not project.is_data_of_store(path)}


def snapshot(session: Session, tree: str) -> OnDisk:
    """Of the working tree, it is what that would hold if it were not sparse."""
    project, git = session.project, session.project.git
    root = Path(tempfile.mkdtemp(dir=session.scratch)) / "tree"
    revision = git.write_tree() if tree in (INDEX, WORKTREE) else tree
    paths = [path for path in git.entries(revision) if not project.is_object(path)]
    stale = tuple(_export(git, revision, paths, root, with_own_submodules=tree != WORKTREE))
    if tree == WORKTREE:
        _copy_over(git.root, differing_paths(project, INDEX) - {*git.outside_sparse_checkout}, root)
    return OnDisk(project.checkout_at(root), stale)


def _export(
    git: Git, revision: str, paths: Collection[str], root: Path, *, with_own_submodules: bool
) -> Iterator[str]:
    """Yields the stale submodules."""
    root.mkdir(exist_ok=True)
    git.export(revision, paths, root)
    submodules = [path for path in paths if (root / path).is_dir() and not (root / path).is_symlink()]
    moved = git.changes(revision, WORKTREE, *submodules) if submodules and with_own_submodules else []
    for path, commit in ((change.path, change.old) for change in moved):
        inner = git.submodule(path)
        if inner and inner.object_id(commit + "^{commit}"):
            stale = _export(inner, commit, inner.entries(commit), root / path, with_own_submodules=True)
            yield from (f"{path}/{each}" for each in stale)
            submodules.remove(path)
        else:
            yield path
    for path in submodules:
        (root / path).rmdir()
    # Weights, builds and the other submodules are in no tree, so the snapshot borrows them from the working tree.
    for path in [*submodules, *git.untracked_or_ignored()]:
        if (root / path).parent.is_dir() and not os.path.lexists(root / path) and "__pycache__" not in path:
            (root / path).symlink_to(git.root / path)


def _copy_over(source: Path, paths: Collection[str], target: Path) -> None:
    for path in paths:
        if (source / path).is_symlink() or not (source / path).is_dir():
            (target / path).unlink(missing_ok=True)
            if os.path.lexists(source / path):
                shutil.copy(source / path, target / path, follow_symlinks=False)
