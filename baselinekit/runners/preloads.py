"""Choosing the third-party modules that the parent imports once for all its children."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from baselinekit import environment
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.model.measurements import Job, Pass, pass_of
from baselinekit.worker.sources import modules_named_in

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
_IMPLIED_BY_OUR_API = {
    "torch": rb"case\.(rand|init_weights|dtype|tensor)|baselinekit\.capture",
    "baselinekit.worker.ops": rb"\bop_cases\b",
}
# Importing transformers itself defers nearly all the work to the first model.
_BULK_OF = {"transformers": "transformers.modeling_utils"}


class Preloads:
    """Remembers, for each fixture file, which modules of the shareable packages its keys went on to import."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._modules_named_in = cache(self._scan)
        self._imported_in_this_command: dict[str, None] = {}
        self._some_job_imported_torch = False
        """If so, files that do not show it may need torch too."""

    @cached_property
    def _shareable(self) -> set[str]:
        """The harmless packages that are installed, and of which the project has no version of its own."""

        def is_in(folders: Iterable[object], name: str) -> bool:
            return any(
                os.path.exists(f"{folder}/{name}{ending}") for folder in folders for ending in _ENDINGS
            )

        roots = [self._checkout.root / root for root in self._checkout.import_roots]
        packages = set(map(_package_of, (*HARMLESS, *self._checkout.config.preload)))
        installed = {name for name in packages if is_in(environment.package_folders(), name)}
        for folder in environment.pythonpath(os.environ):
            if any(
                map(Path(folder).is_relative_to, (self._checkout.worktree, *self._checkout.other_worktrees))
            ):
                roots.append(Path(folder))
            else:
                installed |= packages & environment.installed_in(folder)
        return {name for name in installed if not is_in(roots, name)}

    def _only_shareable(self, modules: Iterable[str]) -> list[str]:
        return [module for module in dict.fromkeys(modules) if _package_of(module) in self._shareable]

    @cached_property
    def _imported_by_file(self) -> dict[str, list[str]]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(read_if_present(self._checkout.caches.imports) or b"{}"))
        return {}

    def _scan(self, path: str) -> set[str]:
        source = read_if_present(self._checkout.root / path) or b""
        implied = {module for module, sign in _IMPLIED_BY_OUR_API.items() if re.search(sign, source)}
        return modules_named_in(source) | implied

    def _modules_named_by(self, job: Job) -> set[str]:
        files, modules = [job.file, *job.expected_sources], set[str]()
        while files:
            new = self._modules_named_in(files.pop()) - modules
            modules |= new
            if not job.expected_sources:  # With no footprint to go by, follow the imports into the project.
                files += [file for module in new for file in self._possible_files(module)]
        return modules

    def _possible_files(self, module: str) -> list[str]:
        stem = module.replace(".", "/")
        return [f"{root}/{stem}{ending}" for root in self._checkout.import_roots for ending in _ENDINGS]

    def for_job(self, job: Job) -> list[str]:
        named = self._modules_named_by(job)
        packages = sorted(set(map(_package_of, named)) & self._shareable)
        modules = [*(_BULK_OF.get(name, name) for name in packages), *self._checkout.config.preload]
        is_unknown = not job.expected_sources
        if (
            "torch" in packages
            or "transformers" in packages
            or (is_unknown and self._some_job_imported_torch)
        ):
            modules += [*self._imported_by_file.get(job.file, ()), *self._imported_in_this_command]
        ours = sorted(named & {"baselinekit.worker.ops"})
        if pass_of(job) is not Pass.REAL and "torch" in self._shareable:
            modules.append("torch")
            ours.append("baselinekit.worker.shadow.running")
        return self._only_shareable(modules) + ours

    def all_known(self) -> list[str]:
        learnt = (module for modules in self._imported_by_file.values() for module in modules)
        return self._only_shareable(["torch", *self._checkout.config.preload, *learnt])

    def learn(self, job: Job, imported_modules: list[str]) -> None:
        if "torch" in imported_modules:
            self._some_job_imported_torch = True
        if new := self._only_shareable(imported_modules):
            self._imported_in_this_command |= dict.fromkeys(new)
            self._imported_by_file[job.file] = list(
                dict.fromkeys([*self._imported_by_file.get(job.file, ()), *new])
            )

    def save(self) -> None:
        if self._imported_in_this_command:
            with suppress(BaselineError):
                data = json.dumps(self._imported_by_file).encode()
                write_atomically(self._checkout.caches.imports, data, durable=False)


def _package_of(module: str) -> str:
    return module.partition(".")[0]
