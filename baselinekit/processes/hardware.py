"""What this machine has, found without importing torch."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_NVIDIA_MODULE = "/proc/driver/nvidia/version"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def why_unavailable(device: str, variables: Mapping[str, str] = os.environ) -> str:
    kind = device.partition(":")[0]
    if kind == "cuda":
        present = _has_gpu_driver() and variables.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        if present and _torch_is_for_cpus_only():
            return "this build of torch has no CUDA"
    elif kind == "mps":
        present = sys.platform == "darwin"
    else:
        present = kind != "xpu" or os.path.exists("/dev/dri") or os.path.exists("/dev/dxg")
    return "" if present else f"this machine has no {kind} device"


def _has_gpu_driver() -> bool:
    """On a fresh machine NVIDIA's device files do not exist until its module is first used."""
    return any(map(os.path.exists, ("/dev/nvidiactl", _NVIDIA_MODULE, "/dev/dxg", "/dev/kfd", "/dev/nvmap")))


def _torch_is_for_cpus_only() -> bool:
    spec = find_spec("torch")
    with suppress(OSError):
        facts = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
        return len(re.findall(r"(?m)^(cuda|hip)\b.*= None$", facts)) == 2
    return False


@cache
def create_device_files() -> None:
    """CUDA would run this set-uid program itself, which a process whose system calls are watched cannot."""
    has_files = os.path.exists("/dev/nvidiactl") and os.path.exists("/dev/nvidia-uvm")
    if not has_files and os.path.exists(_NVIDIA_MODULE) and shutil.which("nvidia-modprobe"):
        _installed_gpus()  # nvidia-smi makes all but one of them.
        subprocess.run(["nvidia-modprobe", "-u", "-c=0"], capture_output=True)


def gpus(variables: Mapping[str, str]) -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES that each choose one of the GPUs that these variables show."""
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    return _installed_gpus() if visible is None else visible.split(",")


@cache
def _installed_gpus() -> list[str]:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    count = sum(line.startswith("GPU ") for line in listing.splitlines())
    return [str(number) for number in range(count)]


def other_kernels() -> dict[str, str]:
    """The variables under which this machine rounds most like another one."""
    import numpy as np

    variables = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    if "NPY_ENABLE_CPU_FEATURES" not in os.environ:  # NumPy refuses both at once.
        extensions = getattr(np.__config__, "CONFIG", {}).get("SIMD Extensions", {})
        variables["NPY_DISABLE_CPU_FEATURES"] = " ".join(
            [*extensions.get("found", ()), *extensions.get("not found", ())]
        )
    return variables
