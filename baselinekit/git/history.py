"""Commits and what they held, through GitPython. Import this late: an idle hook must not pay for it.

GitPython's object classes fail on sha256 repositories, so this keeps to its command wrapper.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import git

from baselinekit.errors import BaselineError
from baselinekit.git.cat_file import CatFile
from baselinekit.git.trees import RAW_DIFF, VARIABLES, Change, Commit, Trees

_LOG_FORMAT = ("--format=%x00%H%x00%P%x00%as%x00%an%x00%B", "-z", "--no-show-signature", "--encoding=UTF-8")
_LOG_CHANGES = (*RAW_DIFF, "-c", "--root", "--full-history", "--no-follow")


class History(Trees):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._git = git.Git(root)
        self._git.update_environment(**VARIABLES)

    def output(self, *args: str) -> bytes:
        status, stdout, stderr = self._git.execute(
            ["git", *args],
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
        if status:
            raise BaselineError(f"`git {args[0]}` failed: {stderr.strip()}")
        return bytes(stdout)

    @cached_property
    def _cat_file(self) -> CatFile:
        return CatFile(self.root, {**os.environ, **VARIABLES})

    def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        return [self._cat_file.read(name) for name in names]

    def log(self, *revisions: str, changing: Sequence[str] = ()) -> list[Commit]:
        """Commits, newest first. Given paths, only those that change them, each with these changes."""
        options = [*_LOG_FORMAT, *_LOG_CHANGES] if changing else _LOG_FORMAT
        output = self.output("log", *options, *revisions, "--", *changing)
        return list(_commits(deque(output.decode(errors="replace").split("\0"))))

    def commit(self, commit_id: str) -> Commit:
        return self.log("-1", commit_id)[0]


def _commits(fields: deque[str]) -> Iterator[Commit]:
    """Each commit is five fields, then two for each change. Blank fields may stand between these groups."""
    while _skip_blanks(fields):
        commit_id, parents, date, author, message = (fields.popleft() for _ in range(5))
        changes = []
        while _skip_blanks(fields) and fields[0].lstrip().startswith(":"):
            changes.append(Change.parse(fields.popleft(), fields.popleft()))
        yield Commit(commit_id, tuple(parents.split()), date, author, message, tuple(changes))


def _skip_blanks(fields: deque[str]) -> bool:
    """Returns whether any field is left."""
    while fields and not fields[0].strip():
        fields.popleft()
    return bool(fields)
