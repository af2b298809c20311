"""What a Python file means, without its comments, docstrings and layout."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple


class Function(NamedTuple):
    name: str
    first_line: int
    last_line: int
    body: str

    def holds(self, line: int) -> bool:
        return self.first_line <= line <= self.last_line


class Outline(NamedTuple):
    skeleton: str
    """The file without the bodies of its outermost functions."""
    functions: tuple[Function, ...]


@lru_cache(maxsize=64)
def outline(source: bytes) -> Outline | None:
    """None if the file does not compile."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            compile(tree, "", "exec", dont_inherit=True)
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _is_docstring(statement)]
        functions = tuple(_take_functions(tree, ""))
        # TorchScript reads these comments as code.
        return Outline(ast.dump(tree) + repr(re.findall(rb"#\s*type:\s*\(.*\S", source)), functions)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _is_docstring(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def _take_functions(parent: ast.AST, prefix: str) -> Iterator[Function]:
    """Yield the outermost functions, and cut their bodies out of the tree."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            first = min(part.lineno for part in (node, *node.decorator_list))
            yield Function(
                prefix + node.name, first, node.end_lineno or first, "".join(map(ast.dump, node.body))
            )
            # Calling a generator runs none of its body, so whether it is one belongs to the skeleton.
            node.body = [ast.Pass()] if _yields(node) else []
        elif isinstance(node, ast.ClassDef):
            yield from _take_functions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _take_functions(node, prefix)


def _yields(parent: ast.AST) -> bool:
    return any(
        isinstance(node, (ast.Yield, ast.YieldFrom)) or _yields(node)
        for node in ast.iter_child_nodes(parent)
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
    )


def edited_functions(old: bytes, new: bytes) -> list[Function] | None:
    """The functions of `old` whose bodies differ in `new`. None if anything else differs too."""
    before, after = outline(old), outline(new)
    if before is None or after is None or before.skeleton != after.skeleton:
        return None
    return [was for was, now in zip(before.functions, after.functions, strict=True) if was.body != now.body]


def mean_the_same(old: bytes, new: bytes) -> bool:
    return outline(old) is not None and edited_functions(old, new) == []
