"""The arithmetic of a case's metrics. It is parsed, and never passed to `eval`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from baselinekit.wording import suggestion

MAX_LENGTH = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class FormulaError(Exception):
    pass


def evaluate(formula: str, args: Mapping[str, Any]) -> float:
    if len(formula) > MAX_LENGTH:
        raise FormulaError(f"expected a formula of at most {MAX_LENGTH} characters, found {len(formula)}.")
    try:
        return _value(ast.parse(formula, mode="eval").body, args)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError) as error:
        raise FormulaError(
            f"{formula!r} is not arithmetic ({error}). Use numbers, args.NAME and + - * / // % **."
        ) from None


def _value(node: ast.expr, args: Mapping[str, Any]) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return float(number)
        case ast.Attribute(value=ast.Name(id="args"), attr=name):
            return _argument(name, args)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return float(_OPERATORS[type(op)](_value(left, args), _value(right, args)))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return float(_OPERATORS[type(op)](_value(operand, args)))
    raise ValueError(f"it holds {ast.unparse(node)}")


def _argument(name: str, args: Mapping[str, Any]) -> float:
    if name not in args:
        raise FormulaError(f"args.{name} is not in vars or attrs. {suggestion(name, args)}")
    if type(args[name]) not in (int, float):
        raise FormulaError(
            f"args.{name} must be a number, and is {args[name]!r:.80}. Write it without quotes."
        )
    return float(args[name])
