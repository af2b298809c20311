"""Imports in a key's process: from the checkout being measured, traced, and never from stale bytecode."""

import importlib.util
import marshal
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from baselinekit.errors import BaselineError
from baselinekit.files import sha256, write_atomically
from baselinekit.tracing import imports, tracer
from baselinekit.tracing.patching import ask_later_finders
from baselinekit.tracing.places import Places
from baselinekit.worker.request import Request
from baselinekit.worker.sources import modules_named_in, named_by_project

_LOADED_ONLY_FOR_US = ("statistics", "profile", "resource")
"""Standard modules that must not hide a project's module of the same name."""

project_sources: list[bytes] = []
"""The text of the project's loaded files."""


def import_from_checkout(request: Request, places: Places) -> None:
    """Put the checkout first on the import path, and take the loading of its source files over."""
    checkout = request.checkout
    roots = [os.path.normpath(checkout.root / root) for root in checkout.import_roots]
    roots = list(filter(os.path.isdir, roots))
    sys.meta_path.insert(0, _CheckoutFinder(places, roots))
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
    # A snapshot has other paths each time, so its bytecode would never be used again.
    _replace_loader(places, None if checkout.is_snapshot else checkout.caches.bytecode)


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


def _replace_loader(places: Places, bytecode_folder: Path | None) -> None:
    pythons_get_code = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.abspath(self.path)
        if places.is_system(path):
            return pythons_get_code(self, fullname)
        running, is_rewritten = tracer.current(), _may_rewrite_source(self)
        with tracer.paused():
            source = Path(path).read_bytes()
            project_sources.append(source)
            named_by_project.update(name.partition(".")[0] for name in modules_named_in(source))
            if running:
                running.note_import(path, source, is_rewritten=is_rewritten)
            if not is_rewritten:
                if bytecode_folder and places.in_repository(path):
                    return _compile_with_cache(source, path, bytecode_folder)
                return _compile(source, path)
        return self.source_to_code(self.get_data(path), path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _may_rewrite_source(loader: SourceFileLoader) -> bool:
    """As an import hook's loader does, of which our bytecode would know nothing."""
    methods = ("get_data", "source_to_code")
    return any(getattr(type(loader), name) is not getattr(SourceFileLoader, name) for name in methods)


def _compile(source: bytes, path: str) -> CodeType:
    code: CodeType = compile(source, path, "exec", dont_inherit=True)
    return code


def _compile_with_cache(source: bytes, path: str, folder: Path) -> CodeType:
    """Checked by a hash. Python's own bytecode is checked by size and whole seconds, which a quick edit slips past."""
    source_hash = importlib.util.source_hash(source)
    file = folder / (sha256(f"{path} {sys.version} {sys.flags.optimize}") + ".pyc")
    with suppress(OSError, EOFError, ValueError):
        data = file.read_bytes()
        if data.startswith(source_hash):
            cached: CodeType = marshal.loads(data[len(source_hash) :])
            return cached
    code = _compile(source, path)
    with suppress(BaselineError):
        write_atomically(file, source_hash + marshal.dumps(code), durable=False)
    return code
