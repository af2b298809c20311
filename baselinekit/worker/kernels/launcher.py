"""Deciding how each launch runs: compiled, interpreted, or as a part of a shadow."""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.worker import triton_compat
from baselinekit.worker.context import KeyContext
from baselinekit.worker.launches import Launch, Trace
from baselinekit.worker.process import JobProcess


class Launcher:
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        triton_compat.skip_tuning(context, self._interprets)

    def _has_no_compiler(self) -> bool:
        """A platform of the user's own may have the CPU as its device, and still reach for a GPU."""
        is_on_cpu = self._process.assignment.platform.device == "cpu"
        return is_on_cpu and not triton_compat.has_cpu_backend() and not torch.cuda.is_available()

    def _in_shadow(self) -> Callable[[Launch, Trace], None] | None:
        """A shadow leaves its mode to call a custom operation as it is, and the kernels within then run as they are."""
        return self._context.run_kernel if torch_compat.is_in_dispatch_mode() else None

    def _interprets(self, kernel: Any) -> bool:
        while not isinstance(kernel, (triton_compat.CompiledKernel, triton_compat.InterpretedKernel)):
            kernel = kernel.fn  # Within an autotuner, or heuristics.
        return (
            self._in_shadow() is not None
            or isinstance(kernel, triton_compat.InterpretedKernel)
            or self._has_no_compiler()
        )

    def run(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """In place of a kernel's own `run`."""
        launch: Callable[..., Any] = self._launch
        if torch_compat.COMPILED_CALLS in sys.modules:  # torch.compile would trace the interpreter.
            launch = torch.compiler.disable(launch)  # type: ignore[no-untyped-call]
        return launch(original, *args, **kwargs)

    def _launch(
        self, original: Callable[..., Any], kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any
    ) -> Any:
        if self._interprets(kernel):
            if not warmup:
                self._interpret(kernel, grid, args, kwargs)
            return None
        compiled = original(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if self._context.on_launch and not warmup:
            launch = _launch_of(kernel, grid, args, kwargs)
            self._context.on_launch(launch, Trace(written=list(launch.tensors)))
        return compiled

    def _interpret(self, kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        from baselinekit.worker.kernels import interpreting

        tracer.note(Event.CALLS_HIDDEN)  # What runs is a rewritten copy of the kernel.
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        launch = _launch_of(kernel, grid, args, kwargs)
        if any(each.untyped_storage().device.type == "meta" for each in launch.tensors):
            return  # torch is only working out shapes.
        trace = Trace(keeps_values=self._context.traces_kernels)
        (self._in_shadow() or interpreting.run_plainly)(launch, trace)
        if self._context.on_launch:
            self._context.on_launch(launch, trace)


def _launch_of(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
    signature = inspect.signature(kernel.fn)
    # The others are the compiler's options, such as `num_warps`.
    bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in signature.parameters})
    bound.apply_defaults()
    x, y, z = (*map(int, grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3]
    return Launch(kernel, bound, (x, y, z), tuple(_tensors_in(tuple(bound.arguments.values()))))


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _tensors_in(each)
    elif isinstance(base := getattr(value, "base", None), torch.Tensor):
        yield base  # Of a tensor descriptor, or of `triton.reinterpret`.
