from dataclasses import asdict

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.list import list_keys
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.model.choice import Choice
from baselinekit.project import Project
from baselinekit.reports import accounts, listings


@click.command("list")
@options.choice
@options.as_json
def command(choice: Choice, as_json: bool) -> int:
    """List the keys and their baselines."""
    with Session(Project.find(), RunnerOptions(progress=console.progress)) as session:
        listing = list_keys(session, choice)
    if as_json:
        console.print_json({**asdict(listing), "tests": accounts.as_json(listing.tests)})
    else:
        console.print_lines(listings.key_lines(listing))
        if listing.tests:
            listed = {row.key for row in listing.results}
            console.print_lines(accounts.one_by_one(listing.tests, choice.patterns, listed))
    console.print_errors(f"error: {problem}" for problem in listing.problems)
    return 1 if listing.problems else 0
