"""Turning the values that a test passes into those of a program."""

import ast
import inspect
import keyword
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.model.programs import Array, Code, Name, Parameter
from baselinekit.worker.suites.kept.origins import Origin, Origins

MOST_ELEMENTS = 1 << 18
MOST_ITEMS = 64
_WORD = re.compile(r"[\w .,:+*()<>=-]{0,60}")
"""Any other text may be a path, or somebody's data."""
_DTYPES = {
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
}
_SOME_OPTIMISER = Code("torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)")


class Unwritable(Exception):
    """A program would need more than the project to make this value."""


class Writer:
    """For one test. Each name that it gives out ends in a number of its own."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self.arrays: dict[str, Array] = {}
        self._known: dict[object, tuple[object, Name]] = {}
        self._counts = Counter[str]()

    def new_name(self, wish: str) -> Name:
        stem = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_").rstrip("0123456789")
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else "x"
        self._counts[stem] += 1
        return Name(f"{stem}{self._counts[stem]}")

    def remember(self, thing: object, name: Name) -> None:
        self._known.setdefault(id(thing), (thing, name))

    def name_of(self, thing: object) -> Name | None:
        return self._known[id(thing)][1] if id(thing) in self._known else None

    def value(self, value: Any, wish: str = "") -> Any:
        kind = type(value)
        if value is None or kind in (bool, int) or (kind is str and _WORD.fullmatch(value)):
            return value
        if kind is float:
            return value if math.isfinite(value) else Code(f'float("{value}")')
        if name := self.name_of(value):
            return name
        if kind in (torch.Tensor, torch.nn.Parameter, np.ndarray):
            return self._array(value, wish)
        if kind in (list, tuple, torch.Size) and len(value) <= MOST_ITEMS:
            return (list if kind is list else tuple)(self.value(item, wish) for item in value)
        if kind is dict and len(value) <= MOST_ITEMS and all(type(key) in (str, int) for key in value):
            return {self.value(key): self.value(item, str(key)) for key, item in value.items()}
        return self._of_other_kind(value)

    def _of_other_kind(self, value: Any) -> Any:
        if isinstance(value, (np.number, np.bool_)) and value.dtype.kind != "c":
            return self.value(value.item())
        if isinstance(value, torch.dtype):
            return Code(str(value))
        if isinstance(value, (torch.device, torch.Generator)):
            return Code('torch.device("cpu")' if isinstance(value, torch.device) else "torch.Generator()")
        if isinstance(value, Enum):
            kind = self.importable(type(value))
            return Code(f"{kind.text}.{value.name}", kind.module)
        if isinstance(value, torch.nn.Module):
            return Code(_constructor_of(value))
        return _SOME_OPTIMISER if isinstance(value, torch.optim.Optimizer) else self.importable(value)

    def _array(self, value: Any, wish: str) -> Name:
        is_tensor = isinstance(value, torch.Tensor)
        dtype = str(value.dtype).removeprefix("torch.")
        if (
            dtype not in _DTYPES
            or math.prod(value.shape) > MOST_ELEMENTS
            or (is_tensor and not torch_compat.has_own_memory(value))
        ):
            raise Unwritable
        state = (id(value), torch_compat.count_of_writes(value) if is_tensor else value.tobytes())
        if state not in self._known:
            name = self.new_name(wish)
            self.arrays[name.name] = Array(copy_in_numpy(value), dtype, is_tensor)
            self._known[state] = value, name
        return self._known[state][1]

    def importable(self, thing: Any) -> Code:
        """By its shortest name, which is the likeliest to outlast a refactor."""
        if not isinstance(thing, (type, FunctionType, BuiltinFunctionType)):
            raise Unwritable
        parts, name = str(thing.__module__).lstrip("_").split("."), thing.__name__
        for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if self._origins.of_module(module) is Origin.TEST:
                break
            if getattr(sys.modules.get(module), "__dict__", {}).get(name) is thing:
                return (
                    Code(f"{module}.{name}", module) if _is_reachable(module) else _by_import(module, thing)
                )
        raise Unwritable

    def parameters_of(self, function: Any) -> tuple[Parameter, ...]:
        """A constructor that passes `**kwargs` on also takes those of its bases."""
        bases = function.__mro__ if isinstance(function, type) else ()
        callees = [function, *filter(self._origins.is_projects_class, bases[1:])]
        found: dict[str, Parameter] = {}
        for callee in callees:
            parameters = _signature_of(callee)
            for parameter in parameters:
                if parameter.kind is parameter.VAR_POSITIONAL and not found:
                    return ()
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    found.setdefault(parameter.name, self._parameter(parameter))
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
            for option in _taken_from_kwargs(callee):
                found.setdefault(option.name, option)
        return tuple(found.values())

    def _parameter(self, parameter: inspect.Parameter) -> Parameter:
        try:
            is_plain = isinstance(parameter.default, (bool, int, float, str, tuple, Enum, type(None)))
            default = self.value(parameter.default) if is_plain else ...
        except Unwritable:
            default = ...
        return Parameter(
            parameter.name,
            default,
            "" if parameter.annotation is parameter.empty else str(parameter.annotation),
        )


def copy_in_numpy(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy()
    copy = array.detach().to(
        "cpu", torch.float32 if array.dtype is torch.bfloat16 else array.dtype, copy=True
    )
    return copy.resolve_conj().numpy()


def _signature_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def _taken_from_kwargs(callee: Any) -> Iterator[Parameter]:
    try:
        source = inspect.getsource(callee)
    except (OSError, TypeError):
        return
    for name, default in re.findall(r"""kwargs\.(?:get|pop)\(\s*["'](\w+)["'](?:,\s*([^(),]*))?""", source):
        with suppress(ValueError, SyntaxError):
            yield Parameter(name, ast.literal_eval(default or "None"), "")


@cache
def _is_reachable(module: str) -> bool:
    """By attributes. A package often has a function with the name of the module that defines it."""
    package, _, name = module.rpartition(".")
    return not package or (
        _is_reachable(package) and getattr(sys.modules[package], name, None) is sys.modules[module]
    )


def _by_import(module: str, thing: Any) -> Code:
    return Code(f'importlib.import_module("{module}").{thing.__name__}', "importlib")


def _constructor_of(module: torch.nn.Module) -> str:
    """One of torch's layers prints as the call that makes it."""
    if type(module) is torch.nn.Sequential:
        return f"torch.nn.Sequential({', '.join(map(_constructor_of, module))})"
    if getattr(torch.nn, type(module).__name__, None) is not type(module) or any(module.children()):
        raise Unwritable
    return f"torch.nn.{module!r}"
