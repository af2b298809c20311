"""Removing the objects that no ref in the working tree, the index or HEAD names."""

from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.project import Project
from baselinekit.store.view import Store


def collect_garbage(project: Project, *, dry_run: bool = False) -> list[str]:
    """Returns their paths."""
    git = project.git
    with project.locked():
        needed: set[str] = set()
        for store in (Store(project, WORKTREE), Store(project, INDEX), *Store.of_next_parents(project)):
            for ref in store.refs().or_refuse().values():
                needed.update(map(project.object_path, ref.objects))
        present = git.paths(WORKTREE, project.objects)
        unused = [path for path in present if path.endswith((".safetensors", ".tmp")) and path not in needed]
        if not dry_run:
            for path in unused:
                (git.root / path).unlink()
            git.stage(unused)
    return unused
