"""Calls that a test made, written down so that they can be varied, and run without the test."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

LAYOUT = "layout"
"""The kind of fact that makes only a note. The others are kinds of witness."""


@dataclass(frozen=True)
class Array:
    values: Any
    """A NumPy array. It holds bfloat16 as float32."""
    dtype: str
    is_tensor: bool = True
    requires_grad: bool = False

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True)
class Name:
    """An array or a result of the program."""

    name: str
    suffix: str = ""
    """Such as `[0]` or `.update`."""


@dataclass(frozen=True)
class Code:
    """An expression that needs only this module to be imported."""

    text: str
    module: str = "torch"


class Parameter(NamedTuple):
    name: str
    default: object
    """A value as a program has it. `...` if it has none that can be written down."""
    annotation: str


@dataclass(frozen=True)
class Statement:
    target: Name | None
    callee: Name | Code
    args: tuple[Any, ...] = ()
    """Names, code, Python's literals, and lists, tuples and dicts of them."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    is_call: bool = True
    """False if it only reads an attribute."""
    gives: str = ""
    """`module`, `optimiser` or `object`, if it gives one of those."""
    parameters: tuple[Parameter, ...] = ()
    """The callee's, from the first that takes one of `args`."""
    source_file: str = ""

    @property
    def arguments(self) -> dict[str, Any]:
        """By their parameters' names, as far as those are known."""
        names = (parameter.name for parameter in self.parameters)
        return {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    def with_argument(self, name: str, value: object) -> "Statement":
        names = [parameter.name for parameter in self.parameters[: len(self.args)]]
        if name not in names:
            return replace(self, kwargs={**self.kwargs, name: value})
        position = names.index(name)
        return replace(self, args=(*self.args[:position], value, *self.args[position + 1 :]))

    def mapped(self, function: Callable[[Any], Any]) -> "Statement":
        """With `function` applied to each value within its arguments."""
        return replace(self, args=mapped(function, self.args), kwargs=mapped(function, dict(self.kwargs)))

    def values(self) -> Iterator[Any]:
        found: list[Any] = [self.callee]
        self.mapped(found.append)
        return iter(found)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(mapped(function, item) for item in value)
    return function(value)


@dataclass(frozen=True)
class Program:
    statements: tuple[Statement, ...]
    arrays: Mapping[str, Array]
    takes_gradients: bool = False

    def without_unused_arrays(self) -> "Program":
        used = {
            value.name
            for statement in self.statements
            for value in (statement.target, *statement.values())
            if isinstance(value, Name)
        }
        return replace(self, arrays={name: array for name, array in self.arrays.items() if name in used})


@dataclass(frozen=True)
class RecordedCall:
    program: Program
    functions: frozenset[tuple[str, int]]
    """The project's that it ran, by file and first line."""
    import_path: tuple[str, ...]
    """The folders of the repository that its test had on `sys.path`."""


class Runnable(NamedTuple):
    """A program as a process gets it."""

    source: str
    """It takes its arrays for given."""
    arrays: Mapping[str, Array]
    results: tuple[str, ...]
    """The variables to keep."""
