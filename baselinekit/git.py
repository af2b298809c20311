"""The only module that talks to git. Paths are relative to the repository's root."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present

# Trees, besides those that a revision names.
INDEX = ":index"
WORKTREE = ":worktree"
EMPTY = ":empty"

_RAW = ("--raw", "-z", "--no-renames", "--no-abbrev", "--no-relative", "--no-ext-diff", "--no-color")


class Change(NamedTuple):
    """One path that differs. `old` and `new` are blob ids: empty if absent, zeros if not hashed yet."""

    path: str
    old: str
    new: str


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


class Git:
    def __init__(self, folder: Path) -> None:
        self.root = folder
        self.env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
        found = self._call("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "HEAD")
        lines = os.fsdecode(found.stdout).splitlines()
        if len(lines) < 3:
            said = found.stderr.decode(errors="replace").strip()
            raise BaselineError(f"{folder} is not in a git working tree ({said}). Run `git init` first.")
        self.root, self.folder, self.common = Path(lines[0]), Path(lines[1]), folder / lines[2]
        self.head = lines[3] if found.returncode == 0 else EMPTY

    def _call(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", *args], cwd=self.root, env={**self.env, **env}, input=stdin, capture_output=True
            )
        except FileNotFoundError as error:
            raise BaselineError("git is not on PATH. Install it.") from error

    def _run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
        done = self._call(*args, stdin=stdin, env=env)
        if done.returncode:
            raise BaselineError(f"`git {args[0]}` failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def _fields(self, *args: str, env: Mapping[str, str] = {}) -> list[str]:
        return os.fsdecode(self._run(*args, env=env)).split("\0")[:-1]

    def _answer(self, *args: str) -> str:
        return os.fsdecode(self._call(*args).stdout).strip()

    def setting(self, name: str, *, local: bool = False) -> str:
        return self._answer("config", *(["--local"] if local else []), "--get", name)

    def set(self, name: str, value: str) -> None:
        self._run("config", "--local", name, value)

    def object_id(self, name: str) -> str:
        return "" if name.startswith(EMPTY) else self._answer("rev-parse", "-q", "--verify", name)

    def resolve(self, revision: str) -> str:
        if not revision.startswith("-") and (found := self.object_id(revision + "^{commit}")):
            return found
        cure = (
            "This clone is shallow: run `git fetch --unshallow`." if self.shallow else "Check its spelling."
        )
        raise BaselineError(f"git knows no commit {revision!r}. {cure}")

    def span(self, text: str) -> tuple[str, str]:
        """The two commits of `A..B` or `A...B`, with A moved back to where B left it."""
        start, _, end = text.replace("...", "..").partition("..")
        last = self.resolve(end or "HEAD")
        first = self.resolve(start or "HEAD")
        return self._answer("merge-base", first, last) or first, last

    @cached_property
    def shallow(self) -> frozenset[str]:
        """The commits whose parents this clone lacks."""
        return frozenset((read_if_present(self.common / "shallow") or b"").decode().split())

    def next_parents(self) -> list[str]:
        """The parents of the commit that is being made."""
        merged = (read_if_present(self.folder / "MERGE_HEAD") or b"").decode().split()
        # pre-merge-commit runs before MERGE_HEAD is written; only these variables tell.
        named = [name.removeprefix("GITHEAD_") for name in self.env if name.startswith("GITHEAD_")]
        return list(dict.fromkeys([self.head, *(merged or named)]))

    def is_doing(self, *markers: str) -> bool:
        return any((self.folder / marker).exists() for marker in markers)

    def _tree(self, tree: str) -> str:
        return self._run("hash-object", "-t", "tree", "--stdin").decode().strip() if tree == EMPTY else tree

    def changes(self, old: str, new: str, *paths: str) -> list[Change]:
        if old == INDEX:
            sides = []
        elif new in (INDEX, WORKTREE):
            sides = ["--cached"] * (new == INDEX) + [self._tree(old)]
        else:
            sides = [self._tree(old), self._tree(new)]
        fields = self._fields("diff", *_RAW, "--ignore-submodules=untracked", *sides, "--", *paths)
        return [_change(*pair) for pair in zip(fields[::2], fields[1::2], strict=True)]

    def untracked(self) -> list[str]:
        return self._fields("ls-files", "-z", "--others", "--exclude-standard")

    def unversioned(self) -> list[str]:
        """Untracked and ignored paths, a folder standing for all that it holds."""
        return [path.rstrip("/") for path in self._fields("ls-files", "-z", "--others", "--directory")]

    def ignored(self, paths: Iterable[str]) -> frozenset[str]:
        if not (listed := _joined(paths)):
            return frozenset()
        found = self._call("check-ignore", "-z", "--stdin", stdin=listed, env={"GIT_LITERAL_PATHSPECS": "0"})
        return frozenset(os.fsdecode(found.stdout).split("\0")[:-1])

    def tracked_like(self, pattern: str) -> list[str]:
        return self._fields("ls-files", "-z", "--", pattern, env={"GIT_LITERAL_PATHSPECS": "0"})

    def entries(self, tree: str, *folders: str) -> dict[str, str]:
        """Blob ids by path, in a revision or the index."""
        if tree == EMPTY:
            return {}
        command = ("ls-files", "-z", "--stage") if tree == INDEX else ("ls-tree", "-z", "-r", tree)
        rows = (row.split("\t", 1) for row in self._fields(*command, "--", *folders))
        return {path: about.split()[1 if tree == INDEX else 2] for about, path in rows}

    def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        if not names:
            return []
        output = self._run("cat-file", "--batch", "--buffer", stdin=os.fsencode("\n".join(names) + "\n"))
        found: list[bytes | None] = []
        start = 0
        for _ in names:
            end = output.index(b"\n", start)
            *_, kind, size = output[start:end].rsplit(b" ", 2)
            start = end + 1
            if not size.isdigit():
                found.append(None)
                continue
            found.append(output[start : start + int(size)] if kind == b"blob" else None)
            start += int(size) + 1
        return found

    def read(self, tree: str, paths: Iterable[str]) -> dict[str, bytes]:
        """The contents of those `paths` that `tree` has."""
        wanted = [] if tree == EMPTY else [path for path in paths if "\n" not in path]
        if tree == WORKTREE:
            contents = [read_if_present(self.root / path) for path in wanted]
        elif tree != INDEX and len(wanted) > 50:
            # git walks the tree anew for each `tree:path`, so many are quicker to find in one listing.
            ids = self.entries(tree, os.path.commonpath(wanted) or ".")
            wanted = [path for path in wanted if path in ids]
            contents = self.blobs([ids[path] for path in wanted])
        else:
            contents = self.blobs([f"{':0' if tree == INDEX else tree}:{path}" for path in wanted])
        return {path: data for path, data in zip(wanted, contents, strict=True) if data is not None}

    def paths(self, tree: str, folder: str) -> list[str]:
        if tree != WORKTREE:
            return list(self.entries(tree, folder))
        skip = len(str(self.root).rstrip("/")) + 1
        return sorted(f"{at[skip:]}/{name}" for at, _, names in os.walk(self.root / folder) for name in names)

    def smudged(self, tree: str, path: str) -> bytes:
        """A file as it would be checked out, so fetched from LFS if it is there."""
        return self._call("cat-file", "--filters", f"{':0' if tree == INDEX else tree}:{path}").stdout

    def log(self, *args: str, paths: Sequence[str] = ()) -> Iterator[Commit]:
        """Commits, newest first, with their changes to `paths`."""
        shape = ["--format=%x00%H%x00%P%x00%as%x00%an%x00%B", "-z", "--no-show-signature", "--encoding=UTF-8"]
        diffs = [*_RAW, "-c", "--root", "--full-history", "--no-follow"] if paths else []
        fields = self._run("log", *shape, *diffs, *args, "--", *paths).decode(errors="replace").split("\0")
        at = 0
        while at < len(fields) - 5:
            if not fields[at].strip():
                at += 1
                continue
            name, parents, date, author, message = fields[at : at + 5]
            at += 5
            changes = []
            while at < len(fields) and (not fields[at].strip() or fields[at].lstrip().startswith(":")):
                if fields[at].strip():
                    changes.append(_change(fields[at].lstrip(), fields[at + 1]))
                    at += 1
                at += 1
            yield Commit(name, tuple(parents.split()), date, author, message, tuple(changes))

    def commit(self, revision: str) -> Commit:
        return next(self.log("-1", self.resolve(revision)))

    def stage(self, paths: Iterable[str]) -> None:
        """Make the index match the working tree for `paths`, whatever the ignore rules say."""
        if listed := _joined(paths):
            self._run("update-index", "--add", "--remove", "-z", "--stdin", stdin=listed)

    def unstage_new(self, paths: Iterable[str]) -> None:
        if listed := _joined(paths):
            self._run("update-index", "--force-remove", "-z", "--stdin", stdin=listed)

    def index_tree(self) -> str:
        return self._run("write-tree").decode().strip()

    def own_index(self) -> str:
        """The listing of the real index, also while `commit -a` or `commit PATH` has put another in use."""
        return "\0".join(
            self._fields("ls-files", "-z", "--stage", env={"GIT_INDEX_FILE": str(self.folder / "index")})
        )

    def export(self, tree: str, target: Path, *, without: str) -> None:
        """Check `tree` out below `target`, leaving the index and the working tree alone."""
        env = {"GIT_INDEX_FILE": f"{target}.index"}
        self._run("read-tree", "--no-sparse-checkout", tree, env=env)
        paths = (path for path in self.entries(tree) if not path.startswith(without))
        self._run("checkout-index", f"--prefix={target}/", "-z", "--stdin", stdin=_joined(paths), env=env)


def _joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _change(about: str, path: str) -> Change:
    fields = about.lstrip(":").split()
    sides = len(fields) // 2
    modes, ids = fields[:sides], fields[sides:-1]
    return Change(path, ids[0] if int(modes[0]) else "", ids[-1] if int(modes[-1]) else "")
