"""pytest's config files, read without importing pytest, for which a hook has no time."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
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


def _settings_that_mention(word: str, folder: Path) -> Iterator[Mapping[str, Any]]:
    """Those of each config file in that folder. The other files need no parsing."""
    for name in PYTEST_CONFIGS:
        data = read_if_present(folder / name) if (folder / name).is_file() else None
        if data and word.encode() in data:
            yield _settings(name, data)


def _words_of(stated: Any) -> list[str]:
    return stated.split() if isinstance(stated, str) else list(map(str, stated))


def python_files_in(folder: Path) -> list[str]:
    """The patterns of test files that any config file in that folder states."""
    return [
        pattern.strip("'\"")
        for settings in _settings_that_mention("python_files", folder)
        for pattern in _words_of(settings.get("python_files", ()))
    ]


def testpaths_in(folder: Path) -> tuple[str, ...]:
    """Where plain `pytest` looks, if a config file in that folder says."""
    for settings in _settings_that_mention("testpaths", folder):
        if stated := settings.get("testpaths"):
            return tuple(_words_of(stated))
    return ()


def runs_doctests_in(folder: Path) -> bool:
    """Whether `addopts` has `--doctest-modules` in any config file in that folder."""
    option = "--doctest-modules"
    return any(option in str(settings.get("addopts")) for settings in _settings_that_mention(option, folder))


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
