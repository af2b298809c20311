import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.status import status
from baselinekit.engine.session import Session
from baselinekit.project import Project
from baselinekit.reports import accounts, listings


@click.command("status")
@options.as_json
def command(as_json: bool) -> None:
    """Show which keys uncommitted changes touch, and by which file. Runs nothing."""
    with Session(Project.find()) as session:
        current = status(session)
    if as_json:
        console.print_json({**listings.status_as_json(current), "tests": accounts.as_json(current.tests)})
    else:
        console.print_lines(listings.status_lines(current))
        if current.tests:
            console.print_lines(accounts.by_reason(current.tests))
