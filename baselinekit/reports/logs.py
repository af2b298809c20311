"""What `log` prints."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from baselinekit.model.results import Result
from baselinekit.reports import json_forms, terminal
from baselinekit.review.history import Event


def as_json(events: Sequence[Event], total_drift: Sequence[Result]) -> dict[str, Any]:
    rows = [
        {
            "commit": commit.id,
            "date": commit.date,
            "author": commit.author,
            "subject": commit.subject,
            **entry._asdict(),
        }
        for commit, entry in events
    ]
    return {"results": rows, "total_drift": list(map(json_forms.of_result, total_drift)), "problems": []}


def lines(events: Sequence[Event], total_drift: Sequence[Result], since: str | None) -> Iterator[str]:
    if not events:
        yield "No commit changes such a baseline."
    for commit, of_commit in groupby(events, key=lambda event: event.commit):
        yield f"{commit.id[:12]} {commit.date} {commit.author}: {commit.subject}"
        entries = sorted((event.entry for event in of_commit), key=lambda entry: entry.reason or "")
        for reason, with_reason in groupby(entries, key=lambda entry: entry.reason):
            for entry in with_reason:
                yield f"  {entry.verdict:<9} {entry.key}  {(entry.sha256 or '')[:12]}  {entry.drift or ''}".rstrip()
            if reason:
                yield "    reason: " + reason.replace("\n", "\n      ")
    if total_drift:
        yield f"Total drift since {since}:"
        yield from (f"  {terminal.first_line(result)}" for result in total_drift)
