import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.engine.session import RunnerOptions
from baselinekit.hooks import pre_commit
from baselinekit.model.results import Outcome


@click.command("check")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path())
@options.as_json
@options.runner
def command(files: tuple[str, ...], as_json: bool, runner: RunnerOptions) -> int:
    """Measure what the staged change touches, and what the FILEs touch."""
    change = pre_commit.staged_change(files)
    if change.touches_nothing:
        outcome = Outcome(headline="No key is touched.", unguarded=pre_commit.let_through(change))
    else:
        outcome = pre_commit.measure(change, runner)
    return console.report(outcome, as_json=as_json)
