"""Random draws that a test makes alike on every machine."""

import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import Places
from baselinekit.worker import devices, torch_compat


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
def seeded() -> Iterator[None]:
    """torch's normals still differ in their last bits, which the shadow sees through.

    Its dropout masks differ altogether, since they come from MKL where there is one. So they are made from uniform
    draws here.
    """
    devices.seed()

    def bernoulli(tensor: Any, p: float = 0.5, *, generator: Any = None) -> Any:
        if not 0 <= p <= 1:
            raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={p}")
        return tensor.copy_(
            torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu") < p
        )

    with torch_compat.overriding_kernels() as kernels:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That a kernel is overridden.
            kernels.impl("bernoulli_.float", bernoulli, "CPU")
        yield
