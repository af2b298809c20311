import click

from baselinekit import console
from baselinekit.cli import options
from baselinekit.processes import daemon
from baselinekit.project import Project
from baselinekit.reports import listings


@click.group("daemon")
def command() -> None:
    """Keep imports warm between commands."""


@command.command()
@click.option(
    "--idle",
    type=options.Number(0, min_open=True),
    default=daemon.IDLE_SECONDS,
    help="Seconds without use before it leaves.",
)
def start(idle: float) -> None:
    """Start the daemon, in place of any that is running."""
    daemon.start(Project.find().worktree, idle)
    console.print_lines([f"The daemon is running. It leaves after {idle:g} s without use."])


@command.command()
def stop() -> None:
    """Stop the daemon."""
    was_running = daemon.stop(Project.find().worktree)
    console.print_lines(["The daemon has stopped." if was_running else "No daemon was running."])


@command.command()
@options.as_json
def status(as_json: bool) -> None:
    """Say whether a daemon is running, and whether commands can use it."""
    state = daemon.status(Project.find().worktree)
    if as_json:
        console.print_json({"running": state is not None, **(state or {})})
    else:
        console.print_lines(listings.daemon_lines(state))
