"""Random draws that a test makes alike on every machine."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import Places
from baselinekit.worker import devices, draws


def seed_global_generators(patches: Patches, places: Places) -> None:
    """Test utilities often draw from a `random.Random()` that they make, unseeded, as they are imported."""
    pythons_init = random.Random.__init__

    def init(generator: random.Random, x: Any = None) -> None:
        caller = sys._getframe(1)
        file = places.in_repository(caller.f_code.co_filename)
        is_global = x is None and file and caller.f_code.co_name == "<module>"
        pythons_init(generator, file if is_global else x)

    patches.replace(random.Random, "__init__", init)


@contextmanager
def seeded(device: str) -> Iterator[None]:
    """torch's normals still differ in their last bits, which the shadow sees through."""
    devices.seed(device)
    with draws.portable(device):
        yield
