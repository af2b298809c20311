import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import count
from baselinekit.project import Project
from baselinekit.runners import daemon


@click.group("daemon")
def command() -> None:
    """Keep third-party imports warm between commands."""


@command.command()
@click.option(
    "--idle",
    type=shared.Number(0, min_open=True),
    default=1800.0,
    help="Seconds without use before it leaves.",
)
def start(idle: float) -> None:
    """Start the daemon, in place of any that is running."""
    daemon.start(Project.find().worktree, idle)
    output.say([f"The daemon is running. It leaves after {idle:g} s without use."])


@command.command()
def stop() -> None:
    """Stop the daemon."""
    output.say(
        ["The daemon has stopped." if daemon.stop(Project.find().worktree) else "No daemon was running."]
    )


@command.command()
@shared.as_json
def status(as_json: bool) -> None:
    """Say whether a daemon is running, and whether commands can use it."""
    found = daemon.status(Project.find().worktree)
    if as_json:
        output.say_json({"running": bool(found), **(found or {})})
    elif not found:
        output.say(["The daemon is not running."])
    else:
        output.say(
            [
                f"The daemon is running as process {found['pid']}, and has "
                f"served {count(found['commands'], 'command')}."
            ]
        )
        if not found["current"]:
            output.say(
                [
                    "It was started in another environment, so commands here do without it. "
                    "Run `baselinekit daemon start`."
                ]
            )
