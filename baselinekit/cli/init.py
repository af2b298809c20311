import click

from baselinekit import console
from baselinekit.commands.init.initialise import initialise
from baselinekit.project import Project


@click.command("init")
@click.option("--install/--no-install", default=True, help="Whether to install the hooks in this clone.")
def command(install: bool) -> None:
    """Write the config, baselines/ and the hooks, and stage them. Safe to repeat."""
    console.print_lines(initialise(Project.find(create=True), install=install))
