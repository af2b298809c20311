"""The parameters, buffers, attributes and optimisers' state that a test leaves changed."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.worker.suites.kept.series import numbered
from baselinekit.worker.suites.kept.values import Parts, Values, are_equal, copy_of, unwatched

MOST_OF_A_CLASS = 16
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_OF_EVERY_OPTIMISER = frozenset({"state", "param_groups", "defaults"})

NamedTensors = dict[int, tuple[str, torch.Tensor]]
"""By their ids."""


@dataclass
class _Thing:
    thing: object
    name: str
    before: Values | None = None
    """Its values when it was first used."""
    is_from_project: bool = False
    """Whether the project made it, or returned it."""
    has_given_floats: bool = False


@dataclass
class _Contents:
    parts: Parts
    parameters: set[str] = field(default_factory=set)


class State:
    def __init__(self, is_of_project: Callable[[type], bool]) -> None:
        self._is_of_project = is_of_project
        self._things: dict[int, _Thing] = {}
        self._counts = Counter[str]()
        self.tensors: NamedTensors = {}
        """The parameters of all that was used, by a module's name for them if there is one."""
        self._of_modules: set[int] = set()
        self.owners: set[str] = set()
        self.not_kept: dict[str, str] = {}

    def note_made(self, thing: object) -> None:
        if known := self._known(thing):
            known.is_from_project = True

    def note_used(self, thing: object) -> None:
        known = self._known(thing)
        if known is None or known.before is not None:
            return
        with unwatched():
            parts = self._contents(known).parts
            known.before = {name: copy_of(value) for name, value in parts.values.items()}
        for inner in parts.with_state:
            self.note_used(inner)

    def note_that_it_gave_floats(self, thing: object) -> None:
        if known := self._things.get(id(thing)):
            known.has_given_floats = True

    def name_of(self, thing: object) -> str:
        return self._things[id(thing)].name if id(thing) in self._things else ""

    def _known(self, thing: object) -> _Thing | None:
        if id(thing) in self._things:
            return self._things[id(thing)]
        kind = type(thing)
        has_state = issubclass(
            kind, (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
        )
        if not (has_state or self._is_of_project(kind)) or issubclass(kind, (torch.Tensor, type)):
            return None
        if self._counts[kind.__name__] == MOST_OF_A_CLASS:
            self.not_kept[kind.__name__] = f"the state of all but the first {MOST_OF_A_CLASS}"
            return None
        self._counts[kind.__name__] += 1
        self._things[id(thing)] = _Thing(thing, numbered(kind.__name__, self._counts[kind.__name__]))
        return self._things[id(thing)]

    def _contents(self, known: _Thing) -> _Contents:
        thing, contents = known.thing, _Contents(Parts(self._is_of_project))
        if isinstance(thing, torch.nn.Module):
            for name, module in torch.nn.Module.named_modules(thing, prefix=known.name):
                self._add_module(name, module, contents)
        elif isinstance(thing, torch.optim.Optimizer):
            self._add_optimiser(known.name, thing, contents)
        elif self._is_of_project(type(thing)):
            contents.parts.add_attributes(known.name, thing)
        else:
            contents.parts.add("", getattr(thing, "optimizer", None))
        return contents

    def _add_module(self, name: str, module: torch.nn.Module, contents: _Contents) -> None:
        if not hasattr(module, "training"):  # Its constructor has raised.
            return
        for own_name, parameter in torch_compat.own_parameters(module):
            self._add_parameter(f"{name}.{own_name}", parameter, contents)
            self._of_modules.add(id(parameter))
        for own_name, buffer in torch_compat.own_buffers(module):
            contents.parts.attributes.append(f"{name}.{own_name}")
            contents.parts.add(f"{name}.{own_name}", buffer)
        if self._is_of_project(type(module)):
            contents.parts.add_attributes(name, module, but=_OF_EVERY_MODULE)

    def _add_optimiser(self, name: str, optimiser: torch.optim.Optimizer, contents: _Contents) -> None:
        """By the numbers that `state_dict` gives them."""
        groups = getattr(optimiser, "param_groups", [])
        for number, parameter in enumerate(each for group in groups for each in group["params"]):
            self._add_parameter(f"{name}.params.{number}", parameter, contents)
            for key, value in getattr(optimiser, "state", {}).get(parameter, {}).items():
                contents.parts.attributes.append(f"{name}.state.{number}.{key}")
                contents.parts.add(f"{name}.state.{number}.{key}", value)
        for number, group in enumerate(groups):
            for key in group.keys() - {"params"}:
                contents.parts.attributes.append(f"{name}.param_groups.{number}.{key}")
                contents.parts.add(f"{name}.param_groups.{number}.{key}", group[key])
        if self._is_of_project(type(optimiser)):
            contents.parts.add_attributes(name, optimiser, but=_OF_EVERY_OPTIMISER)

    def _add_parameter(self, name: str, parameter: torch.Tensor | None, contents: _Contents) -> None:
        contents.parts.attributes.append(name)
        contents.parts.add(name, parameter)
        contents.parameters.add(name)
        if parameter is not None and id(parameter) not in self._of_modules:
            self.tensors[id(parameter)] = name, parameter

    def outputs(self) -> Iterator[tuple[str, object]]:
        """Each tensor comes once, under the name that a module has for it if there is one."""
        things = sorted(
            self._things.values(), key=lambda each: (not each.has_given_floats, not _is_module(each))
        )
        given: dict[int, object] = {}
        guarded: dict[int, object] = {}
        for known in things:
            contents = self._contents(known)
            values = contents.parts.values
            self.owners.update(contents.parts.attributes)
            names = self._changed(known, contents)
            if known.is_from_project and not known.has_given_floats:  # Nothing else shows how it was made.
                names |= {
                    name for name, each in values.items() if _was_computed(each) and id(each) not in guarded
                }
            guarded |= {id(each): each for each in values.values() if isinstance(each, torch.Tensor)}
            for name in sorted(names):
                value = values[name]
                if not isinstance(value, str) and id(value) not in given:
                    given |= {id(value): value} if isinstance(value, torch.Tensor) else {}
                    yield name, copy_of(value)
            unreadable = contents.parts.not_kept
            self.not_kept |= {name: unreadable[name] for name in contents.parameters & unreadable.keys()}

    def _changed(self, known: _Thing, contents: _Contents) -> set[str]:
        """If one parameter has, all count, since rounding may swallow a tiny step on one machine only."""
        before, values = known.before, contents.parts.values
        if before is None:
            return set()
        with unwatched():
            changed = {
                name for name, now in values.items() if name not in before or not are_equal(before[name], now)
            }
        return changed | (contents.parameters & values.keys() if changed & contents.parameters else set())


def _is_module(known: _Thing) -> bool:
    return isinstance(known.thing, torch.nn.Module)


def _was_computed(value: object) -> bool:
    """As opposed to the sizes and flags that an object only stores."""
    return isinstance(value, (torch.Tensor, float)) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
