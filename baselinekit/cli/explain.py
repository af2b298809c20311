import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.explain import explain
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.project import Project
from baselinekit.reports import explanations


@click.command("explain")
@options.globs
@options.as_json
def command(patterns: tuple[str, ...], as_json: bool) -> None:
    """Say what moved these keys, or those that fail, and on which line it begins."""
    with Session(Project.find(), RunnerOptions(progress=console.progress)) as session:
        findings = explain(session, patterns)
    if as_json:
        console.print_json(explanations.as_json(findings))
    else:
        console.print_lines(explanations.lines(findings))
