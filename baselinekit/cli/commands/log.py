from collections.abc import Iterator, Sequence
from itertools import groupby

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.project import Project
from baselinekit.reports import machine, terminal
from baselinekit.results import Result
from baselinekit.review import history


@click.command("log")
@shared.globs
@click.option("--since", metavar="REV", help="Only the commits after REV, and the total drift over them.")
@shared.as_json
def command(patterns: tuple[str, ...], since: str | None, as_json: bool) -> None:
    """Show when and why baselines moved, newest first."""
    project = Project.find()
    git = project.git
    first = git.resolve(since) if since else None
    events = history.events(project, patterns, first)
    totals: list[Result] = []
    if first:
        from baselinekit.review.difference import difference

        totals = difference(project, first, git.head, patterns).results
    if as_json:
        rows = [
            {
                "commit": e.commit.id,
                "date": e.commit.date,
                "author": e.commit.author,
                "subject": e.commit.subject,
                **e.entry._asdict(),
            }
            for e in events
        ]
        output.say_json(
            {"results": rows, "total_drift": list(map(machine.result_json, totals)), "problems": []}
        )
    else:
        output.say(_lines(events) if events else ["No commit changes such a baseline."])
        if totals:
            output.say(
                [f"Total drift since {since}:", *(f"  {terminal.result_lines(total)[0]}" for total in totals)]
            )
    if git.shallow:
        output.complain(
            ["warning: this clone is shallow, so its oldest refs look new. Run `git fetch --unshallow`."]
        )


def _lines(events: Sequence[history.Event]) -> Iterator[str]:
    for commit, together in groupby(events, key=lambda event: event.commit):
        yield f"{commit.id[:12]} {commit.date} {commit.author}: {commit.subject}"
        entries = sorted((event.entry for event in together), key=lambda entry: entry.reason or "")
        for reason, alike in groupby(entries, key=lambda entry: entry.reason):
            for entry in alike:
                yield f"  {entry.verdict:<9} {entry.key}  {(entry.sha256 or '')[:12]}  {entry.drift or ''}".rstrip()
            if reason:
                yield "    reason: " + reason.replace("\n", "\n      ")
