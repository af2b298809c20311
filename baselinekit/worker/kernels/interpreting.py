"""Running each program of a launch, one after the other."""

import inspect
import itertools
import threading

import numpy as np
import torch
import triton

from baselinekit import torch_compat
from baselinekit.errors import BaselineError
from baselinekit.tracing.patching import Patches
from baselinekit.worker import triton_compat
from baselinekit.worker.kernels.language import Language
from baselinekit.worker.kernels.memory import Memory, Region, whole_storages
from baselinekit.worker.kernels.runs import Run
from baselinekit.worker.launches import Launch, Trace, Unsupported

_ONE_AT_A_TIME = threading.Lock()
"""Triton's language is one for all threads."""


def interpret(launch: Launch, run: Run) -> None:
    """It writes only to the run's memory."""
    with _ONE_AT_A_TIME, Patches() as patches, np.errstate(all="ignore"):
        language = Language(run, patches)
        function, signature = language.function_of(launch.kernel), launch.arguments.signature
        values = {
            name: language.argument(value, triton_compat.declared_type(signature.parameters[name]))
            for name, value in launch.arguments.arguments.items()
        }
        bound = inspect.BoundArguments(signature, values)
        args, kwargs = bound.args, bound.kwargs
        language.builder.set_grid_dim(*launch.grid)
        for program in itertools.product(*map(range, launch.grid)):
            language.builder.set_grid_idx(*program)
            function(*args, **kwargs)


def is_compiled_with_tf32(launch: Launch) -> bool:
    """Whether the real run's `tl.dot` drops bits of float32 where the kernel allows that."""
    is_on_nvidia = torch.version.hip is None and any(each.is_cuda for each in launch.tensors)
    return is_on_nvidia and isinstance(launch.kernel, triton_compat.CompiledKernel)


def run_plainly(launch: Launch, trace: Trace) -> None:
    with torch_compat.without_dispatch_modes():
        memory = Memory([Region.of(each) for each in whole_storages(launch.tensors)], is_in_shadow=False)
        try:
            interpret(launch, Run(memory, trace))
        except Unsupported as error:
            raise BaselineError(
                f"the Triton kernel `{launch.name}` {error}, so it cannot be interpreted. "
                "Give this fixture only platforms with a GPU, and leave TRITON_INTERPRET unset."
            ).with_traceback(error.__traceback__) from None
        except Exception as error:
            raise triton.InterpreterError(repr(error)).with_traceback(error.__traceback__) from None
        for region in memory.regions:
            if region.is_written:
                region.copy_back()
        trace.written = memory.written(launch.tensors)
