"""Options that several commands share."""

import math
import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from baselinekit.cli.output import progress
from baselinekit.errors import BaselineError
from baselinekit.files import write_atomically
from baselinekit.git import WORKTREE
from baselinekit.pipeline.session import Options
from baselinekit.project import Project
from baselinekit.results import Outcome
from baselinekit.store.view import Store

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    """NaN is within any range as click tests it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"expected a number, not {value!r}.", param, ctx)
        return number


def complete_keys(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    try:
        return [key for key in Store(Project.find(), WORKTREE).keys if key.startswith(start)]
    except BaselineError:
        return []


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
globs = click.argument("patterns", metavar="[GLOB]...", nargs=-1, shell_complete=complete_keys)
key = click.argument("key", shell_complete=complete_keys)
choice_of_keys = _together(
    globs,
    click.option("--tag", "--preset", "tags", multiple=True, help="Only fixtures with this tag or preset."),
    click.option("--platform", "platforms", multiple=True, help="Only this platform's keys."),
)
reports = _together(
    click.option("--markdown", type=FILE, help="Write a report for a pull request."),
    click.option("--junit", type=FILE, help="Write JUnit XML."),
    click.option("--html", type=FILE, help="Write a self-contained page with charts."),
)


def running(command: Callable[..., int]) -> Callable[..., int]:
    """Gives the command `options`."""

    @click.option(
        "--jobs",
        "-j",
        type=click.IntRange(0),
        default=0,
        help="Keys at a time. One for each core by default.",
    )
    @click.option(
        "--runner", type=click.Choice(["fork", "spawn", "ray"]), help="How each key gets its process."
    )
    @click.option("--threads", type=click.IntRange(1), help="Threads for each key, instead of the config's.")
    @wraps(command)
    def with_options(jobs: int, runner: str | None, threads: int | None, **others: Any) -> int:
        return command(options=Options(jobs, runner, threads, progress), **others)

    return with_options


def parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)) or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"expected I/N with I from 1 to N, such as 1/4, not {text!r}.")
    return int(found[1]), int(found[2])


def write_markdown(text: str, path: Path | None) -> None:
    if path:
        write_atomically(path, text.encode())
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(text + "\n")


def write_reports(outcome: Outcome, markdown: Path | None, junit: Path | None, html: Path | None) -> None:
    from baselinekit.reports import machine
    from baselinekit.reports import markdown as markdown_report

    write_markdown(markdown_report.report(outcome), markdown)
    if junit:
        write_atomically(junit, machine.junit(outcome).encode())
    if html:
        from baselinekit.reports import page

        write_atomically(html, page.report(outcome).encode())
