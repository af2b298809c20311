"""Rewriting a kernel's source, so that Python gives it the meaning that Triton's compiler does."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

from baselinekit.worker.launches import LANGUAGE


@cache
def code_of(function: Callable[..., Any], source: str | None) -> CodeType:
    """It keeps the file and the lines. `source` starts at `def`, and is given if the kernel holds its own."""
    lines, first = inspect.getsourcelines(function)
    decorators = next(at for at, line in enumerate(lines) if line.lstrip().startswith("def "))
    tree = ast.parse(source or textwrap.dedent("".join(lines[decorators:])))
    ast.increment_lineno(tree, first + decorators - 1)
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body = [_Rewriter().visit(statement) for statement in definition.body]
    module = compile(ast.fix_missing_locations(tree), function.__code__.co_filename, "exec")
    return next(
        each for each in module.co_consts if isinstance(each, CodeType) and each.co_name == definition.name
    )


def _call(method: str, like: ast.AST, *args: ast.expr) -> ast.expr:
    """Of a method of `Language`."""
    call = ast.Call(ast.Attribute(ast.Name(LANGUAGE, ast.Load()), method, ast.Load()), list(args), [])
    return ast.copy_location(call, like)


def _lazily(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("callee", node, node.func)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _call("assigned", node, self.visit(node.value))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:
            is_constant = "constexpr" in ast.unparse(node.annotation)
            node.value = _call("constant" if is_constant else "assigned", node, self.visit(node.value))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        before = ast.parse(ast.unparse(node.target), mode="eval").body
        for each in ast.walk(before):
            ast.copy_location(each, node.target)
        value = ast.copy_location(ast.BinOp(before, node.op, node.value), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if node.value:
            node.value = _call("shown", node, self.visit(node.value))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call("value_of", node, node.value) if is_read else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        return _call("joined", node, ast.Constant(isinstance(node.op, ast.And)), *map(_lazily, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        pairs = (_lazily(ast.Compare(left, [op], [right])) for left, op, right in links)
        return _call("joined", node, ast.Constant(True), *pairs)
