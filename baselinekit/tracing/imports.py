"""Noting where the project's imports looked in vain, since a module added there would change the result."""

import os
import sys
from collections.abc import Sequence

from baselinekit.tracing import tracer
from baselinekit.tracing.callers import Caller
from baselinekit.tracing.events import Event


def note_failed_import(name: str, searched: Sequence[str]) -> None:
    running = tracer.current()
    if searched and running and running.caller(behind_imports=True) is Caller.PROJECT:
        for folder in searched:
            for ending in (".py", "/__init__.py"):
                running.note_path(Event.PROBED, os.path.join(folder, name.rpartition(".")[2] + ending))


def note_folders_passed_over(name: str, file: str, import_roots: Sequence[str]) -> None:
    """The top-level module `name` was found at `file`. Selection itself knows the order of the `import_roots`."""
    home = os.path.dirname(os.path.abspath(file).removesuffix("/__init__.py"))
    folders = [os.path.abspath(folder) for folder in sys.path]
    if home in folders:
        earlier = folders[: folders.index(home)]
        if not {*earlier, home} <= set(import_roots):
            note_failed_import(name, earlier)
