"""When and why baselines moved."""

from collections.abc import Sequence

from baselinekit.model.results import Result
from baselinekit.project import Project
from baselinekit.review import history
from baselinekit.review.history import Event
from baselinekit.store.view import Store


def log(project: Project, patterns: Sequence[str], since: str | None) -> tuple[list[Event], Sequence[Result]]:
    """The changes, newest first, and with `since` the total drift over them."""
    if not since:
        return history.events(project, patterns), ()
    from baselinekit.commands.diff import difference

    first = project.git.resolve(since)
    total = difference(
        Store.in_history(project, first), Store.in_history(project, project.git.head), patterns
    )
    return history.events(project, patterns, first), total.results
