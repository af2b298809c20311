"""The block that the pre-commit hook has ready, which spares the next stage working it out again."""

import os
from collections.abc import Sequence
from contextlib import suppress

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.git.trees import Change
from baselinekit.project import Project


def keep(project: Project, staged: Sequence[Change], block: str) -> None:
    """`block` is right for this change under any message that has none yet. It may be empty."""
    with suppress(BaselineError):
        write_atomically(
            project.state.ready_block, _stamp(project, staged) + os.fsencode(block), durable=False
        )


def take(project: Project, staged: Sequence[Change]) -> str | None:
    """None unless one was kept for this very change."""
    data, stamp = read_if_present(project.state.ready_block) or b"", _stamp(project, staged)
    return os.fsdecode(data.removeprefix(stamp)) if data.startswith(stamp) else None


def forget(project: Project) -> None:
    project.state.ready_block.unlink(missing_ok=True)


def _stamp(project: Project, staged: Sequence[Change]) -> bytes:
    return f"{project.git.head} {staged!a}\n".encode()
