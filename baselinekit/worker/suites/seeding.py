"""Random draws that a test makes alike on every machine."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import Places
from baselinekit.worker import devices, draws


class GlobalGenerators:
    """Test utilities often draw from a `random.Random()` that they make, unseeded, as they are imported."""

    def __init__(self, patches: Patches, places: Places) -> None:
        self._generators: list[random.Random] = []
        self._states: list[Any] = []
        pythons_init = random.Random.__init__

        def init(generator: random.Random, x: Any = None) -> None:
            caller = sys._getframe(1)
            file = places.in_repository(caller.f_code.co_filename)
            is_global = x is None and file and caller.f_code.co_name == "<module>"
            pythons_init(generator, file if is_global else x)
            if is_global and type(generator) is random.Random:
                self._generators.append(generator)

        patches.replace(random.Random, "__init__", init)

    def rewind(self) -> None:
        """To where the first test found them."""
        self._states += [generator.getstate() for generator in self._generators[len(self._states) :]]
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.setstate(state)


def make_hypothesis_repeat(hypothesis: Any) -> None:
    hypothesis.settings.register_profile(
        "baselinekit", deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    hypothesis.settings.load_profile("baselinekit")
    # It takes examples from the constants in the project's source, so any edit would give the test other inputs.
    constants = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(constants, "is_local_module_file"):
        setattr(constants, "is_local_module_file", lambda _: False)  # noqa: B010 (a module, to mypy)


@contextmanager
def seeded_by_name(fixture: str) -> Iterator[None]:
    """For a fixture that tests share. The test that has it set up draws as if another had."""
    with torch_compat.without_dispatch_modes():
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed = zlib.crc32(fixture.encode())
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        with torch_compat.without_dispatch_modes():
            torch.set_rng_state(states[2])


@contextmanager
def seeded(device: str) -> Iterator[None]:
    """torch's normals still differ in their last bits, which the shadow sees through."""
    devices.seed(device)
    with draws.portable(device):
        yield
