"""What a result depends on outside the repository: the interpreter, packages, hardware and variables."""

import os
import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from baselinekit.files import sha256

Environment = Mapping[str, str]

_NUMERICS = (
    *("ATEN_", "MKL_", "ONEDNN_", "DNNL_", "OPENBLAS_", "NPY_", "XLA_", "JAX_", "CUBLAS", "CUDNN_"),
    *("NVIDIA_TF32", "TORCH_ALLOW", "TORCH_CUDNN", "TORCH_BLAS", "PYTORCH_JIT", "TORCHDYNAMO_DISABLE"),
)
_STEERING = (
    *_NUMERICS,
    *("OMP_", "KMP_", "GOMP_", "VECLIB_", "CUDA", "NVIDIA_", "HIP_", "ROCM", "TORCH", "PYTORCH", "TRITON_"),
    *(
        "NUMBA_",
        "NUMPY_",
        "TF_",
        "ORT_",
        "HF_",
        "TRANSFORMERS_",
        "LD_",
        "DYLD_",
        "GLIBC_",
        "BASELINEKIT_IMAGE",
    ),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE", "PYTHONHASHSEED", "PYTHONWARNINGS", "PYTHONUTF8"),
)
# What git, hook frameworks, shells and terminals set for their own use.
_PASSING = ("GIT_", "GITHEAD_", "PRE_COMMIT", "PREK_", "PYTEST_")
_TERMINAL = {
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "TERM",
    "COLORTERM",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "FORCE_COLOR",
}


def for_fixtures(threads: int, hash_seed: int, extra: Mapping[str, str]) -> dict[str, str]:
    """The variables of a key's process, which are the same inside a git hook and outside it."""
    kept = {n: v for n, v in os.environ.items() if not n.startswith(_PASSING) and n not in _TERMINAL}
    folders = kept.get("PATH", os.defpath).split(os.pathsep)
    kept["PATH"] = os.pathsep.join(folder for folder in folders if not folder.endswith("/git-core"))
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        kept[name] = str(threads)
    kept.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    return {**kept, "PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1", **extra}


def numeric_variables() -> dict[str, str]:
    """The variables worth keeping in a ref. Paths would tie it to one machine."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_NUMERICS) and "/" not in value and not name.endswith("_NUM_THREADS")
    }


def image() -> str:
    """The container image that this process runs in, as CI names it."""
    return os.environ.get("BASELINEKIT_IMAGE") or os.environ.get("CI_JOB_IMAGE", "")


@cache
def package_folders() -> tuple[str, ...]:
    named = [*site.getsitepackages(), site.getusersitepackages()]
    on_path = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return tuple(dict.fromkeys([*named, *on_path]))


@cache
def processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as info:
        for line in info:
            if line.startswith(("model name", "CPU part")):
                return line.partition(":")[2].strip()
    return os.uname().machine


def fingerprint(variables: Mapping[str, str]) -> str:
    """Changes with the interpreter, any installed package, baselinekit, the hardware or a steering variable."""
    parts = [os.path.realpath(sys.executable), sys.prefix, sys.version, processor()]
    parts += sorted(f"{name}={value}" for name, value in variables.items() if name.startswith(_STEERING))
    extra = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    installed = [
        path
        for folder in (*package_folders(), *extra)
        if os.path.isdir(folder)
        for path in os.scandir(folder)
        if path.name.endswith((".dist-info", ".pth", ".egg-link"))
        or (folder in package_folders() and path.name.endswith((".py", ".egg-info")))
    ]
    parts += sorted(f"{path.name} {path.stat().st_mtime_ns}" for path in installed)
    parts += sorted(f"{path.name} {path.stat().st_mtime_ns}" for path in Path(__file__).parent.rglob("*.py"))
    with suppress(OSError):
        parts.append(Path("/proc/driver/nvidia/version").read_text())
    return sha256("\n".join(parts))


def differences(recorded: Environment, here: Environment) -> list[str]:
    return [
        f"{name} {recorded.get(name, 'unset')} -> {here.get(name, 'unset')}"
        for name in sorted({*recorded, *here})
        if recorded.get(name) != here.get(name)
    ]


def summary(environment: Environment) -> str:
    """Such as `cpu x86_64 AVX2, torch 2.13.0`."""
    names = ("device", "gpu") if "gpu" in environment else ("device", "machine", "instructions")
    parts = [" ".join(environment[name] for name in names if name in environment)]
    library = next((name for name in ("torch", "onnxruntime", "jax", "numpy") if name in environment), None)
    parts += [f"{name} {environment[name]}" for name in (library, "image") if name and name in environment]
    return ", ".join(parts)
