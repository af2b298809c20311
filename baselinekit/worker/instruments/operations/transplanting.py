"""Giving a run the weights of an earlier one, whose models may have had other names for them."""

import difflib
import pickle
from collections.abc import Collection, Sequence
from pathlib import Path

import torch

from baselinekit.model.operation_logs import Inheritance, OperationLog, Weight
from baselinekit.torch_compat import without_dispatch_modes
from baselinekit.tracing import tracer
from baselinekit.worker.instruments.operations import recipes
from baselinekit.worker.shadow import twins

_STATISTICS = ("running_mean", "running_var")
_AT_FIRST_CALL = "the first call of a model"


class Transplant:
    """Without an earlier run, it only notes what a later one needs."""

    def __init__(self, log: OperationLog, earlier_file: str, *, is_widened: bool) -> None:
        self._log = log
        self._is_widened = is_widened
        self._earlier: OperationLog | None = None
        self._inherited, self._to_leave = Inheritance(), Inheritance()
        if earlier_file:
            with tracer.paused(), without_dispatch_modes():
                self._earlier = pickle.loads(Path(earlier_file).read_bytes())
                self._inherited = pickle.loads(Path(f"{earlier_file}.weights").read_bytes())
        self._met: dict[int, torch.Tensor] = {}
        self._has_called_a_model = False

    def leave(self, file: str) -> None:
        with tracer.paused(), without_dispatch_modes():
            Path(file).write_bytes(pickle.dumps(self._log))
            if self._earlier is None:
                Path(f"{file}.weights").write_bytes(pickle.dumps(self._to_leave))

    def before_draw(self, what: str) -> None:
        """A new parameter's initialiser would otherwise shift every later draw, those of the inputs included."""
        if not self._has_called_a_model:
            self._align_generator(what)

    def _align_generator(self, what: str) -> None:
        with without_dispatch_modes():
            if states := self._inherited.generator_states.get(what):
                torch.set_rng_state(states.pop(0))
            self._to_leave.generator_states.setdefault(what, []).append(torch.get_rng_state())

    def earlier_names(self, model: torch.nn.Module) -> dict[str, str] | None:
        """For `init_weights`, whose values follow from names. A new weight has none. None if nothing differs."""
        weights = _weights_of(model)
        self._met |= {id(each): each for each in weights.values()}
        now = [Weight(name, tuple(each.shape)) for name, each in weights.items()]
        number = len(self._log.models)
        self._log.models.append(now)
        if (
            self._earlier is None
            or number >= len(self._earlier.models)
            or self._earlier.models[number] == now
        ):
            return None
        before = self._earlier.models[number]
        names = _match(before, now)
        self._log.is_reordered |= set(before) == set(now)
        self._log.renamed |= {new: old for new, old in names.items() if new != old}
        self._log.added += [each.name for each in now if each.name not in names]
        self._log.removed += sorted({each.name for each in before} - {*names.values()})
        return names

    def before_call(self, model: torch.nn.Module, _: object) -> None:
        """Any module with weights that have not been met is a model."""
        if not self._has_called_a_model:
            self._has_called_a_model = True
            self._align_generator(_AT_FIRST_CALL)
        if all(id(each) in self._met for each in _weights_of(model).values()):
            return
        number, names, weights = len(self._log.models), self.earlier_names(model), _weights_of(model)
        with without_dispatch_modes(), torch.no_grad():
            own_recipes = {name: recipes.of(each) for name, each in weights.items() if _has_recipe(each)}
            if self._earlier is None:
                self._to_leave.values[number] = {
                    name: (recipe, self._exact_copy(weights[name])) for name, recipe in own_recipes.items()
                }
        earlier_values = self._inherited.values.get(number, {})
        for name, earlier_name in (names or {}).items():
            recipe, values = earlier_values.get(earlier_name, ("", None))
            # Only luck is taken over. What a weight is set to, or loaded from, is part of what the code computes.
            if values is not None and recipe == own_recipes.get(name):
                weights[name].data.copy_(values)

    def _exact_copy(self, weight: torch.Tensor) -> torch.Tensor:
        return (
            (twins.wide(weight) if self._is_widened and twins.is_narrow(weight) else weight).detach().clone()
        )


def _has_recipe(weight: torch.Tensor) -> bool:
    return type(weight) in (torch.Tensor, torch.nn.Parameter) and twins.has_values(weight)


def _weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Other buffers are the code's own work, and taking them over would hide a bug in it."""
    statistics = ((name, each) for name, each in model.named_buffers() if name.endswith(_STATISTICS))
    weights: dict[str, torch.Tensor] = {**dict(model.named_parameters()), **dict(statistics)}
    return {
        name: each
        for name, each in weights.items()
        if not torch.nn.parameter.is_lazy(each) and not each.is_meta
    }


def _match(before: Sequence[Weight], now: Sequence[Weight]) -> dict[str, str]:
    """By name, and then by order and shape."""
    same = set(before) & set(now)
    if _have_shifted(before, now, same):
        same = set()
    old, new = ([each for each in weights if each not in same] for weights in (before, now))
    names = {each.name: each.name for each in same}
    # First by the last part of the name too, so that a new gate does not take a renamed bias's place.
    for likeness in (lambda each: (each.shape, each.name.rpartition(".")[2]), lambda each: each.shape):
        blocks = difflib.SequenceMatcher(None, [*map(likeness, old)], [*map(likeness, new)], autojunk=False)
        for start, new_start, size in blocks.get_matching_blocks():
            names |= {new[new_start + at].name: old[start + at].name for at in range(size)}
        old = [each for each in old if each.name not in names.values()]
        new = [each for each in new if each.name not in names]
    return names


def _have_shifted(before: Sequence[Weight], now: Sequence[Weight], same: Collection[Weight]) -> bool:
    """As when a layer without weights joins a `Sequential`, and the others take each other's numbers."""
    has_same_shapes = [each.shape for each in before] == [each.shape for each in now]
    is_reordering = len(same) == len(now)
    return (
        has_same_shapes
        and not is_reordering
        and any(old != new and new in same for old, new in zip(before, now, strict=True))
    )
