import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import count
from baselinekit.pipeline.upkeep import collect
from baselinekit.project import Project


@click.command("gc")
@click.option("--dry-run", "-n", is_flag=True, help="Only list them.")
@shared.as_json
def command(dry_run: bool, as_json: bool) -> None:
    """Remove the objects that no ref in the working tree, the index or HEAD names."""
    project = Project.find()
    with project.locked():
        paths = collect(project, dry_run=dry_run)
    if as_json:
        output.say_json({"removed": paths, "dry_run": dry_run})
    else:
        output.say([*paths * dry_run, f"{count(len(paths), 'object')} {'would be ' * dry_run}removed."])
