"""The commit-msg stage: keep the block true after the editor, and out of a message that is otherwise empty."""

from collections.abc import Sequence

from baselinekit.hooks import frameworks
from baselinekit.project import Project
from baselinekit.review.drafts import update_block


def run(args: Sequence[str]) -> int:
    project = Project.find()
    message_file = frameworks.message_file(project.git, args)
    update_block(project, message_file, amending=project.state.amending.exists(), fill_if_empty=False)
    return 0
