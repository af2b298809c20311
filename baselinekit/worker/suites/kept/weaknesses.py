"""Spotting a test whose baseline can hardly fail."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from baselinekit.errors import NotFinite
from baselinekit.model.names_of_outputs import is_gradient
from baselinekit.wording import first_few
from baselinekit.worker.suites.kept.sight import Sight
from baselinekit.worker.suites.kept.values import is_float, unwatched


def of_test(outputs: Mapping[str, Any], sight: Sight) -> list[str]:
    """Raises `NotFinite` if its floats are NaN throughout, which no baseline should bless."""
    floats = {name: each for name, each in outputs.items() if is_float(each) and not is_gradient(name)}
    floats = {name: each for name, each in floats.items() if 0 not in np.shape(each)}
    with unwatched():
        if floats and all(_holds_everywhere(each != each) for each in floats.values()):
            raise NotFinite(f"its result {next(iter(floats))} is NaN, as are all its floats. Mend the cause.")
        return list(_warnings(floats, sight))


def _warnings(floats: Mapping[str, Any], sight: Sight) -> Iterator[str]:
    if floats and all(_holds_everywhere(each == 0) for each in floats.values()):
        yield (
            "all the floats that it gets are zero, as they would be after many bugs. Give it inputs and weights "
            "that lead to other values."
        )
    elif floats and (names := _weights_that_hide_a_branch(sight)):
        yield (
            f"{first_few(names)} is all zero and gets no gradient, so a bug in what it multiplies would pass. "
            "Give it other values in the test, or run the test with gradients on."
        )


def _weights_that_hide_a_branch(sight: Sight) -> list[str]:
    names = []
    for name, each in sight.state.tensors.values():
        is_matrix = type(each) is torch.nn.Parameter and each.dim() > 1 and each.numel() and not each.is_meta
        if is_matrix and not sight.gradients.has_gradient(each) and _holds_everywhere(each == 0):
            names.append(name)
    return names


def _holds_everywhere(condition: Any) -> bool:
    return bool(condition if isinstance(condition, bool) else condition.all())
