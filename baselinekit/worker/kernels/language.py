"""What the statements and the functions of a rewritten kernel do."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra.cuda import libdevice

from baselinekit.tracing.patching import Patches
from baselinekit.worker import triton_compat
from baselinekit.worker.kernels import rewriting
from baselinekit.worker.kernels.builder import Builder, Semantic
from baselinekit.worker.kernels.runs import Run
from baselinekit.worker.launches import LANGUAGE, Array, Unsupported

_KERNELS = (triton_compat.CompiledKernel, triton_compat.InterpretedKernel)
_RANKINGS: dict[str, Callable[..., Any]] = {"argmax": np.nanargmax, "argmin": np.nanargmin}


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


class Language:
    def __init__(self, run: Run, patches: Patches) -> None:
        """Triton's language is ours until `patches` are undone."""
        self._run = run
        self.builder = Builder(run)
        self._semantic = Semantic(self.builder)
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        # Triton's own exchange floats by their bits.
        self._stand_ins: dict[Any, Callable[..., Any]] = {
            tl.sort.fn: self._sort,
            tl.topk.fn: self._topk,
            tl.flip.fn: self._flip,
        }
        triton_compat.start_interpreting(patches, self._semantic, self.builder.handle, self.builder.held_as)
        reduce, scan = partial(self._reduce, tl.reduce), partial(self._scan, tl.associative_scan)
        for module in (tl, tl.core):
            patches.replace(module, "range", self._range)
            patches.replace(module, "reduce", reduce)
            patches.replace(module, "associative_scan", scan)
        patches.replace(tl.tensor, "__index__", lambda tensor: int(tensor.handle.data.item()))
        patches.replace(tl.tensor, "__bool__", lambda tensor: self._is_true(tensor))
        for kind in _KERNELS:
            patches.replace(kind, "__call__", lambda kernel, *a, **k: self.function_of(kernel)(*a, **k))
            patches.replace(
                kind, "__get__", lambda kernel, on, _: kernel if on is None else partial(kernel, on)
            )

    def function_of(self, kernel: Any) -> Callable[..., Any]:
        original = kernel.fn
        if triton_compat.is_gluon(kernel):
            raise Unsupported("is written in Gluon")
        if original not in self._functions:
            self._functions[original] = self._stand_ins.get(original) or self._rewritten(kernel)
        return self._functions[original]

    def _rewritten(self, kernel: Any) -> Callable[..., Any]:
        original = kernel.fn
        cells = zip(original.__code__.co_freevars, original.__closure__ or (), strict=True)
        names = original.__globals__ | {name: cell.cell_contents for name, cell in cells}
        names = {name: _plain(value) for name, value in names.items()} | {LANGUAGE: self}
        code = rewriting.code_of(original, getattr(kernel, "src", None))
        function = FunctionType(code, names, argdefs=original.__defaults__)
        function.__kwdefaults__ = original.__kwdefaults__
        return function

    def argument(self, value: Any, declared: Any = None) -> Any:
        if declared is tl.constexpr or isinstance(value, tl.constexpr):
            return _plain(value)
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.argument, value))
        if isinstance(value, (int, float)) and (declared is not None or isinstance(value, float)):
            return self._semantic.scalar_constant(value, tl.float32 if declared is None else declared)
        return triton_compat.as_kernel_value(value)

    # What a rewritten kernel calls

    def callee(self, function: Any) -> Any:
        function = _plain(function)
        if isinstance(function, _KERNELS):
            return self.function_of(function)
        if function is range:
            return self._range
        if function is min or function is max:
            return partial(self._extreme, function)
        module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
        if module.startswith("triton.") and module.endswith(".libdevice"):
            function = getattr(libdevice, name, function)  # The portable module has only empty functions.
        elif module == tl.core.__name__ and getattr(function, "__qualname__", "") == name:
            function = getattr(tl.core, name, function)  # It may have been imported before it was patched.
        return (
            partial(triton_compat.call_builtin, function) if triton_compat.is_builtin(function) else function
        )

    def assigned(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.assigned, value))
        return self.shown(self._semantic.to_tensor(_plain(value), False))

    def shown(self, value: Any) -> Any:
        if self._run.trace.keeps_values:
            for each in value if isinstance(value, tuple) else [value]:
                if isinstance(each, tl.tensor) and isinstance(
                    data := getattr(each.handle, "data", None), np.ndarray
                ):
                    self._run.trace.note(self._run.memory.offsets(data) if each.dtype.is_ptr() else data)
        return value

    constant = staticmethod(_plain)

    def value_of(self, constant: Any) -> Any:
        """Constants are plain Python values here."""
        return getattr(constant, "value", constant)

    def joined(self, is_and: bool, *operands: Callable[[], Any]) -> Any:
        """`and` and `or` work on each element of a tensor, and only a constant cuts them short."""
        tensors = []
        for operand in operands:
            value = operand()
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) != is_and:
                return value
        if len(tensors) < 2:
            return tensors[0] if tensors else value
        join = self._semantic.and_ if is_and else self._semantic.or_
        return functools.reduce(join, (self._semantic.cast(each, tl.int1) for each in tensors))

    def negated(self, value: Any) -> Any:
        if isinstance(value, tl.tensor):
            return self._semantic.not_(self._semantic.cast(value, tl.int1))
        return not value

    # What stands in for functions of Python and of Triton

    def _is_true(self, tensor: Any) -> bool:
        # Triton's own code asks this of a block to tell it from None.
        return bool(tensor.type.is_block() and tensor.numel != 1) or bool(
            self._semantic.cast(tensor, tl.int1).handle.data.item()
        )

    def _range(self, arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
        """The compiler makes a loop's variable a tensor. The parameters have Triton's names."""
        given = (0, arg1) if arg2 is None else (arg1, arg2)
        bounds = [self._semantic.to_tensor(_plain(each)) for each in (*given, 1 if step is None else step)]
        dtype = functools.reduce(self._semantic.integer_promote_impl, (each.dtype for each in bounds))
        return (self._semantic.scalar_constant(each, dtype) for each in range(*bounds))

    def _extreme(self, builtin: Callable[..., Any], *values: Any) -> Any:
        if any(isinstance(each, tl.tensor) for each in values):
            return functools.reduce(tl.minimum if builtin is min else tl.maximum, values)
        return builtin(*values)

    def _combiner(self, kernel: Any, operands: Any) -> Any:
        """The interpreter knows Triton's own by their identity, and calls the `fn` of any other."""
        name = triton_compat.name_of_combiner(kernel)
        if name in ("sum", "prod"):
            self.builder.count(name, (operands[0] if isinstance(operands, tuple) else operands).handle)
        return kernel if name else SimpleNamespace(fn=self.function_of(kernel))

    def _reduce(
        self, reduce: Any, /, input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any
    ) -> Any:
        axis, keep_dims, combine_fn = _plain(axis), bool(keep_dims), _plain(combine_fn)
        if axis is not None and axis < 0:
            axis += len((input[0] if isinstance(input, tuple) else input).shape)
        result = reduce(input, axis, self._combiner(combine_fn, input), keep_dims)
        name = triton_compat.name_of_combiner(combine_fn)
        if name in _RANKINGS and input[0].dtype.is_floating():
            indices = result[1].handle
            chosen = self._run.choose(f"tl.{name}", partial(_RANKINGS[name], axis=axis), input[0].handle.data)
            indices.data = np.asarray(chosen, indices.data.dtype).reshape(indices.data.shape)
        return result

    def _scan(
        self, scan: Any, /, input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any
    ) -> Any:
        axis = _plain(axis) % len((input[0] if isinstance(input, tuple) else input).shape)
        return scan(input, axis, self._combiner(_plain(combine_fn), input), bool(reverse))

    def _like(self, tensor: Any, values: Array) -> Any:
        handle = self.builder.handle(values, tensor.dtype, dict(tensor.handle.attr))
        return tl.tensor(handle, tl.block_type(tensor.dtype, list(values.shape)))

    def _flip(self, x: Any, dim: Any = None) -> Any:
        return self._like(x, np.flip(x.handle.data, -1 if _plain(dim) is None else _plain(dim)))

    def _sort(self, x: Any, dim: Any = None, descending: Any = False) -> Any:
        """Triton sorts only along the last dimension."""
        ascending = self._like(x, np.sort(x.handle.data))
        return self._flip(ascending) if descending else ascending

    def _topk(self, x: Any, k: Any, dim: Any = None, descending: Any = True) -> Any:
        return self._like(x, self._sort(x, dim, descending).handle.data[..., : _plain(k)])
