import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.explain import explain
from baselinekit.model.keys import Key
from baselinekit.pipeline.session import RunnerOptions, Session
from baselinekit.project import Project
from baselinekit.reports import explanations


@click.command("explain")
@options.key
@options.as_json
def command(key: str, as_json: bool) -> None:
    """Say what moved KEY, by running the commit that recorded it on this machine."""
    with Session(Project.find(), RunnerOptions(progress=console.progress)) as session:
        explanation = explain(session, Key(key))
    if as_json:
        console.print_json(explanations.as_json(explanation))
    else:
        console.print_lines(explanations.lines(explanation))
