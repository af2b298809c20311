"""Imports in a key's process: from the checkout being measured, traced, and never from stale bytecode."""

import __future__

import importlib._bootstrap
import importlib.util
import marshal
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from baselinekit.errors import BaselineError
from baselinekit.files import sha256, write_atomically
from baselinekit.model.measurements import is_of_hooks
from baselinekit.tracing import calls, imports, syscalls, tracer
from baselinekit.tracing.patching import ask_later_finders
from baselinekit.tracing.places import Places
from baselinekit.worker.context import KeyContext
from baselinekit.worker.loading.slow_imports import SlowImports
from baselinekit.worker.namespaces import file_of, modules_after
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import modules_named_in, prologue_of

_LOADED_ONLY_FOR_US = ("statistics", "profile", "resource")
"""Standard modules that must not hide a project's module of the same name."""

# The tracer takes what runs below this for an import, and not for source that was executed as text.
_call_with_frames_removed = vars(importlib._bootstrap)["_call_with_frames_removed"]

WORTH_KEEPING_WARM = 0.15
"""Seconds of importing between two of the daemon's templates."""


def import_from_checkout(context: KeyContext, process: JobProcess, slow_imports: SlowImports) -> None:
    """Put the checkout first on the import path, and take the loading of its source files over."""
    checkout, places = process.assignment.checkout, process.places
    roots = [os.path.normpath(checkout.root / root) for root in checkout.import_roots]
    roots = list(filter(os.path.isdir, roots))
    context.callback(_forget_project, next(reversed(sys.modules)), list(sys.path), places)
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
    # A snapshot has other paths each time, so its bytecode would never be used again.
    bytecode_folder = None if checkout.is_snapshot else checkout.caches.bytecode
    _SourceLoading(context, process, bytecode_folder).install(slow_imports)


def _forget_project(last_earlier_module: str, import_path: list[str], places: Places) -> None:
    """So that the next key imports it again, under its own instruments. Installed packages stay."""
    sys.path[:] = import_path
    for name in modules_after(last_earlier_module):
        file = file_of(sys.modules[name])
        if file and file.endswith(".py") and not places.is_system(file):
            del sys.modules[name]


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
    def __init__(self, context: KeyContext, process: JobProcess, bytecode_folder: Path | None) -> None:
        self._context = context
        self._process = process
        self._bytecode_folder = bytecode_folder
        self._unfinished: dict[str, str] = {}
        """The files whose prologue is running, each with the digest of that."""

    def install(self, slow_imports: SlowImports) -> None:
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
                if is_installed:
                    with slow_imports.noting(module.__name__), calls.without_trace_function():
                        pythons_exec_module(loader, module)
                elif self._keeps_warm() and type(loader) is SourceFileLoader and places.in_repository(path):
                    self._run_in_two_parts(path, vars(module))
                else:
                    pythons_exec_module(loader, module)

        self._context.replace(SourceFileLoader, "get_code", get_code)
        self._context.replace(SourceFileLoader, "exec_module", exec_module)

    def _keeps_warm(self) -> bool:
        assignment = self._process.assignment
        return (
            assignment.sharing.stays_warm and bool(assignment.sharing.family) and is_of_hooks(assignment.job)
        )

    def _run_in_two_parts(self, path: str, namespace: dict[str, object]) -> None:
        """With a pause between them, so that an edit to a file's definitions leaves its own imports warm."""
        source = _read(path)
        prologue = prologue_of(source)
        first_part = self._code_of_prologue(path, prologue)
        if first_part is None:
            _call_with_frames_removed(exec, self._code_of(path, source), namespace)
            return
        self._unfinished[path] = sha256(prologue)
        try:
            _call_with_frames_removed(exec, first_part, namespace)
            if self._is_worth_a_pause(path):
                self._process.pause(self._unfinished)
        finally:
            self._unfinished.pop(path, None)
        # After a pause, here or in any import that the prologue made, this may be a later command.
        source = _read(path)
        rest = b"\n" * len(prologue.splitlines()) + source[len(prologue) :]
        self._note(path, source)
        flags = first_part.co_flags & __future__.annotations.compiler_flag
        _call_with_frames_removed(exec, self._compile(rest, path, part="rest", flags=flags), namespace)

    def _is_worth_a_pause(self, path: str) -> bool:
        seconds = self._process.seconds_since_pause()
        if seconds > max(WORTH_KEEPING_WARM, self._process.seconds() / 10):
            return True
        with tracer.paused():  # A file that was just edited is likely to be edited again.
            return seconds > WORTH_KEEPING_WARM / 10 and self._process.is_newly_edited(path)

    def _code_of_prologue(self, path: str, prologue: bytes) -> CodeType | None:
        """None if the file cannot be cut there, or if its second part would lose the encoding that it declares."""
        if b"coding" in b"".join(prologue.splitlines()[:2]).lower().replace(b"coding=utf-8", b"").replace(
            b"coding: utf-8", b""
        ):
            return None
        try:
            code = self._compile(prologue, path, part="prologue")
        except SyntaxError:
            return None
        self._note(path, prologue)
        return code

    def _code_of(self, path: str, source: bytes) -> CodeType:
        self._note(path, source)
        return self._compile(source, path)

    def _note(self, path: str, source: bytes, *, is_rewritten: bool = False) -> None:
        running = tracer.current()
        with tracer.paused():
            self._context.project_sources.append(source)
            self._context.note_named(modules_named_in(source))
            if running:
                running.note_import(path, source, is_rewritten=is_rewritten)

    def _compile(self, source: bytes, path: str, *, part: str = "", flags: int = 0) -> CodeType:
        """Cached by a hash. Python's own bytecode goes by size and whole seconds, which a quick edit slips past."""
        with tracer.paused():
            if not (self._bytecode_folder and self._process.places.in_repository(path)):
                return _compile(source, path, flags)
            source_hash = importlib.util.source_hash(source)
            file = self._bytecode_folder / (
                sha256(f"{path} {part} {flags} {sys.version} {sys.flags.optimize}") + ".pyc"
            )
            with suppress(OSError, EOFError, ValueError):
                data = syscalls.read_unwatched(str(file))
                if data.startswith(source_hash):
                    cached: CodeType = marshal.loads(data[len(source_hash) :])
                    return cached
            code = _compile(source, path, flags)
            with suppress(BaselineError):
                write_atomically(file, source_hash + marshal.dumps(code), durable=False)
            return code


def _read(path: str) -> bytes:
    with tracer.paused():
        return syscalls.read_unwatched(path)


def _may_rewrite_source(loader: SourceFileLoader) -> bool:
    """As an import hook's loader does, of which our bytecode would know nothing."""
    methods = ("get_data", "source_to_code")
    return any(getattr(type(loader), name) is not getattr(SourceFileLoader, name) for name in methods)


def _compile(source: bytes, path: str, flags: int) -> CodeType:
    code: CodeType = compile(source, path, "exec", flags, dont_inherit=True)
    return code
