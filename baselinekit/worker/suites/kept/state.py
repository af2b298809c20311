"""What a test leaves in the objects that it holds: parameters, buffers, modes, an optimiser's state and attributes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.model.names_of_outputs import KEYS_OF_CHECKPOINT, unread, without_numbers
from baselinekit.worker.suites.kept.series import numbered
from baselinekit.worker.suites.kept.values import Fingerprint, Parts, copy_of, fingerprint, unwatched

MOST_OF_A_NAME = 16
_DEPTH_IN_OBJECTS = 2
_HAVE_STATE = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_TORCHS_OWN_ATTRIBUTES = {"training", "state", "param_groups", "defaults"}

NamedTensors = dict[int, tuple[str, torch.Tensor]]
"""By their ids."""


@dataclass
class _Held:
    thing: object
    name: str
    before: dict[str, Fingerprint] | None = None
    """Of its values when it was first used."""
    is_from_project: bool = False
    has_given_floats: bool = False


@dataclass
class _Contents:
    saved: Parts = field(default_factory=lambda: Parts(keeps_text=False))
    """What its `state_dict` has, and a checkpoint therefore relies on."""
    attributes: Parts = field(default_factory=lambda: Parts(keeps_text=False, opens_dataclasses=False))
    """The other public ones."""
    parameters: set[str] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    modes: set[bool] = field(default_factory=set)


class State:
    def __init__(self, is_projects_class: Callable[[type], bool]) -> None:
        self._is_projects_class: Callable[[type], bool] = cache(is_projects_class)
        self._held: dict[int, _Held] = {}
        self._submodules: dict[int, object] = {}
        self._counts = Counter[str]()
        self.tensors: NamedTensors = {}
        """The parameters of all that was used, by a module's name for them if there is one."""
        self._of_modules: set[int] = set()
        self.not_kept: dict[str, str] = {}

    def note_made(self, words: str, thing: object) -> None:
        if id(thing) not in self._held and (held := self._hold(words, thing)):
            held.is_from_project = True

    def note_used(self, words: str, thing: object, depth: int = 0) -> None:
        held = self._held.get(id(thing))
        if held and held.before is not None:
            return
        # It gets the name that the test uses it by.
        now = held if held and without_numbers(held.name) == words else self._hold(words, thing)
        if now is None:
            return
        now.is_from_project = bool(held and held.is_from_project)
        with unwatched():
            contents = self._contents(now)
            values = contents.saved.values | contents.attributes.values
            now.before = {name: fingerprint(value) for name, value in values.items()}
        for name, inner in contents.attributes.objects.items() if depth < _DEPTH_IN_OBJECTS else ():
            self.note_used(name, inner, depth + 1)

    def note_that_it_gave_floats(self, thing: object) -> None:
        if held := self._held.get(id(thing)):
            held.has_given_floats = True

    def name_of(self, thing: object) -> str:
        return self._held[id(thing)].name if id(thing) in self._held else ""

    def _hold(self, words: str, thing: object) -> _Held | None:
        kind = type(thing)
        if id(thing) in self._submodules or issubclass(kind, (torch.Tensor, type)):
            return None
        if not (issubclass(kind, _HAVE_STATE) or self._is_projects_class(kind)):
            return None
        if self._counts[words] == MOST_OF_A_NAME:
            if issubclass(kind, _HAVE_STATE):
                self.not_kept[words] = f"the state of all but the first {MOST_OF_A_NAME}"
            return None
        self._counts[words] += 1
        self._held[id(thing)] = _Held(thing, numbered(words, self._counts[words]))
        return self._held[id(thing)]

    def _contents(self, held: _Held) -> _Contents:
        thing, contents = held.thing, _Contents()
        if isinstance(thing, torch.nn.Module):
            for path, module in torch.nn.Module.named_modules(thing):
                self._add_module(held.name, path and f"{path}.", module, contents)
        elif isinstance(thing, torch.optim.Optimizer):
            self._add_optimiser(held.name, thing, contents)
        elif not self._is_projects_class(type(thing)):
            contents.attributes.add(f"{held.name}.optimizer", getattr(thing, "optimizer", None))
        if not isinstance(thing, torch.nn.Module):
            self._add_attributes(f"{held.name}.", thing, contents)
        return contents

    def _add_module(self, name: str, path: str, module: torch.nn.Module, contents: _Contents) -> None:
        if not hasattr(module, "training"):  # Its constructor has raised.
            return
        if path:
            self._submodules[id(module)] = module
        contents.modes.add(bool(module.training))
        for key, parameter in torch_compat.own_parameters(module):
            if parameter is not None:
                contents.keys.append(path + key)
                self._add_parameter(f"{name}.{path}{key}", parameter, contents)
                self._of_modules.add(id(parameter))
        for key, buffer, is_saved in torch_compat.own_buffers(module):
            if is_saved and buffer is not None:
                contents.keys.append(path + key)
                contents.saved.add(f"{name}.{path}{key}", buffer)
            elif not key.startswith("_"):
                contents.attributes.add(f"{name}.{path}{key}", buffer)
        self._add_attributes(f"{name}.{path}", module, contents)

    def _add_optimiser(self, name: str, optimiser: torch.optim.Optimizer, contents: _Contents) -> None:
        """By the numbers that `state_dict` gives them."""
        groups = getattr(optimiser, "param_groups", [])
        for number, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
            self._add_parameter(f"{name}.params.{number}", parameter, contents)
            for key, value in getattr(optimiser, "state", {}).get(parameter, {}).items():
                contents.saved.add(f"{name}.state.{number}.{key}", value)
        for number, group in enumerate(groups):
            for key in sorted(group.keys() - {"params"}):
                contents.attributes.add(f"{name}.param_groups.{number}.{key}", group[key])

    def _add_attributes(self, prefix: str, thing: object, contents: _Contents) -> None:
        kind: type = type(thing)
        if not self._is_projects_class(kind):
            return
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        found = {name: getattr(thing, name, None) for name in slots if not name.startswith("_")}
        torchs = _TORCHS_OWN_ATTRIBUTES if isinstance(thing, _HAVE_STATE) else ()
        for name, value in (found | getattr(thing, "__dict__", {})).items():
            if not name.startswith("_") and name not in torchs:
                contents.attributes.add(prefix + name, value)

    def _add_parameter(self, name: str, parameter: torch.Tensor, contents: _Contents) -> None:
        contents.saved.add(name, parameter)
        contents.parameters.add(name)
        if id(parameter) not in self._of_modules:
            self.tensors[id(parameter)] = name, parameter

    def outputs(self) -> Iterator[tuple[str, object]]:
        """Each tensor comes once, under the name that a module has for it if there is one."""
        given: dict[int, object] = {}
        guarded: dict[int, object] = {}
        for held in sorted(self._held.values(), key=_precedence):
            if held.before is None and id(held.thing) in self._submodules:
                continue  # The test has only built it into another.
            contents = self._contents(held)
            if contents.modes:
                yield f"{held.name}.training", np.array(sorted(contents.modes))
            if contents.keys:
                yield held.name + KEYS_OF_CHECKPOINT, "\n".join(sorted(contents.keys))
            values = contents.saved.values | contents.attributes.values
            for name, output in sorted(_worth_keeping(held, contents, guarded).items()):
                if id(values[name]) not in given:
                    given |= (
                        {id(values[name]): values[name]} if isinstance(values[name], torch.Tensor) else {}
                    )
                    yield output, copy_of(values[name])
            guarded |= {id(value): value for value in values.values() if isinstance(value, torch.Tensor)}
            unreadable = contents.saved.not_kept
            self.not_kept |= {name: unreadable[name] for name in contents.parameters & unreadable.keys()}


def _precedence(held: _Held) -> tuple[bool, bool]:
    return not held.has_given_floats, not isinstance(held.thing, torch.nn.Module)


def _worth_keeping(held: _Held, contents: _Contents, guarded: dict[int, object]) -> dict[str, str]:
    """The names of values, each with that of its output."""
    saved, attributes, before = contents.saved.values, contents.attributes.values, held.before or {}
    kept = {}
    if held.is_from_project and not held.has_given_floats:  # Nothing else shows how it was made.
        for name, value in (saved | attributes).items():
            if _was_computed(value) and id(value) not in guarded:
                kept[name] = name if name in saved else unread(name)
    if held.before is None:
        return kept
    with unwatched():
        now = {name: fingerprint(value) for name, value in (saved | attributes).items()}
    changed = {name for name in now if before.get(name) != now[name]}
    for name in changed:
        # An attribute that is new or has grown may be a cache, which a refactor is free to change.
        is_updated = name in before and before[name].shape == now[name].shape
        kept[name] = name if name in saved or is_updated else unread(name)
    if (
        changed & contents.parameters
    ):  # All count, since rounding may swallow a tiny step on one machine only.
        kept |= {name: name for name in contents.parameters & saved.keys()}
    return kept


def _was_computed(value: object) -> bool:
    """As opposed to the sizes and flags that an object only stores."""
    return isinstance(value, (torch.Tensor, float)) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
