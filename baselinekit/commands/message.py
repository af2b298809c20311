"""The review block of the index, a commit or a range."""

from baselinekit.git.trees import INDEX
from baselinekit.model.entries import Entry
from baselinekit.project import Project
from baselinekit.review import block, entries
from baselinekit.selection.touched import touched_between
from baselinekit.store.view import Store


def block_text(project: Project, revision: str | None) -> str:
    git = project.git
    if revision is None:
        store = Store(project, INDEX)
    else:
        last = git.resolve_range(revision)[1] if ".." in revision else git.resolve(revision)
        store = Store.in_history(project, last)
    return block.render(
        block_entries(project, revision), project.worktree.config.list_unchanged, store.file_of
    )


def block_entries(project: Project, revision: str | None) -> list[Entry]:
    git = project.git
    if revision is None:
        staged = git.changes(git.head, INDEX)
        return entries.of_next_commit(project, staged, touched_between(project, git.head, INDEX, staged))
    if ".." in revision:
        return entries.of_range(project, *git.resolve_range(revision))
    return entries.of_commit(project, project.history.commit(git.resolve(revision)))
