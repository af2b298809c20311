"""Listing, reading and comparing trees. A tree is named by a revision, or by one of the constants here."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from baselinekit.files import read_if_present

INDEX = ":index"
WORKTREE = ":worktree"
EMPTY = ":empty"
"""Stands for HEAD before the first commit, and for that commit's parent."""

VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
RAW_DIFF = ("--raw", "-z", "--no-renames", "--no-abbrev", "--no-relative", "--no-ext-diff", "--no-color")
LINK_MODE, SUBMODULE_MODE = "120000", "160000"
UNHASHED = "0"
"""The blob id of a file that exists and that git has not hashed."""


class Change(NamedTuple):
    """One path that differs, with its blob ids. An id is empty where the path is absent."""

    path: str
    old: str
    new: str
    is_link: bool = False
    """On either side."""

    @classmethod
    def parse(cls, raw_line: str, path: str) -> "Change":
        """From `:mode mode id id status`. A merge has one more mode and id for each further parent."""
        fields = raw_line.strip().lstrip(":").split()
        sides = len(fields) // 2
        modes, ids = fields[:sides], fields[sides:-1]
        old, new = ids[0] if int(modes[0]) else "", ids[-1] if int(modes[-1]) else ""
        return cls(path, old, new, is_link=LINK_MODE in modes)

    @property
    def is_edit(self) -> bool:
        """Whether the path was neither added nor deleted."""
        return bool(self.old and self.new)


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    date: str
    author: str
    message: str
    changes: tuple[Change, ...]
    """Against the first parent, for the paths that differ from every parent."""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class Trees(ABC):
    """`Git` reads the trees that a commit is made from, and `History` those of the past."""

    root: Path

    @abstractmethod
    def output(self, *args: str) -> bytes:
        """What a git command prints. Raises `BaselineError` if it fails."""

    @abstractmethod
    def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        """The content of each id or `tree:path`, or None if it names no blob."""

    def _fields(self, *args: str) -> list[str]:
        return split_fields(self.output(*args))

    def changes(self, old: str, new: str, *paths: str) -> list[Change]:
        """Of tracked files alone."""
        if old == INDEX:
            sides = []
        elif new == INDEX:
            sides = ["--cached", self._tree_ish(old)]
        elif new == WORKTREE:
            sides = [self._tree_ish(old)]
        else:
            sides = [self._tree_ish(old), self._tree_ish(new)]
        fields = self._fields("diff", *RAW_DIFF, "--ignore-submodules=untracked", *sides, "--", *paths)
        return [Change.parse(line, path) for line, path in zip(fields[::2], fields[1::2], strict=True)]

    def _tree_ish(self, tree: str) -> str:
        if tree == EMPTY:  # Its id depends on the repository's hash function.
            return self.output("hash-object", "-t", "tree", os.devnull).decode().strip()
        return tree

    def entries(self, tree: str, *folders: str) -> dict[str, str]:
        """Object ids by path, in a revision or the index."""
        if tree == EMPTY:
            return {}
        if tree == INDEX:
            command, id_column = ["ls-files", "-z", "--stage"], 1
        else:
            command, id_column = ["ls-tree", "-z", "-r", tree], 2
        rows = (row.split("\t", 1) for row in self._fields(*command, "--", *folders))
        return {path: columns.split()[id_column] for columns, path in rows}

    def paths(self, tree: str, folder: str) -> list[str]:
        if tree != WORKTREE:
            return list(self.entries(tree, folder))
        root = os.path.join(self.root, "")
        return sorted(
            f"{parent.removeprefix(root)}/{name}"
            for parent, _, names in os.walk(self.root / folder)
            for name in names
        )

    def read(self, tree: str, paths: Iterable[str]) -> dict[str, bytes]:
        """The contents of those `paths` that `tree` has."""
        if tree == EMPTY:
            return {}
        wanted = [path for path in paths if "\n" not in path]
        if tree == WORKTREE:
            contents = [read_if_present(self.root / path) for path in wanted]
        elif tree != INDEX and len(wanted) > 50:
            # git walks the tree anew for each `tree:path`, so many are quicker to find in one listing.
            ids = self.entries(tree, os.path.commonpath(wanted) or ".")
            wanted = [path for path in wanted if path in ids]
            contents = self.blobs([ids[path] for path in wanted])
        else:
            contents = self.blobs([_blob_name(tree, path) for path in wanted])
        return {path: data for path, data in zip(wanted, contents, strict=True) if data is not None}

    def read_as_checked_out(self, tree: str, path: str) -> bytes:
        """A file after git's filters, and so fetched from LFS if it is there."""
        return self.output("cat-file", "--filters", _blob_name(tree, path))


def _blob_name(tree: str, path: str) -> str:
    return f":0:{path}" if tree == INDEX else f"{tree}:{path}"


def split_fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
