"""Following the steps of one test, and telling a `Sight` of those that may bring something from the project."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.worker.suites.kept.origins import Origin, Origins, is_test_function
from baselinekit.worker.suites.kept.sight import Sight, Step
from baselinekit.worker.suites.kept.sites import HOOKS, Kind, Site

_DRAWS = re.compile(r"(rand\w*|normal_?|uniform_?|bernoulli_?|multinomial)\(\)$")
_GRADCHECKS = (torch.autograd.gradcheck, torch.autograd.gradgradcheck)
_OPENED_ON_ARRIVAL = (list, tuple, dict, set, frozenset, str, range, np.ndarray)
_MOST_LENT = 1000

watchers: dict[int, "Watcher"] = {}
"""By thread."""


@contextmanager
def watched_by(watcher: "Watcher | None") -> Iterator[None]:
    """This thread, by it alone or by none."""
    thread = get_ident()
    earlier = watchers.pop(thread, None)
    if watcher:
        watchers[thread] = watcher
    try:
        yield
    finally:
        watchers.pop(thread, None)
        if watcher:
            watcher.stop()
        if earlier:
            watchers[thread] = earlier


def current() -> "Watcher | None":
    return watchers.get(get_ident())


class Watcher:
    def __init__(self, origins: Origins, sight: Sight) -> None:
        self._origins, self.sight = origins, sight
        self._open: list[tuple[FrameType, Step]] = []
        """The steps that have begun, each with the frame that takes it. One that raised stays until the next."""
        self._latest_own: object = None
        """What the test's latest own step gave, if that is an iterator such as `zip(a, b)`."""
        self._lent: dict[int, object] = {}
        """The project's lists and dicts that the test only reached through."""
        self._names: set[str] = set()

    @property
    def is_within_project(self) -> bool:
        """Whether the running code was called, however indirectly, by a step that leads into the project."""
        self._forget_ended(sys._getframe())
        return bool(self._open) and self._open[-1][1].origin is Origin.PROJECT

    def stop(self) -> None:
        self._open.clear()
        self.sight.inner_modules.listen_for(None)

    # Before a step

    def before_call(
        self,
        frame: FrameType,
        site: Site,
        subject: object,
        function: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> tuple[Any, ...]:
        """Returns the positional arguments to call it with."""
        if self._open:
            self._forget_ended(frame.f_back)
        self.sight.gradients.note_leaves((site.subject, *site.operands), (subject, *args))
        if function is _GRADCHECKS[0] or function is _GRADCHECKS[1]:
            return (self._evaluated_once(site, args[0]), *args[1:]) if args else args
        if is_test_function(function):
            return args
        origin = self._of_callee(site, subject, function)
        if origin is None:
            return args
        if origin is not Origin.PROJECT:
            operands = [value for value in (*args, *kwargs.values()) if value is not self._latest_own]
            origin = max(origin, min(self._origins.of_values(operands), Origin.THROUGH_LIBRARY))
        if origin is not Origin.TEST:
            self._begin(frame, site, origin, function if subject is None else subject, function, args, kwargs)
        elif _DRAWS.search(site.words):
            self.sight.note_draw()
        return args

    def _of_callee(self, site: Site, subject: object, function: Any) -> Origin | None:
        if subject is not None:
            return self._of_subject(subject)
        if not site.source:  # A variable, or a name that the file has not imported by itself.
            is_tests_class = (
                isinstance(function, type) and self._origins.of_class(function) is not Origin.PROJECT
            )
            return None if is_tests_class else Origin.PROJECT
        origin = self._origins.of_module(site.source)
        if site.source == "builtins" and getattr(function, "__module__", "") not in ("builtins", "io", "_io"):
            return Origin.PROJECT  # `import *` has hidden it.
        if origin is Origin.TEST:  # A helper passes on what it has imported.
            return self._of_callee(site._replace(source=""), None, function)
        return Origin.TEST if origin is Origin.OUTSIDE else origin

    def _of_subject(self, subject: object) -> Origin | None:
        kind = type(subject)
        if issubclass(kind, ModuleType):
            origin = self._origins.of_module(object.__getattribute__(subject, "__name__"))
            return Origin.TEST if origin is Origin.OUTSIDE else origin and Origin.PROJECT
        if kind in _OPENED_ON_ARRIVAL and kind is not str:
            return Origin.PROJECT if id(subject) in self._lent else Origin.TEST
        return self._origins.of_value(subject)

    def before_read(self, frame: FrameType, site: Site, subject: object) -> None:
        if self._open:
            self._forget_ended(frame.f_back)
        origin = self._of_subject(subject)
        if origin is Origin.OUTSIDE and self._origins.of_module(type(subject).__module__) is Origin.TEST:
            return  # Such as `self.size`.
        if origin:
            self._begin(frame, site, origin, subject, None)

    def before_operator(
        self, frame: FrameType, site: Site, function: object, operands: Sequence[object]
    ) -> None:
        if self._open:
            self._forget_ended(frame.f_back)
        self.sight.gradients.note_leaves(site.operands, operands)
        if self._origins.of_values(operands, depth=0) is Origin.PROJECT:
            self._begin(frame, site, Origin.PROJECT, None, function, operands)

    def _begin(
        self,
        frame: FrameType,
        site: Site,
        origin: Origin,
        subject: object,
        function: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] = {},
    ) -> None:
        if torch_compat.are_values_stand_ins():
            return
        with watched_by(None):  # A converter or a property may be test code.
            step = self.sight.begin(site, origin, subject, function, args, kwargs)
        if step:
            self._open.append((frame, step))
            self.sight.inner_modules.listen_for(step.inner)

    def _forget_ended(self, frame: FrameType | None) -> None:
        """All the steps but those of this frame and of its callers."""
        while self._open and not _is_running(self._open[-1][0], frame):
            self._pop()

    def _pop(self) -> Step:
        _, step = self._open.pop()
        self.sight.inner_modules.listen_for(self._open[-1][1].inner if self._open else None)
        return step

    # After a step

    def after_step(self, frame: FrameType, result: object) -> None:
        if self._open:
            self._forget_ended(frame)
        if not (self._open and self._open[-1][0] is frame):
            if hasattr(type(result), "__next__") and not hasattr(type(result), "read"):
                self._latest_own = result
            return
        step = self._pop()
        is_only_passed = step.site.kind is Kind.LINK and isinstance(result, (list, tuple, dict))
        if is_only_passed and len(self._lent) < _MOST_LENT:
            self._lent[id(result)] = result
            return
        with watched_by(None):
            self.sight.end(step, result)

    # Values that come by no step of their own

    def on_name(self, site: Site, value: object) -> None:
        """An array may have been computed as the file was imported. A float counts if it is the project's."""
        if not isinstance(value, (torch.Tensor, np.ndarray, float)) or site.words in self._names:
            return
        self._names.add(site.words)
        origin = self._origins.of_module(site.source) if site.source else Origin.TEST
        if origin is Origin.PROJECT or (origin is Origin.TEST and not isinstance(value, float)):
            self.on_item(site, value)

    def items_of(self, site: Site, iterable: Any) -> Any:
        if isinstance(iterable, _OPENED_ON_ARRIVAL) or iterable is self._latest_own:
            return iterable
        if self._origins.of_value(iterable) is not Origin.PROJECT:
            return iterable
        return map(partial(self.on_item, site), iterable)

    def on_item(self, site: Site, value: Any, origin: Origin = Origin.PROJECT) -> Any:
        if current() is self and not torch_compat.are_values_stand_ins():
            with watched_by(None):
                self.sight.end(Step(site, origin), value)
        return value

    def on_entry(self, frame: FrameType, site: Site, arguments: Sequence[object]) -> None:
        """A function of the test's has begun. If the project has called it, its arguments are the project's."""
        if self._open and frame.f_back and HOOKS not in frame.f_back.f_globals:
            self.on_handed_over(site.words, dict(zip(site.operands, arguments, strict=True)))

    def on_handed_over(self, words: str, arguments: Mapping[str, object]) -> None:
        if self.is_within_project:
            own = {id(value) for value in self._open[-1][1].given.values() if isinstance(value, torch.Tensor)}
            new = {name: value for name, value in arguments.items() if id(value) not in own}
            self.on_item(Site(Kind.CALLBACK, words), new, Origin.THROUGH_LIBRARY)

    def _evaluated_once(self, site: Site, function: Callable[..., Any]) -> Callable[..., Any]:
        """For `gradcheck`. Its other evaluations differ only by a nudge, and vary with torch's version."""
        is_first = True

        def evaluate(*args: Any) -> Any:
            nonlocal is_first
            with watched_by(None):
                result = function(*args)
                if is_first and not torch_compat.are_values_stand_ins():
                    is_first = False
                    self.sight.end_of_gradcheck(site, args, result)
            return result

        return evaluate


def _is_running(frame: FrameType, innermost: FrameType | None) -> bool:
    while innermost and innermost is not frame:
        innermost = innermost.f_back
    return innermost is frame
