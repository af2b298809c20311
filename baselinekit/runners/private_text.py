"""Telling whether a run's text is private.

It is if it holds the value of a variable, or a line or a token of a file that git does not track. Short pieces and
plain words do not count, and neither does what a tracked file that the run read holds too.
"""

import mmap
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from baselinekit import environment
from baselinekit.model.dependencies import Kind
from baselinekit.model.keys import in_letters_of_a_key
from baselinekit.model.measurements import FilesRead

SHORTEST_SECRET = 8
LARGEST_FILE_TO_SPLIT = 4 << 20
"""A larger one is searched for the pieces of the text instead."""
_MOUNTED_SECRETS = Path("/run/secrets")
"""Where containers get theirs. Tracing leaves /run out."""
_SEPARATORS = re.compile(r"""[\s"'`=:,;@&?()\[\]{}<>|]+""")
_PLAIN_WORD = re.compile(r"[\W_ĠĊ]*([^\W\d_][^\W\d_A-Z]{0,19}|[A-Z]{1,15})[\W_]*")
"""It may have a tokenizer's mark before it, such as `##`."""
_RANDOM_RUN = re.compile(rf"(?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z\d]{{{SHORTEST_SECRET},}}")
"""Letters and digits that take turns, as in a key and unlike `bfloat16`."""


class Sources:
    """Where one run's text may have come from."""

    def __init__(
        self,
        files_read: FilesRead,
        variables: Mapping[str, str],
        root: Path,
        is_tracked: Callable[[str], bool],
    ) -> None:
        self._dependencies = files_read.dependencies
        self._variables = variables
        self._root = root
        self._is_tracked = is_tracked

    def is_private(self, text: str) -> bool:
        found = [piece for piece in self._pieces_of_variables if piece in text]
        for file in self._untracked_files:
            stats = file.stat()
            if stats.st_size <= LARGEST_FILE_TO_SPLIT:
                found += _pieces_of_file_in(text, file, stats.st_ctime_ns)
            else:
                found += [piece for piece in _pieces(text) if _holds(file, piece)]
        return not all(map(self._is_committed, found))

    def secret_in_name(self, name: str) -> str:
        """Names are mostly the code's own, and a checkpoint's index lists those too. So it takes more to count."""
        found = [value for value in self._named_secrets if value in name]
        for run in _RANDOM_RUN.findall(name):
            is_of_variable = any(run in piece for piece in self._pieces_of_variables)
            if is_of_variable or any(_holds(file, run) for file in self._untracked_files):
                found.append(run)
        return next((secret for secret in found if not self._is_committed(secret)), "")

    @cached_property
    def _named_secrets(self) -> list[str]:
        values = [value for name, value in self._variables.items() if environment.names_a_secret(name)]
        as_in_keys = map(in_letters_of_a_key, values)
        return [value for value in (*values, *as_in_keys) if len(value) >= SHORTEST_SECRET]

    @cached_property
    def _pieces_of_variables(self) -> set[str]:
        """Of one that the run was not seen to read, only the whole value counts."""
        read = {name for kind, name in self._dependencies if kind is Kind.VARIABLE}
        pieces = set()
        for name, value in self._variables.items():
            value = value.strip()
            if name in read or environment.names_a_secret(name):
                pieces |= {value, *_pieces(value)}
            elif not _PLAIN_WORD.fullmatch(value):
                pieces.add(value)
        return {piece for piece in pieces if len(piece) >= SHORTEST_SECRET}

    @cached_property
    def _untracked_files(self) -> list[Path]:
        paths = list(_MOUNTED_SECRETS.rglob("*"))
        for kind, name in self._dependencies:
            if kind is Kind.OUTSIDE or (kind is Kind.FILE and not self._is_tracked(name)):
                paths.append(self._root / name)
        return [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]

    def _is_committed(self, piece: str) -> bool:
        files = (name for kind, name in self._dependencies if kind is Kind.FILE and self._is_tracked(name))
        return any(_holds(self._root / name, piece) for name in files)


def _pieces(text: str) -> Iterator[str]:
    """Its lines and tokens that could be secrets."""
    for piece in (*map(str.strip, text.splitlines()), *_SEPARATORS.split(text)):
        if len(piece) >= SHORTEST_SECRET and not _PLAIN_WORD.fullmatch(piece):
            yield piece


@lru_cache(maxsize=1024)
def _pieces_of_file_in(text: str, path: Path, version: int) -> list[str]:
    """Many keys give the same text, such as the name of a dtype."""
    return [piece for piece in _pieces_of_file(path, version) if piece in text]


@lru_cache(maxsize=64)
def _pieces_of_file(path: Path, version: int) -> frozenset[str]:
    # Without its NULs, UTF-16 reads as text too.
    return frozenset(_pieces(path.read_bytes().replace(b"\0", b"").decode("utf-8-sig", errors="ignore")))


def _holds(path: Path, piece: str) -> bool:
    with (
        suppress(OSError, ValueError),  # An empty file cannot be mapped.
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        return contents.find(os.fsencode(piece)) >= 0
    return False
