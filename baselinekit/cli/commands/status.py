import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import count, some
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.status import status
from baselinekit.project import Project
from baselinekit.reports import text


@click.command("status")
@shared.as_json
def command(as_json: bool) -> None:
    """Show which keys uncommitted changes touch, and by which file. Runs nothing."""
    with Session(Project.find()) as session:
        found = status(session)
    if as_json:
        lists = {
            "touched": [vars(row) for row in found.touched],
            "recorded": [row._asdict() for row in found.recorded],
        }
        output.say_json({**vars(found), **lists})
        return
    sections = {
        f"{len(found.touched)} of {count(found.total, 'key')} touched": [
            [t.key, some(t.touched_by), t.state] for t in found.touched
        ],
        "Fixture files with no footprint yet": [[file] for file in found.unrecorded_files],
        "Recorded and not committed": [
            [e.verdict.value, e.key, (e.reason or "").partition("\n")[0]] for e in found.recorded
        ],
        "Not measured since a sibling changed": [
            [key, f"after {other}"] for key, other in sorted(found.left_behind.items())
        ],
    }
    for at, (heading, rows) in enumerate(sections.items()):
        if rows or not at:
            output.say([heading + (":" if rows else "."), *text.table(rows, "  ")])
