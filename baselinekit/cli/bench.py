from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.bench import BenchOptions, bench
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.model.choice import Choice
from baselinekit.project import Project
from baselinekit.reports import files, terminal, timings


@click.command("bench")
@options.choice
@click.option("--against", metavar="REV", help="Time REV too, in turns, and fail if a key is slower.")
@click.option(
    "--seconds", type=options.Number(0, 3600), default=2.0, show_default=True, help="Time for each key."
)
@click.option(
    "--rounds", type=click.IntRange(6, 200), default=16, show_default=True, help="Turns, with --against."
)
@click.option(
    "--threshold",
    type=options.Number(0),
    default=0.05,
    show_default=True,
    help="The least change that counts.",
)
@click.option("--markdown", type=options.FILE, help="Write the table for a pull request.")
@options.as_json
@options.runner
def command(
    choice: Choice,
    against: str | None,
    seconds: float,
    rounds: int,
    threshold: float,
    markdown: Path | None,
    as_json: bool,
    runner: RunnerOptions,
) -> int:
    """Check each key's outputs, then time it."""
    if against and runner.uses_ray:
        raise click.UsageError("--against needs both revisions on one machine. Drop --runner ray.")
    with Session(Project.find(), runner) as session:
        speeds, untimed = bench(
            session,
            choice,
            BenchOptions(against=against, seconds=seconds, rounds=rounds, threshold=threshold),
        )
    if speeds:
        files.write_markdown(timings.as_markdown(speeds), markdown)
    if as_json:
        console.print_json(timings.as_json(speeds, untimed))
    else:
        console.print_lines([*timings.lines(speeds), *terminal.report(untimed)])
    console.print_errors(terminal.problems_and_advice(untimed))
    return 1 if untimed.failed or any(speed.is_slower for speed in speeds) else 0
