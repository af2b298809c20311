"""All that the project's modules hold, down to the values in their tensors.

Looking at it must run none of the project's code, so this goes by `type` and by what the garbage collector sees.
"""

import builtins
import gc
import inspect
import os
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from baselinekit.tracing.places import Places
from baselinekit.worker.namespaces import (
    SCALARS,
    Namespace,
    Namespaces,
    are_the_same,
    file_of,
    is_noted_by_python,
    namespace_of,
    variables_of,
)
from baselinekit.worker.sources import package_of

MOST_THINGS = 500_000
"""Looking at more after each key would take longer than starting a process."""
SAMPLED_VALUES = 1 << 16
_CACHED_FUNCTION = type(lru_cache(len))
_NEVER_CHANGING = {*SCALARS, bytes, complex, type(None), CodeType}
_HOLDING_NO_RESULTS = {"baselinekit", "logging", "_pytest", "pluggy", "triton", "typing", "_abc"}
"""Their objects keep caches that no key can notice."""
_OF_A_STREAM = ("__next__", "fileno", "close")


class ProjectState:
    def __init__(self, places: Places, roots: Iterable[object], of_packages: Collection[int]) -> None:
        self._is_installed = cache(places.is_system)
        self._modules = {
            name: each for name, each in list(sys.modules.items()) if self._is_own_file(file_of(each))
        }
        self._dicts: list[Namespace] = []
        self._holders: list[object] = []
        """All else that refers to other things."""
        self._readers: list[Callable[[], object]] = []
        """For values that only native code holds."""
        self._rewinds: list[Callable[[], object]] = []
        self._is_all_seen = True

        self._walk([*self._modules.values(), *roots], {*of_packages, *map(id, _not_the_projects())})
        self._namespaces = Namespaces(self._dicts, lambda name, old, _: not is_noted_by_python(name, old))
        self._held = gc.get_referents(*self._holders)
        self._values = [read() for read in self._readers]

    def put_back(self) -> bool:
        """Rewind the generators and empty the caches. Returns False if anything else may have changed."""
        for rewind in self._rewinds:
            rewind()
        return (
            self._is_all_seen
            and not self._namespaces.have_changed()
            and are_the_same(gc.get_referents(*self._holders), self._held)
            and [read() for read in self._readers] == self._values
        )

    def _walk(self, things: list[Any], seen: set[int]) -> None:
        """All the things of one type and depth go together, which takes a fraction of the time."""
        while things and self._is_all_seen:
            by_kind = defaultdict(list)
            for thing in things:
                if type(thing) not in _NEVER_CHANGING and id(thing) not in seen:
                    seen.add(id(thing))
                    by_kind[type(thing)].append(thing)
            things = []
            for kind, alike in by_kind.items():
                things += self._watch(kind, alike)
            self._is_all_seen &= len(things) + len(seen) <= MOST_THINGS

    def _watch(self, kind: type, things: list[Any]) -> Iterable[object]:
        """Returns what they lead to."""
        if kind is dict:
            self._dicts += things
        elif issubclass(kind, ModuleType):
            return [variables_of(each) for each in things if self._is_own_file(file_of(each))]
        elif kind is FunctionType:
            return [held for each in things for held in self._held_by_function(each)]
        elif kind is BuiltinFunctionType:
            return [each.__self__ for each in things]
        elif issubclass(kind, type):
            own = [each for each in things if self._is_the_projects(namespace_of(each))]
            return [*map(namespace_of, own), *(each.__bases__ for each in own)]
        elif package_of(str(kind.__module__)) in _HOLDING_NO_RESULTS or _is_autocast(kind):
            return ()
        elif kind is not tuple:
            if kind is _CACHED_FUNCTION:
                things = [each for each in things if self._is_the_projects(vars(each))]
            self._watch_native_state(kind, things)
            with suppress(AttributeError):  # Python makes this dict on first use, which is no change.
                for each in things:
                    object.__getattribute__(each, "__dict__")
            self._holders += things
        return gc.get_referents(*things)

    def _held_by_function(self, function: FunctionType) -> list[object]:
        is_own = self._is_own_file(function.__globals__.get("__file__"))
        if not is_own and function.__module__ not in self._modules:  # Or else it wraps one of the project's.
            return []
        held: list[object] = [
            vars(function),
            function.__defaults__,
            function.__kwdefaults__,
            function.__closure__,
        ]
        return [*held, function.__globals__] if is_own else held

    def _is_the_projects(self, namespace: Namespace) -> bool:
        """pytest forgets a conftest.py when it imports another, and a project may load a file under no name."""
        module = namespace.get("__module__")
        return isinstance(module, str) and (module in self._modules or module not in sys.modules)

    def _is_own_file(self, file: object) -> bool:
        return isinstance(file, str) and bool(file) and not self._is_installed(file)

    def _watch_native_state(self, kind: type, things: list[Any]) -> None:
        torch = sys.modules.get("torch")
        if kind is _CACHED_FUNCTION:
            self._rewinds += [each.cache_clear for each in things if not each.cache_info().currsize]
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            self._rewinds += [
                partial(random.Random.setstate, each, random.Random.getstate(each)) for each in things
            ]
        elif kind is np.random.RandomState:
            self._rewinds += [partial(each.set_state, each.get_state(legacy=False)) for each in things]
        elif issubclass(kind, np.random.BitGenerator):
            self._rewinds += [partial(setattr, each, "state", each.state) for each in things]
        elif issubclass(kind, (np.ndarray, bytearray)):
            self._readers += [partial(_sample_of_array, each) for each in things]
        elif kind is ContextVar:
            self._readers.append(lambda: [id(each.get(None)) for each in things])
        elif torch and kind is torch.Generator:
            self._rewinds += [partial(each.set_state, each.get_state()) for each in things]
        elif torch and issubclass(kind, torch.Tensor):
            self._readers += [partial(_sample_of_tensor, each) for each in things]
        elif kind is GeneratorType and _have_not_begun(things):  # As in a `contextmanager` that decorates.
            self._readers.append(partial(_have_not_begun, things))
        elif any(hasattr(kind, name) for name in _OF_A_STREAM):
            self._is_all_seen &= self._is_the_projects(namespace_of(kind))


def _is_autocast(kind: type) -> bool:
    """As a decorator, it notes in itself what to go back to."""
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].autocast)


def _have_not_begun(generators: list[Any]) -> bool:
    return all(inspect.getgeneratorstate(each) == inspect.GEN_CREATED for each in generators)


def _not_the_projects() -> list[object]:
    """Its modules often have names for these."""
    return [sys.stdin, sys.stdout, sys.stderr, sys.modules, os.environ, vars(builtins)]


def _sample_of_array(values: Any) -> object:
    array = np.asarray(values)
    return array.shape, array.dtype, array.flat[:: array.size // SAMPLED_VALUES | 1].tobytes()


def _sample_of_tensor(tensor: Any) -> object:
    import torch

    from baselinekit.worker import torch_compat

    with torch_compat.without_dispatch_modes(), torch_compat.without_function_overrides():
        facts = torch_compat.count_of_writes(tensor), tensor.dtype, tensor.device, tensor.requires_grad
        gradient = tensor.grad if tensor.is_leaf else None
        sample = None
        if torch_compat.has_own_memory(tensor):
            words = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            sample = tensor.shape, words[:: len(words) // SAMPLED_VALUES | 1].cpu().numpy().tobytes()
    return facts, sample, gradient is not None and _sample_of_tensor(gradient)
