"""Whose code pytest's hooks run."""

import sys
from collections.abc import Iterable
from types import FrameType

import pytest

from baselinekit.tracing.places import Places
from baselinekit.worker import pytest_compat

PROJECT = "<project>"
"""The owner of all the files in the repository. Any other file's owner is its top-level package."""
_PYTEST_AND_US = {pytest_compat.PACKAGE, "pluggy", "baselinekit"}


def owners_of_hooks(config: pytest.Config, hooks: Iterable[str], places: Places) -> set[str]:
    """Those who implement any of them, besides pytest and us."""
    owners = set()
    for name in hooks:
        hook = getattr(config.pluginmanager.hook, name, None)  # An older pytest lacks some.
        for implementation in hook.get_hookimpls() if hook else ():
            function = implementation.function
            files = (
                getattr(getattr(function, "__code__", None), "co_filename", ""),
                getattr(implementation.plugin, "__file__", ""),
            )
            if not any(file and places.in_repository(file) for file in files):
                owners.add(_package(getattr(function, "__module__", "")))
            else:
                owners.add(PROJECT)
    return owners - _PYTEST_AND_US


def owners_of_frames(frames: Iterable[FrameType], places: Places) -> set[str]:
    """Likewise without pytest and us, and without Python, whose frames are in every stack."""
    owners = set()
    for frame in frames:
        is_of_project = places.in_repository(frame.f_code.co_filename)
        owners.add(PROJECT if is_of_project else _package(frame.f_globals.get("__name__")))
    return owners - _PYTEST_AND_US - {"__main__"} - sys.stdlib_module_names


def _package(module: object) -> str:
    return str(module).partition(".")[0]
