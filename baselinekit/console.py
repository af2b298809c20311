"""Printing."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO, TypeVar

from baselinekit.model.results import Outcome
from baselinekit.reports import accounts, json_forms, terminal
from baselinekit.reports.text import printable

Item = TypeVar("Item")

SECONDS_BETWEEN_LOG_LINES = 20
_RED, _GREEN, _YELLOW, _CYAN = 31, 32, 33, 36
_COLOURS = {
    "error": _RED,
    "changed": _RED,
    "removed": _RED,
    "new": _CYAN,
    "renamed": _CYAN,
    "unchanged": _GREEN,
    "unmeasured": _YELLOW,
    "failing": _RED,
    "warning": _YELLOW,
}


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    text = "".join(f"{printable(line)}\n" for line in lines)
    if stream.isatty() and not os.environ.get("NO_COLOR"):
        text = re.sub(rf"(?m)^({'|'.join(_COLOURS)})\b", _coloured, text)
    _write(text, stream)


def _write(text: str, stream: TextIO) -> None:
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def _coloured(word: re.Match[str]) -> str:
    return f"\033[{_COLOURS[word[0]]}m{word[0]}\033[0m"


def print_errors(lines: Iterable[str]) -> None:
    print_lines(lines, sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(_with_finite_numbers(value), indent=2, default=str))


def _with_finite_numbers(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _with_finite_numbers(child) for name, child in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_finite_numbers(child) for child in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def report(outcome: Outcome, *, as_json: bool = False, detailed: bool = False) -> int:
    """Print an outcome, and return the exit status."""
    if as_json:
        print_json({**json_forms.of_outcome(outcome), "tests": accounts.as_json(outcome.tests)})
    else:
        print_lines(terminal.report(outcome, detailed=detailed))
        if outcome.tests:
            print_lines([accounts.summary(outcome.tests)])
    print_errors(terminal.problems_and_advice(outcome))
    return 1 if outcome.failed else 0


def progress(
    items: Iterable[Item], total: int, label: str, news: Callable[[Item], str] | None = None
) -> Iterator[Item]:
    began = time.monotonic()
    with _status_line() as show:
        show(f"{label} 0/{total}")
        for done, item in enumerate(items, 1):
            left = (time.monotonic() - began) / done * (total - done)
            parts = (f"{label} {done}/{total}", _time_left(left), news(item) if news else "")
            show(", ".join(filter(None, parts)))
            yield item


def _time_left(seconds: float) -> str:
    if seconds < 10:
        return ""
    return f"about {round(seconds, -1):.0f} s left" if seconds < 115 else f"about {seconds / 60:.0f} min left"


@contextmanager
def _status_line() -> Iterator[Callable[[str], None]]:
    """On a terminal it is written over. A log gets a line now and then."""
    with ExitStack() as stack:
        screen, is_in_hook = sys.stderr, bool(os.environ.keys() & {"PRE_COMMIT", "GIT_INDEX_FILE"})
        # Hook frameworks show a hook's output only when it ends, and the terminal is live.
        if is_in_hook and not screen.isatty():
            with suppress(OSError):
                screen = stack.enter_context(open("/dev/tty", "w"))
        last_line = time.monotonic()

        def overwrite(text: str) -> None:
            width = os.get_terminal_size(screen.fileno()).columns or 80
            _write(f"\r\033[K{printable(text)[: width - 1]}", screen)

        def log(text: str) -> None:
            nonlocal last_line
            if not is_in_hook and time.monotonic() - last_line >= SECONDS_BETWEEN_LOG_LINES:
                last_line = time.monotonic()
                print_errors([text])

        if screen.isatty():
            stack.callback(overwrite, "")
        yield overwrite if screen.isatty() else log
