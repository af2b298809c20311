"""Errors that are shown as a message, never as a traceback."""

from collections.abc import Iterable


class BaselineError(Exception):
    """Bad usage, config or environment. The message names the cause and the cure."""

    exit_code = 2


class Damage(BaselineError):
    """Stored data that cannot be trusted."""

    exit_code = 1


class NewerFormat(Damage):
    """Stored data that a later release wrote, which this one must not overwrite."""

    def __init__(self, what: str, found: object) -> None:
        super().__init__(
            f"{what} has format {found}, and this baselinekit reads format 1. Upgrade baselinekit."
        )


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {some(choices, 12)}." if choices else "There are none."


def some(names: Iterable[str], limit: int = 3) -> str:
    listed = list(names)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
