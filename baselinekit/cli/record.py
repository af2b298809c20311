import shlex
import sys
from dataclasses import replace
from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.record import record, record_from_bundles
from baselinekit.errors import BaselineError
from baselinekit.model.choice import Choice
from baselinekit.pipeline.problems import advice_to_record
from baselinekit.pipeline.propose import RecordOptions
from baselinekit.pipeline.session import RunnerOptions, Session
from baselinekit.project import Project


@click.command("record")
@options.choice
@click.option("--all", "all_keys", is_flag=True, help="Measure every key, without the memo.")
@click.option("--reason", "-m", help="Why the values moved. Needed for changed and removed keys.")
@click.option("--force", is_flag=True, help="Also store keys that are within tolerance, as changed.")
@click.option("--staged", is_flag=True, help="Take what the hook measured, not the working tree.")
@click.option("--prune", is_flag=True, help="Drop from footprints what is no longer read.")
@click.option(
    "--from", "bundles", multiple=True, type=options.FILE, help="Take the measurements from a bundle."
)
@options.as_json
@options.runner
def command(
    choice: Choice,
    all_keys: bool,
    reason: str | None,
    force: bool,
    staged: bool,
    prune: bool,
    bundles: tuple[Path, ...],
    as_json: bool,
    runner: RunnerOptions,
) -> int:
    """Measure, store and stage the keys that uncommitted changes touch or that have no baseline."""
    how = RecordOptions(reason=(reason or "").strip() or None, force=force, prune=prune)
    if force and not how.reason:
        raise BaselineError('--force stores keys as changed, which needs a reason. Add --reason "...".')
    if bundles and (staged or prune):
        raise BaselineError(
            "--from takes what a bundle measured, so --staged and --prune do not apply. Drop them."
        )
    has_explicit_choice = all_keys or prune or choice != Choice()
    with Session(Project.find(), runner) as session:
        if bundles:
            outcome = record_from_bundles(session, bundles, choice, how)
        else:
            outcome = record(session, choice if has_explicit_choice else None, how, staged=staged)
    if outcome.lacks_reason:
        outcome = replace(outcome, advice=(advice_to_record(outcome, shlex.join(sys.argv[2:])),))
    return console.report(outcome, as_json=as_json)
