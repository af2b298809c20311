"""Following control as it passes between the test and the project."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from types import FrameType
from typing import Generic, Protocol, TypeVar

import torch

from baselinekit import torch_compat
from baselinekit.errors import BaselineError
from baselinekit.tracing.patching import Patches
from baselinekit.worker.suites.kept import sides
from baselinekit.worker.suites.kept.sides import COMPILER, GO_BETWEENS, MODULES, PROJECT, TEST, Sides

if sys.version_info >= (3, 12):
    from baselinekit.worker.suites.kept.by_monitoring import Monitoring as Events
else:
    from baselinekit.worker.suites.kept.by_tracing import Tracing as Events

Call = TypeVar("Call")

_NO_CALLS_OF_THE_TEST = {
    "<module>",
    *(
        "__new__",
        "__del__",
        "__init_subclass__",
        "__class_getitem__",
        "__instancecheck__",
        "__subclasscheck__",
    ),
    *("__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__dir__", "__hash__", "__sizeof__"),
    *(
        "__getstate__",
        "__setstate__",
        "__reduce__",
        "__reduce_ex__",
        "__getnewargs__",
        "__copy__",
        "__deepcopy__",
    ),
    *("__torch_dispatch__", "__tensor_flatten__", "__tensor_unflatten__"),
}
"""Python and torch call these as they see fit."""


class Crossing(Enum):
    TEST_CODE = auto()
    GRADCHECK = auto()
    """Only its first evaluation counts. The rest is the same but for a nudge, and varies with torch's version."""
    FUNCTION = auto()
    MODULE = auto()
    INNER_MODULE = auto()
    """One that a function of the project calls."""
    CLOSED_CALL = auto()
    """Its result counts and nothing within it, where tensors are only stand-ins."""
    HIDDEN = auto()


class Receiver(Protocol[Call]):
    def start(self, frame: FrameType, crossing: Crossing, outer: Call | None) -> Call | None: ...

    def end(self, call: Call, result: object) -> None: ...

    def note_variables(self, frame: FrameType) -> None: ...


@dataclass(slots=True)
class _Open(Generic[Call]):
    frame: FrameType | None
    crossing: Crossing
    wanted: int
    """While it is the innermost."""
    is_in_module: bool = False
    call: Call | None = None
    has_made_a_call: bool = False


class Crossings(Generic[Call]):
    """The `Listener` that tells a receiver of each call from the test's code into the project's."""

    def __init__(self, patches: Patches, sides: Sides, receiver: Receiver[Call]) -> None:
        self.sides: dict[object, int] = sides
        self._side_of = sides.of
        self._receiver = receiver
        # Until test code runs, project code is only a decorator or a plugin around it.
        self._stack: list[_Open[Call]] = [_Open(None, Crossing.HIDDEN, TEST | COMPILER)]
        self.wanted = self._stack[-1].wanted
        self._events = Events(patches, self)

    @property
    def is_in_test_code(self) -> bool:
        return bool(self.wanted & PROJECT)

    @property
    def is_in_gradcheck(self) -> bool:
        return any(each.crossing is Crossing.GRADCHECK for each in self._stack)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        wanted, self.wanted = self.wanted, 0
        try:
            yield
        finally:
            self.wanted = wanted

    def check_that_all_was_heard(self) -> None:
        if self._events.was_displaced or any(each.call for each in self._stack):
            raise BaselineError(
                "a native tracer took Python's trace function over while it ran, which hid what the project "
                "returned. Name what to keep with baseline(...)."
            )

    def crossing_at(self, frame: FrameType) -> Crossing | None:
        side = self._side_of(frame.f_globals) & self.wanted
        if side == TEST:
            return Crossing.TEST_CODE
        if side == PROJECT:
            return Crossing.HIDDEN if frame.f_code.co_name in _NO_CALLS_OF_THE_TEST else Crossing.FUNCTION
        if side == MODULES and frame.f_code.co_name == torch_compat.MODULE_CALL:
            return Crossing.MODULE if self.is_in_test_code else Crossing.INNER_MODULE
        if side == COMPILER and torch_compat.is_compiled_call(frame):
            return Crossing.CLOSED_CALL if self.is_in_test_code else Crossing.HIDDEN
        return self._crossing_of_go_between(frame) if side == GO_BETWEENS else None

    def _crossing_of_go_between(self, frame: FrameType) -> Crossing | None:
        module, function, innermost = frame.f_globals["__name__"], frame.f_code.co_name, self._stack[-1]
        if module in sides.TRANSFORMS:
            return Crossing.CLOSED_CALL
        if module != sides.GRADCHECK:
            return Crossing.FUNCTION if function in sides.FUNCTIONS_OF_GO_BETWEENS[module] else None
        if innermost.crossing is not Crossing.GRADCHECK:
            return Crossing.GRADCHECK if function in ("gradcheck", "gradgradcheck") else None
        if innermost.has_made_a_call:
            self.wanted = innermost.wanted = 0
        return None

    def on_start(self, frame: FrameType, crossing: Crossing) -> None:
        outer = self._stack[-1]
        if (
            crossing not in (Crossing.TEST_CODE, Crossing.GRADCHECK, Crossing.HIDDEN)
            and _has_no_real_values()
        ):
            crossing = Crossing.HIDDEN
        is_module = crossing in (Crossing.MODULE, Crossing.INNER_MODULE)
        opened: _Open[Call] = _Open(frame, crossing, 0, outer.is_in_module or is_module)
        modules = 0 if opened.is_in_module else MODULES
        if crossing in (Crossing.TEST_CODE, Crossing.GRADCHECK):
            opened.wanted = PROJECT | GO_BETWEENS | COMPILER | modules
        elif crossing is not Crossing.HIDDEN:
            opened.wanted = 0 if crossing is Crossing.CLOSED_CALL else TEST | COMPILER | modules
            opened.call = self._receiver.start(frame, crossing, outer.call)
            outer.has_made_a_call = True
        self._stack.append(opened)
        self.wanted = opened.wanted

    def on_end(self, frame: FrameType, result: object) -> None:
        ended = self._stack.pop()
        while (
            ended.frame is not frame
        ):  # A debugger that was told to continue has taken its trace function away.
            ended = self._stack.pop()
        self.wanted = self._stack[-1].wanted
        if ended.call:
            self._receiver.end(ended.call, None if isinstance(result, BaseException) else result)
        elif ended.crossing is Crossing.TEST_CODE and len(self._stack) == 1:
            self._receiver.note_variables(frame)


def _has_no_real_values() -> bool:
    is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return bool(is_tracing or torch_compat.is_in_function_transform() or torch_compat.is_making_a_graph())
