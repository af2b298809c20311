"""What pre-commit and prek do between git and our hooks."""

import os
from collections.abc import Sequence
from pathlib import Path

from baselinekit.git.index import Git


def is_in_use() -> bool:
    return "PRE_COMMIT" in os.environ


def has_stashed_edits() -> bool:
    """Each hides unstaged edits in a patch that is named for its process, which is our parent."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    pre_commit = Path(os.environ.get("PRE_COMMIT_HOME") or caches / "pre-commit")
    prek = Path(os.environ.get("PREK_HOME") or caches / "prek")
    return any(pre_commit.glob(f"patch*-{os.getppid()}")) or any(prek.glob(f"patches/*-{os.getppid()}.patch"))


def message_file(git: Git, args: Sequence[str]) -> Path:
    if args:
        return Path(args[0])
    # A top-level `files:` in the framework's config hides the name.
    candidates = [git.folder / "COMMIT_EDITMSG", git.folder / "MERGE_MSG"]
    return max(candidates, key=lambda file: file.stat().st_mtime_ns if file.exists() else 0)


def message_source(args: Sequence[str]) -> tuple[str, str]:
    """git's second and third argument to prepare-commit-msg: where the message is from, and which commit's."""
    if len(args) > 1:
        return args[1], args[2] if len(args) > 2 else ""
    return os.environ.get("PRE_COMMIT_COMMIT_MSG_SOURCE", ""), os.environ.get(
        "PRE_COMMIT_COMMIT_OBJECT_NAME", ""
    )


def pushed_revision() -> str:
    return os.environ.get("PRE_COMMIT_TO_REF") or os.environ.get("PRE_COMMIT_LOCAL_BRANCH") or "HEAD"


def revision_on_remote() -> str:
    """Empty if the remote lacks the branch."""
    return os.environ.get("PRE_COMMIT_FROM_REF", "")
