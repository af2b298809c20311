"""What a rank hands to the process that answers for the key: its outputs, and what was noted as it ran."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from baselinekit.torch_compat import without_dispatch_modes
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.ranks.forking import RankProcess


@dataclass(frozen=True)
class Parcel:
    outputs: dict[str, object]
    about_outputs: Any
    of_relays: list[object]
    warnings: list[str]
    named_packages: set[str]
    project_sources: list[bytes]
    has_drawn: bool
    modules_of_torch: list[str]


def send(
    rank: RankProcess, context: KeyContext, outputs: Mapping[str, object], about_outputs: object = None
) -> None:
    """The last thing that a rank does for the key. `outputs` are leaves, by name."""
    of_relays = [relay.pack(outputs) for relay in context.relays]
    tracer.finish_rank()
    with tracer.paused(), without_dispatch_modes():
        parcel = Parcel(
            {name: _by_itself(value) for name, value in outputs.items()},
            about_outputs,
            of_relays,
            context.warnings,
            context.named_packages,
            context.project_sources,
            context.has_drawn,
            [name for name in sys.modules if name.startswith("torch.")],
        )
        unfinished = rank.parcel_file.with_suffix(".part")
        unfinished.write_bytes(pickle.dumps(parcel))
        unfinished.rename(rank.parcel_file)


def _by_itself(value: object) -> object:
    """pickle would take a tensor's whole storage along."""
    if not isinstance(value, torch.Tensor) or value.is_meta:
        return value
    return value.detach().to("cpu", copy=True).as_subclass(torch.Tensor)


def receive(rank: RankProcess, context: KeyContext) -> Parcel | None:
    """Take in what the rank has noted. None if it ended without a parcel."""
    with tracer.paused(), without_dispatch_modes():
        if not rank.parcel_file.exists():
            return None
        parcel: Parcel = pickle.loads(rank.parcel_file.read_bytes())
    for relay, packed in zip(context.relays, parcel.of_relays, strict=True):
        relay.unpack(packed, parcel.outputs)
    context.warnings += parcel.warnings
    context.named_packages |= parcel.named_packages
    context.project_sources += set(parcel.project_sources).difference(context.project_sources)
    context.imported_by_ranks += [name for name in parcel.modules_of_torch if name not in sys.modules]
    context.has_drawn |= parcel.has_drawn
    return parcel
