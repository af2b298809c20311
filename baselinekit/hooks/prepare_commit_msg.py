"""The prepare-commit-msg stage: put the review block into the message."""

import sys
from collections.abc import Sequence

from baselinekit.hooks import frameworks
from baselinekit.project import Project
from baselinekit.review.drafts import update_block


def run(args: Sequence[str]) -> int:
    """This stage also runs under --no-verify, rebase and revert, so it must never stop a commit."""
    try:
        project = Project.find()
        _prepare(project, args)
        if frameworks.is_in_use():
            from baselinekit.commands.init import shortcuts

            shortcuts.look_at_config(project, may_need_clones=True)
    except Exception as error:
        print(f"warning: baselinekit could not write the review block: {error}", file=sys.stderr)
    return 0


def _prepare(project: Project, args: Sequence[str]) -> None:
    state = project.state
    state.folder.mkdir(exist_ok=True)
    state.amending.unlink(missing_ok=True)
    state.finished_message.unlink(missing_ok=True)
    source, commit = frameworks.message_source(args)
    amending = (source, commit) == ("commit", "HEAD") or project.git.is_squashing_into_head()
    if amending:
        state.amending.touch()
    message_file = frameworks.message_file(project.git, args)
    # git aborts if a template is left as it was, which a block in it would prevent.
    if update_block(project, message_file, amending=amending, fill_if_empty=source != "template"):
        state.finished_message.write_bytes(message_file.read_bytes())
