"""The imports that a fixture's or a test's own function begins with."""

import ast
import re
from functools import cache
from itertools import takewhile
from pathlib import Path

from baselinekit.authoring.declare import Fixture
from baselinekit.tracing import tracer
from baselinekit.worker.loading.sources import leading_imports, statements_of

_INDENTED_IMPORT = re.compile(rb"(?m)^[ \t]+(import|from) ")


class LeadingImports:
    def __init__(self) -> None:
        self._in_file = cache(_by_first_line)

    def of(self, fixture: Fixture) -> tuple[str, ...]:
        """Empty if anything else runs first, as a decorator's wrapper does."""
        code = getattr(fixture.first_function or fixture.function, "__code__", None)
        if code is None or code.co_filename != fixture.module_file:
            return ()
        return self._in_file(code.co_filename).get(code.co_firstlineno, ())


def _by_first_line(path: str) -> dict[int, tuple[str, ...]]:
    with tracer.paused():
        source = Path(path).read_bytes()
    if not _INDENTED_IMPORT.search(source):
        return {}
    nodes = (node for statement in statements_of(source) for node in ast.walk(statement))
    return {
        min([node.lineno, *(each.lineno for each in node.decorator_list)]): _of_modules(
            leading_imports(node.body)
        )
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }


def _of_modules(statements: tuple[str, ...]) -> tuple[str, ...]:
    """Functions that take other names from the same module can still share its import."""
    return tuple(takewhile(lambda each: each.startswith("import "), statements))
