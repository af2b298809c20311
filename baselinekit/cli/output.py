"""Printing."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, TextIO

from baselinekit.reports import machine, terminal
from baselinekit.reports.text import plain
from baselinekit.results import Outcome

_COLOURS = {
    "error": 31,
    "changed": 31,
    "removed": 31,
    "new": 36,
    "unchanged": 32,
    "unmeasured": 33,
    "warning": 33,
}


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    text = "".join(f"{plain(line)}\n" for line in lines)
    if stream.isatty() and not os.environ.get("NO_COLOR"):
        text = re.sub(
            rf"(?m)^({'|'.join(_COLOURS)})\b", lambda word: f"\033[{_COLOURS[word[0]]}m{word[0]}\033[0m", text
        )
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def complain(lines: Iterable[str]) -> None:
    say(lines, sys.stderr)


def say_json(value: object) -> None:
    print(machine.dumps(value))


def finish(outcome: Outcome, *, as_json: bool = False, detailed: bool = False) -> int:
    if as_json:
        say_json(machine.outcome_json(outcome))
    else:
        say(terminal.report(outcome, detailed=detailed))
    complain(terminal.complaints(outcome))
    return int(outcome.failed)


def progress(items: Iterator[Any], total: int, label: str) -> Iterator[Any]:
    with ExitStack() as stack:
        screen = sys.stderr
        # pre-commit shows a hook's output only when it ends, and the terminal is live.
        if "PRE_COMMIT" in os.environ:
            with suppress(OSError):
                screen = stack.enter_context(open("/dev/tty", "w"))
        if screen.isatty():
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
            bar = Progress(
                *columns,
                console=Console(file=screen),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            items = iter(stack.enter_context(bar).track(items, total, description=label))
        yield from items
