import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.project import Project
from baselinekit.review.audit import audit


@click.command("audit")
@click.argument("span", metavar="RANGE", default="HEAD")
@shared.as_json
def command(span: str, as_json: bool) -> int:
    """Check that each commit that changes a ref carries a true block. Measures nothing.

    RANGE is A..B, or one revision for all the history up to it.
    """
    project = Project.find()
    git, (start, dots, _) = project.git, span.partition("..")
    last, excluded = (git.span(span)[1], [git.resolve(start or "HEAD")]) if dots else (git.resolve(span), [])
    return output.finish(audit(project, last, excluded), as_json=as_json)
