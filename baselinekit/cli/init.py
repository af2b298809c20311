import click

from baselinekit import console
from baselinekit.commands.init.initialise import initialise
from baselinekit.project import Project


@click.command("init")
@click.option("--install/--no-install", default=True, help="Whether to install the hooks in this clone.")
@click.option(
    "--tests", "tests", metavar="PATH...", multiple=True, help="Guard these pytest files or folders."
)
@click.argument("more_tests", metavar="", nargs=-1)
def command(install: bool, tests: tuple[str, ...], more_tests: tuple[str, ...]) -> None:
    """Write the config, baselines/ and the hooks, and stage them. Safe to repeat."""
    if more_tests and not tests:
        raise click.UsageError(f"to guard {more_tests[0]}, put --tests before it.")
    console.print_lines(initialise(Project.find(create=True), install=install, tests=(*tests, *more_tests)))
