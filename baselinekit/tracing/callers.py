"""Telling from the stack whose code is running, and to what end."""

import sys
from collections.abc import Iterator
from enum import Enum, auto
from types import FrameType

from baselinekit.tracing.places import BASELINEKIT, STDLIB, Places

_TRACING = BASELINEKIT + "tracing/"
_IMPORT_MACHINERY = ("<frozen importlib", "<frozen zipimport", STDLIB + "importlib/metadata")
_SOURCE_LOOKUP = (STDLIB + "linecache.py", STDLIB + "inspect.py")
_PYTESTS_SEARCH = ("/_pytest/pathlib.py", "/_pytest/main.py", "/_pytest/python.py")
"""These go through every folder on the way to a test file."""
_PYTESTS_CONFIG_SEARCH = "/_pytest/config/findpaths.py"

# These read source only to run it, or to quote it in a message.
_STANDARD_TOOLS = ("<frozen runpy", *(STDLIB + name for name in ("runpy.py", "warnings.py", "logging/")))
_TOOLS = ("torch", "triton", "numba", "_pytest", "coverage", "hypothesis", "typeguard", "beartype")


class Caller(Enum):
    PROJECT = auto()
    LIBRARY = auto()
    PYTHON = auto()
    """Python itself, as it imports a module or looks up source."""


def frames() -> Iterator[FrameType]:
    """The innermost first, less those of the tracing."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(_TRACING):
            yield frame
        frame = frame.f_back


def caller(places: Places, *, behind_imports: bool = False) -> Caller:
    """`behind_imports` looks past the import machinery, for who began the import."""
    for frame in frames():
        file = frame.f_code.co_filename
        if not behind_imports and (_is_import_machinery(file) or file.startswith(_SOURCE_LOOKUP)):
            return Caller.PYTHON
        if not is_pythons_or_ours(file):
            return Caller.PROJECT if places.in_repository(file) else Caller.LIBRARY
    return Caller.PYTHON


def takes_source_as_data(places: Places) -> bool:
    """Whether a comment in the source that is being read could change a value."""
    for frame in frames():
        file = frame.f_code.co_filename
        if _is_import_machinery(file) or file.startswith((BASELINEKIT, *_STANDARD_TOOLS)):
            return False
        if not is_pythons_or_ours(file):
            return bool(places.in_repository(file)) or not any(f"/{tool}/" in file for tool in _TOOLS)
    return False


def is_pytest_reading_its_config() -> bool:
    files = (frame.f_code.co_filename for frame in frames())
    outside_parsers = (file for file in files if not is_pythons_or_ours(file) and "/iniconfig/" not in file)
    return next(outside_parsers, "").endswith(_PYTESTS_CONFIG_SEARCH)


def is_importing_a_package() -> bool:
    codes = (frame.f_code for frame in frames())
    return any(code.co_name == "<module>" and code.co_filename.endswith("/__init__.py") for code in codes)


def package_being_imported(places: Places) -> str:
    """The installed one whose import is running this, with no code of the project in between. Empty if none is."""
    for frame in frames():
        file = frame.f_code.co_filename
        if is_pythons_or_ours(file) or file.startswith("<"):
            continue
        if places.in_repository(file):
            break
        if frame.f_code.co_name == "<module>":
            return str(frame.f_globals.get("__name__")).partition(".")[0]
    return ""


def is_making_a_folder() -> bool:
    """`makedirs` and `Path.mkdir` test for a folder only to see whether there is anything to do."""
    for frame in frames():
        if not is_pythons_or_ours(frame.f_code.co_filename):
            return False
        if frame.f_code.co_name in ("makedirs", "mkdir"):
            return True
    return False


def sees_size_and_mode() -> bool:
    """Whether the result of this `stat` leaves the standard library, where `exists` and its like keep it."""
    for frame in frames():
        if not is_pythons_or_ours(frame.f_code.co_filename):
            return True
        if frame.f_code.co_name not in ("stat", "lstat", "getsize"):
            return False
    return False


def is_pythons_or_ours(file: str) -> bool:
    # Installed packages may lie below the standard library, and we among them.
    is_in_a_package = "-packages/" in file.removeprefix(BASELINEKIT)
    return file.startswith(("<frozen", BASELINEKIT, STDLIB)) and not is_in_a_package


def _is_import_machinery(file: str) -> bool:
    return (
        file.startswith(_IMPORT_MACHINERY)
        or "-packages/importlib_metadata/" in file
        or file.endswith(_PYTESTS_SEARCH)
    )
