from pathlib import Path

import click

from baselinekit import tolerance
from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import Damage
from baselinekit.git import WORKTREE
from baselinekit.project import Project
from baselinekit.reports import contents, text
from baselinekit.store import objects
from baselinekit.store.view import Store


@click.command("show")
@shared.key
@click.option("--rev", metavar="REV", help="As of this revision, not the working tree.")
@click.option("--file", "is_file", is_flag=True, help="KEY is the path of an object. `git diff` uses this.")
@shared.as_json
def command(key: str, rev: str | None, is_file: bool, as_json: bool) -> None:
    """Show one baseline's tensors and provenance."""
    if is_file:
        try:
            output.say(contents.lines(objects.decode(Path(key).read_bytes()), {}))
        except Damage as damage:  # Failing would end the whole `git diff`.
            output.say([str(damage)])
        return
    project = Project.find()
    store = Store(project, project.git.resolve(rev) if rev else WORKTREE)
    ref = store.baseline(key)
    data = store.object(str(ref.sha256))
    outputs = objects.decode(data)
    if as_json:
        output.say_json(
            {
                "key": key,
                **ref.to_json(),
                "bytes": len(data),
                "tensors": contents.rows(outputs, ref.tolerance),
            }
        )
        return
    facts = {
        "sha256": f"{ref.sha256} ({len(data):,} bytes)",
        "previous": ref.previous,
        "verdict": ref.verdict.value,
        "reason": ref.reason,
        "drift": ref.drift,
        "measured": ref.measured,
        "tolerance": f"{tolerance.describe(ref.tolerance)}, for {outputs.precision}",
        "environment": ", ".join(f"{name} {value}" for name, value in ref.environment.items()),
        **ref.provenance,
    }
    rows = [[name, str(value)] for name, value in facts.items() if value]
    output.say([key, *text.table(rows, "  "), "", *contents.lines(outputs, ref.tolerance)])
