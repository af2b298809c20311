"""Noting a run's log."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import torch

from baselinekit import torch_compat
from baselinekit.model.operation_logs import Fingerprint, LogEntry, OperationLog, Place
from baselinekit.torch_compat import without_dispatch_modes
from baselinekit.tracing.patching import Patches
from baselinekit.tracing.places import BASELINEKIT, Places
from baselinekit.worker.instruments.operations import recipes
from baselinekit.worker.launches import Launch, Trace
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.operations import tensors_in

MOST_ENTRIES = 500_000
MOST_ENTRIES_WHEN_RECORDING = 3000
LARGEST_WHEN_RECORDING = 1 << 18
_ROW = 4096
_HUGE = 1e4
_KEEP_THE_ORDER = {"detach", "alias", "view", "_unsafe_view", "unsqueeze", "squeeze", "lift_fresh"}
_TO_OTHER_RANKS = (torch_compat.Exchange.COLLECTIVE, torch_compat.Exchange.SEND)
_TORCH = os.path.dirname(torch.__file__) + "/"

Site = tuple[tuple[Place, ...], str]
"""The project's frames, and the library that the innermost called."""


class OperationLogger(torch_compat.DispatchMode):
    def __init__(self, places: Places, *, is_widened: bool, is_brief: bool) -> None:
        """A brief log has only the first values. `record` keeps it for the day when a library has changed."""
        super().__init__()
        self.log = OperationLog()
        self.before_draw: Callable[[str], object] = lambda _: None
        self._is_widened = is_widened
        self._is_brief = is_brief
        self._name_of = cache(
            lambda file: None if file.startswith("<") or "<leading" in file else places.in_repository(file)
        )
        self._makers: dict[object, int] = {}
        """The last entry of each tensor, and the last that wrote to each storage."""
        self._forward_sites: dict[int, Site] = {}

    def restore_later(self, patches: Patches) -> None:
        patches.replace(
            self, "log", replace(self.log, entries=[*self.log.entries], outputs={*self.log.outputs})
        )
        patches.replace(self, "_makers", dict(self._makers))

    def on_operation(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(map(torch_compat.is_distributed_kind, types)):  # Its operations on shards come back here.
            return NotImplemented
        if self._is_full():
            return function(*args, **kwargs)
        inputs = list(filter(_has_storage, tensors_in([*args, *kwargs.values()])))
        sources = tuple(sorted(self.positions_of(inputs)))
        name = str(getattr(function, "overloadpacket", function))
        if torch.Tag.nondeterministic_seeded in getattr(function, "tags", ()) and not kwargs.get("generator"):
            self.before_draw(f"{name} {inputs[0].shape if inputs else args[:3]}")
        recipe = ""
        if not self._is_brief and torch_compat.running_backward_node() is None:
            with without_dispatch_modes():
                recipe = recipes.of_call(name, [*args, *kwargs.values()], inputs)
        exchange = torch_compat.exchange_of(function)
        if exchange is torch_compat.Exchange.COLLECTIVE:
            result = torch_compat.run_to_its_end(function, *args, **kwargs)
            made = torch_compat.written_by_exchange(function, args, kwargs) or result
        else:
            result = function(*args, **kwargs)
            made = kwargs.get("out", args[0]) if result is None and args else result
        # What goes to another rank may reach the outputs there.
        if isinstance(result, (bool, int, float)) or exchange in _TO_OTHER_RANKS:
            self.log.outputs.update(sources)
        outputs = (
            []
            if exchange is torch_compat.Exchange.NO_VALUES
            else list(filter(_has_storage, tensors_in([made])))
        )
        if outputs:
            with torch_compat.without_python_dispatch(), torch.no_grad():
                self._note(name, outputs, inputs, sources, recipe)
        return result

    def _is_full(self) -> bool:
        if len(self.log.entries) >= (MOST_ENTRIES_WHEN_RECORDING if self._is_brief else MOST_ENTRIES):
            self.log.is_whole = False
        return not self.log.is_whole

    def on_launch(self, launch: Launch, trace: Trace) -> None:
        """Each line of a Triton kernel is an entry, which may depend on all those before it."""
        if self._is_full():
            return
        entries, node = self.log.entries, torch_compat.running_backward_node()
        stack, _ = ((), "") if self._is_brief else self._site(node)
        name, first = f"triton.{launch.name}", len(entries)
        sources = sorted(self.positions_of(launch.tensors))
        with without_dispatch_modes(), torch.no_grad():
            for lines, values in trace.values.items():
                within = [Place(path, line) for file, line in lines if (path := self._name_of(file))]
                if within:
                    value = _fingerprint(torch.from_numpy(np.concatenate(values)))
                    entries.append(
                        LogEntry(
                            name,
                            value,
                            trace.dtypes.get(lines, ""),
                            tuple(sources),
                            (*within, *stack),
                            "",
                            bool(node),
                        )
                    )
                    sources.append(len(entries) - 1)
            written = list(filter(_has_storage, trace.written))
            self._note(name, written, [], tuple(sources), "" if self._is_brief else recipes.of_launch(launch))
        entries[first:] = [each._replace(launch=stack[0] if stack else None) for each in entries[first:]]

    def positions_of(self, tensors: Iterable[torch.Tensor]) -> set[int]:
        keys = (key for each in filter(_has_storage, tensors) for key in (_identity(each), _storage(each)))
        return {self._makers[key] for key in keys if key in self._makers}

    def _note(
        self,
        name: str,
        outputs: list[torch.Tensor],
        inputs: list[torch.Tensor],
        sources: tuple[int, ...],
        recipe: str,
    ) -> None:
        node = torch_compat.running_backward_node()
        stack, library = ((), "") if self._is_brief else self._site(node)
        kind, entries = name.partition(".")[2], self.log.entries
        for tensor in outputs:
            is_view = not kind.endswith("_") and any(_storage(each) == _storage(tensor) for each in inputs)
            viewed = self._makers.get(_identity(inputs[0])) if is_view and kind in _KEEP_THE_ORDER else None
            if viewed is not None and self._makers.get(_storage(tensor), 0) <= viewed:
                value = entries[viewed].value
            elif "empty" in kind or (self._is_brief and tensor.numel() > LARGEST_WHEN_RECORDING):
                value = None
            else:
                value = _fingerprint(
                    twins.wide(tensor) if self._is_widened and twins.is_narrow(tensor) else tensor
                )
            self._makers[_identity(tensor)] = len(entries)
            if not is_view:
                self._makers[_storage(tensor)] = len(entries)
                recipes.note(tensor, recipe)
            entries.append(
                LogEntry(name, value, str(tensor.dtype), sources, stack, library, node is not None)
            )

    def _site(self, node: Any) -> Site:
        stack: list[Place] = []
        library = ""
        frame: FrameType | None = sys._getframe()
        while frame and not (node and frame.f_code.co_filename.startswith(_TORCH + "autograd/graph")):
            file = frame.f_code.co_filename
            if name := self._name_of(file):
                stack.append(Place(name, frame.f_lineno))
            elif not stack and not file.startswith((_TORCH, BASELINEKIT, "<")):
                library = str(frame.f_globals.get("__name__")).partition(".")[0]
            frame = frame.f_back
        site = tuple(stack), library
        if node is None:
            # Autograd has just made the operation's node, if it has one.
            self._forward_sites.setdefault(torch_compat.number_of_latest_node(), site)
        elif not stack:
            return self._forward_sites.get(torch_compat.number_of_node(node), site)
        return site


def _has_storage(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and twins.is_plain(tensor)
    return (
        is_plain
        and not tensor.is_meta
        and not tensor.is_quantized
        and not torch_compat.is_zero_tensor(tensor)
        and not twins.is_freed(tensor)
    )


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _identity(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


@cache
def _weights(device: torch.device) -> torch.Tensor:
    return (torch.arange(1, _ROW + 1, dtype=torch.float64, device=device).square() * 0.7548776662466927).sin()


def _fingerprint(tensor: torch.Tensor) -> Fingerprint | None:
    try:
        values = (
            (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)
            .double()
            .reshape(-1)
        )
    except (RuntimeError, TypeError):  # Its dtype or its device has no float64.
        return None
    norm, of_huge = float(torch.linalg.vector_norm(values)), 0.0
    if not norm < _HUGE:
        is_ordinary = values.abs() < _HUGE
        of_huge = _weighted_sum(values.where(~is_ordinary, 0).asinh().nan_to_num(1000, 800, -800))
        values = values.where(is_ordinary, 0)
        norm = float(torch.linalg.vector_norm(values))
    return Fingerprint(len(values), _weighted_sum(values), norm, of_huge)


def _weighted_sum(values: torch.Tensor) -> float:
    weights = _weights(values.device)
    if len(values) > _ROW:
        rows = torch.nn.functional.pad(values, (0, -len(values) % _ROW)).view(-1, _ROW)
        return _weighted_sum(rows @ weights)
    return float(values @ weights[: len(values)])
