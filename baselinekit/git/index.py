"""The index, the working tree and the commit that is being made, through git's own commands.

Every hook loads this. GitPython would take longer to import than an idle hook runs, and its index reader
ignores `GIT_INDEX_FILE` and fails on index v4.
"""

import codecs
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.git.cat_file import CatFile
from baselinekit.git.trees import EMPTY, LINK_MODE, SUBMODULE_MODE, VARIABLES, Trees, split_fields

_WITH_GLOBS = {"GIT_LITERAL_PATHSPECS": "0"}
_SMALL_BYTES = 100_000


def _is_fixed(name: str) -> bool:
    """Whether it begins with a whole id, and so always names the same."""
    id_part = name.partition(":")[0]
    return len(id_part) in (40, 64) and not id_part.strip("0123456789abcdef")


class Git(Trees):
    def __init__(self, start: Path, variables: Mapping[str, str] = os.environ) -> None:
        self.root = start
        # A hook asks for the same several times, and each call of git takes milliseconds.
        self._small_blobs: dict[str, bytes] = {}
        self._listings: dict[tuple[str, tuple[str, ...]], dict[str, str]] = {}
        self._variables = {**variables, **VARIABLES}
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
        self._cat_file: CatFile | None = None
        self._version_of_index: object = None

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
        version = self._look_at_index()
        if not self._cat_file or version != self._version_of_index:
            self._cat_file, self._version_of_index = CatFile(self.root, self._variables), version
        found = []
        for name in names:
            found.append(data := self._small_blobs.get(name) or self._cat_file.read(name))
            if data and len(data) < _SMALL_BYTES and _is_fixed(name):
                self._small_blobs[name] = data
        return found

    def _look_at_index(self) -> object:
        with suppress(OSError):
            stats = os.stat(self.root / self._variables.get("GIT_INDEX_FILE", self.folder / "index"))
            return stats.st_ino, stats.st_size, stats.st_ctime_ns
        return None

    def entries(self, tree: str, *folders: str) -> dict[str, str]:
        if not _is_fixed(tree):
            return super().entries(tree, *folders)
        if (tree, folders) not in self._listings:
            self._listings[tree, folders] = super().entries(tree, *folders)
        return dict(self._listings[tree, folders])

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

    def message_of(self, commit: str) -> str:
        log = self.output("log", "-1", "--format=%B", "--no-show-signature", "--encoding=UTF-8", commit)
        return log.decode(errors="replace")

    def _has_state(self, *names: str) -> bool:
        return any((self.folder / name).exists() for name in names)

    def _has_head(self, name: str) -> bool:
        """The reftable backend keeps it in no file of its own."""
        return self._has_state(name) or (self._has_state("reftable") and bool(self.object_id(name)))

    def is_reverting(self) -> bool:
        return self._has_head("REVERT_HEAD")

    def is_replaying(self) -> bool:
        """Whether a rebase or a cherry-pick is under way."""
        return self._has_state("rebase-merge", "rebase-apply") or self._has_head("CHERRY_PICK_HEAD")

    def replayed_commits(self) -> list[str]:
        """The originals of what a rebase or a cherry-pick is about to commit."""
        done = (read_if_present(self.folder / "rebase-merge/done") or b"").decode(errors="replace")
        last_step = re.findall(r"(?m)^\w+ (?:-[cC] )?([0-9a-f]{7,64})\b", done)[-1:]
        return list(dict.fromkeys(filter(None, map(self.object_id, ["CHERRY_PICK_HEAD", *last_step]))))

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
        """May be `auto`."""
        pattern = r"^core\.comment(char|string)$"
        settings = [
            row.split("\n", 1)
            for row in split_fields(self._run("config", "-z", "--get-regexp", pattern).stdout)
        ]
        if any(name == "core.commentstring" for name, *_ in settings) and self._version() < (2, 45):
            settings = [row for row in settings if row[0] == "core.commentchar"]
        return settings[-1][-1] if settings else "#"  # The two are one setting, of which the last wins.

    def _version(self) -> tuple[int, ...]:
        return tuple(map(int, self.output("version").split()[2].split(b".")[:2]))

    def message_encoding(self) -> str:
        name = self.setting("i18n.commitEncoding") or "utf-8"
        try:
            return codecs.lookup(name).name
        except LookupError:
            return "ascii"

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

    def ignored_among(self, paths: Iterable[str], *, even_if_tracked: bool = False) -> frozenset[str]:
        if not (listed := _joined(paths)):
            return frozenset()
        options = ["--no-index"] if even_if_tracked else []
        done = self._run("check-ignore", *options, "-z", "--stdin", stdin=listed, variables=_WITH_GLOBS)
        return frozenset(split_fields(done.stdout))

    def hidden_edits(self) -> list[str]:
        """The paths that differ from the index, or are absent, behind assume-unchanged or skip-worktree."""
        edited, to_hash = [], {}
        for row in self._fields("ls-files", "-z", "-v", "--stage"):
            if row[0] != "S" and not row[0].islower():
                continue
            columns, path = row.split("\t", 1)
            _, mode, blob, _ = columns.split()
            if mode in (LINK_MODE, SUBMODULE_MODE) or "\n" in path or not (self.root / path).is_file():
                edited.append(path)
            else:
                to_hash[path] = blob
        if to_hash:
            listed = os.fsencode("".join(f"./{path}\n" for path in to_hash))
            on_disk = self.output("hash-object", "--stdin-paths", stdin=listed).decode().split()
            edited += [path for path, blob in zip(to_hash, on_disk, strict=True) if blob != to_hash[path]]
        return edited

    @cached_property
    def outside_sparse_checkout(self) -> list[str]:
        """The tracked paths that a sparse checkout leaves out of the working tree."""
        if not (self.folder / "info/sparse-checkout").exists():
            return []
        skipped = (row[2:] for row in self._fields("ls-files", "-z", "-t") if row[0] == "S")
        return [path for path in skipped if not os.path.lexists(self.root / path)]

    def other_worktrees(self) -> tuple[Path, ...]:
        common = self.common_folder.resolve()
        pointers = [common / "worktrees" / name / "gitdir" for name in _names_in(common / "worktrees")]
        dot_gits = [file.parent / os.fsdecode(read_if_present(file) or b"").strip() for file in pointers]
        roots = {each.parent.resolve() for each in (common, *dot_gits) if each.name == ".git"}
        return tuple(sorted(roots - {self.root}))

    def submodule(self, path: str) -> "Git | None":
        """None if it is not checked out."""
        if not (self.root / path / ".git").exists():
            return None
        # A hook's variables would lead git back to this repository.
        ours = self.output("rev-parse", "--local-env-vars").decode().split()
        return Git(self.root / path, {name: os.environ[name] for name in os.environ.keys() - ours})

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
        index = Path(f"{target}.baselinekit-index")
        own_index = {"GIT_INDEX_FILE": str(index)}
        self.output("read-tree", "--no-sparse-checkout", tree, variables=own_index)
        self.output(
            "checkout-index",
            f"--prefix={target}/",
            "-z",
            "--stdin",
            stdin=_joined(paths),
            variables=own_index,
        )
        index.unlink()


def _joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _stderr(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip()


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _words_in(path: Path) -> list[str]:
    return (read_if_present(path) or b"").decode().split()
