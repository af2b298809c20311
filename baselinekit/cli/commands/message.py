import click

from baselinekit.cli import output
from baselinekit.git import INDEX
from baselinekit.project import Project
from baselinekit.reports import machine
from baselinekit.review import block, entries
from baselinekit.selection.touched import touched


@click.command("message")
@click.argument("rev", required=False)
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", help="A block, or JSON by key."
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(rev: str | None, form: str, as_json: bool) -> None:
    """Print the review block for the index, a commit, or a range A..B."""
    project = Project.find()
    git = project.git
    if rev is None:
        staged = git.changes(git.head, INDEX)
        found = entries.of_index(project, staged, touched(project, git.head, INDEX, staged))
    elif ".." in rev:
        found = entries.of_range(project, *git.span(rev))
    else:
        found = entries.of_commit(project, git.commit(rev))
    if as_json or form == "json":
        output.say_json(machine.entries_json(found))
    else:
        output.say(block.render(found).splitlines())
