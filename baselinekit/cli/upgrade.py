from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.upgrade import upgrade
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.project import Project


@click.command("upgrade")
@click.option(
    "--from", "bundles", multiple=True, type=options.FILE, help="Take the measurements from a bundle."
)
@options.as_json
@options.runner
def command(bundles: tuple[Path, ...], as_json: bool, runner: RunnerOptions) -> int:
    """Bring the store and the hooks up to this version, and stage them. Safe to repeat."""
    with Session(Project.find(), runner) as session:
        return console.report(upgrade(session, bundles), as_json=as_json)
