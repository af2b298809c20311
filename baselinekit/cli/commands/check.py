import click

from baselinekit.cli import hooks, output
from baselinekit.cli import options as shared
from baselinekit.pipeline.session import Options
from baselinekit.results import Outcome


@click.command("check")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path())
@shared.as_json
@shared.running
def command(files: tuple[str, ...], as_json: bool, options: Options) -> int:
    """Measure what the staged change touches, and what the FILEs touch."""
    return output.finish(
        hooks.checked(files, options) or Outcome(headline="No key is touched."), as_json=as_json
    )
