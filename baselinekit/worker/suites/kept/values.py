"""Taking apart whatever a test gets, down to tensors, arrays, numbers and text."""

import dataclasses
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.authoring.leaves import MAX_DEPTH, children_of, converted
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.worker import context

MOST_PARTS = 2000
_SMALLEST_IDENTIFIER = 10**7
"""From here on a Python integer may be an account's number, so it counts as text, of which only a check is kept."""
_STORABLE = {getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
_DIFFERS_BETWEEN_RUNS = re.compile(r" at 0x[0-9a-f]{6}|\d\.\d{7}")
"""An address, or a float with digits that other rounding would move."""
_OF_THE_MACHINE = ("os", "time", "resource")
"""Their results are tuples, such as that of `Path.stat`."""

Values = dict[str, Any]
"""By the endings of their names, such as `.logits`. A lone value has an empty one."""


class Parts:
    """Those of one or more values. Nothing is copied."""

    def __init__(
        self, local_paths: Iterable[str] = (), *, keeps_text: bool = True, opens_dataclasses: bool = True
    ) -> None:
        self._local_paths, self._keeps_text, self._opens_dataclasses = (
            local_paths,
            keeps_text,
            opens_dataclasses,
        )
        self._room = MOST_PARTS
        self.values: Values = {}
        self.objects: Values = {}
        """Those that have no converter. The test sees of them what it reads."""
        self.not_kept: dict[str, str] = {}
        """What kind of thing each is."""

    def add(self, name: str, value: object) -> "Parts":
        if type(value) in (torch.Tensor, torch.nn.Parameter) and _is_ordinary(value):  # type: ignore[arg-type]
            self.values[name] = value
        else:
            self._room = MOST_PARTS
            self._add(name, value)
            if self._room < 0:
                self.not_kept[name] = f"all but its first {MOST_PARTS:,} parts"
        return self

    def _add(self, name: str, value: object) -> None:
        self._room -= 1
        if value is None or self._room < 0 or name.count(".") > 2 * MAX_DEPTH:
            return
        if isinstance(value, torch.nn.Module) or type(value).__module__ in _OF_THE_MACHINE:
            self.objects[name] = value
            return
        value = _simplified(value)
        if isinstance(value, (torch.Tensor, np.ndarray, np.generic, bool, int, float, str)):
            self._add_leaf(name, value)
        elif (children := self._children_of(value)) is not None:
            for position, (key, child) in enumerate(children):
                ending = self._name_of_key(key, position)
                if isinstance(value, Mapping):
                    context.current().dict_keys.add(ending)
                self._add(f"{name}.{ending}", child)
        else:
            self.objects[name] = value

    def _children_of(self, value: object) -> Iterable[tuple[object, object]] | None:
        if isinstance(value, (Mapping, list, tuple)):
            return children_of(value)
        if isinstance(value, type) or not (self._opens_dataclasses and dataclasses.is_dataclass(value)):
            return None
        return [(key, child) for key, child in children_of(value) or () if not str(key).startswith("_")]

    def _add_leaf(self, name: str, value: Any) -> None:
        if isinstance(value, str) and not self._keeps_text:
            return
        if kind := self._why_not_kept(value):
            self.not_kept[name] = kind
            return
        while name in self.values:
            name += "'"
        self.values[name] = value

    def _why_not_kept(self, value: Any) -> str:
        if isinstance(value, str):
            return "text that differs between machines" if self._is_volatile(value) else ""
        if isinstance(value, (np.ndarray, np.generic)):
            return "" if value.dtype.name in DTYPES else value.dtype.name
        if not isinstance(value, torch.Tensor):
            return ""
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return type(value).__name__
        if value.is_meta:
            return "on the meta device"
        return "" if value.dtype in _STORABLE else str(value.dtype)

    def _is_volatile(self, text: str) -> bool:
        return any(path in text for path in self._local_paths) or bool(_DIFFERS_BETWEEN_RUNS.search(text))

    def _name_of_key(self, key: object, position: int) -> str:
        if not isinstance(key, (str, int, float, tuple, Enum)) or self._is_volatile(str(key)):
            return str(position)
        return str(key.value if isinstance(key, Enum) else key).encode(errors="backslashreplace").decode()


def _is_ordinary(tensor: torch.Tensor) -> bool:
    return (
        tensor.layout is torch.strided
        and tensor.dtype in _STORABLE
        and not (tensor.is_meta or tensor.is_nested)
    )


def _simplified(value: Any) -> object:
    if isinstance(value, (list, tuple)) and value and not hasattr(value, "_fields"):
        if all(type(item) is str for item in value):
            return "\n".join(value)
        if all(type(item) is int and abs(item) < _SMALLEST_IDENTIFIER for item in value):
            return np.array(value)
    if type(value) not in (bool, int, float, str):
        value = converted(value)
    if isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter):
        return _of_subclass(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, int) and abs(value) >= _SMALLEST_IDENTIFIER else value


def _of_subclass(tensor: Any) -> object:
    if torch.nn.parameter.is_lazy(tensor):
        return None
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return torch_compat.as_plain_tensor(tensor)
    if not hasattr(tensor, "__tensor_flatten__"):
        return tensor
    inner = {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    inner = {name.lstrip("_"): each for name, each in inner.items() if isinstance(each, torch.Tensor)}
    return _simplified(*inner.values()) if len(inner) == 1 else inner  # Such as a DTensor's shard.


def copy_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def is_float(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float) or (
        isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fc"
    )


def unwatched() -> AbstractContextManager[object]:
    """For copies and comparisons that only tell whether something has changed, and need no shadow."""
    return torch_compat.without_dispatch_modes() if torch_compat.is_in_dispatch_mode() else nullcontext()


def _form_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return type(tensor.detach()), tensor.dtype, tensor.shape, tensor.layout, tensor.device


def are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        if _form_of(one) != _form_of(other):
            return False
        return torch.equal(one, other) or bool(((one == other) | ((one != one) & (other != other))).all())
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return (one.dtype, one.shape) == (other.dtype, other.shape) and one.tobytes() == other.tobytes()
    return type(one) is type(other) and bool(one == other or (one != one and other != other))


class Fingerprint(NamedTuple):
    """Enough to tell later whether a value has changed, without a copy of it."""

    shape: tuple[int, ...]
    check: object


def fingerprint(value: Any) -> Fingerprint:
    if isinstance(value, torch.Tensor):
        on_cpu = value if value.is_cpu else value.cpu()
        return Fingerprint(tuple(value.shape), zlib.crc32(torch_compat.memory_of(on_cpu)))
    if isinstance(value, np.ndarray):
        # An axis that is only broadcast would make the copy far larger than the array's memory.
        once = value[tuple(slice(None) if stride else slice(1) for stride in value.strides)]
        return Fingerprint(value.shape, zlib.crc32(once.tobytes()))
    return Fingerprint((), repr(value))


def is_shared(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.untyped_storage().is_shared()
