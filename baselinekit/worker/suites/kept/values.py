"""Taking apart whatever a test gets, down to tensors, arrays, numbers and text."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.authoring.leaves import MAX_DEPTH, children_of, converted
from baselinekit.verdict.dtypes import DTYPES
from baselinekit.worker import context

MOST_PARTS = 2000
_DEPTH_IN_OBJECTS = 3
_SMALLEST_IDENTIFIER = 10**7
"""From here on a Python integer may be an account's number, so it counts as text, of which only a check is kept."""
_STORABLE = {getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
_HAVE_STATE = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_DIFFERS_BETWEEN_RUNS = re.compile(r" at 0x[0-9a-f]{6}|\d\.\d{7}")
"""An address, or a float with digits that other rounding would move."""

Values = dict[str, Any]
"""By the endings of their names, such as `.logits`. A lone value has an empty one."""


class Parts:
    """Those of one or more values. Nothing is copied."""

    def __init__(self, opens: Callable[[type], bool], local_paths: Iterable[str] = ()) -> None:
        """`opens` tells whether to look into the attributes of a class that has no converter."""
        self._opens = opens
        self._local_paths = local_paths
        self._opened: dict[int, object] = {}
        self._room = MOST_PARTS
        self.values: Values = {}
        self.attributes: list[str] = []
        """The names of all that objects had, whether or not they gave a value."""
        self.of_attributes: set[str] = set()
        """The names of the values that they gave."""
        self.with_state: list[object] = []
        """Modules and optimisers, whose values count only as they are at the end."""
        self.not_kept: dict[str, str] = {}
        """What kind of thing each is."""

    def add(self, name: str, value: object) -> "Parts":
        if type(value) is torch.Tensor and _is_ordinary(value):
            self.values[name] = value
        else:
            self._add_all(name, lambda: self._add(name, value, 0, None))
        return self

    def add_attributes(self, name: str, thing: object, *, but: Iterable[str] = ()) -> None:
        self._opened[id(thing)] = thing
        for attribute, value in _attributes_of(thing).items():
            if attribute not in but:
                self._add_all(f"{name}.{attribute}", lambda: self._add_attribute(name, attribute, value, 1))  # noqa: B023

    def _add_all(self, name: str, add: Callable[[], None]) -> None:
        self._room = MOST_PARTS
        add()
        if self._room < 0:
            self.not_kept[name] = f"all but its first {MOST_PARTS:,} parts"

    def _add_attribute(self, name: str, attribute: str, value: object, objects: int) -> None:
        self.attributes.append(f"{name}.{attribute}")
        self._add(f"{name}.{attribute}", value, objects, attribute)

    def _add(self, name: str, value: object, objects: int, attribute: str | None) -> None:
        """`objects` counts those that it lies within, and `attribute` is that of the innermost."""
        self._room -= 1
        if value is None or self._room < 0 or name.count(".") > 2 * MAX_DEPTH:
            return
        if isinstance(value, _HAVE_STATE):
            self.with_state.append(value)
            return
        value = _simplified(value)
        if isinstance(value, (torch.Tensor, np.ndarray, np.generic, bool, int, float, str)):
            self._add_leaf(name, value, attribute)
        elif (children := children_of(value)) is not None:
            for position, (key, child) in enumerate(children):
                ending = self._name_of_key(key, position)
                if isinstance(value, Mapping):
                    context.current().dict_keys.add(ending)
                self._add(f"{name}.{ending}", child, objects, attribute)
        elif self._opens(type(value)) and objects < _DEPTH_IN_OBJECTS:
            if id(value) not in self._opened:
                self._opened[id(value)] = value
                for inner, child in _attributes_of(value).items():
                    self._add_attribute(name, inner, child, objects + 1)
        elif not _holds_no_values(value):
            self.not_kept[name] = type(value).__name__

    def _add_leaf(self, name: str, value: Any, attribute: str | None) -> None:
        if attribute is not None and not isinstance(value, (torch.Tensor, np.ndarray)):
            if attribute.startswith("_"):
                return
            # An object may hold a key that came from anywhere, which its author never meant to hand over.
            if isinstance(value, str):
                self.not_kept[name] = "text in an attribute"
                return
        if kind := self._why_not_kept(value):
            self.not_kept[name] = kind
            return
        while name in self.values:
            name += "'"
        self.values[name] = value
        if attribute is not None:
            self.of_attributes.add(name)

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


def _attributes_of(thing: object) -> Mapping[str, object]:
    slots = (name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ()))
    found = {name: getattr(thing, name, None) for name in slots if not name.startswith("__")}
    return found | getattr(thing, "__dict__", {})


def _holds_no_values(value: object) -> bool:
    is_of_python = type(value).__module__.partition(".")[0].lstrip("_") in (
        "contextlib",
        "asyncio",
        "threading",
    )
    return (
        value is None
        or value is NotImplemented
        or callable(value)
        or isinstance(value, Iterator)
        or is_of_python
    )


def is_of_a_package(kind: type) -> bool:
    """As opposed to Python's and torch's own classes, whose attributes vary with their versions."""
    package = kind.__module__.partition(".")[0]
    return package != "torch" and package not in sys.stdlib_module_names and not issubclass(kind, type)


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
