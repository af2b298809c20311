"""Making a key's process repeatable, and describing where it ran."""

import importlib
import os
import random
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from baselinekit import environment
from baselinekit.config import DEVICES, Platform
from baselinekit.errors import BaselineError
from baselinekit.tracing import tracer
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import Places
from baselinekit.worker import kernels, torch_errors
from baselinekit.worker.context import KeyContext, current
from baselinekit.worker.process import JobProcess

SEED = 0


def running_threads() -> set[str]:
    """Native ones too. Only Linux tells."""
    with tracer.paused():
        return set(os.listdir("/proc/self/task")) if sys.platform == "linux" else set()


def set_torch_up(context: KeyContext, process: JobProcess) -> None:
    """As soon as it is there, so that a fixture file can still change its settings."""

    def set_up(torch: Any) -> None:
        from baselinekit.worker import torch_settings

        before = running_threads()
        torch.set_num_threads(process.assignment.config.threads)
        process.threads_of_torchs_pool |= running_threads() - before
        torch_settings.apply(context)
        torch.default_generator.manual_seed(SEED)

    context.when_imported("torch", set_up)
    kernels.watch(context, process)


def make_draws_portable(context: KeyContext, device: str, *, is_test: bool) -> None:
    """For a test's eager draws, `seeding.py` sees to that."""

    def note_draw() -> None:
        context.has_drawn = True

    def set_up(_: object) -> None:
        from baselinekit.worker import draws

        draws.as_in_eager_code(context.of_key)
        if not is_test:
            context.of_key.enter_context(draws.portable(device, note_draw))

    context.of_key.when_imported("torch", set_up)


def hide_accelerators(context: Patches, device: str) -> None:
    """Code that uses one where there is one would fail its cpu key there. A variable hides CUDA's.

    That of `device` stays.
    """
    import torch

    kind = device.partition(":")[0]
    if kind != "mps":
        context.replace(torch.backends.mps, "is_available", lambda: False)
    for backend in (getattr(torch, other) for other in ("mps", "xpu") if other != kind):
        context.replace(backend, "is_available", lambda: False)
        context.replace(backend, "device_count", lambda: 0)


def set_determinism(context: KeyContext, mode: str) -> None:
    context.determinism = mode
    if "torch" in sys.modules:
        from baselinekit.worker import torch_settings

        torch_settings.restore_determinism_later(context.of_key)
        torch_settings.set_determinism(mode)
    if mode == "warn":
        torch_errors.ignore_warning_of_determinism()


def seed(device: str = "cpu") -> None:
    random.seed(SEED)
    np.random.seed(SEED)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed also seeds every accelerator, which a CPU key must not start.
        generators = torch.default_generator if device == "cpu" else torch
        generators.manual_seed(SEED)


def _function_named(name: str) -> Callable[[], Any]:
    module, _, attribute = name.partition(":")
    try:
        function: Callable[[], Any] = getattr(importlib.import_module(module), attribute)
    except (AttributeError, ModuleNotFoundError) as error:
        raise BaselineError(
            f"the config names the function {name}, which cannot be found: {error}."
        ) from None
    return function


def why_unavailable(platform: Platform) -> str:
    if platform.available:
        is_available = _function_named(platform.available)()
        return "" if is_available else f"{platform.available} says that it is not available"
    kind = platform.device.partition(":")[0]
    if kind == "cpu" or kind not in DEVICES:
        return ""
    import torch

    backend = torch.backends.mps if kind == "mps" else getattr(torch, kind, None)
    return "" if backend and backend.is_available() else f"torch finds no {kind} device"


def prepare(platform: Platform) -> dict[str, str]:
    """Run the platform's own set-up. A dict that it returns joins the recorded environment."""
    facts = _function_named(platform.prepare)() if platform.prepare else None
    return {str(name): str(value) for name, value in facts.items()} if isinstance(facts, Mapping) else {}


def synchronise(device: str) -> None:
    kind = device.partition(":")[0]
    backend = getattr(sys.modules.get("torch"), kind, None)
    if kind != "cpu" and backend and hasattr(backend, "synchronize"):
        backend.synchronize(*([device] if ":" in device else []))


def has_float64(device: str) -> bool:
    """A device of the user's own is taken to have it. If torch does no work there, the shadow finds out."""
    kind = device.partition(":")[0]
    if kind == "xpu":
        return bool(sys.modules["torch"].xpu.get_device_properties(device).has_fp64)
    return kind != "mps"


def count_of_compilations() -> int:
    if "torch" not in sys.modules:
        return 0
    from baselinekit import torch_compat

    return torch_compat.count_of_compilations()


def describe(device: str, threads: int, places: Places) -> dict[str, str]:
    facts = {
        "device": device,
        "machine": os.uname().machine,
        "processor": environment.processor(),
        "python": "{}.{}".format(*sys.version_info),
        "threads": str(threads),
        "seed": str(SEED),
    }
    # Looking through the variables for these must not make the key depend on all the others.
    with tracer.paused():
        facts |= environment.numeric_variables()
    if image := environment.image():
        facts["image"] = image
    libraries = libraries_in_use(places)
    for name, module in libraries.items():
        version = getattr(module, "__version__", None)
        if isinstance(version, str):
            facts.setdefault(name, str(version))
    uses_only_numpy = len(libraries) <= 1 and device == "cpu"
    if "torch" in sys.modules and not uses_only_numpy:
        with tracer.paused():
            facts |= _describe_torch(sys.modules["torch"], device)
    return facts


def libraries_in_use(places: Places) -> dict[str, ModuleType]:
    """Only what the project names counts. What else is loaded depends on the keys that shared our parent."""
    libraries = {}
    for name in {*current().named_packages, "numpy"} - sys.stdlib_module_names - {"baselinekit"}:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and (places.is_system(file) or _was_installed(file)):
            libraries[name] = sys.modules[name]
    return libraries


def _was_installed(file: str) -> bool:
    folder, name = os.path.split(file.removesuffix("/__init__.py"))
    with tracer.paused():
        return name in environment.installed_in(folder)


def _describe_torch(torch: Any, device: str) -> dict[str, str]:
    from baselinekit.worker import torch_settings

    facts = {
        "torch": str(torch.__version__),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": str(torch.get_num_threads()),
        "deterministic": ("off", "where possible", "on")[torch.get_deterministic_debug_mode()],
        "tf32": "on" if torch_settings.uses_tf32() else "off",
    }
    if device.startswith("cuda"):
        facts["gpu"] = torch.cuda.get_device_name(device)
        facts["capability"] = "{}.{}".format(*torch.cuda.get_device_capability(device))
        facts["cuda"] = str(torch.version.cuda or torch.version.hip)
        facts["cudnn"] = str(torch.backends.cudnn.version())
        with suppress(OSError):
            if driver := re.search(r"\d+\.\d+[.\d]*", Path("/proc/driver/nvidia/version").read_text()):
                facts["driver"] = driver[0]
    return facts
