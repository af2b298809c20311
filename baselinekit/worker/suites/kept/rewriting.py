"""Rewriting test code so that it tells `hooks` of each step that it takes: a call, a read or an operator.

`net(x)` becomes `got(call(site, net, x)())`. `call` gives a `functools.partial`, so `net` is still called from the
test's own frame. Each function also keeps its body as it was written, which it runs where values are only stand-ins.
"""

import ast
import builtins
import pickle
import re
from types import CodeType
from typing import Any

from baselinekit.worker.suites.kept.sites import HOOKS, Kind, Site

_MOST_LETTERS = 48
_BUILTINS = frozenset(vars(builtins))
_GIVE_NO_RESULT = {
    *("super", "locals", "globals", "exec", "print", "breakpoint", "range", "type"),
    *("id", "hash", "isinstance", "issubclass", "hasattr", "callable", "repr", "str"),
}
_COMPILES_BYTECODE = re.compile(r"numba|jit|vectorize")
_OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.MatMult: ("matmul", "@"),
    ast.Div: ("truediv", "/"),
    ast.FloorDiv: ("floordiv", "//"),
    ast.Mod: ("mod", "%"),
    ast.Pow: ("pow", "**"),
    ast.LShift: ("lshift", "<<"),
    ast.RShift: ("rshift", ">>"),
    ast.BitOr: ("or_", "|"),
    ast.BitXor: ("xor", "^"),
    ast.BitAnd: ("and_", "&"),
    ast.USub: ("neg", "-"),
    ast.Invert: ("invert", "~"),
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def compile_watched(source: str | bytes, path: str, mode: str = "exec", flags: int = 0) -> CodeType:
    """Outside functions only a doctest's example is watched, which comes in the mode `single`."""
    tree: Any = compile(source, path, mode, flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    start = next((at for at, statement in enumerate(tree.body) if not _must_come_first(statement)), None)
    if start is not None:
        _Rewriter(tree, watches_top_level=mode == "single").visit(tree)
        import_hooks = ast.ImportFrom(__package__, [ast.alias("hooks", HOOKS)], 0)
        tree.body.insert(start, ast.copy_location(import_hooks, tree.body[start]))
    code: CodeType = compile(ast.fix_missing_locations(tree), path, mode, flags, dont_inherit=True)
    return code


def _must_come_first(statement: ast.stmt) -> bool:
    return _is_docstring(statement) or (
        isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
    )


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def words_of(node: ast.expr) -> str:
    """The expression without its arguments, such as `net.encode()`."""
    match node:
        case ast.Name(name) | ast.NamedExpr(ast.Name(name)):
            words = name
        case ast.Attribute(owner, attribute):
            words = f"{words_of(owner)}.{attribute}"
        case ast.Call(function):
            words = f"{words_of(function)}()"
        case ast.Subscript(owner, ast.Constant(key)) if str(key).replace("_", "").isalnum():
            words = f"{words_of(owner)}[{key!s}]"
        case ast.Subscript(owner):
            words = f"{words_of(owner)}[]"
        case ast.BinOp(left, operator, right):
            words = f"({words_of(left)} {_OPERATORS[type(operator)][1]} {words_of(right)})"
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            words = f"({_OPERATORS[type(operator)][1]}{words_of(operand)})"
        case ast.Await(inner) | ast.Starred(inner):
            words = words_of(inner)
        case _:
            words = "_"
    return words[-_MOST_LETTERS:].lstrip(".")


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, *, watches_top_level: bool) -> None:
        self._is_watching = self._is_an_example = watches_top_level
        self._locals: set[str] = set()
        self._sources: dict[str, str] = dict.fromkeys(_BUILTINS, "builtins")
        """The module that each name is taken from."""
        self._hold_no_values = set(_BUILTINS)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                source = "" if node.level else str(node.module)
                self._sources |= {alias.asname or alias.name: source for alias in node.names}
            elif isinstance(node, ast.Import):
                self._hold_no_values |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                self._hold_no_values.add(node.name)

    # Functions

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        if any(_COMPILES_BYTECODE.search(words_of(decorator)) for decorator in node.decorator_list):
            return node
        docstring = node.body[:1] if _is_docstring(node.body[0]) else []
        declarations = _Declarations()
        as_written = [declarations.visit(statement) for statement in node.body[len(docstring) :]]
        if as_written:
            watched = [ast.Expr(self._entering(node, node.name)), *self._watched(node, as_written)]
            choice = ast.copy_location(ast.If(_hook("is_off"), as_written, watched), as_written[0])
            node.body = [*docstring, *declarations.found, choice]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        [body] = self._watched(node, [node.body])
        watched = ast.BoolOp(ast.Or(), [self._entering(node, "lambda"), body])
        node.body = ast.copy_location(ast.IfExp(_hook("is_off"), node.body, watched), node.body)
        return node

    def _watched(self, function: _Function, body: list[Any]) -> list[Any]:
        outside = self._is_watching, self._locals
        stored = (node for node in ast.walk(function) if isinstance(node, ast.Name))
        own = {*_parameters(function), *(node.id for node in stored if isinstance(node.ctx, ast.Store))}
        self._is_watching, self._locals = True, self._locals | own
        watched = [self.visit(node) for node in pickle.loads(pickle.dumps(body))]  # `deepcopy` is slow.
        self._is_watching, self._locals = outside
        return watched

    def _entering(self, function: _Function, name: str) -> ast.expr:
        names = [parameter for parameter in _parameters(function) if parameter not in ("self", "cls")]
        site = Site(Kind.CALLBACK, f"given to {name}", operands=tuple(names))
        return _hook("entered", _constant(site), *(ast.Name(parameter, ast.Load()) for parameter in names))

    def generic_visit(self, node: ast.AST) -> ast.AST:
        # A pattern is no expression, and an annotation may be read as text.
        if isinstance(node, (ast.pattern, ast.arg)):
            return node
        if isinstance(node, ast.AnnAssign):
            node.value = node.value and self.visit(node.value)
            return node
        return super().generic_visit(node)

    # Steps

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        name = function.id if isinstance(function, ast.Name) and function.id not in self._locals else ""
        if not self._is_watching or name in _GIVE_NO_RESULT or _is_mangled(function):
            return self.generic_visit(node)
        subject = function.value if isinstance(function, ast.Attribute) else function
        operands = tuple(map(words_of, node.args))
        site = Site(Kind.CALL, words_of(node), words_of(subject), operands, self._sources.get(name, ""))
        if isinstance(function, ast.Attribute):
            function = _hook("Method", self._as_link(function.value), ast.Constant(function.attr))
        elif not name:
            function = self.visit(function)
        call = _hook("call", _constant(site), function, *map(self.visit, node.args))
        call.keywords = list(map(self.visit, node.keywords))
        return _step(call, node)

    def visit_Attribute(self, node: ast.Attribute, kind: Kind = Kind.READ) -> ast.AST:
        if not (self._is_watching and isinstance(node.ctx, ast.Load)) or node.attr.startswith("__"):
            return self.generic_visit(node)
        site = Site(kind, words_of(node), words_of(node.value))
        return _step(_hook("read", _constant(site), self._as_link(node.value), ast.Constant(node.attr)), node)

    def visit_Subscript(self, node: ast.Subscript, kind: Kind = Kind.READ) -> ast.AST:
        if not (self._is_watching and isinstance(node.ctx, ast.Load)):
            return self.generic_visit(node)
        site = Site(kind, words_of(node), words_of(node.value))
        key = ast.Subscript(
            ast.Attribute(ast.Name(HOOKS, ast.Load()), "KEY", ast.Load()), self.visit(node.slice), ast.Load()
        )
        return _step(_hook("index", _constant(site), self._as_link(node.value), key), node)

    def _as_link(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return self.visit_Attribute(node, Kind.LINK)
        return self.visit_Subscript(node, Kind.LINK) if isinstance(node, ast.Subscript) else self.visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._operation(node, [node.left, node.right])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self._operation(node, [node.operand])

    def _operation(self, node: ast.BinOp | ast.UnaryOp, operands: list[ast.expr]) -> ast.AST:
        are_constant = all(isinstance(operand, ast.Constant) for operand in operands)
        if not self._is_watching or are_constant or type(node.op) not in _OPERATORS:
            return self.generic_visit(node)
        site = Site(Kind.CALL, words_of(node), operands=tuple(map(words_of, operands)))
        name = ast.Constant(_OPERATORS[type(node.op)][0])
        return _step(_hook("operate", _constant(site), name, *map(self.visit, operands)), node)

    # Values that come by no step of their own

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_global = (
            not self._is_an_example and node.id not in self._locals and node.id not in self._hold_no_values
        )
        if not (self._is_watching and is_global and isinstance(node.ctx, ast.Load)):
            return node
        site = Site(Kind.READ, node.id, source=self._sources.get(node.id, ""))
        return ast.copy_location(_hook("named", _constant(site), node), node)

    def visit_Await(self, node: ast.Await) -> ast.AST:
        site = Site(Kind.CALL, words_of(node))
        return ast.copy_location(_hook("awaited", _constant(site), self.generic_visit(node)), node)

    def visit_For(self, node: ast.For) -> ast.AST:
        return self._iterating(node, "iter")

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        return self.generic_visit(node) if node.is_async else self._iterating(node, "iter")

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        return self._iterating(node, "value") if isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], (ast.Tuple, ast.List))
        return self._iterating(node, "value") if unpacks else self.generic_visit(node)

    def _iterating(self, node: ast.AST, field: str) -> ast.AST:
        iterable = getattr(node, field)
        site = Site(Kind.CALL, f"item of {words_of(iterable)}", words_of(iterable))
        self.generic_visit(node)
        if self._is_watching:
            setattr(
                node, field, ast.copy_location(_hook("each", _constant(site), getattr(node, field)), iterable)
            )
        return node


class _Declarations(ast.NodeTransformer):
    """Takes `global` and `nonlocal` out of a body, since they must come before both of its copies."""

    def __init__(self) -> None:
        self.found: list[ast.stmt] = []

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            self.found.append(node)
            return ast.copy_location(ast.Pass(), node)
        is_other_scope = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        return node if is_other_scope or isinstance(node, ast.expr) else super().generic_visit(node)


def _parameters(function: _Function) -> list[str]:
    given = function.args
    every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [parameter.arg for parameter in every if parameter]


def _is_mangled(function: ast.expr) -> bool:
    return (
        isinstance(function, ast.Attribute)
        and function.attr.startswith("__")
        and not function.attr.endswith("__")
    )


def _hook(name: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(arguments), [])


def _constant(site: Site) -> ast.Constant:
    """A plain tuple, which bytecode can hold."""
    fields: Any = (site.kind.value, *site[1:])
    return ast.Constant(fields)


def _step(prepared: ast.Call, original: ast.expr) -> ast.AST:
    return ast.copy_location(_hook("got", ast.Call(prepared, [], [])), original)
