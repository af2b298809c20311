"""What a source file imports, told without running it."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

_IMPORT = re.compile(rb"\n[ \t]*(?:from[ \t]+(\w[\w.]*)|import[ \t]+(\w[\w., \t]*))")
_FIRST_DEFINITION = re.compile(rb"(?m)^(?:def |class |async def |@)")
_ALWAYS_THERE = {*sys.stdlib_module_names, "baselinekit", "numpy", "pytest", "torch"}


def package_of(module: str) -> str:
    return module.partition(".")[0]


def with_parents(modules: Iterable[str]) -> set[str]:
    return {name for module in modules for name in accumulate(module.split("."), "{}.{}".format)}


def modules_named_in(source: bytes) -> set[str]:
    lists = (one or several for one, several in _IMPORT.findall(b"\n" + source))
    return {part.split()[0].decode() for listed in lists for part in listed.split(b",") if part.strip()}


def prologue_of(source: bytes) -> bytes:
    """What stands before the first definition, which is mostly imports. It may end within a string."""
    first = _FIRST_DEFINITION.search(source)
    return source[: first.start()] if first else source


def statements_of(source: bytes) -> list[ast.stmt]:
    """None at all if it has an error, which importing it reports."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def leading_imports(body: Sequence[ast.stmt]) -> tuple[str, ...]:
    """The imports that a file begins with, one to a statement, less those that cost nothing."""
    return tuple(dict.fromkeys(_leading_imports(body)))


def _leading_imports(body: Sequence[ast.stmt]) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _imports_of(alias.name)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            if package_of(node.module) not in _ALWAYS_THERE:
                yield from _imports_of(node.module)
                yield from (f"from {node.module} import {alias.name}" for alias in node.names)
        elif not _has_no_effect(node):
            return


def _imports_of(module: str) -> Iterator[str]:
    """Its package first, as Python does, so that those who want other modules of it share that much."""
    if package_of(module) not in _ALWAYS_THERE:
        yield f"import {package_of(module)}"
        yield f"import {module}"


def has_effect(body: Sequence[ast.stmt]) -> bool:
    return not all(map(_has_no_effect, body))


def _has_no_effect(node: ast.stmt) -> bool:
    """A docstring, or another name for something of pytest's."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    is_alias = isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets)
    return is_alias and re.fullmatch(r"\w+ = pytest(\.\w+)+", ast.unparse(node)) is not None
