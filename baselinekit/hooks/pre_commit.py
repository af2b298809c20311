"""The pre-commit and pre-merge-commit stages: stop a commit that moves a value."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from baselinekit.git.trees import INDEX
from baselinekit.hooks import frameworks
from baselinekit.model.unguarded import Unguarded, describe
from baselinekit.project import Project
from baselinekit.review import ready
from baselinekit.selection.touched import touched_between

if TYPE_CHECKING:
    from baselinekit.model.results import Outcome
    from baselinekit.pipeline.session import RunnerOptions


def run(files: Sequence[str]) -> int:
    outcome = check_if_touched(files, describe_sketches=False)  # Only JSON would show it.
    if isinstance(outcome, tuple):
        if outcome:
            print(describe(outcome).encode("ascii", "backslashreplace").decode())
        return 0
    from baselinekit import console

    return console.report(outcome)


def check_if_touched(
    files: Sequence[str], options: "RunnerOptions | None" = None, *, describe_sketches: bool = True
) -> "Outcome | tuple[Unguarded, ...]":
    """If no key is touched, it returns only the functions that the change alters."""
    project = Project.find()
    git = project.git
    staged = git.changes(git.head, INDEX)
    project.refuse_changes_to_other_projects(staged)
    # The framework names the staged files too, and for those the diff knows better.
    named = {os.path.relpath(Path(file).parent.resolve() / Path(file).name, git.root) for file in files}
    named -= {change.path for change in staged}
    touched = touched_between(project, git.head, INDEX, staged, named=named)
    alters_an_object = any(change.old and project.is_object(change.path) for change in staged)
    if touched.is_empty and not alters_an_object:
        ready.keep(project, staged, block="")
        if not any(change.path.endswith(".py") for change in staged):
            return ()
        from baselinekit.selection.unguarded import unguarded_edits

        return tuple(unguarded_edits(project, git.head, INDEX, staged, ran={}))

    ready.forget(project)
    from baselinekit import console
    from baselinekit.commands.check import NextCommit, check
    from baselinekit.pipeline.session import RunnerOptions, Session

    commit = NextCommit(
        staged=staged,
        touched=touched,
        names_unstaged_files=bool(named),
        has_stashed_edits=frameworks.has_stashed_edits(),
    )
    with Session(project, options or RunnerOptions(progress=console.progress)) as session:
        return check(session, commit, describe_sketches=describe_sketches)
