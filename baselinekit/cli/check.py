import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.hooks.pre_commit import check_if_touched
from baselinekit.model.results import Outcome
from baselinekit.pipeline.session import RunnerOptions


@click.command("check")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path())
@options.as_json
@options.runner
def command(files: tuple[str, ...], as_json: bool, runner: RunnerOptions) -> int:
    """Measure what the staged change touches, and what the FILEs touch."""
    outcome = check_if_touched(files, runner)
    if not isinstance(outcome, Outcome):
        outcome = Outcome(headline="No key is touched.", unguarded=outcome)
    return console.report(outcome, as_json=as_json)
