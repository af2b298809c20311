import click

from baselinekit.cli import output
from baselinekit.project import Project
from baselinekit.setup.initialise import initialise


@click.command("init")
@click.option("--install/--no-install", default=True, help="Whether to install the hooks in this clone.")
def command(install: bool) -> None:
    """Write the config, baselines/ and the hooks, and stage them. Safe to repeat."""
    project = Project.find(create=True)
    with project.locked():
        output.say(initialise(project, install=install))
