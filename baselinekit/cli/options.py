"""Options that several commands share. Each group of flags reaches the command as one value."""

import math
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from baselinekit import console
from baselinekit.engine.session import RunnerOptions
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice, Shard
from baselinekit.project import Project
from baselinekit.reports.files import ReportFiles
from baselinekit.store.view import Store

Command = Callable[..., int]
FILE = click.Path(dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    """NaN is within any range as click tests it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"expected a number, not {value!r}.", param, ctx)
        return number


def complete_keys(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    try:
        return [key for key in Store(Project.find(), WORKTREE).keys if key.startswith(start)]
    except BaselineError:
        return []


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
globs = click.argument("patterns", metavar="[GLOB]...", nargs=-1, shell_complete=complete_keys)
key = click.argument("key", shell_complete=complete_keys)


def choice(command: Command) -> Command:
    @globs
    @click.option("--tag", "--preset", "tags", multiple=True, help="Only fixtures with this tag or preset.")
    @click.option("--platform", "platforms", multiple=True, help="Only this platform's keys.")
    @wraps(command)
    def with_choice(
        patterns: tuple[str, ...], tags: tuple[str, ...], platforms: tuple[str, ...], **others: Any
    ) -> int:
        return command(choice=Choice(patterns, tags, platforms), **others)

    return with_choice


def reports(command: Command) -> Command:
    @click.option("--markdown", type=FILE, help="Write a report for a pull request.")
    @click.option("--junit", type=FILE, help="Write JUnit XML.")
    @click.option("--html", type=FILE, help="Write a self-contained page with charts.")
    @wraps(command)
    def with_reports(markdown: Path | None, junit: Path | None, html: Path | None, **others: Any) -> int:
        return command(reports=ReportFiles(markdown=markdown, junit=junit, html=html), **others)

    return with_reports


def runner(command: Command) -> Command:
    @click.option(
        "--jobs", "-j", type=click.IntRange(0), help="Keys at a time. One for each core by default."
    )
    @click.option(
        "--runner", type=click.Choice(["fork", "spawn", "ray"]), help="How each key gets its process."
    )
    @click.option("--threads", type=click.IntRange(1), help="Threads for each key, instead of the config's.")
    @click.option("--isolate", is_flag=True, help="Give every key a process of its own.")
    @wraps(command)
    def with_runner(
        jobs: int | None, runner: str | None, threads: int | None, isolate: bool, **others: Any
    ) -> int:
        chosen = RunnerOptions(
            jobs=jobs, runner=runner, threads=threads, isolate=isolate, progress=console.progress
        )
        return command(runner=chosen, **others)

    return with_runner


def parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"expected I/N with I from 1 to N, such as 1/4, not {text!r}.")
    return Shard(int(match[1]), int(match[2]))
