"""Letting twins follow their tensors through `torch.save` and `torch.load`, and so through pickle."""

import hashlib
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from baselinekit.files import read_if_present, write_atomically
from baselinekit.tracing import tracer
from baselinekit.tracing.patching import Patches
from baselinekit.worker import context
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence


class SavedTwins:
    """The file holds the real bytes alone, so the twins are kept in the evidence under a hash of those.

    Where there are ranks, they are also kept in a folder, since one rank may load what another has saved.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._loading: list[Any] = []

    def install(self, patches: Patches) -> None:
        # torch asks the first of each storage that it saves, and passes each that it loads through the second.
        patches.call_before(torch.serialization, "location_tag", self._on_save)
        patches.call_before(torch.serialization, "default_restore_location", self._on_load)
        load = torch.load
        patches.replace(torch, "load", lambda *args, **kwargs: self._load(load, *args, **kwargs))

    def _on_save(self, storage: Any) -> None:
        with self._evidence.own_work():
            if twin := twins.copy_of_twin(storage):
                self._evidence.saved_twins[_hash(storage)] = twin
                if file := _shared_file(storage):
                    values = twins.bytes_of(twin.storage).cpu().numpy().tobytes()
                    with tracer.paused():
                        write_atomically(file, pickle.dumps(replace(twin, storage=values)), durable=False)

    def _on_load(self, storage: Any, _: str) -> None:
        if self._evidence.saved_twins or context.current().folder_of_ranks:
            self._loading.append(storage)

    def _load(self, load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        with self._evidence.own_work():
            while self._loading:  # Only now are all of them filled.
                storage = self._loading.pop().untyped()
                twins.adopt(
                    storage, self._evidence.saved_twins.get(_hash(storage)) or _saved_by_a_rank(storage)
                )
        return loaded


def _shared_file(storage: Any) -> Path | None:
    folder = context.current().folder_of_ranks
    return folder and folder / f"twin-{_hash(storage).hex()}"


def _saved_by_a_rank(storage: Any) -> Any:
    with tracer.paused():
        saved = read_if_present(file) if (file := _shared_file(storage)) else None
    if not saved:
        return None
    twin = pickle.loads(saved)
    values = torch.frombuffer(bytearray(twin.storage), dtype=torch.uint8)
    return replace(twin, storage=values.to(storage.device).untyped_storage())


def _hash(storage: Any) -> bytes:
    return hashlib.sha256(twins.bytes_of(storage).cpu().numpy().data).digest()
