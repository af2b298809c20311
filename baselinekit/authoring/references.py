"""Naming what a custom operation computes."""

import re
from collections.abc import Callable
from typing import Any

from baselinekit.authoring import context
from baselinekit.errors import BaselineError


def reference(operation: str, function: Callable[..., Any]) -> None:
    """Name a function that stands for a custom operation in shadows, where the operation cannot run in float64.

    The operation itself still runs, and each of its results is held to the function's. Call this in the fixture file
    or a `conftest.py`, or in a module that they import.

    Args:
        operation: Such as `"mylib::rms_norm"`, or `"mylib::rms_norm.out"` for just one overload.
        function: Takes all the operation's arguments, with its floats in float64. It returns what the operation
            returns, and writes to the same arguments.
    """
    if not isinstance(operation, str) or not re.fullmatch(r"\w+::\w+(\.\w+)?", operation):
        raise BaselineError(
            f"reference({operation!r}, ...): expected the name of an operation, such as 'mylib::rms_norm'."
        )
    if operation.startswith("aten::"):
        raise BaselineError(
            f"reference({operation!r}, ...): torch's own operations take no reference. Remove the call."
        )
    if not callable(function):
        raise BaselineError(f"reference({operation!r}, ...): expected a function, found {function!r}.")
    context.current().references[operation] = function
