import shlex
import sys
from pathlib import Path

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import BaselineError
from baselinekit.pipeline.record import Wish, record
from baselinekit.pipeline.session import Options, Session
from baselinekit.pipeline.survey import Scope
from baselinekit.project import Project
from baselinekit.setup import interpreter


@click.command("record")
@shared.choice_of_keys
@click.option("--all", "everything", is_flag=True, help="Measure every key, without the memo.")
@click.option("--reason", "-m", help="Why the values moved. Needed for changed and removed keys.")
@click.option("--force", is_flag=True, help="Also store keys that are within tolerance, as changed.")
@click.option("--staged", is_flag=True, help="Take what the hook measured, not the working tree.")
@click.option("--prune", is_flag=True, help="Drop from footprints what is no longer read.")
@click.option(
    "--from", "bundles", multiple=True, type=shared.FILE, help="Take the measurements from a bundle."
)
@shared.as_json
@shared.running
def command(
    patterns: tuple[str, ...],
    tags: tuple[str, ...],
    platforms: tuple[str, ...],
    everything: bool,
    reason: str | None,
    force: bool,
    staged: bool,
    prune: bool,
    bundles: tuple[Path, ...],
    as_json: bool,
    options: Options,
) -> int:
    """Measure, store and stage the keys that uncommitted changes touch or that have no baseline."""
    reason = (reason or "").strip() or None
    if force and not reason:
        raise BaselineError('--force stores keys as changed, which needs a reason. Add --reason "...".')
    if bundles and (staged or prune):
        raise BaselineError(
            "--from takes what a bundle measured, so --staged and --prune do not apply. Drop them."
        )
    project = Project.find()
    wish = Wish(Scope(None, patterns, tags, platforms), everything, reason, force, staged, prune, bundles)
    with project.locked(), Session(project, options) as session:
        outcome = record(session, wish)
    interpreter.remember(project)
    if not outcome.accepted:
        outcome.advice.append(f'If this is intended: baselinekit {shlex.join(sys.argv[1:])} --reason "..."')
    return output.finish(outcome, as_json=as_json)
