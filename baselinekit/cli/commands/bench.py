from pathlib import Path

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.pipeline.bench import bench
from baselinekit.pipeline.session import Options, Session
from baselinekit.pipeline.survey import Scope
from baselinekit.project import Project
from baselinekit.reports import machine, terminal, text, timings
from baselinekit.reports import markdown as markdown_report


@click.command("bench")
@shared.choice_of_keys
@click.option("--against", metavar="REV", help="Time REV too, in turns, and fail if a key is slower.")
@click.option(
    "--seconds", type=shared.Number(0, 3600), default=2.0, show_default=True, help="Time for each key."
)
@click.option(
    "--rounds", type=click.IntRange(6, 200), default=16, show_default=True, help="Turns, with --against."
)
@click.option(
    "--threshold",
    type=shared.Number(0),
    default=0.05,
    show_default=True,
    help="The least change that counts.",
)
@click.option("--markdown", type=shared.FILE, help="Write the table for a pull request.")
@shared.as_json
@shared.running
def command(
    patterns: tuple[str, ...],
    tags: tuple[str, ...],
    platforms: tuple[str, ...],
    against: str | None,
    seconds: float,
    rounds: int,
    threshold: float,
    markdown: Path | None,
    as_json: bool,
    options: Options,
) -> int:
    """Check each key's outputs, then time it."""
    if against and options.runner == "ray":
        raise click.UsageError("--against needs both revisions on one machine. Drop --runner ray.")
    project = Project.find()
    other = project.git.resolve(against) if against else None
    with Session(project, options) as session:
        scope = Scope(None, patterns, tags, platforms)
        speeds, outcome = bench(session, scope, other, seconds=seconds, rounds=rounds, threshold=threshold)
    rows = timings.table(speeds)
    if speeds:
        shared.write_markdown(
            "\n".join(["### Timings", "", *markdown_report.table(rows[0], rows[1:])]), markdown
        )
    if as_json:
        untimed = list(map(machine.result_json, outcome.results))
        output.say_json(
            {"results": list(map(timings.row, speeds)), "untimed": untimed, "problems": outcome.problems}
        )
    else:
        output.say([*(text.table(rows) if speeds else []), *terminal.report(outcome)])
    output.complain(terminal.complaints(outcome))
    return int(outcome.failed or any(speed.ratio and speed.ratio.verdict == "slower" for speed in speeds))
