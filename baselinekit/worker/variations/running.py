"""Varied calls as the keys of one fixture, which `compare` declares in a file of its own making."""

import dataclasses
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import combinations
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.authoring.case import Case
from baselinekit.authoring.fixtures import Fixture
from baselinekit.model.programs import LAYOUT, Array, Runnable
from baselinekit.model.witnesses import WitnessKind
from baselinekit.tracing import tracer
from baselinekit.worker import context, torch_settings
from baselinekit.worker.failures import NothingToKeep
from baselinekit.worker.suites.kept.values import fingerprint, unwatched
from baselinekit.worker.variations.sandbox import sandbox

SECONDS = 8
MOST_OUTPUTS = 200
SEED = 1


def declare(file: str, name: str) -> None:
    """`file` holds the pickled programs, and the names of the files whose lines are wanted."""
    with tracer.paused():
        runnables, changed_files = pickle.loads(Path(file).read_bytes())

    def run(case: Case) -> object:
        return _outputs_of(runnables[int(case.key.rpartition("/")[2])], changed_files, case)

    variants: dict[str, dict[str, Any]] = {str(number): {} for number in range(len(runnables))}
    context.current().fixtures.append(
        Fixture(
            name, run, file, variants=variants, timeout=SECONDS, allow_nonfinite=True, deterministic=False
        )
    )


def _outputs_of(runnable: Runnable, changed_files: Collection[str], case: Case) -> dict[str, object]:
    running, key = tracer.current(), context.current()
    assert running
    inputs = {name: _made(array) for name, array in runnable.arrays.items()}
    before = {name: fingerprint(value) for name, value in inputs.items()}
    states: list[bytes] = []

    def seed() -> None:
        torch.default_generator.manual_seed(SEED)
        states.append(torch_settings.state_of_generator())

    variables = {**inputs, "_seed": seed}
    with tracer.paused():
        code = compile(runnable.source, "<variation>", "exec")
    with (
        sandbox(running.places.scratch_folders[-1]),
        _noting_lines(changed_files, running.places.in_repository),
    ):
        exec(code, variables)
    try:
        outputs = dict(part for name in runnable.results for part in _parts(name, variables[name]))
    except Exception:  # The call itself has returned, such as with a sparse tensor that is not valid.
        raise NothingToKeep from None
    outputs = dict(list(outputs.items())[:MOST_OUTPUTS])
    changed = {name: value for name, value in inputs.items() if fingerprint(value) != before[name]}
    with unwatched():
        key.facts = [
            *_facts_of(outputs, inputs),
            *_facts_of(changed, {}),
            *((WitnessKind.SIDE_EFFECT.value, name) for name in changed),
        ]
    if torch_settings.state_of_generator() != states[-1]:
        key.facts.append((WitnessKind.SIDE_EFFECT.value, "torch.rand(3)"))
    dtypes = {array.dtype for array in runnable.arrays.values()}
    case.precision = next((dtype for dtype in ("bfloat16", "float16") if dtype in dtypes), "float32")
    return {"(returned)": True, **outputs, **changed}


def _made(array: Array) -> Any:
    if not array.is_tensor:
        return array.values.copy()
    with unwatched():  # A shadow takes such values for exact.
        tensor = torch.from_numpy(array.values).to(getattr(torch, array.dtype), copy=True).contiguous()
    return tensor.requires_grad_(array.requires_grad)


def _parts(expression: str, value: Any, depth: int = 4) -> Iterator[tuple[str, object]]:
    """Each is named by the expression that gives it in the program."""
    if isinstance(value, torch.Tensor):
        if type(value) in (torch.Tensor, torch.nn.Parameter) and not (value.is_meta or value.is_nested):
            yield (
                (expression, value)
                if value.layout is torch.strided
                else (f"{expression}.to_dense()", value.to_dense())
            )
    elif isinstance(value, (bool, int, float, np.number)) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    ):
        yield expression, value
    elif depth and isinstance(value, (list, tuple, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if type(key) in (str, int):
                yield from _parts(f"{expression}[{key!r}]", item, depth - 1)
    elif depth and dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from _parts(f"{expression}.{field.name}", getattr(value, field.name, None), depth - 1)


def _facts_of(outputs: Mapping[str, Any], inputs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each is a kind, and an expression that shows it."""
    by_memory = defaultdict(list)
    for name, value in {**inputs, **outputs}.items():
        is_tensor = isinstance(value, torch.Tensor)
        if name in outputs and not (value.isfinite() if is_tensor else np.isfinite(value)).all():
            yield WitnessKind.NOT_FINITE.value, name
        if not (is_tensor and value.numel() and torch_compat.has_own_memory(value)) or name.startswith(
            "gradients"
        ):
            continue
        by_memory[value.untyped_storage().data_ptr()].append((name, value))
        if any(size > 1 and not stride for size, stride in zip(value.shape, value.stride(), strict=True)):
            yield WitnessKind.ALIASING.value, f"0 in {name}.stride()"
        elif not value.is_contiguous():
            yield LAYOUT, name
    for sharing in by_memory.values():
        for (one, first), (other, second) in combinations(sharing[:8], 2):
            # Results that are slices of one tensor share its storage, and no element.
            if one in inputs or first.data_ptr() == second.data_ptr():
                yield (
                    WitnessKind.ALIASING.value,
                    f"{other}.untyped_storage().data_ptr() == {one}.untyped_storage().data_ptr()",
                )


@contextmanager
def _noting_lines(files: Collection[str], name_of: Callable[[str], str | None]) -> Iterator[None]:
    lines: dict[str, set[int]] = defaultdict(set)
    name_of = cache(name_of)

    def on_call(frame: FrameType, *_: object) -> Any:
        name = name_of(frame.f_code.co_filename)
        if name is None or name not in files:
            return None
        of_file = lines[name]

        def on_line(frame: FrameType, *_: object) -> Any:
            of_file.add(frame.f_lineno)
            return on_line

        return on_line

    sys.settrace(None if torch_compat.is_in_dispatch_mode() else on_call)
    try:
        yield
    finally:
        sys.settrace(None)
        context.current().lines = {name: sorted(filter(None, numbers)) for name, numbers in lines.items()}
