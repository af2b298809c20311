"""The pre-push stage: audit the commits that are about to leave."""

from collections.abc import Sequence

from baselinekit import console
from baselinekit.commands.audit import audit
from baselinekit.hooks import frameworks
from baselinekit.project import Project


def run(args: Sequence[str]) -> int:
    project = Project.find()
    git = project.git
    # What a remote already has cannot be repaired, so only the commits that are new to them all count.
    excluded = ["--remotes"]
    if on_remote := git.object_id(frameworks.revision_on_remote() + "^{commit}"):
        excluded.append(on_remote)
    return console.report(audit(project, git.resolve(frameworks.pushed_revision()), excluded=excluded))
