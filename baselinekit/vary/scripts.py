"""A program as Python source: to run, to paste, or to keep as a test."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baselinekit.model.programs import Array, Code, Name, Program, Runnable, Statement

MOST_ELEMENTS = 20_000
GRADIENTS = "gradients"
_WEIGHTED_SUM = """\
def weighted_sum(value):
    if isinstance(value, (list, tuple, dict)):
        return sum(map(weighted_sum, value.values() if isinstance(value, dict) else value))
    if not (torch.is_tensor(value) and value.requires_grad and value.is_floating_point()):
        return torch.zeros(())
    return (value.flatten() * (torch.arange(value.numel()) % 5 + 1)).sum()
"""


def with_short_names(program: Program) -> Program:
    """A test's tenth `x` is the program's first."""
    targets = [statement.target.name for statement in program.statements if statement.target]
    counts, short = Counter([*(module.partition(".")[0] for module in modules_of(program)), GRADIENTS]), {}
    for name in dict.fromkeys([*program.arrays, *targets]):
        stem = name.rstrip("0123456789")
        counts[stem] += 1
        short[name] = stem if counts[stem] == 1 else f"{stem}{counts[stem]}"

    def renamed(value: Any) -> Any:
        return replace(value, name=short[value.name]) if isinstance(value, Name) else value

    statements = (
        replace(statement.mapped(renamed), target=renamed(statement.target), callee=renamed(statement.callee))
        for statement in program.statements
    )
    return replace(
        program,
        statements=tuple(statements),
        arrays={short[name]: array for name, array in program.arrays.items()},
    )


def modules_of(program: Program) -> list[str]:
    codes = (
        value for statement in program.statements for value in statement.values() if isinstance(value, Code)
    )
    return sorted({"torch", *(code.module for code in codes)})


def _text(value: Any) -> str:
    if isinstance(value, Name):
        return value.name + value.suffix
    if isinstance(value, Code):
        return value.text
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    return repr(value)


def expression_of(statement: Statement, text: Callable[[Any], str] = _text) -> str:
    arguments = [
        *map(text, statement.args),
        *(f"{name}={text(value)}" for name, value in statement.kwargs.items()),
    ]
    return (
        f"{_text(statement.callee)}({', '.join(arguments)})" if statement.is_call else _text(statement.callee)
    )


def _results(program: Program) -> list[str]:
    return [each.target.name for each in program.statements if each.target and not each.target.suffix]


def _body(program: Program, seeding: str) -> Iterator[str]:
    """It is seeded again after each constructor, so that other initial draws shift no later ones."""
    learnt = [name for name, array in program.arrays.items() if array.is_tensor and array.is_float]
    if program.takes_gradients:
        yield from (f"{name}.requires_grad_()" for name in learnt)
    yield seeding
    for statement in program.statements:
        yield (
            f"{_text(statement.target)} = {expression_of(statement)}"
            if statement.target
            else expression_of(statement)
        )
        if statement.gives == "module" and statement.is_call:
            yield seeding
    if program.takes_gradients:
        modules = [
            _text(each.target) for each in program.statements if each.gives == "module" and each.is_call
        ]
        gradients = [f"{name!r}: {name}.grad" for name in learnt]
        gradients += [f"{name!r}: [p.grad for p in {name}.parameters()]" for name in modules]
        yield f"total = torch.zeros(()) + weighted_sum([{', '.join(_results(program))}])"
        yield "if total.requires_grad:\n    total.backward()"
        yield f"{GRADIENTS} = {{{', '.join(gradients)}}}"


def _imports(program: Program) -> list[str]:
    return [f"import {module}" for module in modules_of(program)]


def runnable(program: Program) -> Runnable:
    lines = [*_imports(program), _WEIGHTED_SUM if program.takes_gradients else "", *_body(program, "_seed()")]
    return Runnable(
        "\n".join(lines), program.arrays, (*_results(program), *[GRADIENTS] * program.takes_gradients)
    )


def call_of(program: Program) -> str:
    """In a line or a few, with the shapes of its arrays."""
    calls = [expression_of(each) for each in program.statements if not (each.target and each.target.suffix)]
    shapes = [f"{name} is {array.dtype} {list(array.values.shape)}" for name, array in program.arrays.items()]
    return "; ".join(calls) + (f", where {', '.join(shapes[:4])}" if shapes else "")


def _literal(array: Array) -> str:
    values = array.values
    # A float32 prints with just the digits that give it back.
    numbers = np.array2string(
        values, separator=", ", threshold=MOST_ELEMENTS, max_line_width=100, formatter={"all": str}
    )
    numbers = re.sub(r"\b(nan|inf)\b", r'float("\1")', re.sub(r"\n\s*\n", "\n", numbers)).replace(
        "\n", "\n    "
    )
    if not array.is_tensor:
        return f'np.array({numbers}, "{array.dtype}").reshape({values.shape})'
    settings = f"dtype=torch.{array.dtype}" + ", requires_grad=True" * array.requires_grad
    return (
        f"torch.tensor({numbers}, {settings})" if values.size else f"torch.zeros({values.shape}, {settings})"
    )


def _head(program: Program) -> list[str]:
    has_numpy = not all(array.is_tensor for array in program.arrays.values())
    return [
        *["import numpy as np"] * has_numpy,
        *_imports(program),
        *["", "", _WEIGHTED_SUM] * program.takes_gradients,
        "",
    ]


def _whole_body(program: Program) -> list[str]:
    return [
        *(f"{name} = {_literal(array)}" for name, array in program.arrays.items()),
        *_body(program, "torch.manual_seed(1)"),
    ]


def can_be_written(program: Program) -> bool:
    return sum(array.values.size for array in program.arrays.values()) <= MOST_ELEMENTS


def script(program: Program, shown: str) -> str:
    """`shown` is the expression to print."""
    printing = "torch.set_printoptions(precision=8, threshold=100_000)"
    return "\n".join([*_head(program), *_whole_body(program), printing, f"print({shown})", ""])


def as_test(program: Program, name: str, description: str, assertions: Sequence[str]) -> str:
    body = "\n".join([repr(description), *_whole_body(program), *(f"assert {each}" for each in assertions)])
    return "\n".join([*_head(program), "", f"def test_{name}():", textwrap.indent(body, "    "), ""])
