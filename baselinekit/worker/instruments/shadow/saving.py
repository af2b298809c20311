"""Letting twins follow their tensors through `torch.save` and `torch.load`, and so through pickle."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from baselinekit.tracing.patching import Patches
from baselinekit.worker.instruments.shadow import twins
from baselinekit.worker.instruments.shadow.evidence import Evidence


class SavedTwins:
    """The file holds the real bytes alone, so the twins are kept here under a hash of those."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._by_hash: dict[bytes, Any] = {}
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
                self._by_hash[_hash(storage)] = twin

    def _on_load(self, storage: Any, _: str) -> None:
        if self._by_hash:
            self._loading.append(storage)

    def _load(self, load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        with self._evidence.own_work():
            while self._loading:  # Only now are all of them filled.
                storage = self._loading.pop().untyped()
                twins.adopt(storage, self._by_hash.get(_hash(storage)))
        return loaded


def _hash(storage: Any) -> bytes:
    return hashlib.sha256(twins.bytes_of(storage).cpu().numpy().data).digest()
