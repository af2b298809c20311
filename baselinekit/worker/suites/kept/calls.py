"""Keeping what each call from the test gives."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from types import FrameType
from typing import NamedTuple

import torch
from torch.autograd.forward_ad import unpack_dual

from baselinekit.worker import context
from baselinekit.worker.suites.kept.arguments import Arguments
from baselinekit.worker.suites.kept.callees import Callee, callee_of
from baselinekit.worker.suites.kept.crossings import Crossing
from baselinekit.worker.suites.kept.gradients import GradientsOfTest
from baselinekit.worker.suites.kept.probes import Probes
from baselinekit.worker.suites.kept.series import FEW_PARTS, Series, numbered
from baselinekit.worker.suites.kept.sides import LIBRARY, PROJECT, Sides
from baselinekit.worker.suites.kept.state import State
from baselinekit.worker.suites.kept.values import Parts, Values, copy_of, is_float, is_of_a_package

CALLS_WITH_COPIED_ARGUMENTS = 16
"""Of a callee that changes none of them."""
CALLS_IN_FULL_DETAIL = 2
TOO_MANY = "too many calls"


@dataclass
class Call:
    callee: Callee
    arguments: Arguments
    crossing: Crossing
    outer: "Call | None"
    is_incidental: bool
    """Whether a refactor could bring it about in a test that stays as it is."""
    inner: dict[str, Series] = field(default_factory=dict)
    """What the modules that it called gave. That counts only if it gives no floats itself."""


class Seen(NamedTuple):
    """What is known of a test's outputs besides their values."""

    may_go: set[str]
    may_come: set[str]
    in_full_detail: set[str]
    not_kept: dict[str, str]
    dtypes: set[torch.dtype]
    dict_keys: set[str]


class Calls:
    """The `Receiver` of a test's crossings."""

    def __init__(self, sides: Sides, probes: Probes, local_paths: Iterable[str]) -> None:
        self._sides, self._probes, self._local_paths = sides, probes, tuple(local_paths)
        self._is_of_project = cache(self._has_a_base_in_project)
        self.state = State(self._is_of_project)
        self.gradients = GradientsOfTest(self.state, sides, probes)
        self.series: dict[str, Series] = {}
        self.may_go: set[str] = set()
        self.may_come: set[str] = set()
        self.in_full_detail: set[str] = set()
        self.not_kept: dict[str, str] = {}
        self.dtypes: set[torch.dtype] = set()
        """Those of the arguments, and of autocast."""
        self._counts = Counter[str]()
        self._change_arguments: set[str] = set()

    def note_variables(self, frame: FrameType) -> None:
        self.gradients.note_variables(frame)

    def start(self, frame: FrameType, crossing: Crossing, outer: Call | None) -> Call | None:
        with self._naming_failures(frame.f_code.co_name):
            is_inner = crossing is Crossing.INNER_MODULE
            callee = callee_of(frame, is_module_call=is_inner or crossing is Crossing.MODULE)
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                self.dtypes.add(torch.get_autocast_dtype(device))
            if is_inner:
                return Call(callee, Arguments({}, self._parts, is_quick=True), crossing, outer, True)
            self._note_inputs(callee)
            self._counts[callee.name] += 1
            is_quick = (
                self._counts[callee.name] > CALLS_WITH_COPIED_ARGUMENTS
                and callee.name not in self._change_arguments
            )
            arguments = Arguments(callee.arguments, self._parts_of_arguments, is_quick=is_quick)
            return Call(
                callee, arguments, crossing, outer, callee.is_property or self._is_callback(frame, callee)
            )
        return None

    def _note_inputs(self, callee: Callee) -> None:
        if callee.function != "__init__":
            self.state.note_used(callee.subject)
        if isinstance(callee.subject, torch.optim.Optimizer):
            self._probes.take_overdue()
        for value in callee.arguments.values():
            if isinstance(value, torch.Tensor):
                self.dtypes.add(value.dtype)
            else:
                self.state.note_used(value)
        self.gradients.note_arguments(callee.arguments)

    def _is_callback(self, frame: FrameType, callee: Callee) -> bool:
        is_private = callee.function.startswith("_") and callee.function != "__call__"
        return is_private and frame.f_back is not None and self._sides.of(frame.f_back.f_globals) == LIBRARY

    def end(self, call: Call, result: object) -> None:
        with self._naming_failures(call.callee.name):
            if call.crossing is Crossing.INNER_MODULE:
                self._end_inner(call, result)
            else:
                self._end(call, result)

    def _end_inner(self, call: Call, result: object) -> None:
        if call.outer and (values := self._parts().add("", result).values):
            name = f"{call.callee.name} in {call.outer.callee.name}"
            series = call.outer.inner.setdefault(name, Series(name))
            series.add({ending: copy_of(value) for ending, value in values.items()})

    def _end(self, call: Call, result: object) -> None:
        callee, name = call.callee, call.callee.name
        self.may_go.add(name)
        if call.is_incidental:
            self.may_come.add(name)
        if callee.function == "__init__":
            self.state.note_made(callee.subject)
        parts = self._parts_of_result(callee, result)
        self.not_kept |= {name + ending: kind for ending, kind in parts.not_kept.items()}
        self.may_come.update(name + ending for ending in parts.attributes)
        for thing in parts.with_state:
            self.state.note_made(thing)

        values, differentiable = self._copies(parts.values)
        for ending, value in self._changed_arguments(call, parts.values).items():
            values[f"{ending}.after" if ending in values else ending] = copy_of(value)
        if values:
            number = self._add(name, values, values.keys() - parts.of_attributes)
            if differentiable:
                self._probes.offer(
                    name, numbered(name, number), self.state.name_of(callee.subject), differentiable
                )
        gives_floats = any(map(is_float, values.values()))
        # A constructor or a factory calls modules only to find out their sizes.
        keeps_inner_calls = call.inner and not (
            gives_floats or callee.function == "__init__" or parts.with_state
        )
        if keeps_inner_calls:
            self._keep_inner_calls(call)
        if gives_floats or keeps_inner_calls:
            for thing in (callee.subject, *callee.arguments.values()):
                self.state.note_that_it_gave_floats(thing)

    def _changed_arguments(self, call: Call, returned: Values) -> Values:
        changed = call.arguments.changed()
        if changed:
            self._change_arguments.add(call.callee.name)
        return {
            ending: value
            for ending, value in changed.items()
            if not (isinstance(value, torch.Tensor) and any(value is each for each in returned.values()))
        }

    def _parts_of_result(self, callee: Callee, result: object) -> Parts:
        parts, subject = self._parts(), callee.subject
        if isinstance(result, bool) and subject is None and not callee.arguments:
            parts.not_kept[""] = "a flag that depends on no argument, and so may be the machine's"
        elif result is None and isinstance(optimiser := _optimiser_of(subject), torch.optim.Optimizer):
            parts.add(".lr", [group.get("lr") for group in optimiser.param_groups])  # It is a schedule.
        elif result is not subject or isinstance(result, torch.Tensor):
            parts.add("", result)
        return parts

    def _copies(self, values: Values) -> tuple[Values, Values]:
        """All of them, and those that could be differentiated with their graph."""
        copies, differentiable = {}, {}
        for ending, value in values.items():
            if not isinstance(value, torch.Tensor):
                copies[ending] = copy_of(value)
                continue
            if value.grad_fn is not None and torch.is_grad_enabled() and self._probes.are_wanted():
                differentiable[ending] = value.clone()
                copies[ending] = differentiable[ending].detach()
            else:
                copies[ending] = copy_of(value)
            tangent = unpack_dual(value).tangent  # type: ignore[no-untyped-call]
            if tangent is not None:
                copies[f"{ending}.tangent"] = copy_of(tangent)
        return copies, differentiable

    def _add(self, name: str, values: Values, main_parts: Iterable[str]) -> int:
        """Returns the call's number."""
        if name not in self.series:
            self.series[name] = Series(name)
        series, main_parts = self.series[name], list(main_parts)
        series.add(values)
        if series.count <= CALLS_IN_FULL_DETAIL and len(main_parts) <= FEW_PARTS:
            self.in_full_detail.update(numbered(name, series.count) + ending for ending in main_parts)
        return series.count

    def _keep_inner_calls(self, call: Call) -> None:
        for name, series in call.inner.items():
            self.may_go.add(name)
            self.may_come.add(name)
            for _, values in series.calls:
                self._add(name, values, ())
            if series.dropped:
                self.not_kept[series.dropped] = TOO_MANY

    def outputs(self, of_ranks: Iterable[tuple[str, object]] = ()) -> dict[str, object]:
        results = [each for series in self.series.values() for each in series.outputs()]
        outputs: dict[str, object] = {}
        for name, value in chain(results, self.state.outputs(), self.gradients.outputs(), of_ranks):
            while name in outputs:
                name += ".state"
            outputs[name] = value
        return outputs

    def seen(self) -> Seen:
        """Call it after `outputs`."""
        not_kept = self.not_kept | self.state.not_kept | self.gradients.not_kept
        for series in (*self.series.values(), self.gradients.taken):
            if series.dropped:
                not_kept[series.dropped] = TOO_MANY
        dtypes = {*self.dtypes, *(each.dtype for _, each in self.state.tensors.values())}
        in_full_detail = self.in_full_detail.union(*(each.curves for each in self.series.values()))
        may_come = self.may_come | self.state.owners
        return Seen(self.may_go, may_come, in_full_detail, not_kept, dtypes, context.current().dict_keys)

    def _parts(self) -> Parts:
        return Parts(self._opens, self._local_paths)

    def _parts_of_arguments(self) -> Parts:
        return Parts(lambda _: False, self._local_paths)

    def _opens(self, kind: type) -> bool:
        return self._is_of_project(kind) or is_of_a_package(kind)

    def _has_a_base_in_project(self, kind: type) -> bool:
        modules = (sys.modules.get(base.__module__) for base in kind.__mro__)
        return any(self._sides.of(getattr(module, "__dict__", {})) == PROJECT for module in modules)

    @contextmanager
    def _naming_failures(self, name: str) -> Iterator[None]:
        """The test would take an error of ours for its own."""
        try:
            yield
        except Exception as error:
            self.not_kept[name] = f"reading it raised {type(error).__name__}"


def _optimiser_of(subject: object) -> object:
    return getattr(subject, "__dict__", {}).get("optimizer")
