from pathlib import Path

import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.commands.verify import verify, verify_store
from baselinekit.engine.session import RunnerOptions, Session
from baselinekit.model.choice import Choice, Shard
from baselinekit.project import Project
from baselinekit.reports.files import ReportFiles


@click.command("verify")
@options.choice
@click.option("--since", metavar="REV", help="Only the keys that the changes since REV touch.")
@click.option(
    "--shard", metavar="I/N", callback=options.parse_shard, help="Only the I-th of N parts, from 1."
)
@click.option("--bundle", type=options.FILE, help="Write the measurements, for `record --from`.")
@click.option(
    "--logic", is_flag=True, help="Also run, on the CPU, the shadows of keys whose platform is not here."
)
@click.option("--store-only", is_flag=True, help="Check the store and measure nothing.")
@options.reports
@options.as_json
@options.runner
def command(
    choice: Choice,
    since: str | None,
    shard: Shard | None,
    bundle: Path | None,
    logic: bool,
    store_only: bool,
    reports: ReportFiles,
    as_json: bool,
    runner: RunnerOptions,
) -> int:
    """Run every key afresh and hold it to its baseline. For CI."""
    if store_only and bundle:
        raise click.UsageError("--store-only measures nothing, so there is nothing for --bundle. Drop one.")
    if store_only and logic:
        raise click.UsageError("--store-only runs nothing, so it cannot check --logic. Drop one.")
    if store_only:
        return console.report(verify_store(Project.find(), reports), as_json=as_json)
    with Session(Project.find(), runner) as session:
        outcome = verify(
            session, choice._replace(shard=shard, checks_logic=logic), reports, since=since, bundle=bundle
        )
    return console.report(outcome, as_json=as_json)
