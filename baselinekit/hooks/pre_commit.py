"""The pre-commit and pre-merge-commit stages: stop a commit that moves a value."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from baselinekit.git.trees import INDEX, Change
from baselinekit.hooks import frameworks
from baselinekit.model.choice import Touched
from baselinekit.model.unguarded import Unguarded, describe
from baselinekit.project import Project
from baselinekit.review import ready
from baselinekit.selection.touched import touched_between

if TYPE_CHECKING:
    from baselinekit.engine.session import RunnerOptions
    from baselinekit.model.results import Outcome


class StagedChange(NamedTuple):
    project: Project
    changes: Sequence[Change]
    touched: Touched
    names_unstaged_files: bool

    @property
    def touches_nothing(self) -> bool:
        alters_an_object = any(each.old and self.project.is_object(each.path) for each in self.changes)
        return self.touched.is_empty and not alters_an_object


def run(files: Sequence[str]) -> int:
    change = staged_change(files)
    if change.touches_nothing:
        if unguarded := let_through(change):
            print(describe(unguarded).encode("ascii", "backslashreplace").decode())
        return 0
    from baselinekit import console

    return console.report(measure(change, describe_sketches=False))  # Only JSON would show them.


def staged_change(files: Sequence[str]) -> StagedChange:
    project = Project.find()
    git = project.git
    staged = git.changes(git.head, INDEX)
    project.refuse_changes_to_other_projects(staged)
    # The framework names the staged files too, and for those the diff knows better.
    named = {os.path.relpath(Path(file).parent.resolve() / Path(file).name, git.root) for file in files}
    named -= {change.path for change in staged}
    touched = touched_between(project, git.head, INDEX, staged, named=named)
    return StagedChange(project, staged, touched, names_unstaged_files=bool(named))


def let_through(change: StagedChange) -> tuple[Unguarded, ...]:
    """For a change that touches nothing. Returns the functions that it alters, which no key runs."""
    project = change.project
    ready.keep(project, change.changes, block="")
    if not any(each.path.endswith(".py") for each in change.changes):
        return ()
    from baselinekit.selection.unguarded import unguarded_edits

    return tuple(unguarded_edits(project, project.git.head, INDEX, change.changes, ran={}))


def measure(
    change: StagedChange, options: "RunnerOptions | None" = None, *, describe_sketches: bool = True
) -> "Outcome":
    ready.forget(change.project)
    from baselinekit import console
    from baselinekit.commands.check import NextCommit, check
    from baselinekit.engine.session import RunnerOptions, Session

    commit = NextCommit(
        staged=change.changes,
        touched=change.touched,
        names_unstaged_files=change.names_unstaged_files,
        has_stashed_edits=frameworks.has_stashed_edits(),
    )
    with Session(change.project, options or RunnerOptions(progress=console.progress)) as session:
        return check(session, commit, describe_sketches=describe_sketches)
