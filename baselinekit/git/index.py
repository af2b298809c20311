"""The index, the working tree and the commit that is being made, through git's own commands.

Every hook loads this. GitPython would take longer to import than an idle hook runs, and its index reader
ignores `GIT_INDEX_FILE` and fails on index v4.
"""

import io
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.git.trees import EMPTY, VARIABLES, Trees, next_blob, split_fields

_WITH_GLOBS = {"GIT_LITERAL_PATHSPECS": "0"}


class Git(Trees):
    def __init__(self, start: Path) -> None:
        self.root = start
        self._variables = {**os.environ, **VARIABLES}
        done = self._run("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "HEAD")
        lines = os.fsdecode(done.stdout).splitlines()
        if len(lines) < 3:
            raise BaselineError(
                f"{start} is not in a git working tree ({_stderr(done)}). Run `git init` first."
            )
        self.root = Path(lines[0])
        self.folder = Path(lines[1])
        """This working tree's git folder."""
        self.common_folder = start / lines[2]
        """The git folder that it shares with linked working trees."""
        self.head = lines[3] if done.returncode == 0 else EMPTY

    def _run(
        self, *args: str, stdin: bytes = b"", variables: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", *args],
                cwd=self.root,
                env={**self._variables, **variables},
                input=stdin,
                capture_output=True,
            )
        except FileNotFoundError as error:
            raise BaselineError("git is not on PATH. Install it.") from error

    def output(self, *args: str, stdin: bytes = b"", variables: Mapping[str, str] = {}) -> bytes:
        done = self._run(*args, stdin=stdin, variables=variables)
        if done.returncode:
            raise BaselineError(f"`git {args[0]}` failed: {_stderr(done)}")
        return done.stdout

    def _text_or_empty(self, *args: str) -> str:
        return os.fsdecode(self._run(*args).stdout).strip()

    def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        if not names:
            return []
        questions = os.fsencode("".join(f"{name}\n" for name in names))
        answers = io.BytesIO(self.output("cat-file", "--batch", "--buffer", stdin=questions))
        return [next_blob(answers) for _ in names]

    # Settings and revisions

    def setting(self, name: str) -> str:
        return self._text_or_empty("config", "--get", name)

    def local_setting(self, name: str) -> str:
        return self._text_or_empty("config", "--local", "--get", name)

    def set_local_setting(self, name: str, value: str) -> None:
        self.output("config", "--local", name, value)

    def object_id(self, name: str) -> str:
        """Empty if `name` names nothing."""
        if name.startswith(EMPTY):
            return ""
        return self._text_or_empty("rev-parse", "-q", "--verify", name)

    def resolve(self, revision: str) -> str:
        """The id of a commit that the user named."""
        if not revision.startswith("-") and (commit := self.object_id(revision + "^{commit}")):
            return commit
        if self.shallow_commits:
            cure = "This clone is shallow: run `git fetch --unshallow`."
        else:
            cure = "Check its spelling."
        raise BaselineError(f"git knows no commit {revision!r}. {cure}")

    def resolve_range(self, text: str) -> tuple[str, str]:
        """The two commits of `A..B` or `A...B`, with A moved back to where B left it."""
        start, _, end = text.replace("...", "..").partition("..")
        last = self.resolve(end or "HEAD")
        first = self.resolve(start or "HEAD")
        return self._text_or_empty("merge-base", first, last) or first, last

    @cached_property
    def shallow_commits(self) -> frozenset[str]:
        """The commits whose parents this clone lacks."""
        return frozenset(_words_in(self.common_folder / "shallow"))

    # The commit that is being made

    def next_parents(self) -> list[str]:
        merged = _words_in(self.folder / "MERGE_HEAD")
        if not merged:
            # pre-merge-commit runs before MERGE_HEAD is written, and only these variables tell.
            merged = [
                name.removeprefix("GITHEAD_") for name in self._variables if name.startswith("GITHEAD_")
            ]
        return list(dict.fromkeys([self.head, *merged]))

    def parents_of_head(self) -> list[str]:
        """Those that an amended commit gets."""
        return self.output("rev-parse", f"{self.head}^@").decode().split() or [EMPTY]

    def message_of_head(self) -> str:
        log = self.output("log", "-1", "--format=%B", "--no-show-signature", "--encoding=UTF-8", self.head)
        return log.decode(errors="replace")

    def _has_state(self, *names: str) -> bool:
        return any((self.folder / name).exists() for name in names)

    def is_reverting(self) -> bool:
        return self._has_state("REVERT_HEAD")

    def is_replaying(self) -> bool:
        """Whether a rebase or a cherry-pick is under way."""
        return self._has_state("rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD")

    def is_merging(self) -> bool:
        return self._has_state("MERGE_HEAD", "SQUASH_MSG")

    def is_squashing_into_head(self) -> bool:
        """Whether a rebase is at a `fixup` or a `squash`."""
        return self._has_state("rebase-merge/current-fixups")

    @property
    def _index_name(self) -> str:
        return os.path.basename(self._variables.get("GIT_INDEX_FILE", "index"))

    @property
    def is_committing(self) -> bool:
        """Whether a `git commit` started this process."""
        return "GIT_INDEX_FILE" in self._variables

    @property
    def has_temporary_index(self) -> bool:
        """As under `commit -a` and `commit PATH`."""
        return self._index_name != "index"

    @property
    def is_committing_named_paths(self) -> bool:
        """As under `commit PATH`."""
        return self._index_name.startswith("next-index-")

    @property
    def uses_editor(self) -> bool:
        """git sets this variable for its hooks when no editor will open."""
        return self._variables.get("GIT_EDITOR") != ":"

    def comment_prefix(self) -> str:
        prefix = self.setting("core.commentChar")
        return "#" if prefix in ("", "auto") else prefix

    @property
    def users_folder(self) -> Path:
        """Where the user typed the command. git runs hooks in the root."""
        if "GIT_PREFIX" in self._variables:
            return self.root / self._variables["GIT_PREFIX"]
        return Path.cwd()

    # The index and the working tree

    def untracked(self) -> list[str]:
        """The files that are neither tracked nor ignored."""
        return self._fields("ls-files", "-z", "--others", "--exclude-standard")

    def untracked_or_ignored(self) -> list[str]:
        """A folder stands for all that it holds."""
        return [path.rstrip("/") for path in self._fields("ls-files", "-z", "--others", "--directory")]

    def ignored_among(self, paths: Iterable[str]) -> frozenset[str]:
        if not (listed := _joined(paths)):
            return frozenset()
        done = self._run("check-ignore", "-z", "--stdin", stdin=listed, variables=_WITH_GLOBS)
        return frozenset(split_fields(done.stdout))

    def tracked_like(self, *patterns: str) -> list[str]:
        return split_fields(self.output("ls-files", "-z", "--", *patterns, variables=_WITH_GLOBS))

    def stage(self, paths: Iterable[str]) -> None:
        """Make the index match the working tree for `paths`, whatever the ignore rules say."""
        if listed := _joined(paths):
            self.output("update-index", "--add", "--remove", "-z", "--stdin", stdin=listed)

    def remove_from_index(self, paths: Iterable[str]) -> None:
        if listed := _joined(paths):
            self.output("update-index", "--force-remove", "-z", "--stdin", stdin=listed)

    def write_tree(self) -> str:
        """The index as a tree's id."""
        return self.output("write-tree").decode().strip()

    def listing_of_real_index(self) -> bytes:
        """Also while a temporary index is in use."""
        return self.output(
            "ls-files", "-z", "--stage", variables={"GIT_INDEX_FILE": str(self.folder / "index")}
        )

    def export(self, tree: str, paths: Iterable[str], target: Path) -> None:
        """Check those `paths` of `tree` out below `target`, leaving the index and the working tree alone."""
        own_index = {"GIT_INDEX_FILE": f"{target}.index"}
        self.output("read-tree", "--no-sparse-checkout", tree, variables=own_index)
        self.output(
            "checkout-index",
            f"--prefix={target}/",
            "-z",
            "--stdin",
            stdin=_joined(paths),
            variables=own_index,
        )


def _joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _stderr(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip()


def _words_in(path: Path) -> list[str]:
    return (read_if_present(path) or b"").decode().split()
