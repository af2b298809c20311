"""Getting a tree's code onto the disk."""

import os
import tempfile
from pathlib import Path

from baselinekit.checkout import Checkout
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.pipeline.session import Session
from baselinekit.project import Project


def checkout_of(session: Session, tree: str) -> Checkout:
    """The working tree if that holds the same code, and else a snapshot."""
    project = session.project
    if tree == WORKTREE or all(
        _is_data_of_store(project, each.path) for each in project.git.changes(tree, WORKTREE)
    ):
        return project.worktree
    root = Path(tempfile.mkdtemp(dir=session.scratch)) / "tree"
    _write_snapshot(project, project.git.write_tree() if tree == INDEX else tree, root)
    return project.checkout_at(root)


def _is_data_of_store(project: Project, path: str) -> bool:
    return path.startswith((f"{project.refs}/", f"{project.objects}/", f"{project.footprints}/"))


def _write_snapshot(project: Project, tree: str, root: Path) -> None:
    git = project.git
    paths = [path for path in git.entries(tree) if not project.is_object(path)]
    git.export(tree, paths, root)
    # Weights, builds and submodules are in no tree, so the snapshot borrows them from the working tree.
    submodules = [path for path in paths if (root / path).is_dir() and not (root / path).is_symlink()]
    for path in submodules:
        (root / path).rmdir()
    for path in [*submodules, *git.untracked_or_ignored()]:
        if (root / path).parent.is_dir() and not os.path.lexists(root / path) and "__pycache__" not in path:
            (root / path).symlink_to(git.root / path)
