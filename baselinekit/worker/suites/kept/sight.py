"""All that one test has seen of the project, and the outputs that it becomes."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual

from baselinekit.model.names_of_outputs import DRAWS, inside
from baselinekit.worker import context, torch_settings
from baselinekit.worker.suites.kept.arguments import Arguments
from baselinekit.worker.suites.kept.gradients import GradientsOfTest
from baselinekit.worker.suites.kept.inner_modules import InnerModules, Listener
from baselinekit.worker.suites.kept.origins import Origin, Origins
from baselinekit.worker.suites.kept.probes import Probes
from baselinekit.worker.suites.kept.series import FEW_PARTS, Series, numbered
from baselinekit.worker.suites.kept.sites import Kind, Site
from baselinekit.worker.suites.kept.state import State
from baselinekit.worker.suites.kept.values import Parts, Values, are_equal, copy_of, is_float

CALLS_WITH_CHECKED_ARGUMENTS = 16
"""Of one site that changes none of them."""
CALLS_IN_FULL_DETAIL = 2
MOST_BYTES = 2 << 30
TOO_MANY = "too many calls"
_MOST_DRAWS = 16
_SETTINGS = re.compile(
    r"\.(to|type|double|float|half|bfloat16|cpu|cuda|eval|train|requires_grad_|load_state_dict)\(\)$"
)
"""With these a test still sets its module up."""


@dataclass(slots=True)
class Step:
    site: Site
    origin: Origin
    subject: object = None
    given: Mapping[str, object] = field(default_factory=dict)
    arguments: Arguments | None = None
    makes_an_object: bool = False
    inner: Listener | None = None
    of_inner_modules: list[Values] = field(default_factory=list)


class Seen(NamedTuple):
    """What is known of a test's outputs besides their values."""

    in_full_detail: set[str]
    not_kept: dict[str, str]
    dtypes: set[torch.dtype]
    dict_keys: set[str]


class Sight:
    def __init__(
        self, origins: Origins, probes: Probes, local_paths: Iterable[str], *, is_of_rank: bool = False
    ) -> None:
        """A rank returns nothing to its test, so there the modules that the project calls count as held."""
        self._probes, self._local_paths = probes, tuple(local_paths)
        self.state = State(origins.is_projects_class)
        self.gradients = GradientsOfTest(self.state, probes)
        self.inner_modules = InnerModules(self._hold_by_class) if is_of_rank else InnerModules()
        self.series: dict[str, Series] = {}
        self.in_full_detail: set[str] = set()
        self.not_kept: dict[str, str] = {}
        self.dtypes: set[torch.dtype] = set()
        """Those of the arguments, and of autocast."""
        self.is_too_large = False
        self._counts = Counter[str]()
        self._change_arguments: set[str] = set()
        self._left_with_project: list[Arguments] = []
        """Those of calls that gave nothing back, such as constructors, which may write to them later."""
        self._draws: list[int] = []

    def _hold_by_class(self, module: torch.nn.Module) -> None:
        with self._naming_failures(type(module).__name__):
            self.state.note_used(type(module).__name__, module)

    def note_draw(self) -> None:
        if len(self._draws) < _MOST_DRAWS:
            # The rest of the state has cached floats, whose last bits differ between machines.
            self._draws.append(zlib.crc32(torch_settings.state_of_generator()[:1024]))

    def begin(
        self,
        site: Site,
        origin: Origin,
        subject: object,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Step | None:
        with self._naming_failures(site.words):
            given = {**dict(zip(_names_of(site.operands, len(args)), args, strict=True)), **kwargs}
            step = Step(site, origin, subject, given, makes_an_object=isinstance(function, type))
            if origin is not Origin.PROJECT:
                return step
            if not _SETTINGS.search(site.words):
                self.state.note_used(site.subject, subject)
            if site.kind is Kind.CALL:
                self._begin_call(step, function)
            return step
        return None

    def _begin_call(self, step: Step, function: object) -> None:
        words = step.site.words
        if isinstance(function, torch.nn.Module):
            self.state.note_used(words.removesuffix("()"), function)
            step.subject = function
        elif not step.makes_an_object:
            step.inner = lambda _, result: self._hear_inner(step, result)
        if isinstance(step.subject, torch.optim.Optimizer):
            self._probes.take_overdue()
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            self.dtypes.add(torch.get_autocast_dtype(device))
        for name, value in step.given.items():
            if isinstance(value, torch.Tensor):
                self.dtypes.add(value.dtype)
            else:
                self.state.note_used(name, value)
        self.gradients.note_leaves(step.given, step.given.values())
        self._counts[words] += 1
        is_quick = self._counts[words] > CALLS_WITH_CHECKED_ARGUMENTS and words not in self._change_arguments
        step.arguments = Arguments(step.given, is_quick=is_quick)

    def _hear_inner(self, step: Step, result: object) -> None:
        with self._naming_failures(step.site.words):
            if values := self._fitting(Parts(keeps_text=False).add("", result).values):
                step.of_inner_modules.append({ending: copy_of(value) for ending, value in values.items()})

    def end(self, step: Step, result: object) -> None:
        with self._naming_failures(step.site.words):
            self._end(step, result)

    def end_of_gradcheck(self, site: Site, inputs: Sequence[object], result: object) -> None:
        self.gradients.note_leaves([f"input{number + 1}" for number in range(len(inputs))], inputs)
        with self._probes.taken_at_once():
            self.end(Step(site, Origin.PROJECT), result)

    def _end(self, step: Step, result: object) -> None:
        site, words = step.site, step.site.words
        parts = self._parts_of_result(step, result)
        self.not_kept |= {words + ending: kind for ending, kind in parts.not_kept.items()}
        if step.origin is Origin.PROJECT and site.kind is Kind.CALL:
            for ending, thing in parts.objects.items():
                self.state.note_made(words + ending, thing)

        values, differentiable = self._copies(self._fitting(parts.values))
        for ending, value in self._fitting(self._changed_arguments(step, parts.values)).items():
            values[f"{ending}.after" if ending in values else ending] = copy_of(value)
        if values and not self._is_read_again(site, values):
            number = self._add(site, values)
            if differentiable and site.kind is not Kind.CALLBACK:
                self._probes.offer(
                    words, numbered(words, number), self.state.name_of(step.subject), differentiable
                )
        if step.arguments and not parts.values and self._counts[words] <= CALLS_IN_FULL_DETAIL:
            self._left_with_project.append(step.arguments)
        gives_floats = any(map(is_float, values.values()))
        # A factory calls modules only to find out their sizes.
        makes_a_module = any(isinstance(thing, torch.nn.Module) for thing in parts.objects.values())
        keeps_inner = step.of_inner_modules and not (gives_floats or makes_a_module)
        for inner in step.of_inner_modules if keeps_inner else ():
            self._add(Site(Kind.READ, inside(words)), inner)
        if (gives_floats or keeps_inner) and site.kind is Kind.CALL:
            for thing in (step.subject, *step.given.values()):
                self.state.note_that_it_gave_floats(thing)

    def _parts_of_result(self, step: Step, result: object) -> Parts:
        site, subject = step.site, step.subject
        # A dataclass that the test makes, or finds in an attribute, holds settings. It sees those that it reads.
        parts = Parts(
            self._local_paths,
            keeps_text=step.origin is Origin.PROJECT,
            opens_dataclasses=site.kind is Kind.CALL and not step.makes_an_object,
        )
        if type(result) in (bool, int) and not _is_worth_keeping(step, result):
            return parts
        optimiser = getattr(subject, "__dict__", {}).get("optimizer") if result is None else None
        if isinstance(optimiser, torch.optim.Optimizer) and site.kind is Kind.CALL:  # It is a schedule.
            return parts.add(".lr", [group.get("lr") for group in optimiser.param_groups])
        return parts if result is subject and not isinstance(result, torch.Tensor) else parts.add("", result)

    def _changed_arguments(self, step: Step, returned: Values) -> Values:
        changed = step.arguments.changed() if step.arguments else {}
        if changed:
            self._change_arguments.add(step.site.words)
        ids = {id(value) for value in returned.values() if isinstance(value, torch.Tensor)}
        return {ending: value for ending, value in changed.items() if id(value) not in ids}

    def _fitting(self, values: Values) -> Values:
        """A view may be far larger than its memory."""
        self.is_too_large |= sum(getattr(value, "nbytes", 0) for value in values.values()) > MOST_BYTES
        return {} if self.is_too_large else values

    def _is_read_again(self, site: Site, values: Values) -> bool:
        """As a size often is. Floats count each time, since rounding may decide whether they are equal."""
        if site.kind is Kind.CALL or site.words not in self.series or any(map(is_float, values.values())):
            return False
        _, latest = self.series[site.words].calls[-1]
        return latest.keys() == values.keys() and all(are_equal(latest[end], values[end]) for end in values)

    def _copies(self, values: Values) -> tuple[Values, Values]:
        """All of them, and those that could be differentiated with their graph."""
        copies, differentiable = {}, {}
        for ending, value in values.items():
            if not isinstance(value, torch.Tensor):
                copies[ending] = copy_of(value)
                continue
            if self._probes.wants(value):
                differentiable[ending] = value.clone()
                copies[ending] = differentiable[ending].detach()
            else:
                copies[ending] = copy_of(value)
            tangent = unpack_dual(value).tangent  # type: ignore[no-untyped-call]
            if tangent is not None:
                copies[f"{ending}.tangent"] = copy_of(tangent)
        return copies, differentiable

    def _add(self, site: Site, values: Values) -> int:
        """Returns the call's number."""
        if site.words not in self.series:
            self.series[site.words] = Series(site.words)
        series = self.series[site.words]
        series.add(values)
        if site.kind is Kind.CALL and series.count <= CALLS_IN_FULL_DETAIL and len(values) <= FEW_PARTS:
            self.in_full_detail.update(numbered(site.words, series.count) + ending for ending in values)
        return series.count

    def results(self) -> list[tuple[str, object]]:
        return [output for series in self.series.values() for output in series.outputs()]

    def outputs(self, others: Iterable[tuple[str, object]] = ()) -> dict[str, object]:
        """`others` are those of the test's ranks and shared fixtures."""
        outputs: dict[str, object] = {}
        left = chain(self.state.outputs(), self._changed_later())
        for name, value in chain(self.results(), left, self.gradients.outputs(), others):
            while name in outputs:
                name += ".state"
            outputs[name] = value
        if outputs and self._draws:
            outputs[DRAWS] = np.uint32(zlib.crc32(np.array(self._draws, "<u4").data))
        return outputs

    def _changed_later(self) -> Iterator[tuple[str, object]]:
        changed = {end: value for given in self._left_with_project for end, value in given.changed().items()}
        for ending, value in self._fitting(changed).items():
            if id(value) not in self.state.tensors:
                yield ending.removeprefix("."), copy_of(value)

    def seen(self) -> Seen:
        """Call it after `outputs`."""
        not_kept = self.not_kept | self.state.not_kept | self.gradients.not_kept
        for series in (*self.series.values(), self.gradients.taken):
            if series.dropped:
                not_kept[series.dropped] = TOO_MANY
        dtypes = {*self.dtypes, *(tensor.dtype for _, tensor in self.state.tensors.values())}
        in_full_detail = self.in_full_detail.union(*(series.curves for series in self.series.values()))
        return Seen(in_full_detail, not_kept, dtypes, context.current().dict_keys)

    @contextmanager
    def _naming_failures(self, name: str) -> Iterator[None]:
        """The test would take an error of ours for its own."""
        try:
            yield
        except Exception as error:
            self.not_kept[name] = f"reading it raised {type(error).__name__}"


def _is_worth_keeping(step: Step, whole_number: object) -> bool:
    if step.origin is Origin.OUTSIDE:  # Such as how much was written to a file.
        return False
    if type(whole_number) is int:
        return True
    # A flag that depends on no argument and no object usually describes the machine.
    has_no_object = isinstance(step.subject, ModuleType) or step.site.words == f"{step.site.subject}()"
    return step.origin is Origin.PROJECT and bool(step.given or not has_no_object)


def _names_of(words: Sequence[str], count: int) -> list[str]:
    """For positional arguments. A `*` has made them more or fewer than their words."""
    are_apart = len(words) == count == len(set(words))
    return list(words) if are_apart else [f"argument{number + 1}" for number in range(count)]
