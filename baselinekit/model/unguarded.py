"""Code that no key runs. An idle hook loads this, so it imports little."""

from collections.abc import Sequence
from typing import NamedTuple

from baselinekit.wording import first_few


class Unguarded(NamedTuple):
    file: str
    function: str
    lines: tuple[int, ...]


def describe(unguarded: Sequence[Unguarded]) -> str:
    """Of the functions that a change alters."""
    names = first_few(f"{each.function} in {each.file}" for each in unguarded)
    return f"No key runs {names}, which this change alters. `baselinekit coverage` shows what is unguarded."
