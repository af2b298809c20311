"""Choosing the third-party modules that the parent imports once for all its children."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from baselinekit import environment
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.fixtures.places import IMPORT
from baselinekit.measurements import Job
from baselinekit.project import Checkout

# Importing these starts no thread and changes no result, so a key cannot tell whose import it inherited.
HARMLESS = (
    "torch",
    "transformers",
    "safetensors",
    "scipy",
    "sympy",
    "torchvision",
    "torchaudio",
    "timm",
    "einops",
)
_ENDINGS = ("/__init__.py", ".py")
_NEEDS_TORCH = rb"case\.(rand|init_weights|dtype|tensor)|baselinekit\.capture"
# Importing transformers itself defers nearly all the work to the first model.
_BULK = {"transformers": "transformers.modeling_utils"}


class Preloads:
    """Remembers, for each fixture file, which modules of the shared packages its keys went on to import."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._path = checkout.cache / "imports.json"
        self._names: dict[str, set[str]] = {}
        self._this_run: dict[str, None] = {}
        self._surprised = False
        """Whether a job has imported torch although its files do not show it."""

    @cached_property
    def _shared(self) -> set[str]:
        def found(name: str, folders: Iterable[object]) -> bool:
            return any(os.path.exists(f"{at}/{name}{end}") for at in folders for end in _ENDINGS)

        roots = [self._checkout.root / root for root in self._checkout.import_roots]
        names = {name.partition(".")[0] for name in (*HARMLESS, *self._checkout.config.preload)}
        return {
            name for name in names if found(name, environment.package_folders()) and not found(name, roots)
        }

    @cached_property
    def _learnt(self) -> dict[str, list[str]]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(read_if_present(self._path) or b"{}"))
        return {}

    def named(self, job: Job) -> list[str]:
        """The shared packages that the job's files import by name."""
        files, names = [job.file, *job.uses], set[str]()
        for path in files:
            if path not in self._names:
                source = read_if_present(self._checkout.root / path) or b""
                uses_torch = {"torch"} if re.search(_NEEDS_TORCH, source) else set()
                self._names[path] = {name.decode() for name in IMPORT.findall(source)} | uses_torch
            # With no footprint to go by, follow the imports into the project.
            for name in () if job.uses else self._names[path] - names:
                files += (
                    f"{root}/{name.replace('.', '/')}{end}"
                    for root in self._checkout.import_roots
                    for end in _ENDINGS
                )
            names |= self._names[path]
        return sorted({name.partition(".")[0] for name in names} & self._shared)

    def for_job(self, job: Job) -> list[str]:
        named = self.named(job)
        may_use_torch = {"torch", "transformers"} & set(named) or (self._surprised and not job.uses)
        learnt = [*self._learnt.get(job.file, ()), *self._this_run] if may_use_torch else []
        wanted = dict.fromkeys(
            [*(_BULK.get(name, name) for name in named), *self._checkout.config.preload, *learnt]
        )
        return [name for name in wanted if name.partition(".")[0] in self._shared]

    def all_known(self) -> list[str]:
        names = [
            "torch",
            *self._checkout.config.preload,
            *(name for names in self._learnt.values() for name in names),
        ]
        return [name for name in dict.fromkeys(names) if name.partition(".")[0] in self._shared]

    def learn(self, job: Job, imported: list[str]) -> None:
        self._surprised |= "torch" in imported
        if new := [name for name in imported if name.partition(".")[0] in self._shared]:
            self._this_run |= dict.fromkeys(new)
            self._learnt[job.file] = list(dict.fromkeys([*self._learnt.get(job.file, ()), *new]))

    def save(self) -> None:
        if self._this_run:
            with suppress(BaselineError):
                write_atomically(self._path, json.dumps(self._learnt).encode(), durable=False)
