import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.gc import collect_garbage
from baselinekit.project import Project
from baselinekit.wording import counted


@click.command("gc")
@click.option("--dry-run", "-n", is_flag=True, help="Only list them.")
@options.as_json
def command(dry_run: bool, as_json: bool) -> None:
    """Remove the stored values that no baseline uses any more.

    Those that the working tree, the index or HEAD needs are kept.
    """
    paths = collect_garbage(Project.find(), dry_run=dry_run)
    if as_json:
        console.print_json({"removed": paths, "dry_run": dry_run})
    elif dry_run:
        console.print_lines([*paths, f"{counted(len(paths), 'object')} would be removed."])
    else:
        console.print_lines([f"{counted(len(paths), 'object')} removed."])
