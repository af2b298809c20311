"""Finding the docstrings and line numbers that the project's code makes use of.

Python has no event for reading `__doc__`, so this looks at the source of the code that ran. Many libraries read
docstrings only to write other docstrings. So it follows each value, by name, and counts those that end up anywhere
else.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from baselinekit.model.dependencies import Kind

_ATTRIBUTES = {
    **dict.fromkeys(("__doc__", "getdoc", "co_consts"), Kind.DOCSTRINGS),
    **dict.fromkeys(("f_lineno", "tb_lineno", "co_firstlineno", "__firstlineno__", "co_lines"), Kind.TEXT),
}
_ANY_FILE = "*"
_MESSAGES = re.compile(r"print|warnings\.warn|(_?logger|logging)\.\w+")
_METHODS_OF_CONTAINERS = ("append", "extend", "insert", "add", "update", "pop", "sort")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Source(NamedTuple):
    text: bytes
    first_lines: Collection[int] | None
    """Those of the functions that ran. None if any may have."""


class Read(NamedTuple):
    kind: Kind
    path: str


def reads_in(sources: Mapping[str, Source]) -> set[Read]:
    """`sources` are all the project's files that a process imported, by path."""
    passed_on: dict[str, set[Read]] = {}
    while True:
        flows = list(_flows(sources, passed_on))
        grown = {name: set(reads) for name, reads in passed_on.items()}
        for flow in flows:
            for name, reads in flow.passed_on.items():
                grown.setdefault(name, set()).update(reads)
        if grown == passed_on:
            break
        passed_on = grown
    used = {read for flow in flows for read in flow.used}
    # What no code of the project takes over goes to a library, or to us as a fixture's result.
    for name, reads in passed_on.items():
        if not any(name in flow.mentions and name not in flow.passed_on for flow in flows):
            used |= reads
    return {Read(kind, each) for kind, path in used for each in (sources if path == _ANY_FILE else [path])}


def _flows(sources: Mapping[str, Source], passed_on: Mapping[str, set[Read]]) -> Iterator["_Flow"]:
    names = {*_ATTRIBUTES, *passed_on}
    for path, source in sources.items():
        if not any(_holds(source.text, name) for name in names):
            continue
        for scope in _scopes(source.text):
            if scope.has_run(source.first_lines) and not names.isdisjoint(scope.mentions):
                taken = {name: frozenset(passed_on[name]) for name in scope.mentions & passed_on.keys()}
                yield _flow(path, scope, frozenset(taken.items()))


@lru_cache(maxsize=8192)
def _holds(text: bytes, name: str) -> bool:
    return name.encode() in text


@lru_cache(maxsize=1024)
def _flow(path: str, scope: "_Scope", taken: frozenset[tuple[str, frozenset[Read]]]) -> "_Flow":
    """One process does this for all keys, which mostly run the same code."""
    return _Flow(path, scope, {name: set(reads) for name, reads in taken})


class _Scope:
    """An outermost function, or a statement outside all functions."""

    def __init__(self, node: ast.AST) -> None:
        self.node = node

    @cached_property
    def mentions(self) -> frozenset[str]:
        return frozenset(map(_name_of, ast.walk(self.node)))

    def has_run(self, first_lines: Collection[int] | None) -> bool:
        if first_lines is None or not isinstance(self.node, _FUNCTIONS):
            return True
        first = min(each.lineno for each in (self.node, *self.node.decorator_list))
        return any(first <= line <= (self.node.end_lineno or first) for line in first_lines)


@lru_cache(maxsize=64)
def _scopes(text: bytes) -> list[_Scope]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [_Scope(node) for node in _parts(body)]


def _parts(body: list[ast.stmt]) -> Iterator[ast.AST]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from (*node.decorator_list, *node.bases, *node.keywords, *_parts(node.body))
        elif isinstance(node, _FUNCTIONS):
            yield from (*node.decorator_list, node.args, node)
        else:
            yield node


def _name_of(node: ast.AST) -> str:
    """A string counts too, as in `getattr(f, "__doc__")`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.alias) and node.asname:  # It goes on under a name that is not followed.
        return node.name
    if isinstance(node, ast.Constant) and node.value in _ATTRIBUTES:
        return str(node.value)
    return ""


def _returns_if_alike(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[ast.Return]:
    """Those of a decorator such as `if f.__doc__ is None: return f`, `f.__doc__ += ...`, `return f`."""
    returns = {node for node in ast.walk(function) if isinstance(node, ast.Return)}
    if len({ast.dump(node) for node in returns}) > 1 or function.body[-1] not in returns:
        return set()
    # An early return must skip no change to what is returned.
    returned = {_name_of(node.value) for node in returns if node.value}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in returned:
            return set()
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr != "__doc__":
            return set()
    return returns


class _Flow:
    """Where the values go that one scope reads."""

    def __init__(self, path: str, scope: _Scope, from_others: Mapping[str, set[Read]]) -> None:
        self.used: set[Read] = set()
        self.passed_on: dict[str, set[Read]] = {}
        """Under the function's name what it returns, and under a parameter's what it appends to that."""
        self.mentions = scope.mentions
        self._name = getattr(scope.node, "name", "")
        self._path = path
        self._from_others = from_others
        nodes = list(ast.walk(scope.node))
        self._parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        assigned = {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._held_by: dict[str, set[Read]] = {}
        """For each local variable."""
        if isinstance(scope.node, _FUNCTIONS):
            self._held_by = {name: set() for name in (assigned | self._parameters) - shared}
        self._alike_returns: set[ast.Return] = set()
        before = None
        while before != self._held_by:  # A loop carries values back to earlier lines.
            before = {name: set(reads) for name, reads in self._held_by.items()}
            self._follow(scope.node, set())
            for node in nodes:
                if isinstance(node, ast.NamedExpr):
                    self._assign(node.target, self._reads(node.value))

    def _reads(self, *expressions: ast.AST | None) -> set[Read]:
        reads = set()
        for node in (each for tree in expressions if tree for each in ast.walk(tree)):
            name = _name_of(node)
            if name in _ATTRIBUTES:
                is_the_modules_own = isinstance(node, ast.Name) and name == "__doc__"
                reads.add(Read(_ATTRIBUTES[name], self._path if is_the_modules_own else _ANY_FILE))
            reads |= self._from_others.get(name, set())
            if isinstance(node, ast.Name):
                reads |= self._held_by.get(name, set())
        return reads

    def _pass_on(self, name: str, reads: set[Read]) -> None:
        if reads:
            self.passed_on.setdefault(name, set()).update(reads)

    def _follow(self, node: ast.AST, deciding: set[Read]) -> None:
        """`deciding` are the reads on which it depends whether the node runs."""
        if isinstance(node, (ast.If, ast.While)):
            self._follow_all([*node.body, *node.orelse], deciding | self._reads(node.test))
        elif isinstance(node, ast.For):
            self._assign(node.target, deciding | self._reads(node.iter))
            self._follow_all([*node.body, *node.orelse], deciding | self._reads(node.iter))
        elif isinstance(node, _FUNCTIONS):
            self.used |= self._reads(node.args, *node.decorator_list)
            self._alike_returns |= _returns_if_alike(node)
            self._follow_all(node.body, deciding)
        elif isinstance(node, ast.Try):
            handlers = [each for handler in node.handlers for each in handler.body]
            self._follow_all([*node.body, *handlers, *node.orelse, *node.finalbody], deciding)
        elif isinstance(node, ast.With):
            self.used |= self._reads(*node.items)
            self._follow_all(node.body, deciding)
        else:
            self._follow_simple(node, deciding)

    def _follow_all(self, nodes: list[ast.stmt], deciding: set[Read]) -> None:
        for node in nodes:
            self._follow(node, deciding)

    def _follow_simple(self, node: ast.AST, deciding: set[Read]) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, deciding | self._reads(node.value))
        elif isinstance(node, (ast.AugAssign, ast.AnnAssign)):
            self._assign(node.target, deciding | self._reads(node.value))
        elif isinstance(node, ast.Return):
            deciding = set() if node in self._alike_returns else deciding
            self._pass_on(self._name, deciding | self._reads(node.value))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self._call(node.value, deciding | self._reads(node))
        elif not isinstance(node, (ast.Pass, ast.Break, ast.Continue, ast.Raise)):
            self.used |= deciding | self._reads(node)

    def _call(self, call: ast.Call, reads: set[Read]) -> None:
        """One that is made for its effect, such as `lines.append(line)`."""
        if not reads or _MESSAGES.fullmatch(ast.unparse(call.func)):
            return
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in _METHODS_OF_CONTAINERS:
            self.used |= reads
        elif isinstance(call.func.value, ast.Name) and call.func.value.id in self._parameters:
            self._pass_on(call.func.value.id, reads)
        else:
            self._put_into(call.func.value, reads)

    def _assign(self, target: ast.expr, reads: set[Read]) -> None:
        if _name_of(target) == "__doc__":
            return
        if isinstance(target, (ast.Tuple, ast.List)):
            for each in target.elts:
                self._assign(each, reads)
        elif isinstance(target, (ast.Attribute, ast.Subscript)):
            self._put_into(target.value, reads)
        elif isinstance(target, ast.Name) and target.id in self._held_by:
            self._held_by[target.id] |= reads
        else:
            self.used |= reads

    def _put_into(self, container: ast.expr, reads: set[Read]) -> None:
        while isinstance(container, ast.Subscript):
            container = container.value
        name = container.id if isinstance(container, ast.Name) else ""
        if name in self._held_by and name not in self._parameters:
            self._held_by[name] |= reads
        else:
            self.used |= reads
