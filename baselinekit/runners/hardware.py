"""What this machine has, found without importing torch."""

import os
import subprocess
import sys
from functools import cache


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def why_unavailable(device: str) -> str:
    kind = device.partition(":")[0]
    if kind == "cuda":
        has_driver = any(
            os.path.exists(node) for node in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/nvmap")
        )
        present = has_driver and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    elif kind == "mps":
        present = sys.platform == "darwin"
    else:
        present = kind != "xpu" or os.path.exists("/dev/dri") or os.path.exists("/dev/dxg")
    return "" if present else f"this machine has no {kind} device"


@cache
def gpus() -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES that each choose one GPU."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    count = sum(line.startswith("GPU ") for line in listing.splitlines())
    return [str(number) for number in range(count)]
