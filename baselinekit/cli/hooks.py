"""What git's hooks run. Whatever a commit that touches no key does not need is imported late."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from baselinekit.errors import BaselineError, suggestion
from baselinekit.git import INDEX
from baselinekit.project import Project
from baselinekit.selection.touched import touched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from baselinekit.pipeline.session import Options
    from baselinekit.results import Outcome


def run(stage: str = "", *args: str) -> int:
    stages = {"check": _check, "prepare-commit-msg": _prepare, "commit-msg": _finalise, "pre-push": _push}
    if stage not in stages:
        raise BaselineError(f"there is no hook {stage!r}. {suggestion(stage, stages)}")
    return stages[stage](args)


def checked(files: Sequence[str], options: "Options | None" = None) -> "Outcome | None":
    """None if nothing is touched."""
    project = Project.find()
    git = project.git
    staged = git.changes(git.head, INDEX)
    # The framework names the staged files too, and for those the diff knows better.
    named = {os.path.relpath(Path(file).parent.resolve() / Path(file).name, git.root) for file in files}
    named -= {change.path for change in staged}
    touch = touched(project, git.head, INDEX, staged, named)
    if not touch and not any(change.old and change.path.startswith(project.objects) for change in staged):
        return None

    from baselinekit.cli.output import progress
    from baselinekit.pipeline.check import check
    from baselinekit.pipeline.session import Options, Session

    with Session(project, options or Options(progress=progress)) as session:
        return check(session, staged, touch, of_worktree=bool(named))


def _check(files: Sequence[str]) -> int:
    if (outcome := checked(files)) is None:
        return 0
    from baselinekit.cli.output import finish

    return finish(outcome)


def _prepare(args: Sequence[str]) -> int:
    """This stage also runs under --no-verify, rebase and revert, so it must never stop a commit."""
    source = [*args[1:3]] or [
        os.environ.get(f"PRE_COMMIT_COMMIT_{name}", "") for name in ("MSG_SOURCE", "OBJECT_NAME")
    ]
    try:
        project = Project.find()
        project.state.mkdir(exist_ok=True)
        # Notes for commit-msg: git does not tell it of an amend, and the launcher skips it for a settled message.
        marker, settled = project.state / "amending", project.state / "settled"
        for note in (marker, settled):
            note.unlink(missing_ok=True)
        if source == ["commit", "HEAD"] or project.git.is_doing("rebase-merge/current-fixups"):
            marker.touch()
        if _write_block(
            project, path := _message_file(project, args), may_be_edited=source[:1] != ["template"]
        ):
            settled.write_bytes(path.read_bytes())
    except Exception as error:
        print(f"warning: baselinekit could not write the review block: {error}", file=sys.stderr)
    return 0


def _finalise(args: Sequence[str]) -> int:
    project = Project.find()
    _write_block(project, _message_file(project, args), may_be_edited=False)
    return 0


def _message_file(project: Project, args: Sequence[str]) -> Path:
    # A top-level `files:` in the framework's config hides the name.
    usual = [project.git.folder / name for name in ("COMMIT_EDITMSG", "MERGE_MSG")]
    return (
        Path(args[0])
        if args
        else max(usual, key=lambda file: file.stat().st_mtime_ns if file.exists() else 0)
    )


def _write_block(project: Project, path: Path, *, may_be_edited: bool) -> bool:
    """Returns whether the message can be committed as it now stands."""
    git, amending = project.git, (project.state / "amending").exists()
    text = path.read_bytes().decode(errors="surrogateescape")
    staged = git.changes(git.head, INDEX)
    touch = touched(project, git.head, INDEX, staged)
    if not (touch or amending or "[baselinekit:v1]" in text or (project.state / "imported").exists()):
        return True

    from baselinekit.files import write_atomically
    from baselinekit.review import block, entries
    from baselinekit.review.messages import Message

    # git sets this when no editor will open, and then it keeps lines that look like comments.
    has_editor = os.environ.get("GIT_EDITOR") != ":"
    message = Message(
        text, (git.setting("core.commentChar") or "#").replace("auto", "#") if has_editor else None
    )
    # A block must not keep an empty message from aborting the commit.
    wanted = message.subject or (may_be_edited and has_editor)
    found = (
        entries.of_index(project, staged, touch, message.own, message.subject, amending=amending)
        if wanted
        else []
    )
    if found or block.OPEN in message.own:
        write_atomically(
            path, message.with_block(block.render(found)).encode(errors="surrogateescape"), durable=False
        )
    return bool(message.subject)


def _push(_: Sequence[str]) -> int:
    from baselinekit.cli.output import finish
    from baselinekit.review.audit import audit

    project = Project.find()
    git = project.git
    last = os.environ.get("PRE_COMMIT_TO_REF") or os.environ.get("PRE_COMMIT_LOCAL_BRANCH") or "HEAD"
    first = git.object_id(os.environ.get("PRE_COMMIT_FROM_REF", "") + "^{commit}")
    # What a remote already has cannot be repaired, so only the commits that are new to them all count.
    return finish(audit(project, git.resolve(last), ["--remotes", *([first] if first else [])]))
