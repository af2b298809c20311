"""The operations of Triton's intermediate code, where its interpreter's own will not do.

A value keeps the dtype that the kernel gave it, so the kernel takes the same branches in a shadow. Only its array
differs. Each handle rounds its array as it is made, which mends all other operations at once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl

from baselinekit.worker import triton_compat
from baselinekit.worker.kernels import floats, libdevice
from baselinekit.worker.kernels.memory import VIEWS_BITS
from baselinekit.worker.kernels.runs import Run
from baselinekit.worker.launches import Array, Unsupported, place_in_kernel

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)
_ROUNDED_AT = "rounded_at"
"""On a handle: the place of the cast to 16 bits that made it."""
# fmt: off
_ATOMICS: dict[str, Callable[[Array, Array], Array]] = {
    "ADD": np.add, "FADD": np.add, "MAX": np.maximum, "UMAX": np.maximum, "MIN": np.minimum, "UMIN": np.minimum,
    "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor, "XCHG": lambda old, new: new,
}
# fmt: on


class _Handle(triton_compat.Handle):  # type: ignore[misc]
    def __init__(self, data: Any, dtype: Any, attr: dict[str, Any] | None = None) -> None:
        self.data, self.dtype, self.attr = np.asarray(data), dtype, attr or {}
        if self.data.dtype.kind == "b":  # The interpreter gives a comparison the dtype of its operands.
            self.dtype = tl.int1
        elif self.data.dtype.kind == "f" and dtype.scalar.name in floats.ALL:
            self.data = self.settle(self.data, dtype.scalar.name)

    @staticmethod
    def settle(values: Array, dtype: str) -> Array:
        return floats.rounded(values, dtype)


class _WideHandle(_Handle):
    @staticmethod
    def settle(values: Array, dtype: str) -> Array:
        exact = floats.rounded(values, dtype) if dtype in floats.QUANTIZED else values
        return exact.astype(np.float64, copy=False)


def _is_float(handle: Any) -> bool:
    return handle.dtype.scalar.name in floats.ALL


def _keeping_the_mark(name: str) -> Callable[..., Any]:
    """For an operation that only moves values."""

    def move(self: "Builder", *args: Any) -> Any:
        result = getattr(triton_compat.Builder, name)(self, *args)
        for each in args:
            if isinstance(each, _Handle) and _ROUNDED_AT in each.attr:
                result.attr[_ROUNDED_AT] = each.attr[_ROUNDED_AT]
        return result

    return move


class Builder(triton_compat.Builder):  # type: ignore[misc]
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
        self.handle = _WideHandle if run.is_wide else _Handle
        self.options: Any = replace(
            self.options,
            sanitize_overflow=False,  # As in the compiler, without `debug`.
            allowed_dot_input_precisions=("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6"),
        )

    def held_as(self, dtype: Any) -> Any:
        found = floats.held_as(dtype.scalar.name, is_wide=self.run.is_wide)
        return found and np.dtype(found)

    def count(self, kind: str, *operands: Any) -> None:
        """An operation that rounds, in the dtype of its first operand."""
        if _is_float(operands[0]):
            self.run.count(f"tl.{kind}", operands[0].dtype.scalar.name)
            self._use(*operands)

    def _use(self, *operands: Any) -> None:
        for each in operands:
            if _ROUNDED_AT in each.attr:
                self.run.count_rounding(each.attr[_ROUNDED_AT], each.dtype.scalar.name)

    # Constants and casts

    def get_fp16(self, value: float) -> Any:
        return self.handle(np.array([value], np.float64), tl.float16)

    def get_bf16(self, value: float) -> Any:
        return self.handle(np.array([value], np.float64), tl.bfloat16)

    def get_fp32(self, value: float) -> Any:
        return self.handle(np.array([value], np.float64), tl.float32)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return self.create_fp_to_fp(source, dtype, None)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        dtype = dtype.scalar
        self._use(source)
        if any(each.is_floating() and each.name not in floats.ALL for each in (source.dtype.scalar, dtype)):
            raise Unsupported("uses a kind of float that torch lacks")
        if not dtype.is_floating():
            cast = partial(np.ndarray.astype, dtype=triton_compat.numpy_dtype(dtype))
            values = self.run.choose("tl.cast", cast, source.data) if _is_float(source) else cast(source.data)
            return self.handle(values, dtype)
        if not _is_float(source):
            result = self.handle(source.data.astype(np.float64), dtype)
            if dtype.name in floats.OF_16_BITS:
                self.run.count_integers(source.data, result.data)
            return result
        is_cut = rounding is not None and rounding.name == "RTZ"
        narrow = partial(floats.rounded_toward_zero if is_cut else floats.rounded, dtype=dtype.name)
        if dtype.name in floats.QUANTIZED:
            return self.handle(self.run.choose("tl.cast", narrow, source.data), dtype)
        result = self.handle(source.data if self.run.is_wide else narrow(source.data), dtype)
        if dtype.name in floats.OF_16_BITS:
            self.run.count("_to_copy", dtype.name)
            if (result.data != source.data).any():
                result.attr[_ROUNDED_AT] = place_in_kernel()
        return result

    def create_bitcast(self, source: Any, dtype: Any) -> Any:
        name, bits = source.dtype.scalar.name, source.data
        if name in floats.ALL:
            if self.run.memory.is_in_shadow and name not in floats.QUANTIZED:
                raise Unsupported(VIEWS_BITS)
            bits = floats.to_bits(bits, name)
        if dtype.scalar.name in floats.ALL:
            return self.handle(floats.from_bits(bits, dtype.scalar.name), dtype.scalar)
        return self.handle(bits.view(triton_compat.numpy_dtype(dtype)), dtype.scalar)

    def create_int_to_ptr(self, source: Any, dtype: Any) -> Any:
        self.run.memory.has_made_pointers = True
        return self.create_bitcast(source, dtype)

    create_broadcast = _keeping_the_mark("create_broadcast")
    create_expand_dims = _keeping_the_mark("create_expand_dims")
    create_reshape = _keeping_the_mark("create_reshape")
    create_select = _keeping_the_mark("create_select")
    create_splat = _keeping_the_mark("create_splat")
    create_trans = _keeping_the_mark("create_trans")

    # Arithmetic

    def binary_op(self, left: Any, right: Any, operation: Any) -> Any:
        if not _is_float(left):
            return super().binary_op(left, right, operation)
        self._use(left, right)
        if operation in _COMPARISONS:
            return self.handle(self.run.choose("tl.compare", operation, left.data, right.data), tl.int1)
        if operation in _ARITHMETIC:
            self.count(operation.__name__, left)
        return self.handle(operation(left.data, right.data), left.dtype.scalar)

    def unary_op(self, operand: Any, operation: Any) -> Any:
        if operation in (np.floor, np.ceil):
            values = self.run.choose(f"tl.{operation.__name__}", operation, operand.data)
            return self.handle(values, operand.dtype.scalar)
        return self.handle(operation(operand.data), operand.dtype.scalar, dict(operand.attr))

    def create_fabs(self, operand: Any) -> Any:
        return self.unary_op(operand, np.abs)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        self.count("fma", z, x, y)
        return super().create_fma(x, y, z)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, *_: Any) -> Any:
        self.count("dot", a, b)
        self.count("add", total)
        left, right = a.data, b.data
        if self.run.has_tf32 and a.dtype.scalar.is_fp32() and precision.name == "TF32":
            left, right = floats.as_tf32(left), floats.as_tf32(right)
        within = np.promote_types(total.data.dtype, np.float32) if _is_float(total) else total.data.dtype
        return self.handle(np.matmul(left, right, dtype=within) + total.data, total.dtype.scalar)

    def create_dot_scaled(self, *args: Any) -> Any:
        if self.run.memory.is_in_shadow:
            raise Unsupported("uses tl.dot_scaled")
        *operands, total = args
        for at, each in enumerate(operands):  # The interpreter decodes their bits itself.
            if isinstance(each, _Handle) and _is_float(each):
                operands[at] = _Handle(floats.to_bits(each.data, each.dtype.name), each.dtype)
        return super().create_dot_scaled(*operands, total)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], dtype: Any, is_pure: bool
    ) -> Any:
        name, function, is_choice = libdevice.find(symbol)
        arrays = [each.data.astype(np.float64) if _is_float(each) else each.data for each in operands]
        values = self.run.choose(f"tl.{name}", function, *arrays) if is_choice else function(*arrays)
        return self.handle(values.astype(triton_compat.numpy_dtype(dtype)), dtype.scalar)

    def create_inline_asm(self, *_: Any) -> Any:
        raise Unsupported("has inline assembly")

    # Memory

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        dtype, is_active = pointers.get_element_ty(), _active(pointers, mask)
        values = np.zeros(is_active.shape, triton_compat.numpy_dtype(dtype))
        if other is not None:
            values[...] = other.data
        values[is_active] = self.run.memory.load(pointers.data[is_active], dtype.name, values.dtype)
        return self.handle(values, dtype)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *_: Any, **__: Any) -> None:
        is_active = _active(pointers, mask)
        self._store(pointers, is_active, np.broadcast_to(value.data, is_active.shape)[is_active])

    def _store(self, pointers: Any, chosen: Any, values: Array) -> None:
        dtype = pointers.get_element_ty()
        values = values.astype(triton_compat.numpy_dtype(dtype), copy=False)
        self.run.memory.store(pointers.data[chosen], dtype.name, values)
        self.run.count("copy", dtype.name)
        if self.run.trace.keeps_values and values.size:
            self.run.trace.note(values)
            self.run.trace.note(self.run.memory.offsets(pointers.data[chosen]))

    def create_atomic_rmw(self, operation: Any, pointers: Any, value: Any, mask: Any, *_: Any) -> Any:
        if operation.name == "FADD":
            self.count("add", value)
        return self.atomically(operation.name, pointers, value, mask)

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, *_: Any) -> Any:
        if _is_float(value) and self.run.memory.is_in_shadow:
            raise Unsupported(VIEWS_BITS)
        return self._in_turns(
            pointers, None, lambda old, at: np.where(old == expected.data[at], value.data[at], old)
        )

    def atomically(self, operation: str, pointers: Any, value: Any, mask: Any) -> Any:
        return self._in_turns(pointers, mask, lambda old, at: _ATOMICS[operation](old, value.data[at]))

    def _in_turns(self, pointers: Any, mask: Any, update: Callable[[Array, Any], Array]) -> Any:
        """Each turn takes one of the elements that share an address. Returns what each found there."""
        dtype, waiting = pointers.get_element_ty(), np.flatnonzero(_active(pointers, mask))
        found = np.zeros(pointers.data.shape, triton_compat.numpy_dtype(dtype))
        while len(waiting):
            firsts = np.unique(pointers.data.flat[waiting], return_index=True)[1]
            at = np.unravel_index(waiting[firsts], found.shape)
            found[at] = self.run.memory.load(pointers.data[at], dtype.name, found.dtype)
            self._store(pointers, at, update(found[at], at))
            waiting = np.delete(waiting, firsts)
        return self.handle(found, dtype)


def _active(pointers: Any, mask: Any) -> Array:
    """Before Triton 3.9, the mask of a descriptor or a block pointer is a bare array."""
    values = mask.data if isinstance(mask, _Handle) else True if mask is None else mask
    return np.broadcast_to(np.asarray(values, bool), pointers.data.shape)


class Semantic(triton_compat.Semantic):  # type: ignore[misc]
    """Triton takes the atomic extremes of floats on their bits."""

    def atomic_max(self, pointers: Any, value: Any, mask: Any, *_: Any) -> Any:
        return self._atomic_extreme("max", pointers, value, mask)

    def atomic_min(self, pointers: Any, value: Any, mask: Any, *_: Any) -> Any:
        return self._atomic_extreme("min", pointers, value, mask)

    def _atomic_extreme(self, which: str, *operands: Any) -> Any:
        pointers, value, mask = self.atom_red_typechecking_impl(*operands, which)
        found = self.builder.atomically(which.upper(), pointers.handle, value.handle, mask.handle)
        return tl.tensor(found, value.type)
