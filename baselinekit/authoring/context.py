"""What the public API notes while a project is imported and a key runs, and what it is told."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from baselinekit.authoring.fixtures import Fixture


class Context:
    def __init__(self) -> None:
        super().__init__()
        # What importing the project leaves.
        self.fixtures: list[Fixture] = []
        self.converters: dict[type | str, Callable[[Any], object]] = {}
        self.references: dict[str, Callable[..., Any]] = {}
        """By the name of a custom operation."""
        self.named_packages: set[str] = set()
        """The top-level packages that the project's loaded files import, or use through our functions."""

        # What running the key leaves, besides its outputs.
        self.warnings: list[str] = []
        self.captured_layers: set[str] = set()
        self.has_used_model_helpers = False
        """That is, `init_weights` or `capture`."""

        self.rank: int | None = None
        """The one that this process is."""
        self.earlier_names: Callable[[Any], dict[str, str] | None] | None = None
        """Tells what a model's weights were called in the recorded code."""


# Not a context variable, which the threads that a fixture starts would not inherit.
_entered = [Context()]
"""The first serves a program that uses the public API outside any key."""


def current() -> Context:
    return _entered[-1]


@contextmanager
def entered(context: Context) -> Iterator[None]:
    context.converters |= current().converters  # A package that was preloaded may have registered some.
    context.references |= current().references
    _entered.append(context)
    try:
        yield
    finally:
        _entered.pop()
