"""Making slow imports of installed modules ahead of all the project's code, once for many jobs.

Such an import and the project's code then change places. No result can tell as long as neither changes what the other
sees, so both are watched, and a package is given up at the first sign of that.
"""

import gc
import importlib
import os
import random
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from types import FunctionType

import numpy as np

from baselinekit import environment
from baselinekit.model.routes import StepKind
from baselinekit.tracing import summary, tracer
from baselinekit.tracing.callers import Caller
from baselinekit.tracing.patching import Patches
from baselinekit.worker import surroundings
from baselinekit.worker.context import KeyContext
from baselinekit.worker.namespaces import ABSENT, Namespace, Namespaces, file_of, modules_after, variables_of
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import package_of


class Unshareable(BaseException):
    """Ends the job, which then runs again."""


class EarlyImports:
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._process = process
        self.given_up: set[str] = set()
        """Packages. If there is one, the job's answer is void."""
        self._importing = ""
        self._imported: set[str] = set()
        self._readers: dict[str, str] = {}
        """For each variable, a package that read it."""
        self._sought: dict[str, object] = {}
        """The top-level modules that they looked for, each as it was afterwards."""
        self._namespaces: list[Namespace] = []
        """Those of the modules that they brought in."""
        self._functions: Namespaces | None = None
        self._takers: dict[int, set[str]] = defaultdict(set)
        """By the id of each function, the packages whose modules have a name for it."""
        if process.assignment.route[0].kind is StepKind.PRELOAD:
            context.call_before(type(os.environ), "__getitem__", self._on_variable_read)
            context.call_before(type(os.environ), "__setitem__", self._on_variable_set)
            context.call_before(type(os.environ), "__delitem__", self._on_variable_set)

    def bring_forward(self, module: str) -> None:
        package, places = package_of(module), self._process.places
        self._process.position = None
        self._imported.add(package)
        last_earlier_module = next(reversed(sys.modules))
        with tracer.paused():
            functions = Namespaces(surroundings.often_patched(), _replaces_a_function)
            variables, before = dict(os.environ), self._all_else_that_a_key_could_notice()
        with (
            Patches() as patches,
            suppress(Exception),
        ):  # A key that wants it meets the error, and reports it.
            patches.add_finder(self)
            self._importing = package
            importlib.import_module(module)
        self._importing = ""
        self._sought = {name: sys.modules.get(name, ABSENT) for name in self._sought}
        with tracer.paused():
            theirs = surroundings.of_installed(modules_after(last_earlier_module), places)
            for function in filter(callable, gc.get_referents(*theirs)):
                self._takers[id(function)].add(package)
            self._namespaces += theirs
            is_harmless = (
                surroundings.is_installed(sys.modules.get(package), places)
                and variables.items() <= dict(os.environ).items()
                and self._all_else_that_a_key_could_notice() == before
                and not functions.have_changed()
                and not _has_made_floats()
            )
        if not is_harmless:
            self._give_up(package)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if path is None and name not in sys.stdlib_module_names:
            self._sought[name] = ABSENT

    @tracer.paused()
    def watch_project(self) -> None:
        """Call when all have been brought forward."""
        if self._imported:
            self._functions = Namespaces(
                [*surroundings.often_patched(), *self._namespaces], self._came_too_late
            )

    @tracer.paused()
    def check_project(self) -> None:
        """Call when it is loaded. It may have prepared for an import that had been made already."""
        if self._functions and (self._functions.have_changed() or self._would_find_other_modules()):
            self.given_up |= self._imported
        if self.given_up:
            raise Unshareable

    @contextmanager
    def ahead_of_seeding(self, package: str) -> Iterator[None]:
        """For an import that a key would make once its generators are seeded and its settings made."""
        before = _draws_and_settings()
        yield
        if _draws_and_settings() != before:
            self._give_up(package)

    def _give_up(self, package: str) -> None:
        self.given_up.add(package)
        raise Unshareable

    def _came_too_late(self, name: object, old: object, new: object) -> bool:
        """Our own patches matter only to a module that has taken the original."""
        is_ours = type(new) is FunctionType and package_of(new.__globals__["__name__"]) == "baselinekit"
        if is_ours:
            self.given_up.update(self._takers.get(id(old), ()))
        return not is_ours and _replaces_a_function(name, old, new)

    def _would_find_other_modules(self) -> bool:
        """Such as a stub in `sys.modules`, or a copy in a folder that the project has put on the import path."""
        places = self._process.places
        own_folders = [str(each) for each in sys.path if not places.is_system(os.path.abspath(each))]
        for name, then in self._sought.items():
            now = sys.modules.get(name, ABSENT)
            is_loaded_since = then is ABSENT or _is_loaded_again(then, now)
            if now is not then and not (is_loaded_since and surroundings.is_installed(now, places)):
                return True
            spec = PathFinder.find_spec(name, own_folders)
            if spec and spec.origin and not places.is_system(spec.origin):
                return True
        return False

    def _on_variable_read(self, _: object, name: str) -> None:
        if self._importing:
            self._readers[name] = self._importing

    def _on_variable_set(self, _: object, name: str, value: str | None = None) -> None:
        running = tracer.current()
        if self._importing or not running:
            return
        with tracer.paused():
            if os.environ.get(name) == value:
                return
        if name in self._readers:
            self.given_up.add(self._readers[name])
        elif environment.may_be_read_natively(name) and running.caller() is Caller.PROJECT:
            self.given_up |= self._imported

    def _all_else_that_a_key_could_notice(self) -> tuple[object, ...]:
        paths = summary.paths_in_repository(self._process.assignment.scratch, self._process.places)
        return threading.active_count(), _draws_and_settings(), paths


def _is_loaded_again(old: object, new: object) -> bool:
    """transformers does that to itself. A stub that copies the module's variables has its spec too."""
    old_spec, new_spec = (variables_of(each).get("__spec__") for each in (old, new))
    return new_spec is not None and new_spec is not old_spec and file_of(new) == file_of(old)


def _replaces_a_function(name: object, old: object, new: object) -> bool:
    """One such as `sys.excepthook` only reports."""
    return callable(old) and not str(name).endswith("hook")


def _has_made_floats() -> bool:
    """A shadow has to see how they are computed. What is older than the last pause is frozen, and so left out."""
    torch = sys.modules.get("torch")
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)] if torch else []
    return any(each.numel() and (each.is_floating_point() or each.is_complex()) for each in tensors)


@tracer.paused()
def _draws_and_settings() -> tuple[object, ...]:
    of_torch = b""
    if "torch" in sys.modules:
        from baselinekit.worker import torch_settings

        of_torch = torch_settings.state_of_generator()
    return random.getstate(), repr(np.random.get_state(legacy=False)), of_torch, surroundings.settings()
