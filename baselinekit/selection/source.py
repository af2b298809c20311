"""What a Python file means, without its comments and layout."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.util import decode_source
from typing import NamedTuple

_INVALID = (SyntaxError, ValueError, RecursionError)


class Statement:
    """Equal to another that means the same. Most have the same text too, which is far quicker to compare."""

    def __init__(self, node: ast.stmt, lines: Sequence[str]) -> None:
        self.node = node
        self._text = node.col_offset, node.end_col_offset, lines[_first_line(node) - 1 : node.end_lineno]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statement) and (self._text == other._text or self.meaning == other.meaning)

    def __hash__(self) -> int:
        return hash(type(self.node))

    @cached_property
    def meaning(self) -> str:
        return ast.dump(self.node)


class Function(NamedTuple):
    name: str
    first_line: int
    last_line: int
    body: tuple[Statement, ...]

    def holds(self, line: int) -> bool:
        return self.first_line <= line <= self.last_line

    def has_run(self, first_lines: Iterable[int]) -> bool:
        """Given those of the functions that ran."""
        return any(map(self.holds, first_lines))

    def mentions(self, name: str) -> bool:
        return any(f"id={name!r}" in each.meaning for each in self.body)


class Outline(NamedTuple):
    skeleton: str
    """The statements without the bodies of their outermost functions."""
    functions: tuple[Function, ...]
    constants: Mapping[str, str]
    """What each name at the top level is set to."""


class Difference(NamedTuple):
    """The stretch of statements in which two versions of a file differ."""

    old: Outline
    new: Outline
    old_lines: range
    shift: int
    """How far the lines below it have moved."""


@lru_cache(maxsize=64)
def outline(source: bytes) -> Outline | None:
    """None if the file does not compile."""
    with suppress(*_INVALID):
        return _outline(decode_source(source))
    return None


@lru_cache(maxsize=64)
def difference(old: bytes, new: bytes) -> Difference | None:
    """None if either does not compile. It outlines no more than it must, which in a long file takes a second."""
    with suppress(*_INVALID):
        before, after = decode_source(old).split("\n"), decode_source(new).split("\n")
        # With the statement on either side, since the edit may have belonged to one of them.
        starts = _starts_of_statements(new)
        same_above, same_below = _common_ends(before, after)
        first = max((line for line in starts if line <= same_above), default=1)
        end = min((line for line in starts if line > len(after) - same_below + 1), default=len(after) + 1)
        shift = len(after) - len(before)
        try:
            old_part = _outline_of_lines(old, first, end - shift)
        except SyntaxError:
            first, end = 1, len(after) + 1
            old_part = _outline_of_lines(old, first, end - shift)
        return Difference(old_part, _outline_of_lines(new, first, end), range(first, end - shift), shift)
    return None


@lru_cache(maxsize=64)
def _starts_of_statements(source: bytes) -> list[int]:
    return [_first_line(each) for each in _parse(decode_source(source)) if each.col_offset == 0]


@lru_cache(maxsize=64)
def _outline_of_lines(source: bytes, first: int, end: int) -> Outline:
    lines = decode_source(source).split("\n")[first - 1 : end - 1]
    type_comments = re.findall(rb"#\s*type:\s*\(.*\S", source)  # TorchScript reads these as code.
    return _outline("\n" * (first - 1) + "\n".join(lines), repr(type_comments))


def _common_ends(one: list[str], other: list[str]) -> tuple[int, int]:
    """How many lines they share at the top, and how many more at the bottom."""
    above = len(os.path.commonprefix([one, other]))  # noqa: RUF071 (these are no paths)
    return above, len(os.path.commonprefix([one[above:][::-1], other[above:][::-1]]))  # noqa: RUF071


def _parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text).body


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


def _outline(text: str, more: str = "") -> Outline:
    tree = ast.Module(_parse(text), [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(tree, "", "exec", dont_inherit=True)
    functions = tuple(_take_functions(tree, "", text.split("\n")))
    constants = {
        target.id: ast.dump(node.value)
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    return Outline(ast.dump(tree) + more, functions, constants)


def _take_functions(parent: ast.AST, prefix: str, lines: Sequence[str]) -> Iterator[Function]:
    """Yield the outermost functions, and cut their bodies out of the tree."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            # Any code can read a docstring without calling its function, so that belongs to the skeleton.
            docstring = node.body[: ast.get_docstring(node) is not None]
            first, body = (
                _first_line(node),
                tuple(Statement(each, lines) for each in node.body[len(docstring) :]),
            )
            yield Function(prefix + node.name, first, node.end_lineno or first, body)
            may_yield = any("yield" in line for line in lines[first - 1 : node.end_lineno])
            # Calling a generator runs none of its body, so whether it is one belongs to the skeleton.
            node.body = [*docstring, ast.Pass()] if may_yield and _yields(node) else docstring
        elif isinstance(node, ast.ClassDef):
            yield from _take_functions(node, f"{prefix}{node.name}.", lines)
        elif not isinstance(node, ast.expr):
            yield from _take_functions(node, prefix, lines)


def _yields(parent: ast.AST) -> bool:
    return any(
        isinstance(node, (ast.Yield, ast.YieldFrom)) or _yields(node)
        for node in ast.iter_child_nodes(parent)
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
    )


def edited_functions(old: bytes, new: bytes) -> list[Function] | None:
    """The functions of `old` whose bodies differ in `new`. None if anything else differs too."""
    found = difference(old, new)
    if found is None or found.old.skeleton != found.new.skeleton:
        return None
    return [
        was for was, now in zip(found.old.functions, found.new.functions, strict=True) if was.body != now.body
    ]


def moved_lines(old: bytes, new: bytes, first_lines: Iterable[int]) -> list[int]:
    """Where the functions that began at `first_lines` are now. Only bodies may have been edited."""
    found = difference(old, new)
    assert found
    pairs = list(zip(found.old.functions, found.new.functions, strict=True))
    moved = []
    for line in first_lines:
        if line in found.old_lines:
            moved += [now.first_line for was, now in pairs if was.holds(line)]
        else:
            moved.append(line if line < found.old_lines.start else line + found.shift)
    return moved


def altered_functions(old: bytes, new: bytes) -> list[Function]:
    """The functions of `new` that `old` lacks, or has with another body."""
    found = difference(old, new)
    if found is None:
        return []
    before = {(each.name, each.body) for each in found.old.functions}
    return [each for each in found.new.functions if (each.name, each.body) not in before]


def altered_constants(old: bytes, new: bytes) -> list[str]:
    found = difference(old, new)
    return (
        [name for name, value in found.new.constants.items() if found.old.constants.get(name) != value]
        if found
        else []
    )


@lru_cache(maxsize=64)
def statement_spans(source: bytes) -> dict[int, range]:
    """For each line, the lines of its statement. Of a statement that has a body, only the header counts."""
    spans: dict[int, range] = {}
    for node in _statements(source):
        body = getattr(node, "body", None)
        span = range(node.lineno, body[0].lineno if body else (node.end_lineno or node.lineno) + 1)
        spans |= dict.fromkeys(span, span)
    return spans


@lru_cache(maxsize=64)
def branches(source: bytes) -> list[tuple[range, range]]:
    """The lines of each `if`'s or loop's header, and those that it governs. The outermost come first."""
    found = []
    for node in _statements(source):
        if isinstance(node, (ast.If, ast.For, ast.While)):
            start = node.body[0].lineno
            found.append((range(node.lineno, start), range(start, (node.end_lineno or start) + 1)))
    return found


@lru_cache(maxsize=64)
def _statements(source: bytes) -> list[ast.stmt]:
    with suppress(*_INVALID):
        nodes = ast.walk(ast.Module(_parse(decode_source(source)), []))
        return [node for node in nodes if isinstance(node, ast.stmt)]
    return []


def mean_the_same(old: bytes, new: bytes) -> bool:
    return edited_functions(old, new) == []
