"""What code can change outside the project's own modules, for other code to find later."""

import os
import sys
from collections.abc import Iterable

import numpy as np

from baselinekit.tracing.places import Places
from baselinekit.worker.namespaces import Namespace, file_of, namespace_of, variables_of
from baselinekit.worker.sources import package_of

_OFTEN_PATCHED = (
    *("builtins", "math", "os", "random", "sys", "numpy", "numpy.linalg", "numpy.random"),
    *("torch", "torch.autograd", "torch.linalg", "torch.nn", "torch.nn.functional", "torch.nn.init"),
)
_WITH_STATE_OF_THEIR_OWN = {
    *sys.stdlib_module_names,
    "baselinekit",
    "numpy",
    "pytest",
    "_pytest",
    "torch",
    "triton",
}
"""Their variables change as they start things on first use, and are no settings."""


def settings() -> tuple[object, ...]:
    of_torch = None
    if "torch" in sys.modules:
        from baselinekit.worker import torch_settings

        of_torch = torch_settings.all_settings()
    keeps_denormals = sys.float_info.min / 2 > 0
    return os.getcwd(), np.geterr(), np.get_printoptions(), keeps_denormals, of_torch


def often_patched() -> list[Namespace]:
    namespaces = [vars(sys.modules[name]) for name in _OFTEN_PATCHED if name in sys.modules]
    if torch := sys.modules.get("torch"):
        kinds = [torch.Tensor, *(each for each in vars(torch.nn).values() if isinstance(each, type))]
        namespaces += map(namespace_of, kinds)
    return namespaces


def of_installed(names: Iterable[str], places: Places) -> list[Namespace]:
    """Of those modules, the ones whose variables may be settings."""
    modules = (sys.modules[name] for name in names if package_of(name) not in _WITH_STATE_OF_THEIR_OWN)
    return [variables_of(module) for module in modules if is_installed(module, places)]


def is_installed(module: object, places: Places) -> bool:
    file = file_of(module)
    return bool(file) and places.is_system(file)
