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
from baselinekit.worker import tf32
from baselinekit.worker.loading.sources import named_by_project

SEED = 0


_determinism = "error"
"""torch's mode for operations that have no deterministic form: `error`, `warn` or `default`."""


threads_of_torchs_pool: set[str] = set()
"""Unlike OpenMP's, these are started afresh in a forked child."""


def running_threads() -> set[str]:
    """Native ones too. Only Linux tells."""
    with tracer.paused():
        return set(os.listdir("/proc/self/task")) if sys.platform == "linux" else set()


def apply_torch_settings(threads: int) -> None:
    """They take effect as soon as torch is there, so that a fixture file can still change them."""

    def apply(torch: Any) -> None:
        before = running_threads()
        torch.set_num_threads(threads)
        threads_of_torchs_pool.update(running_threads() - before)
        tf32.switch_off(torch)
        # torch 2.1 to 2.3 remember the count, perhaps from the parent, which saw every GPU.
        if hasattr(torch.cuda.device_count, "cache_clear"):
            torch.cuda.device_count.cache_clear()
        torch.backends.cudnn.benchmark = False
        set_determinism(_determinism)
        torch.default_generator.manual_seed(SEED)

    Patches().when_imported("torch", apply)
    Patches().when_imported("torch._inductor.config", lambda _: _set_determinism_of_inductor())


def set_determinism(mode: str) -> None:
    global _determinism
    _determinism = mode
    if torch := sys.modules.get("torch"):
        # torch.use_deterministic_algorithms sets the same flag, and imports 800 modules to do so.
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.deterministic = mode != "default"
        _set_determinism_of_inductor()


def _set_determinism_of_inductor() -> None:
    config = sys.modules.get("torch._inductor.config")
    if config and hasattr(config, "deterministic"):
        setattr(config, "deterministic", _determinism != "default")  # noqa: B010 (a module, to mypy)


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


def has_run_compiled_code() -> bool:
    dynamo, inductor = sys.modules.get("torch._dynamo.utils"), sys.modules.get("torch._inductor.metrics")
    graphs = dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
    return bool(graphs or (inductor and inductor.generated_kernel_count))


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
    for name in {*named_by_project, "numpy"} - sys.stdlib_module_names - {"baselinekit"}:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and (places.is_system(file) or _was_installed(file)):
            libraries[name] = sys.modules[name]
    return libraries


def _was_installed(file: str) -> bool:
    folder, name = os.path.split(file.removesuffix("/__init__.py"))
    with tracer.paused():
        return name in environment.installed_in(folder)


def _describe_torch(torch: Any, device: str) -> dict[str, str]:
    facts = {
        "torch": str(torch.__version__),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": str(torch.get_num_threads()),
        "deterministic": ("off", "where possible", "on")[torch.get_deterministic_debug_mode()],
        "tf32": "on" if tf32.is_on(torch) else "off",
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
