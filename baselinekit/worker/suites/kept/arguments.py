"""The arguments that a call changes in place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from baselinekit.torch_compat import count_of_writes
from baselinekit.worker import context
from baselinekit.worker.suites.kept.values import Parts, Values, fingerprint, is_shared, unwatched

_CAN_CHANGE = (torch.Tensor, np.ndarray, list, tuple, dict)


class Arguments:
    def __init__(self, given: Mapping[str, object], *, is_quick: bool) -> None:
        """`is_quick` spares reading them, and sees only the writes to tensors that torch counts."""
        kinds = torch.Tensor if is_quick else _CAN_CHANGE
        self._given: dict[str, Any] = {
            name: value for name, value in given.items() if isinstance(value, kinds)
        }
        self._fingerprint = count_of_writes if is_quick else fingerprint
        self._before: dict[str, object] = {}
        self.changed()

    def changed(self) -> Values:
        """Since it was last asked."""
        if not self._given:
            return {}
        parts = Parts(keeps_text=False)
        with unwatched():
            for name, value in self._given.items():
                parts.add(f".{name}", value)
            before, self._before = (
                self._before,
                {end: self._fingerprint(value) for end, value in parts.values.items()},
            )
        changed = {end: value for end, value in parts.values.items() if before.get(end) != self._before[end]}
        if context.current().rank is None:
            return changed
        # Other ranks may be writing to shared memory just now. It is kept once they all have ended.
        return {ending: value for ending, value in changed.items() if not is_shared(value)}
