"""What is imported before a job asks for it: torch, and the modules that the config's `preload` names."""

import json
import os
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from baselinekit import encoding, environment
from baselinekit.checkout import Checkout
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, write_atomically
from baselinekit.model.measurements import Job, is_widened
from baselinekit.tracing.places import Places
from baselinekit.worker.assignment import Assignment
from baselinekit.worker.sources import modules_named_in, package_of, with_parents

_ENDINGS = ("/__init__.py", ".py")
_IMPLIED_BY_OUR_API = {
    "torch": (b"case.rand", b"case.init_weights", b"case.dtype", b"case.tensor", b"baselinekit.capture"),
    "baselinekit.authoring.ops": (b"op_cases",),
}


@dataclass
class _Learnt:
    of_torch: list[str] = field(default_factory=list)
    """torch's modules that were imported besides torch itself."""
    files_that_use_torch: list[str] = field(default_factory=list)


class Preloads:
    """The command's side, which chooses them and learns from each job."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._modules_named_in = cache(self._scan)
        self._named_by_file: dict[tuple[str, bool], set[str]] = {}
        self._has_learnt = False

    @cached_property
    def _learnt(self) -> _Learnt:
        with suppress(ValueError):
            return encoding.convert(
                json.loads(read_if_present(self._checkout.caches.imports) or b""), _Learnt
            )
        return _Learnt()

    @cached_property
    def _shareable(self) -> set[str]:
        """Of torch and the config's `preload`, those that are installed and that the project has no version of."""

        def is_in(folders: Iterable[object], name: str) -> bool:
            return any(
                os.path.exists(f"{folder}/{name}{ending}") for folder in folders for ending in _ENDINGS
            )

        roots = [self._checkout.root / root for root in self._checkout.import_roots]
        packages = set(map(package_of, ("torch", *self._checkout.config.preload)))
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
        return [module for module in dict.fromkeys(modules) if package_of(module) in self._shareable]

    def _scan(self, path: str) -> set[str]:
        source = read_if_present(self._checkout.root / path) or b""
        implied = {
            module for module, signs in _IMPLIED_BY_OUR_API.items() if any(sign in source for sign in signs)
        }
        return modules_named_in(source) | implied

    def _named_by(self, job: Job) -> set[str]:
        """The modules and packages that its sources name. A file's first job stands for all, so they share a route."""
        file = job.file, bool(job.expected_sources)
        if file not in self._named_by_file:
            self._named_by_file[file] = with_parents(self._follow(job.file, job.expected_sources))
        return self._named_by_file[file]

    def _follow(self, file: str, expected_sources: Collection[str]) -> set[str]:
        files, modules = [*expected_sources, file], set[str]()
        while files:
            new = self._modules_named_in(files.pop()) - modules
            modules |= new
            if not expected_sources:  # With no footprint to go by, follow the imports into the project.
                files += [file for module in new for file in self._possible_files(module)]
        return modules

    def _possible_files(self, module: str) -> list[str]:
        stem = module.replace(".", "/")
        return [f"{root}/{stem}{ending}" for root in self._checkout.import_roots for ending in _ENDINGS]

    def for_job(self, job: Job) -> list[str]:
        named, learnt = self._named_by(job), self._learnt
        is_test = self._checkout.is_test_file(job.file)
        ours = sorted(named & {"baselinekit.authoring.ops"})
        if is_widened(job) and "torch" in self._shareable:
            ours.append("baselinekit.worker.shadow.instrument")
        uses_torch = "torch" in named or job.file in learnt.files_that_use_torch
        if uses_torch or is_test or is_widened(job):
            return self.all_known() + ours
        return self._only_shareable(self._checkout.config.preload) + ours

    def all_known(self) -> list[str]:
        modules = self._only_shareable(["torch", *self._checkout.config.preload])
        return (
            [*modules, *self._learnt.of_torch, "baselinekit.worker.torch_settings"]
            if "torch" in modules
            else modules
        )

    def learn(self, job: Job, modules_of_torch: Sequence[str]) -> None:
        """From those that the job had to import itself."""
        learnt = self._learnt
        if "torch" in modules_of_torch and job.file not in learnt.files_that_use_torch:
            learnt.files_that_use_torch.append(job.file)
        learnt.of_torch = list(dict.fromkeys([*learnt.of_torch, *modules_of_torch]))
        self._has_learnt |= bool(modules_of_torch)

    def save(self) -> None:
        if self._has_learnt:
            with suppress(BaselineError):
                write_atomically(self._checkout.caches.imports, encoding.to_json(self._learnt), durable=False)


class Preloaded:
    """The side of a parent or a spare interpreter, which knows what it holds."""

    def __init__(self) -> None:
        self._tried: set[str] = set()
        self._modules_at_start = set(sys.modules)
        self._files: dict[str, str] = {}
        """That of each top-level module that preloading brought in."""

    def not_yet_tried(self, names: Iterable[str]) -> list[str]:
        new = [name for name in names if name not in self._tried]
        self._tried.update(new)
        return new

    def note_files(self) -> None:
        for name in sys.modules.keys() - self._modules_at_start:
            # Older versions of torch write this one into a temporary folder, where it looks like the project's.
            if "." not in name and sys.modules[name] and name != "_remote_module_non_scriptable":
                file = vars(sys.modules[name]).get("__file__")
                if isinstance(file, str):
                    self._files[name] = file

    def would_hide_project(self, assignment: Assignment, places: Places) -> bool:
        """Whether a preloaded module is the project's, or has the name of one that is."""
        if any(os.path.isabs(file) and not places.is_system(file) for file in self._files.values()):
            return True
        for root in assignment.checkout.import_roots:
            folder = os.path.join(assignment.checkout.root, root)
            for entry in os.listdir(folder) if os.path.isdir(folder) else ():
                module = entry.removesuffix(".py")
                if module in sys.stdlib_module_names or module not in self._files:
                    continue
                if entry.endswith(".py") or os.path.exists(os.path.join(folder, entry, "__init__.py")):
                    return True
        return False
