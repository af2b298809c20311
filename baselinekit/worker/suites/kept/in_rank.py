"""What is kept within a rank that a test has started."""

import multiprocessing.queues
import sys
from functools import partial
from types import FrameType

import torch

from baselinekit.tracing.patching import Patches
from baselinekit.worker.suites.kept.calls import Call, Calls
from baselinekit.worker.suites.kept.crossings import Crossing, Crossings
from baselinekit.worker.suites.kept.sides import PROJECT
from baselinekit.worker.suites.kept.values import Values, copy_of

_WAYS_TO_HAND_OVER = (
    (torch, "save", "saved", 0),
    (multiprocessing.queues.Queue, "put", "sent", 1),
    (multiprocessing.queues.SimpleQueue, "put", "sent", 1),
)
"""The owner and name of each function, what its values are called, and which argument they are."""


class CallsInRank(Calls):
    """A rank returns nothing to its test. So more counts than in a test's own process."""

    def start(self, frame: FrameType, crossing: Crossing, outer: Call | None) -> Call | None:
        call = super().start(frame, crossing, outer)
        if call and crossing is Crossing.INNER_MODULE:
            with self._naming_failures(call.callee.name):
                self.state.note_used(call.callee.subject)
        return call

    def _changed_arguments(self, call: Call, returned: Values) -> Values:
        """Other ranks may be writing to shared memory just now. It is kept once they all have ended."""
        changed = super()._changed_arguments(call, returned)
        return {name: each for name, each in changed.items() if not is_shared(each)}

    def hear_what_is_handed_over(self, patches: Patches, crossings: Crossings[Call]) -> None:
        """Only by the project. What test code hands over is kept already, as far as it comes from there."""

        def hear(name: str, position: int, *args: object, **kwargs: object) -> None:
            caller = sys._getframe(2)
            if crossings.sides.get(caller.f_globals.get("__file__")) == PROJECT:
                with crossings.hidden(), self._naming_failures(name):
                    self._keep(name, args[position] if len(args) > position else kwargs.get("obj"))

        for owner, function, name, position in _WAYS_TO_HAND_OVER:
            patches.call_before(owner, function, partial(hear, name, position))

    def _keep(self, name: str, value: object) -> None:
        parts = self._parts().add("", value)
        self.not_kept |= {name + ending: kind for ending, kind in parts.not_kept.items()}
        if parts.values:
            self.may_go.add(name)
            self._add(name, {ending: copy_of(each) for ending, each in parts.values.items()}, parts.values)


def is_shared(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.untyped_storage().is_shared()
