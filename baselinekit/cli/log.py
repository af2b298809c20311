import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.log import log
from baselinekit.project import Project
from baselinekit.reports import logs


@click.command("log")
@options.globs
@click.option("--since", metavar="REV", help="Only the commits after REV, and the total drift over them.")
@options.as_json
def command(patterns: tuple[str, ...], since: str | None, as_json: bool) -> None:
    """Show when and why baselines moved, newest first."""
    project = Project.find()
    events, total_drift = log(project, patterns, since)
    if as_json:
        console.print_json(logs.as_json(events, total_drift))
    else:
        console.print_lines(logs.lines(events, total_drift, since))
    if project.git.shallow_commits:
        console.print_errors(
            ["warning: this clone is shallow, so its oldest refs look new. Run `git fetch --unshallow`."]
        )
