from pathlib import Path

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.git import WORKTREE
from baselinekit.project import Project
from baselinekit.review.difference import difference


@click.command("diff")
@click.argument("a", default="HEAD")
@click.argument("b", required=False)
@click.option(
    "--key",
    "patterns",
    metavar="GLOB",
    multiple=True,
    help="Only these keys.",
    shell_complete=shared.complete_keys,
)
@shared.reports
@shared.as_json
def command(
    a: str,
    b: str | None,
    patterns: tuple[str, ...],
    markdown: Path | None,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
) -> int:
    """Compare the baselines of revision A with those of B, or of the working tree. Measures nothing."""
    project = Project.find()
    git = project.git
    first, last = git.span(a) if ".." in a and not b else (git.resolve(a), git.resolve(b) if b else WORKTREE)
    outcome = difference(project, first, last, patterns)
    shared.write_reports(outcome, markdown, junit, html)
    return output.finish(outcome, as_json=as_json, detailed=True)
