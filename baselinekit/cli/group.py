"""The list of commands. Each is imported only when it is used."""

import importlib

import click

import baselinekit
from baselinekit.wording import suggestion

COMMANDS = (
    "compare",
    "init",
    "list",
    "status",
    "show",
    "check",
    "record",
    "verify",
    "coverage",
    "message",
    "audit",
    "comment",
    "log",
    "diff",
    "explain",
    "mv",
    "bench",
    "upgrade",
    "gc",
    "daemon",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(f"there is no command {cmd_name!r}. {suggestion(cmd_name, COMMANDS)}", ctx)
        command: click.Command = importlib.import_module(f"baselinekit.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(baselinekit.__version__, prog_name="baselinekit")
def _group() -> None:
    """Numerical baselines for ML models and kernels, kept in git."""


def run(words: list[str]) -> int:
    try:
        return int(_group.main(words, prog_name="baselinekit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
