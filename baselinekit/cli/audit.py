import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.audit import audit_range
from baselinekit.project import Project


@click.command("audit")
@click.argument("revisions", metavar="RANGE", default="HEAD")
@options.as_json
def command(revisions: str, as_json: bool) -> int:
    """Check that commit messages report each change to a baseline. Runs nothing.

    RANGE is A..B, or one revision for all the history up to it.
    """
    return console.report(audit_range(Project.find(), revisions), as_json=as_json)
