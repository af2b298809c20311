from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.show import open_baseline
from baselinekit.model.keys import Key
from baselinekit.project import Project
from baselinekit.reports import contents


@click.command("show")
@options.key
@click.option("--rev", metavar="REV", help="As of this revision, not the working tree.")
@click.option("--file", "is_file", is_flag=True, help="KEY is the path of an object. `git diff` uses this.")
@options.as_json
def command(key: str, rev: str | None, is_file: bool, as_json: bool) -> None:
    """Show one baseline's tensors and provenance."""
    if is_file:
        console.print_lines(contents.object_lines(Path(key).read_bytes()))
        return
    ref, outputs, size = open_baseline(Project.find(), Key(key), rev)
    if as_json:
        console.print_json(contents.baseline_as_json(key, ref, outputs, size))
    else:
        console.print_lines(contents.baseline_lines(key, ref, outputs, size))
