"""The shadow of a Triton kernel, which is interpreted twice for each launch.

The first run is in float64 on the twins, and notes each choice that it makes. The second is the replay, in the
kernel's own dtypes. It is given those choices, so it runs the same operations in the same order.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from baselinekit.model.shadows import INTEGER_CASTS, KERNEL_ROUNDINGS, Choices, NoShadow
from baselinekit.verdict.tensors import HUGE
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.kernels import floats
from baselinekit.worker.kernels.memory import Memory, Region, whole_storages
from baselinekit.worker.kernels.runs import Run
from baselinekit.worker.launches import Array, Launch, Trace, Unsupported, place_in_kernel
from baselinekit.worker.shadow import ties, twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.mode import JITTER

MOST_PROGRAMS = 8192
"""In one launch. Each takes the interpreter a millisecond or more."""


class _Choice(NamedTuple):
    operands: tuple[Array, ...]
    result: Array


class _InFloat64(Run):
    def __init__(self, memory: Memory, trace: Trace) -> None:
        super().__init__(memory, trace, is_wide=True)
        self.made: deque[_Choice] = deque()

    def choose(self, kind: str, decide: Callable[..., Array], *operands: Array) -> Array:
        self.made.append(_Choice(operands, decide(*operands)))
        return self.made[-1].result

    def count(self, kind: str, dtype: str) -> None:
        if self.trace.keeps_values and dtype in floats.OF_16_BITS:
            self.trace.note_dtype(dtype)


class _Replay(Run):
    def __init__(self, memory: Memory, made: deque[_Choice], *, has_tf32: bool) -> None:
        super().__init__(memory, has_tf32=has_tf32)
        self._made = made
        self.choices: dict[str, Choices] = defaultdict(Choices)
        self.read_out = 0.0
        self.operations: set[tuple[object, str, str]] = set()
        """The place, kind and dtype of each."""

    def choose(self, kind: str, decide: Callable[..., Array], *operands: Array) -> Array:
        exact, result = self._made.popleft()
        errors = [
            np.nan_to_num(own - wide, posinf=0, neginf=0) for own, wide in zip(operands, exact, strict=True)
        ]
        is_flipped = is_near = _differ(decide(*operands), result)
        if any(each.any() for each in errors):
            for times in (ties.NEAR, -ties.NEAR):
                moved = (wide + times * error for wide, error in zip(exact, errors, strict=True))
                is_near = is_near | _differ(decide(*moved), result)
            self._note_read_out(exact, errors)
        self.choices[kind] += Choices(result.size, int(is_flipped.sum()), int(is_near.sum()))
        return result

    def _note_read_out(self, exact: tuple[Array, ...], errors: list[Array]) -> None:
        for wide, error in zip(exact, errors, strict=True):
            is_ordinary = np.abs(wide) < HUGE
            scale = np.maximum(np.abs(wide), np.abs(wide + error)).max(where=is_ordinary, initial=0)
            if scale:
                self.read_out = max(
                    self.read_out, float(np.abs(error).max(where=is_ordinary, initial=0) / scale)
                )

    def count(self, kind: str, dtype: str) -> None:
        if dtype in floats.NARROW:
            self.operations.add((place_in_kernel(), kind, dtype))

    def count_rounding(self, place: object, dtype: str) -> None:
        self.operations.add((place, KERNEL_ROUNDINGS, dtype))

    def count_integers(self, integers: Array, results: Array) -> None:
        self.choices[INTEGER_CASTS] += Choices(integers.size, int((results != integers).sum()))


def _differ(one: Array, other: Array) -> Array:
    return np.asarray((one != other) & ((one == one) | (other == other)))


class KernelShadows:
    def __init__(self, evidence: Evidence, *, jitter: bool) -> None:
        self._evidence = evidence
        self._jitter = jitter

    def run(self, launch: Launch, trace: Trace) -> None:
        with self._evidence.own_work(), torch.no_grad():
            if math.prod(launch.grid) > MOST_PROGRAMS:
                raise _refusal(launch, f"runs more than {MOST_PROGRAMS:,} programs in one launch")
            storages = whole_storages(launch.tensors)
            wide = _InFloat64(Memory([_widened(each) for each in storages], is_in_shadow=True), trace)
            replay = _run_both(
                launch, wide, Memory([Region.of(each) for each in storages], is_in_shadow=True)
            )
            for exact, rounded in zip(wide.memory.regions, replay.memory.regions, strict=True):
                if exact.is_written:
                    self._settle(exact, rounded)
            self._note(launch, replay)
            trace.written = wide.memory.written(launch.tensors)

    def _settle(self, exact: Region, rounded: Region) -> None:
        """Keep the twin of floats, and let float64 decide anything else."""
        if not exact.is_wide:
            exact.copy_back()
            return
        rounded.copy_back()
        real, twin = exact.whole, torch.from_numpy(exact.copy).to(exact.whole.device)
        if self._jitter:
            noise = (twin * 1021).frac().nan_to_num(0.0) * max(JITTER, 2 * torch.finfo(real.dtype).eps)
            real.copy_((twin * (1 + noise)).where(torch.from_numpy(exact.written).to(real.device), real))
        twins.write(real, twin)

    def _note(self, launch: Launch, replay: _Replay) -> None:
        evidence = self._evidence
        evidence.has_widened |= any(map(twins.is_narrow, launch.tensors))
        evidence.read_out = max(evidence.read_out, replay.read_out)
        for kind, choices in replay.choices.items():
            evidence.note_choices(kind, choices)
        evidence.flips.lose_sight()
        # Each operation of the source counts once. Its elements would move with the size of a block.
        for _, kind, dtype in replay.operations - evidence.counted_in_kernels:
            evidence.count_in_kernel(kind, floats.NARROW[dtype], launch.name)
        evidence.counted_in_kernels |= replay.operations


def _widened(whole: torch.Tensor) -> Region:
    if twins.is_narrow(whole):
        return Region(whole, twins.wide(whole).to("cpu", copy=True).numpy(), is_wide=True)
    if twins.is_inexact(whole):
        raise CannotVouch(NoShadow.VIEWS_BITS)
    return Region.of(whole)


def _run_both(launch: Launch, wide: _InFloat64, memory: Memory) -> _Replay:
    from baselinekit.worker.kernels import interpreting

    replay = _Replay(memory, wide.made, has_tf32=interpreting.is_compiled_with_tf32(launch))
    try:
        interpreting.interpret(launch, wide)
        interpreting.interpret(launch, replay)
    except Unsupported as error:
        raise _refusal(launch, str(error)) from None
    except MemoryError:
        raise
    except Exception as error:
        what = f"raised {type(error).__name__} in the interpreter"
        raise _refusal(launch, what, error=f"it {what}: {error}") from None
    return replay


def _refusal(launch: Launch, what: str, error: str = "") -> CannotVouch:
    return CannotVouch(NoShadow.TRITON_KERNEL, f"`{launch.name}` {what}", error=error)
