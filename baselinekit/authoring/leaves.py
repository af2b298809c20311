"""Taking what a fixture returns apart, down to strings and plain arrays and tensors."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselinekit.authoring import converters
from baselinekit.errors import BaselineError

MAX_DEPTH = 32
MOST_SEPARATE_NUMBERS = 16
"""A list with more numbers than this is one tensor."""


def leaves(
    value: object, path: tuple[str, ...] = (), *, convert: bool = True
) -> Iterator[tuple[str, object]]:
    """Each with its dotted name. Without `convert`, only dicts, lists, tuples and dataclasses are opened."""
    if convert:
        value = converted(value)
    children = children_of(value)
    if children is None:
        if value is not None:
            yield ".".join(path) if path else "output", value
        return
    for name, child in children:
        if len(path) >= MAX_DEPTH:
            raise BaselineError(
                f"the output {path[0]} is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it."
            )
        yield from leaves(child, (*path, str(name)), convert=convert)


def converted(value: object) -> object:
    for _ in range(MAX_DEPTH):
        simpler = _simpler(value)
        if simpler is value:
            break
        value = simpler
    return value


def children_of(value: object) -> Iterable[tuple[object, object]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _simpler(value: Any) -> object:
    """One step of conversion. The value itself if none applies."""
    if function := converters.users_converter_for(value) or converters.built_in_converter_for(value):
        return function(value)
    if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        return _long_list_as_array(value)
    if isinstance(value, (np.ndarray, np.generic, complex)) and not isinstance(value, (str, bytes)):
        return _simpler_array(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _simpler_tensor(value, torch)
    return value


def _long_list_as_array(items: Sequence[Any]) -> object:
    shape, numbers = [len(items)], items
    while numbers and all(type(item) in (list, tuple) and len(item) == len(numbers[0]) for item in numbers):
        shape.append(len(numbers[0]))
        numbers = [number for item in numbers for number in item]
        if len(shape) > MAX_DEPTH:
            return items
    if len(numbers) <= MOST_SEPARATE_NUMBERS:
        return items
    joined = _joined(numbers)
    return items if joined is None else joined.reshape(shape)


def _joined(numbers: Sequence[Any]) -> Any:
    """As one array or tensor. None unless that keeps each number's value and dtype."""
    kinds = set(map(type, numbers))
    torch = sys.modules.get("torch")
    if torch and kinds == {torch.Tensor}:
        is_uniform = len({(number.shape, number.dtype, number.device) for number in numbers}) == 1
        return (
            torch.stack([number.detach() for number in numbers])
            if is_uniform and numbers[0].dim() == 0
            else None
        )
    if kinds <= {int, float, np.float64}:
        limit = 2**63 if kinds == {int} else 2**53
        return (
            np.array(numbers)
            if all(abs(number) < limit for number in numbers if type(number) is int)
            else None
        )
    if len(kinds) == 1 and isinstance(numbers[0], (bool, np.bool_, np.number)):
        return np.array(numbers)
    return None


def _simpler_array(value: Any) -> object:
    array = np.asarray(value)
    kind = array.dtype.kind
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype == np.complex128:  # safetensors has no such dtype.
        return {"real": array.real, "imag": array.imag}
    if kind == "O":
        return _simpler_objects(array)
    if kind not in "USTMm":
        return value
    if kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    elif kind in "Mm":
        array = array.astype(str)
    if array.ndim == 0:
        return str(array.item())
    return converters.as_text(array)


def _simpler_objects(array: NDArray[Any]) -> object:
    items = [item if item is None else _simpler(item) for item in array.ravel()]
    if array.ndim == 0:
        return items[0]
    if all(item is None or isinstance(item, str) for item in items):
        return converters.as_text(np.array(items, object).reshape(array.shape))
    missing = np.array([item is None for item in items]).reshape(array.shape)
    present = _joined([item for item in items if item is not None])
    if isinstance(present, np.ndarray):
        numbers = np.zeros(array.shape, present.dtype)
        numbers[~missing] = present
        return np.ma.masked_array(numbers, missing) if missing.any() else numbers
    return {"shape": json.dumps(array.shape), "items": dict(enumerate(items))}


def _simpler_tensor(tensor: Any, torch: Any) -> object:
    if tensor.is_meta:
        return tensor
    if tensor.is_nested:
        return dict(enumerate(tensor.unbind()))
    if tensor.is_quantized:
        return _quantized(tensor, torch)
    if tensor.layout != torch.strided:
        is_large = math.prod(tensor.shape) > converters.MOST_DENSE_ELEMENTS and not tensor.is_mkldnn
        if not is_large:
            return tensor.to_dense()
        entries = tensor.detach().to_sparse_coo().coalesce()
        return {"shape": np.array(tensor.shape), "indices": entries.indices(), "values": entries.values()}
    if tensor.dtype == torch.complex128:
        return {"real": tensor.real, "imag": tensor.imag}
    return tensor


def _quantized(tensor: Any, torch: Any) -> object:
    parts = {"dtype": str(tensor.dtype), "values": tensor.dequantize()}
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return {**parts, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        **parts,
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }
