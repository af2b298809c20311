import click

from baselinekit import console
from baselinekit.commands.message import block_entries, block_text
from baselinekit.project import Project
from baselinekit.reports import json_forms


@click.command("message")
@click.argument("rev", required=False)
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", help="A block, or JSON by key."
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(rev: str | None, form: str, as_json: bool) -> None:
    """Print the review block for the index, a commit, or a range A..B."""
    project = Project.find()
    if as_json or form == "json":
        console.print_json(json_forms.of_entries(block_entries(project, rev)))
    else:
        console.print_lines(block_text(project, rev).splitlines())
