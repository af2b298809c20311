import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.diff import diff
from baselinekit.project import Project
from baselinekit.reports.files import ReportFiles


@click.command("diff")
@click.argument("a", default="HEAD")
@click.argument("b", required=False)
@click.option(
    "--key",
    "patterns",
    metavar="GLOB",
    multiple=True,
    help="Only these keys.",
    shell_complete=options.complete_keys,
)
@options.reports
@options.as_json
def command(a: str, b: str | None, patterns: tuple[str, ...], reports: ReportFiles, as_json: bool) -> int:
    """Compare the baselines of revision A with those of B, or of the working tree. Measures nothing."""
    return console.report(diff(Project.find(), a, b, patterns, reports), as_json=as_json, detailed=True)
