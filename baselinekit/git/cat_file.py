"""Reading blobs from one `git cat-file`, since starting git for each question would take a tenth of a warm hook."""

import os
import subprocess
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from baselinekit.errors import BaselineError


class CatFile:
    """git reads the index only once, so make a new one when that has changed. It ends when this object goes."""

    def __init__(self, root: Path, variables: Mapping[str, str]) -> None:
        self._root, self._variables = root, variables
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            ["git", "cat-file", "--batch"],
            cwd=self._root,
            env=self._variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        weakref.finalize(self, _end, self._process)

    def read(self, name: str) -> bytes | None:
        """None if it names no blob."""
        questions, answers = self._process.stdin, self._process.stdout
        assert questions
        assert answers
        with suppress(BrokenPipeError):
            os.write(questions.fileno(), os.fsencode(f"{name}\n"))
        if header := answers.readline():
            *_, kind, size = header.rstrip(b"\n").rsplit(b" ", 2)
            if not size.isdigit():  # Such as `NAME missing`.
                return None
            content = answers.read(int(size))
            if answers.readline():
                return content if kind == b"blob" else None
        self._start()
        again = subprocess.run(
            ["git", "cat-file", "-p", name], cwd=self._root, env=self._variables, capture_output=True
        )
        raise BaselineError(f"`git cat-file` failed: {again.stderr.decode(errors='replace').strip()}")


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()  # A fork of ours may still hold its input open.
