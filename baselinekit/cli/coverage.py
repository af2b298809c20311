from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.coverage import measure_coverage
from baselinekit.pipeline.session import RunnerOptions, Session
from baselinekit.project import Project
from baselinekit.reports import coverage


@click.command("coverage")
@click.option("--since", metavar="REV", help="Only the lines that have changed since REV.")
@click.option("--lcov", type=options.FILE, help="Write LCOV, for editors and coverage services.")
@options.as_json
@options.runner
def command(since: str | None, lcov: Path | None, as_json: bool, runner: RunnerOptions) -> int:
    """Say which lines no key runs."""
    with Session(Project.find(), runner) as session:
        found = measure_coverage(session, since=since, lcov=lcov and lcov.absolute())
    if as_json:
        console.print_json(coverage.as_json(found))
    else:
        console.print_lines(coverage.lines(found))
    return 0
