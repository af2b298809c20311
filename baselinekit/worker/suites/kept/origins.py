"""Whether a step can bring the test anything from the project.

It goes by the test's words and operands, and as little as it can by what the project has put behind them. So an
attribute may become a property, or a function an alias of torch's, and the same values are kept.
"""

import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache, partial
from itertools import islice
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from baselinekit.tracing.places import Places
from baselinekit.worker.suites.kept.sites import HOOKS

# fmt: off
_PLAIN: frozenset[type] = frozenset({
    type(None), type(...), bool, int, float, complex, slice, range,
    type({}.keys()), type({}.values()), type({}.items()),
    torch.Tensor, torch.nn.Parameter, torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format,
    torch.finfo, torch.iinfo, torch.Generator, np.ndarray, np.random.RandomState, np.random.Generator, random.Random,
})
_OF_THE_MACHINE = frozenset({
    "os", "posixpath", "sys", "time", "timeit", "resource", "shutil", "subprocess", "socket", "platform", "gc",
    "tracemalloc", "psutil", "inspect", "datetime",
})
# fmt: on
_CONTAINERS = frozenset({list, tuple, set, frozenset, dict})
_ITEMS_LOOKED_AT = 8
_MAY_HOLD_DATA = re.compile(r"/|\w\.\w|.{33}|\n")
"""Text that may name a file, or be a part of one."""


class Origin(IntEnum):
    """Of a step, or of a value that a step works on. A step has the highest among its own and its operands'."""

    TEST = 0
    """It follows from what the test has already."""
    OUTSIDE = 1
    """A library brings it from elsewhere, such as a file or a queue."""
    THROUGH_LIBRARY = 2
    """A library has it from one of the project's objects, as `len(dataset)` does."""
    PROJECT = 3


class Origins:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.of_module = cache(self._find_of_module)
        self.of_class: Callable[[type], Origin] = cache(self._find_of_class)

    def _find_of_module(self, name: str) -> Origin | None:
        """`TEST` for test code, `OUTSIDE` for a library, and None for one that only tells of the machine."""
        package, module = name.partition(".")[0], sys.modules.get(name)
        namespace = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
        file = namespace.get("__file__")
        if HOOKS in namespace:
            return Origin.TEST
        if name.startswith("torch.ops") or (file and not self._places.is_system(file)):
            return Origin.PROJECT
        if package in _OF_THE_MACHINE:
            return None
        return Origin.OUTSIDE if file or package in (*sys.stdlib_module_names, "torch") else Origin.PROJECT

    def _find_of_class(self, kind: type) -> Origin:
        """Of its instances. Installed classes, such as torch's modules, may hold whatever the project gave them."""
        if issubclass(kind, (np.generic, np.dtype)) or kind.__module__ == "torch.return_types":
            return Origin.TEST
        for base in kind.__mro__:
            module = str(base.__module__)
            is_harness = module.partition(".")[0] in (*sys.stdlib_module_names, "_pytest", "hypothesis")
            origin = self.of_module(module)
            if origin is Origin.PROJECT or not (is_harness or origin is Origin.TEST):
                return Origin.PROJECT
        if issubclass(kind, (partial, MethodType)) or (
            issubclass(kind, Iterator) and not hasattr(kind, "read")
        ):
            return Origin.PROJECT
        return Origin.OUTSIDE if self.of_module(str(kind.__module__)) is not None else Origin.TEST

    def is_projects_class(self, kind: type) -> bool:
        return any(self.of_module(str(base.__module__)) is Origin.PROJECT for base in kind.__mro__)

    def of_value(self, value: Any, depth: int = 2) -> Origin:
        kind = type(value)
        if kind in _PLAIN:
            return Origin.TEST
        if kind is str:
            return Origin.OUTSIDE if _MAY_HOLD_DATA.search(value, 0, 40) else Origin.TEST
        if kind in _CONTAINERS:
            items = value.values() if kind is dict else value
            return self.of_values(islice(items, _ITEMS_LOOKED_AT), depth - 1) if depth else Origin.TEST
        if kind is GeneratorType:
            is_tests = value.gi_frame is None or HOOKS in value.gi_frame.f_globals
            return Origin.TEST if is_tests else Origin.PROJECT
        if kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type):
            is_projects = self.of_module(str(value.__module__ or "builtins")) is Origin.PROJECT
            return Origin.PROJECT if is_projects else Origin.TEST
        return self.of_class(kind)

    def of_values(self, values: Iterable[object], depth: int = 2) -> Origin:
        highest = Origin.TEST
        for value in values:
            if type(value) not in _PLAIN:
                highest = max(highest, self.of_value(value, depth))
        return highest


def is_test_function(function: object) -> bool:
    """Its own steps are watched, so its result is nothing new."""
    if type(function) is MethodType:
        function = function.__func__
    return type(function) is FunctionType and HOOKS in function.__code__.co_names
