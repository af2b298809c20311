"""Putting the block into the message of the commit that is being made."""

from pathlib import Path

from baselinekit.files import write_atomically
from baselinekit.git.trees import INDEX
from baselinekit.model.choice import Touched
from baselinekit.project import Project
from baselinekit.review import BLOCK_START, ready
from baselinekit.selection.touched import touched_between


def update_block(project: Project, message_file: Path, *, amending: bool, fill_if_empty: bool) -> bool:
    """Returns False if the message is still empty, so that it must be looked at again after the editor.

    `fill_if_empty` puts the block even into an empty message, if an editor is about to show that.
    """
    git = project.git
    data = message_file.read_bytes()
    staged = git.changes(git.head, INDEX)
    is_plain = (
        not amending and BLOCK_START.encode() not in data and not project.state.bundled_results.exists()
    )
    rendered = ready.take(project, staged) if is_plain else None
    touched = touched_between(project, git.head, INDEX, staged) if rendered is None else Touched()
    if is_plain and touched.is_empty and not rendered:
        return True

    # Most commits touch nothing, and need none of these.
    from baselinekit.review import block
    from baselinekit.review.messages import Message

    encoding = git.message_encoding()
    text = data.decode(encoding, "surrogateescape")
    # Without an editor, git keeps the lines that look like comments.
    message = Message(text, git.comment_prefix() if git.uses_editor else None)
    # A block must not keep an empty message from aborting the commit.
    if not message.subject and not (fill_if_empty and git.uses_editor):
        rendered = ""
    elif rendered is None:
        from baselinekit.review import entries
        from baselinekit.store.view import Store

        rendered = block.render(
            entries.of_next_commit(
                project,
                staged,
                touched,
                message=message.above_scissors,
                subject=message.subject,
                amending=amending,
            ),
            project.worktree.config.list_unchanged,
            Store(project, INDEX).file_of,
        )
    if rendered or BLOCK_START in message.above_scissors:
        updated = message.with_block(block.in_encoding(rendered, encoding))
        write_atomically(message_file.resolve(), updated.encode(encoding, "surrogateescape"), durable=False)
    return bool(message.subject)
