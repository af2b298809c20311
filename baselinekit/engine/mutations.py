"""The one-token edits that a source file offers, found with `ast` and made on its bytes."""

import ast
import math
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

_OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("+", "-"),
    ast.Sub: ("-", "+"),
    ast.Mult: ("*", "/"),
    ast.Div: ("/", "*"),
    ast.FloorDiv: ("//", "%"),
    ast.Mod: ("%", "//"),
    ast.Pow: ("**", "*"),
    ast.BitAnd: ("&", "|"),
    ast.BitOr: ("|", "&"),
    # Not `<` to `<=`, which hardly any float would notice.
    ast.Lt: ("<", ">="),
    ast.LtE: ("<=", ">"),
    ast.Gt: (">", "<="),
    ast.GtE: (">=", "<"),
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
    ast.Is: ("is", "is not"),
    ast.IsNot: ("is not", "is"),
    ast.In: ("in", "not in"),
    ast.NotIn: ("not in", "in"),
    ast.And: ("and", "or"),
    ast.Or: ("or", "and"),
}
_SIGNS = {ast.USub: b"-", ast.Invert: b"~", ast.Not: b"not "}
_OPPOSITES = {
    "min": "max",
    "amin": "amax",
    "argmin": "argmax",
    "minimum": "maximum",
    "sum": "mean",
    "any": "all",
    "sin": "cos",
    "floor": "ceil",
    "sqrt": "rsqrt",
    "softmax": "log_softmax",
    "tril": "triu",
    "zeros": "ones",
    "zeros_like": "ones_like",
    "add_": "sub_",
    "mul_": "div_",
}
_METHODS = {**_OPPOSITES, **{new: old for old, new in _OPPOSITES.items()}, "detach": "clone"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BUILTINS = ("min", "max", "any", "all")
_ONLY_PRINTS = re.compile(r"(print|warn|warnings\.warn|(.*\.)?_?(log|logger|logging)\.\w+)", re.IGNORECASE)
_PRAGMA = re.compile(rb"#\s*pragma:\s*no mutate")

_Replacement = tuple[int, int, str]
"""Two offsets in the source, and what to put between them."""


@dataclass(frozen=True)
class Edit:
    line: int
    old: bytes
    """The whole line, in UTF-8."""
    new: bytes
    run_by: range
    """A key runs the token if it runs one of these lines."""
    is_in_function: bool


class Source:
    """It must be valid Python."""

    def __init__(self, data: bytes) -> None:
        self._encoding = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)[0]
        self._utf8 = data.decode(self._encoding).encode()  # In which `ast` counts its columns.
        self._lines = self._utf8.splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, self._lines))]

    def edits(self) -> Iterator[Edit]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(self._utf8.decode())
        for node, run_by, is_in_function in _nodes_that_compute(module):
            for start, end, text in self._replacements(node):
                number = bisect_right(self._starts, start)
                line, offset = self._lines[number - 1], self._starts[number - 1]
                if not _PRAGMA.search(line):
                    new = line[: start - offset] + text.encode() + line[end - offset :]
                    yield Edit(number, line, new, run_by, is_in_function)

    def edited(self, edit: Edit) -> bytes:
        lines = [*self._lines[: edit.line - 1], edit.new, *self._lines[edit.line :]]
        return b"".join(lines).decode().encode(self._encoding)

    def _span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def _replacements(self, node: ast.AST) -> Iterator[_Replacement]:
        for left, operator, right in _operations(node):
            yield from self._of_operator(left, operator, right)
        if isinstance(node, ast.Constant) and (other := _other_constant(node.value)) is not None:
            yield (*self._span(node), repr(other))
        elif isinstance(node, ast.UnaryOp) and (sign := _SIGNS.get(type(node.op))):
            start = self._span(node)[0]
            if self._utf8.startswith(sign, start):
                yield start, start + len(sign), ""
        elif isinstance(node, ast.Call) and (name := _swappable_name(node.func)):
            end = self._span(node.func)[1]
            yield end - len(name), end, _METHODS[name]

    def _of_operator(self, left: ast.expr, operator: ast.AST, right: ast.expr) -> Iterator[_Replacement]:
        """`ast` gives no position for it, but only brackets, white space and comments surround it."""
        if type(operator) not in _OPERATORS:
            return
        old, new = _OPERATORS[type(operator)]
        start, end = self._span(left)[1], self._span(right)[0]
        between = re.sub(rb"#[^\r\n]*", lambda comment: b" " * len(comment[0]), self._utf8[start:end])
        if (offset := between.find(old.encode())) >= 0:
            yield start + offset, start + offset + len(old), new


def _nodes_that_compute(module: ast.Module) -> Iterator[tuple[ast.AST, range, bool]]:
    """Each with the last two fields of its edits. Without recursion, since a long sum is a deep tree."""
    waiting: list[tuple[ast.AST, range, bool]] = [(module, range(0), False)]
    while waiting:
        node, run_by, is_in_function = waiting.pop()
        if _computes_no_result(node):
            continue
        if isinstance(node, ast.stmt):
            run_by = _lines_that_use(node)
        is_in_function |= isinstance(node, _FUNCTIONS)
        yield node, run_by, is_in_function
        annotations = [getattr(node, name, None) for name in ("annotation", "returns")]
        children = (child for child in ast.iter_child_nodes(node) if child not in annotations)
        waiting += [(child, run_by, is_in_function) for child in children]


def _computes_no_result(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _ONLY_PRINTS.fullmatch(_dotted_name(node.value.func)) is not None
    if isinstance(node, ast.If) and not node.orelse:
        is_script = isinstance(node.test, ast.Compare) and _dotted_name(node.test.left) == "__name__"
        return is_script or all(map(_computes_no_result, node.body))
    return isinstance(node, (ast.Assert, ast.Raise, ast.JoinedStr, ast.pattern))


def _dotted_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _lines_that_use(statement: ast.stmt) -> range:
    """Those of the statement itself, without the ones that it holds."""
    end, body = statement.end_lineno or statement.lineno, getattr(statement, "body", None)
    if isinstance(statement, _FUNCTIONS):
        # Every import evaluates its defaults and decorators, but only a call can depend on them.
        return range(statement.body[0].lineno, end + 1)
    return range(statement.lineno, max(body[0].lineno, statement.lineno + 1) if body else end + 1)


def _operations(node: ast.AST) -> Iterator[tuple[ast.expr, ast.AST, ast.expr]]:
    if isinstance(node, ast.BinOp):
        yield node.left, node.op, node.right
    elif isinstance(node, ast.AugAssign):
        yield node.target, node.op, node.value
    elif isinstance(node, ast.Compare):
        yield from zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
    elif isinstance(node, ast.BoolOp):
        yield from ((left, node.op, right) for left, right in zip(node.values, node.values[1:], strict=False))


def _other_constant(value: object) -> float | None:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float) and math.isfinite(2 * value):
        return 2 * value or 1.0
    return None


def _swappable_name(function: ast.expr) -> str:
    if isinstance(function, ast.Attribute) and function.attr in _METHODS:
        return function.attr
    return function.id if isinstance(function, ast.Name) and function.id in _BUILTINS else ""
