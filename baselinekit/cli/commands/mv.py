import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.pipeline.upkeep import move
from baselinekit.project import Project


@click.command("mv")
@click.argument("old")
@click.argument("new")
@shared.as_json
def command(old: str, new: str, as_json: bool) -> None:
    """Rename a fixture's baselines on every platform, keeping their history."""
    project = Project.find()
    with project.locked():
        moves = move(project, old, new)
    if as_json:
        output.say_json({"moved": moves})
    else:
        output.say(
            [
                *(f"{key} -> {target}" for key, target in moves.items()),
                f"Call the fixture {new} in its file too, then commit.",
            ]
        )
