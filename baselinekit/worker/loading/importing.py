"""Imports in a key's process: from the checkout being measured, traced, and never from stale bytecode."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

from baselinekit.model.measurements import is_of_hooks
from baselinekit.tracing import imports, syscalls, tracer
from baselinekit.tracing.patching import ask_later_finders
from baselinekit.tracing.places import Places
from baselinekit.worker.context import KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import modules_named_in, package_of
from baselinekit.worker.suites import bytecode

_LOADED_ONLY_FOR_US = ("statistics", "profile", "resource")
"""Standard modules that must not hide a project's module of the same name."""


WORTH_KEEPING_WARM = 0.15
"""Seconds of importing between two of the daemon's templates."""


def import_from_checkout(context: KeyContext, process: JobProcess) -> None:
    """Put the checkout first on the import path, and take the loading of its source files over."""
    checkout, places = process.assignment.checkout, process.places
    roots = [os.path.normpath(checkout.root / root) for root in checkout.import_roots]
    roots = list(filter(os.path.isdir, roots))
    context.add_finder(_CheckoutFinder(places, roots))
    sys.path[:] = dict.fromkeys([*roots, *map(places.in_checkout, sys.path)])
    if inherited := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(places.in_checkout, inherited.split(os.pathsep)))
    for name in _LOADED_ONLY_FOR_US:
        homes = set(roots) - {os.path.normpath(checkout.root / folder) for folder in checkout.fixture_folders}
        if any(os.path.exists(f"{home}/{name}{end}") for home in homes for end in (".py", "/__init__.py")):
            sys.modules.pop(name, None)
    # A finder that the parent made remembers a listing that may be old by now.
    for folder in sys.path:
        if not places.is_system(folder):
            sys.path_importer_cache.pop(folder, None)
    _SourceLoading(context, process).install()


def import_file(path: str, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


class _CheckoutFinder:
    """Asks the other finders, and adjusts what they find."""

    def __init__(self, places: Places, roots: Sequence[str]) -> None:
        self._places = places
        self._roots = roots

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = ask_later_finders(self, name, path, target)
        if spec is None:
            imports.note_failed_import(name, path or sys.path)
            return None
        if not spec.origin:
            return spec
        if path is None and self._places.in_repository(spec.origin):
            imports.note_folders_passed_over(name, spec.origin, self._roots)
        # An editable install points into the working tree, whichever checkout is being measured.
        file = self._places.in_checkout(spec.origin)
        if file == spec.origin:
            return spec
        if not os.path.exists(file):
            raise ModuleNotFoundError(f"No module named {name!r} in the revision being measured", name=name)
        return importlib.util.spec_from_file_location(name, file)


class _SourceLoading:
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context = context
        self._process = process
        self._is_within_installed = False

    def install(self) -> None:
        pythons_get_code, pythons_exec_module = SourceFileLoader.get_code, SourceFileLoader.exec_module
        places = self._process.places

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            path = os.path.abspath(loader.path)
            if places.is_system(path):
                return pythons_get_code(loader, fullname)
            if _may_rewrite_source(loader):
                self._note(path, _read(path), is_rewritten=True)
                return loader.source_to_code(loader.get_data(path), path)
            return self._code_of(path, _read(path))

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            path, running = os.path.abspath(loader.path), tracer.current()
            is_installed = places.is_system(path)
            seeing_calls = running.seeing_calls(not is_installed) if running else nullcontext()
            with self._process.stopwatch.paused(), seeing_calls:
                was_within_installed, self._is_within_installed = self._is_within_installed, is_installed
                try:
                    pythons_exec_module(loader, module)
                finally:
                    self._is_within_installed = was_within_installed
            if not was_within_installed:
                self._pause_if_worthwhile()

        self._context.replace(SourceFileLoader, "get_code", get_code)
        self._context.replace(SourceFileLoader, "exec_module", exec_module)

    def _pause_if_worthwhile(self) -> None:
        """Between two of the project's imports, so that an edit to a later module leaves the earlier ones warm."""
        process, assignment = self._process, self._process.assignment
        keeps_warm = assignment.sharing.stays_warm and is_of_hooks(assignment.job)
        if keeps_warm and process.seconds_since_pause() > max(WORTH_KEEPING_WARM, process.seconds() / 10):
            process.pause()

    def _code_of(self, path: str, source: bytes) -> CodeType:
        self._note(path, source)
        return bytecode.code_of(self._process, source, path, is_watched=self._is_watched(path))

    def _note(self, path: str, source: bytes, *, is_rewritten: bool = False) -> None:
        running = tracer.current()
        with tracer.paused():
            self._context.project_sources.append(source)
            self._context.named_packages.update(map(package_of, modules_named_in(source)))
            if running:
                running.note_import(path, source, is_rewritten=is_rewritten)

    @tracer.paused()
    def _is_watched(self, path: str) -> bool:
        checkout, name = self._process.assignment.checkout, self._process.places.in_repository(path)
        if name is None:
            return False
        if self._context.runs_pytest:
            return checkout.is_test_code(name)
        return self._context.is_recording_calls and checkout.is_fixture_file(name)


def _read(path: str) -> bytes:
    with tracer.paused():
        return syscalls.read_unwatched(path)


def _may_rewrite_source(loader: SourceFileLoader) -> bool:
    """As an import hook's loader does, of which our bytecode would know nothing."""
    methods = ("get_data", "source_to_code")
    return any(getattr(type(loader), name) is not getattr(SourceFileLoader, name) for name in methods)
