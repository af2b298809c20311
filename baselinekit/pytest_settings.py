"""pytest's config files, read without importing pytest, for which a hook has no time."""

import fnmatch
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from baselinekit.config import parse_toml
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present
from baselinekit.model.dependencies import PYTEST_CONFIGS

USUAL_PYTHON_FILES = ("test_*.py", "*_test.py")


class BadPytestArguments(Exception):
    """A job raises it if pytest refuses the config's `pytest_args`, and the command then stops."""


def python_files_among(arguments: Sequence[str]) -> list[str]:
    """The patterns of test files that `-o python_files=...` states."""
    patterns = []
    for argument in arguments:
        before, found, stated = argument.partition("python_files=")
        if found and before in ("", "-o", "--override-ini="):
            patterns += stated.split()
    return patterns


def python_files_in(folder: Path) -> list[str]:
    """The patterns of test files that any config file in that folder states."""
    patterns: list[str] = []
    for name in PYTEST_CONFIGS:
        data = read_if_present(folder / name) if (folder / name).is_file() else None
        if data and b"python_files" in data:
            stated = _settings(name, data).get("python_files", ())
            patterns += stated.split() if isinstance(stated, str) else map(str, stated)
    return [pattern.strip("'\"") for pattern in patterns]


def testpaths_in(folder: Path) -> tuple[str, ...]:
    """Where plain `pytest` looks, if a config file in that folder says."""
    for name in PYTEST_CONFIGS:
        data = read_if_present(folder / name) if (folder / name).is_file() else None
        if data and b"testpaths" in data and (stated := _settings(name, data).get("testpaths")):
            return tuple(stated.split() if isinstance(stated, str) else map(str, stated))
    return ()


def runs_doctests_in(folder: Path) -> bool:
    """Whether `addopts` has `--doctest-modules` in any config file in that folder."""
    for name in PYTEST_CONFIGS:
        data = read_if_present(folder / name) if (folder / name).is_file() else None
        if (
            data
            and b"--doctest-modules" in data
            and "--doctest-modules" in str(_settings(name, data).get("addopts"))
        ):
            return True
    return False


def matches_any(patterns: Sequence[str], path: Path) -> bool:
    """A pattern with a slash is held against the end of the path, and any other against its name."""
    return any(fnmatch.fnmatch(str(path), f"*/{each}") for each in patterns if "/" in each) or any(
        fnmatch.fnmatch(path.name, each) for each in patterns
    )


def _settings(name: str, data: bytes) -> Any:
    """None at all if the file is malformed, which pytest goes on to report."""
    import configparser

    with suppress(BaselineError, configparser.Error, KeyError, ValueError):
        if name == "pyproject.toml":
            table = parse_toml(data, name)["tool"]["pytest"]
            return table.get("ini_options", table)
        if name.endswith(".toml"):
            return parse_toml(data, name)["pytest"]
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(data.decode("utf-8-sig"))
        return parser["tool:pytest" if name == "setup.cfg" else "pytest"]
    return {}
