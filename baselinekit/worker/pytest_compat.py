"""Every private name of pytest's that we use. A test checks that each is there, and that no other file has one."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import _pytest.config
import pytest

PACKAGE = "_pytest"
"""Where all of pytest's own code is."""

# A session in steps, since `pytest.main` would not return between collecting and running


def prepare_config(arguments: Sequence[str], plugins: Sequence[object]) -> pytest.Config:
    """Read the config file and the arguments, and import the first conftest.py files."""
    return _pytest.config._prepareconfig(list(arguments), list(plugins))


def configure(config: pytest.Config) -> None:
    config._do_configure()


def unconfigure(config: pytest.Config) -> None:
    """Call `pytest_unconfigure`, and whatever was passed to `config.add_cleanup`."""
    config._ensure_unconfigure()


def move_cache(config: pytest.Config, folder: Path) -> None:
    if cache := getattr(config, "cache", None):
        cache._cachedir = folder


# conftest.py files


def allow_conftests(config: pytest.Config) -> None:
    """Undo `--noconftest`."""
    config.pluginmanager._noconftest = False


def load_conftests(config: pytest.Config, folder: Path) -> None:
    """Those of that folder and of the ones above it, unless they are loaded."""
    manager: Any = config.pluginmanager
    is_from_pytest_8 = hasattr(manager, "_loadconftestmodules")
    load = manager._loadconftestmodules if is_from_pytest_8 else manager._getconftestmodules
    options = {}
    if "consider_namespace_packages" in inspect.signature(load).parameters:
        options["consider_namespace_packages"] = config.getini("consider_namespace_packages")
    load(folder, config.known_args_namespace.importmode, config.rootpath, **options)


# Fixtures


def fixture_function(item: pytest.Item, name: str) -> Callable[..., object] | None:
    """The definition that the test gets. None unless it, or one of its fixtures, has an argument of that name."""
    if not isinstance(item, pytest.Function):
        return None
    definitions = item._fixtureinfo.name2fixturedefs.get(name)
    return definitions[-1].func if definitions else None
