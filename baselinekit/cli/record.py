import shlex
import sys
from dataclasses import replace
from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.record import migrate, record, record_from_bundles
from baselinekit.engine.problems import advice_for_groups, advice_to_record
from baselinekit.engine.propose import RecordOptions
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.errors import BaselineError
from baselinekit.model.choice import Choice
from baselinekit.model.results import Group, Result
from baselinekit.project import Project
from baselinekit.reports import terminal


@click.command("record")
@options.choice
@click.option("--all", "all_keys", is_flag=True, help="Measure every key, without the memo.")
@click.option("--reason", "-m", help="Why the values moved. Needed for changed and removed keys.")
@click.option("--force", is_flag=True, help="Also store keys that are within tolerance, as changed.")
@click.option("--except", "excepted", metavar="GLOB", multiple=True, help="Leave these keys as they are.")
@click.option("--interactive", "-i", is_flag=True, help="Show each group of changes, and ask for its reason.")
@click.option("--staged", is_flag=True, help="Take what the hook measured, not the working tree.")
@click.option("--prune", is_flag=True, help="Drop from footprints what is no longer read.")
@click.option("--shadows", is_flag=True, help="Also store the shadows that a large suite has put off.")
@click.option("--migrate", "migrates", is_flag=True, help="Only rewrite footprints of older formats.")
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
    excepted: tuple[str, ...],
    interactive: bool,
    staged: bool,
    prune: bool,
    shadows: bool,
    migrates: bool,
    bundles: tuple[Path, ...],
    as_json: bool,
    runner: RunnerOptions,
) -> int:
    """Measure, store and stage the keys that uncommitted changes touch or that have no baseline."""
    how = RecordOptions(reason=(reason or "").strip() or None, force=force, prune=prune, shadows=shadows)
    if force and not how.reason:
        raise BaselineError('--force stores keys as changed, which needs a reason. Add --reason "...".')
    if bundles and (staged or prune or shadows):
        raise BaselineError(
            "--from takes what a bundle measured, so --staged, --prune and --shadows do not apply. Drop them."
        )
    if interactive and (reason or bundles or as_json):
        raise BaselineError(
            "--interactive asks for each reason, so --reason, --from and --json do not apply. Drop them."
        )
    if interactive and not sys.stdin.isatty():
        raise BaselineError(
            '--interactive needs a terminal. Without one, name the keys and give --reason "...".'
        )
    has_explicit_choice = all_keys or prune or shadows or choice != Choice()
    if migrates:
        if has_explicit_choice or reason or excepted or interactive or staged or bundles:
            raise BaselineError("--migrate runs no key, so it takes no keys and no other flag. Run it alone.")
        return console.report(migrate(Project.find()), as_json=as_json)
    with Session(Project.find(), runner) as session:
        if bundles:
            outcome = record_from_bundles(session, bundles, choice._replace(excepted=excepted), how)
        else:
            outcome = record(
                session,
                choice if has_explicit_choice else None,
                how,
                staged=staged,
                excepted=excepted,
                review=_review if interactive else None,
            )
    if outcome.lacks_reason:
        flags = shlex.join([*(f"--from={bundle}" for bundle in bundles), *(["--staged"] if staged else [])])
        advice = advice_for_groups(outcome.for_advice(), flags)
        advice = advice or [advice_to_record(outcome, shlex.join(sys.argv[2:]))]
        outcome = replace(outcome, advice=tuple(advice))
    return console.report(outcome, as_json=as_json)


def _review(group: Group, worst: Result) -> str | None:
    console.print_lines(["", *terminal.group_lines(group, worst, with_tensors=True)])
    answers = click.Choice(["a", "s", "accept", "skip"], case_sensitive=False)
    if click.prompt("[a]ccept or [s]kip", type=answers, show_choices=False).startswith("s"):
        return None
    reason = ""
    while not reason:
        reason = click.prompt("Reason").strip()
    return reason
