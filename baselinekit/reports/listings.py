"""What `list`, `status` and `daemon status` print."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from baselinekit.model.listings import Listing, Status
from baselinekit.reports import text
from baselinekit.wording import counted, first_few


def key_lines(listing: Listing) -> list[str]:
    return text.table(
        [
            [row.key, (row.sha256 or "no baseline")[:12], " ".join(row.tags), row.note or ""]
            for row in listing.results
        ]
    )


def status_as_json(status: Status) -> dict[str, Any]:
    return {
        **vars(status),
        "touched": [vars(row) for row in status.touched],
        "recorded": [entry._asdict() for entry in status.recorded],
    }


def status_lines(status: Status) -> Iterator[str]:
    touched = f"{len(status.touched)} of {counted(status.total, 'key')} touched"
    if not status.touched:
        yield f"{touched}."
    keys_by_why = defaultdict(list)
    for key, why in sorted(status.without_shadow.items()):
        keys_by_why[why].append(key)
    sections: dict[str, list[list[str]]] = {
        touched: [[row.key, first_few(row.touched_by), row.state] for row in status.touched],
        "Fixture files with no footprint yet": [[file] for file in status.unrecorded_files],
        "Recorded and not committed": [
            [entry.verdict.value, entry.key, (entry.reason or "").partition("\n")[0]]
            for entry in status.recorded
        ],
        "Not measured since a sibling changed": [
            [key, f"after {sibling}"] for key, sibling in sorted(status.left_behind.items())
        ],
        "Without a shadow": [[first_few(keys), why] for why, keys in keys_by_why.items()],
    }
    for heading, rows in sections.items():
        if rows:
            yield f"{heading}:"
            yield from text.table(rows, indent="  ")


def daemon_lines(state: Mapping[str, Any] | None) -> Iterator[str]:
    if state is None:
        yield "The daemon is not running."
        return
    yield f"The daemon is running as process {state['pid']}, and has served {counted(state['commands'], 'command')}."
    if not state["current"]:
        yield "It was started in another environment, so commands here do without it. Run `baselinekit daemon start`."
