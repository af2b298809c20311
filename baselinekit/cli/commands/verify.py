from pathlib import Path

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.pipeline.session import Options, Session
from baselinekit.pipeline.survey import Scope
from baselinekit.pipeline.verify import verify, verify_store
from baselinekit.project import Project
from baselinekit.selection.touched import in_worktree


@click.command("verify")
@shared.choice_of_keys
@click.option("--since", metavar="REV", help="Only the keys that the changes since REV touch.")
@click.option("--shard", metavar="I/N", callback=shared.parse_shard, help="Only the I-th of N parts, from 1.")
@click.option("--bundle", type=shared.FILE, help="Write the measurements, for `record --from`.")
@click.option("--store-only", is_flag=True, help="Check the store and measure nothing.")
@shared.reports
@shared.as_json
@shared.running
def command(
    patterns: tuple[str, ...],
    tags: tuple[str, ...],
    platforms: tuple[str, ...],
    since: str | None,
    shard: tuple[int, int] | None,
    bundle: Path | None,
    store_only: bool,
    markdown: Path | None,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
    options: Options,
) -> int:
    """Check the store, measure without the memo, and compare. For CI."""
    if store_only and bundle:
        raise click.UsageError("--store-only measures nothing, so there is nothing for --bundle. Drop one.")
    project = Project.find()
    touch = in_worktree(project, project.git.span(f"{since}..")[0]) if since else None
    outcome = verify_store(project)
    with Session(project, options) as session:
        if not store_only:
            damage = outcome.problems
            outcome = verify(session.site(), Scope(touch, patterns, tags, platforms, shard), bundle)
            outcome.problems[:0] = damage
        shared.write_reports(outcome, markdown, junit, html)
    return output.finish(outcome, as_json=as_json)
