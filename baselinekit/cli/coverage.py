from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.coverage import measure_coverage
from baselinekit.commands.mutate import MutateOptions
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.project import Project
from baselinekit.reports import coverage


@click.command("coverage")
@click.option("--since", metavar="REV", help="Only the lines that have changed since REV.")
@click.option("--lcov", type=options.FILE, help="Write LCOV, for editors and coverage services.")
@click.option(
    "--mutate",
    metavar="N",
    type=click.IntRange(1),
    help="Try N one-token edits, and show those that no baseline catches.",
)
@click.option("--seed", type=int, help="Choose other edits for --mutate.")
@options.as_json
@options.runner
def command(
    since: str | None,
    lcov: Path | None,
    mutate: int | None,
    seed: int | None,
    as_json: bool,
    runner: RunnerOptions,
) -> int:
    """Say which lines no key runs, and which edits no baseline would catch."""
    if seed is not None and not mutate:
        raise BaselineError("--seed chooses the edits of --mutate. Add --mutate N, or drop it.")
    if mutate and runner.uses_ray:
        raise BaselineError("--mutate runs on this machine alone. Drop --runner ray.")
    edits = MutateOptions(count=mutate, seed=seed or 0) if mutate else None
    with Session(Project.find(), runner) as session:
        found = measure_coverage(session, since=since, lcov=lcov and lcov.absolute(), edits=edits)
    if as_json:
        console.print_json(coverage.as_json(found))
    else:
        console.print_lines(coverage.lines(found))
    return 0
