"""What a result depends on outside the repository: the interpreter, packages, hardware and variables."""

import os
import re
import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from baselinekit.files import sha256

Environment = Mapping[str, str]

# fmt: off
_NUMERICS = (
    "ATEN_", "MKL_", "ONEDNN_", "DNNL_", "OPENBLAS_", "NPY_", "XLA_", "JAX_", "CUBLAS", "CUDNN_",
    "NVIDIA_TF32", "TORCH_ALLOW", "TORCH_CUDNN", "TORCH_BLAS", "PYTORCH_JIT", "TORCHDYNAMO_DISABLE",
)
"""How the names start of the variables that choose kernels. A ref keeps them."""
_STEERING = (
    *_NUMERICS,
    "OMP_", "KMP_", "GOMP_", "VECLIB_", "CUDA", "NVIDIA_", "HIP_", "ROCM", "TORCH", "PYTORCH", "TRITON_",
    "NUMBA_", "NUMPY_", "TF_", "ORT_", "HF_", "TRANSFORMERS_", "LD_", "DYLD_", "GLIBC_", "BASELINEKIT_IMAGE",
    "PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE", "PYTHONHASHSEED", "PYTHONWARNINGS", "PYTHONUTF8",
)
"""Likewise for all that native code may read unseen. The memo and the daemon depend on them."""
_SET_BY_TOOLS = ("GIT_", "GITHEAD_", "PRE_COMMIT", "PREK_", "PYTEST_")
_SET_BY_TERMINALS = {"_", "PWD", "OLDPWD", "SHLVL", "TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR"}
# fmt: on
_PACKAGE_RECORDS = (".dist-info", ".pth", ".egg-link")
# These caches are keyed by less than all the code that went into an entry, and a hit hides that code from the trace.
_WITHOUT_COMPILERS_CACHES = {
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TRITON_ALWAYS_COMPILE": "1",
}
_SET_BY_THE_CODE = {"tf32", "deterministic", "seed"}


def for_fixtures(threads: int, hash_seed: int, extra: Mapping[str, str]) -> dict[str, str]:
    """The variables of a key's process, which are the same inside a git hook and outside it."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_SET_BY_TOOLS) and name not in _SET_BY_TERMINALS
    }
    folders = kept.get("PATH", os.defpath).split(os.pathsep)
    kept["PATH"] = os.pathsep.join(folder for folder in folders if not folder.endswith("/git-core"))
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        kept[name] = str(threads)
    kept.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Without huge pages, a key with large tensors spends as long on page faults as on arithmetic.
    kept["GLIBC_TUNABLES"] = ":".join(filter(None, ["glibc.malloc.hugetlb=1", kept.get("GLIBC_TUNABLES")]))
    if kept.get("PYTHONPATH"):  # A key's process starts in another folder.
        kept["PYTHONPATH"] = os.pathsep.join(pythonpath(kept))
    return {
        **kept,
        **_WITHOUT_COMPILERS_CACHES,
        "PYTHONHASHSEED": str(hash_seed),
        "PYTHONDONTWRITEBYTECODE": "1",
        **extra,
    }


def fresh_caches(scratch: str) -> dict[str, str]:
    """For the compilers whose caches cannot be switched off."""
    return {"NUMBA_CACHE_DIR": f"{scratch}/numba", "TORCH_EXTENSIONS_DIR": f"{scratch}/extensions"}


def pythonpath(variables: Mapping[str, str]) -> list[str]:
    folders = variables.get("PYTHONPATH")
    return [os.path.abspath(folder) for folder in folders.split(os.pathsep)] if folders else []


@cache
def installed_in(folder: str) -> frozenset[str]:
    """The names of the files and folders that an installer put there, as `pip install --target` does."""
    records = Path(folder).glob("*.dist-info/RECORD")
    rows = (row for record in records for row in record.read_text(errors="replace").splitlines())
    return frozenset(row.partition(",")[0].partition("/")[0] for row in rows) - {"", ".", ".."}


def numeric_variables() -> dict[str, str]:
    """The variables worth keeping in a ref. Paths would tie it to one machine."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_NUMERICS)
        and "/" not in value
        and not name.endswith("_NUM_THREADS")
        and not names_a_secret(name)
    }


def may_be_read_natively(variable: str) -> bool:
    return variable.startswith(_STEERING)


def names_a_secret(variable: str) -> bool:
    return any(word in variable.upper() for word in ("KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"))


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
    if sys.platform == "darwin":
        return _apple_chip() or os.uname().machine
    with suppress(OSError), open("/proc/cpuinfo") as info:
        for line in info:
            if line.startswith(("model name", "CPU part")):
                return line.partition(":")[2].strip()
    return os.uname().machine


def _apple_chip() -> str:
    import ctypes

    name = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(name))
    ctypes.CDLL(None).sysctlbyname(
        b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return name.value.decode()


def fingerprint(variables: Mapping[str, str]) -> str:
    """Changes with the interpreter, any installed package, baselinekit, the hardware or a steering variable."""
    parts = [os.path.realpath(sys.executable), sys.prefix, sys.version, processor()]
    parts += sorted(f"{name}={value}" for name, value in variables.items() if name.startswith(_STEERING))
    for folder in package_folders():
        parts += _modification_times(folder, (*_PACKAGE_RECORDS, ".py", ".egg-info"))
    for folder in pythonpath(variables):
        parts += _modification_times(folder, _PACKAGE_RECORDS)
    for folder, subfolders, _ in os.walk(os.path.dirname(__file__)):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        parts += _modification_times(folder, (".py",))
    with suppress(OSError):
        parts.append(Path("/proc/driver/nvidia/version").read_text())
    return sha256("\n".join(parts))


def _modification_times(folder: str, endings: tuple[str, ...]) -> list[str]:
    if not os.path.isdir(folder):
        return []
    entries = [entry for entry in os.scandir(folder) if entry.name.endswith(endings)]
    return sorted(f"{entry.name} {entry.stat().st_mtime_ns}" for entry in entries)


def differences(recorded: Environment, here: Environment) -> tuple[str, ...]:
    return tuple(
        f"{name} {recorded.get(name, 'unset')} -> {here.get(name, 'unset')}"
        for name in sorted({*recorded, *here})
        if recorded.get(name) != here.get(name)
    )


def has_same_packages(recorded: Environment, here: Environment) -> bool:
    """As far as both name them. A package's version is the only fact that looks like one, besides Python's."""
    versions = (name for name in recorded.keys() & here.keys() if re.match(r"\d+\.\d+", recorded[name]))
    return all(recorded[name] == here[name] for name in versions if name != "python")


def is_same_machine(recorded: Environment, here: Environment) -> bool:
    """Whether the same code must give the same bits in both, as `exact=True` demands.

    No edit to the project may make this false. So a library that only one side imports does not count, and
    neither do the settings that only the project's code can change.
    """
    for name in {*recorded, *here} - _SET_BY_THE_CODE:
        is_on_both_sides = name in recorded and name in here
        absence_counts = name == "image" or name.startswith(_NUMERICS)
        if name == "processor" and recorded.get(name) == here.get("machine"):
            continue  # It was recorded without the chip's name.
        if (is_on_both_sides or absence_counts) and recorded.get(name) != here.get(name):
            return False
    return True


def summary(environment: Environment) -> str:
    """Such as `cpu x86_64 AVX2, torch 2.13.0`."""
    hardware = ("device", "gpu") if "gpu" in environment else ("device", "machine", "instructions")
    parts = [" ".join(environment[name] for name in hardware if name in environment)]
    for library in ("torch", "onnxruntime", "jax", "numpy"):
        if library in environment:
            parts.append(f"{library} {environment[library]}")
            break
    if "image" in environment:
        parts.append(f"image {environment['image']}")
    return ", ".join(parts)
