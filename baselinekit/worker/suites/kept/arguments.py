"""The arguments that a call changes in place."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from baselinekit.torch_compat import count_of_writes
from baselinekit.worker.suites.kept.values import Parts, Values, are_equal, copy_of, unwatched

_CAN_CHANGE = (torch.Tensor, np.ndarray, list, tuple, dict)


class Arguments:
    """As they were when a call started."""

    def __init__(
        self, arguments: Mapping[str, object], new_parts: Callable[[], Parts], *, is_quick: bool
    ) -> None:
        """`is_quick` spares the copies, and sees only the writes to tensors that torch counts."""
        kinds = torch.Tensor if is_quick else _CAN_CHANGE
        self._arguments: dict[str, Any] = {
            name: each for name, each in arguments.items() if isinstance(each, kinds)
        }
        self._new_parts, self._is_quick = new_parts, is_quick
        self._before: dict[str, Any] = {}
        if is_quick:
            self._before = {name: count_of_writes(each) for name, each in self._arguments.items()}
        elif self._arguments:
            with unwatched():
                self._before = {name: copy_of(each) for name, each in self._values().items()}

    def _values(self) -> Values:
        parts = self._new_parts()
        for name, value in self._arguments.items():
            parts.add(f".{name}", value)
        return parts.values

    def changed(self) -> Values:
        before = self._before
        if self._is_quick:
            self._arguments = {
                name: each for name, each in self._arguments.items() if count_of_writes(each) != before[name]
            }
            return self._values() if self._arguments else {}
        values = self._values()
        with unwatched():
            return {
                name: now
                for name, now in values.items()
                if name not in before or not are_equal(before[name], now)
            }
