from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.compare.comparing import CompareOptions, compare
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.project import Project
from baselinekit.reports import json_forms, terminal
from baselinekit.reports.files import ReportFiles


@click.command("compare")
@click.argument("revisions", metavar="[REV]", default="HEAD")
@click.option(
    "--tests", metavar="PATH", multiple=True, help="Only these tests: a file, a folder or FILE::NAME."
)
@click.option(
    "-k", "expression", metavar="EXPRESSION", default="", help="Only the tests that match, as in pytest."
)
@click.option(
    "--seconds",
    type=options.Number(0, 86_400),
    default=60.0,
    help="How long to vary calls for. 60 by default.",
)
@click.option("--no-vary", is_flag=True, help="Only run the tests as they are.")
@click.option("--seed", type=click.IntRange(0, 1 << 30), default=0, help="For other variations.")
@click.option(
    "--keep",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the witnesses as tests.",
)
@click.option(
    "--jobs", "-j", type=click.IntRange(0), help="Processes at a time. One for each core by default."
)
@options.reports
@options.as_json
def command(
    revisions: str,
    tests: tuple[str, ...],
    expression: str,
    seconds: float,
    no_vary: bool,
    seed: int,
    keep: Path | None,
    jobs: int | None,
    reports: ReportFiles,
    as_json: bool,
) -> int:
    """Say whether the working tree computes the same as REV (HEAD), or B as A in A..B. It needs no set-up."""
    chosen = CompareOptions(
        revisions=revisions,
        tests=tests,
        expression=expression,
        seconds=0 if no_vary else seconds,
        seed=seed,
        keep=keep,
        reports=reports,
    )
    with Session(Project.find(create=True), RunnerOptions(jobs=jobs, progress=console.progress)) as session:
        compared = compare(session, chosen)
    if as_json:
        console.print_json({**json_forms.of_comparison(compared.outcome), "commit": compared.commit or None})
    else:
        console.print_lines(terminal.report(compared.outcome))
    console.print_errors(terminal.problems_and_advice(compared.outcome))
    return compared.status
