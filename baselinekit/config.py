"""`[tool.baselinekit]` in pyproject.toml, or else baselinekit.toml."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from baselinekit.errors import BaselineError
from baselinekit.files import decode, read_if_present
from baselinekit.model.keys import check_name
from baselinekit.wording import suggestion

FILES = ("pyproject.toml", "baselinekit.toml")
MAX_BYTES = 1 << 20
DEVICES = ("cpu", "cuda", "mps", "xpu")


# Named tuples, because every hook loads this module and dataclasses would double its start-up.
class Platform(NamedTuple):
    device: str
    env: Mapping[str, str] = {}
    image: str = ""
    available: str = ""
    prepare: str = ""


class Config(NamedTuple):
    fixtures: tuple[str, ...] = ("baselines/fixtures/**/*.py",)
    tests: tuple[str, ...] = ()
    test_platforms: tuple[str, ...] = ("cpu",)
    pytest_args: tuple[str, ...] = ()
    pythonpath: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    hook_tags: tuple[str, ...] = ()
    threads: int = 1
    jobs: int = 0
    timeout: float = 300.0
    hook_seconds: float = 5.0
    hook_budget: float = 60.0
    runner: str = "fork"
    isolate: bool = False
    daemon: bool = True
    trace_native: bool = True
    shadow: bool = True
    list_unchanged: int = 5
    require_block: bool = True
    probe_gradients: bool = True
    lfs: bool = False
    max_object_mb: float = 50.0
    memo_mb: float = 512.0
    platforms: Mapping[str, Platform] = {}

    def has_platform(self, name: str) -> bool:
        return name in self.platforms or name in DEVICES

    def platform(self, name: str) -> Platform:
        if name in self.platforms:
            return self.platforms[name]
        if name in DEVICES:
            return Platform(name)
        raise BaselineError(
            f"there is no platform {name!r}. {suggestion(name, {*DEVICES, *self.platforms})} "
            f"A new one goes under [tool.baselinekit.platforms.{name}]."
        )


def parse_toml(data: bytes, name: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if len(data) > MAX_BYTES:
        raise BaselineError(f"{name} is larger than 1 MiB, the limit for config. Make it smaller.")
    try:
        return dict(tomllib.loads(decode(data, name)))
    except tomllib.TOMLDecodeError as error:
        raise BaselineError(f"{name} is not valid TOML: {error}. Mend that line.") from error
    except RecursionError as error:
        raise BaselineError(f"{name} is nested too deeply to read. Flatten it.") from error


def find_table(folder: Path) -> tuple[str, Any] | None:
    """The file in `folder` that holds our settings, and the settings."""
    for name in FILES:
        data = read_if_present(folder / name, MAX_BYTES + 1)
        # Dropping NULs finds our name in UTF-16 too, so that such a file is refused rather than ignored.
        if data is None:
            continue
        if (
            name == "pyproject.toml"
            and len(data) <= MAX_BYTES
            and b"baselinekit" not in data.replace(b"\0", b"")
        ):
            continue
        document = parse_toml(data, name)
        tools = document.get("tool")
        if isinstance(tools, dict) and "baselinekit" in tools:
            return name, tools["baselinekit"]
        if name == "baselinekit.toml":
            return name, document
    return None


def load(folder: Path) -> Config:
    file, table = find_table(folder) or ("", {})
    values = _checked(table, Config(), file)
    if values.get("runner", "fork") not in ("fork", "spawn"):
        raise BaselineError(f"{file}: runner must be 'fork' or 'spawn', not {values['runner']!r}.")
    values["platforms"] = {
        name: _platform(name, given, file) for name, given in values.get("platforms", {}).items()
    }
    config = Config(**values)
    if not config.test_platforms or len(set(config.test_platforms)) < len(config.test_platforms):
        raise BaselineError(f'{file}: test_platforms must name each platform once, as ["cpu", "cuda"] does.')
    for name in config.test_platforms:
        try:
            config.platform(name)
        except BaselineError as error:
            raise BaselineError(f"{file}, test_platforms: {error}") from None
    return config


def _platform(name: str, table: object, file: str) -> Platform:
    check_name("platform", name)
    where = f"{file}, platform {name}"
    values = _checked(table, Platform(""), where)
    device = values.setdefault("device", name.partition("-")[0])
    # Any other string is a device of the user's own, which is taken to be available.
    meant = device.lower().strip(" .") or "cpu"
    if meant in DEVICES and meant != device:
        raise BaselineError(f"{where}: {device!r} is no device. Did you mean {meant!r}?")
    values["env"] = {variable: str(value) for variable, value in values.get("env", {}).items()}
    for variable, value in values["env"].items():
        if not variable or "=" in variable or "\0" in variable + value:
            raise BaselineError(f'{where}: env cannot set {variable!r}. Write NAME = "value".')
    for setting in ("available", "prepare"):
        if setting in values and values[setting].count(":") != 1:
            raise BaselineError(f"{where}: {setting} must be 'module:function', not {values[setting]!r}.")
    return Platform(**values)


def _checked(table: object, defaults: Config | Platform, where: str) -> dict[str, Any]:
    """By hand, since every hook reads the config and a library would take longer to import than the hook runs."""
    if not isinstance(table, dict):
        raise BaselineError(f"{where}: expected a table of settings, found {table!r}.")
    values = {}
    for spelling, value in table.items():
        name = spelling.replace("-", "_")
        if name not in defaults._fields:
            raise BaselineError(
                f"{where}: unknown setting {spelling!r}. {suggestion(name, defaults._fields)}"
            )
        default = getattr(defaults, name)
        if (
            name == "pytest_args"
        ):  # Elsewhere a string stands for a list of one, which here would be one word.
            is_valid = isinstance(value, list) and all(isinstance(item, str) for item in value)
            value, expected = tuple(value) if is_valid else (), 'a list of words, such as ["-m", "not slow"]'
        elif isinstance(default, tuple):
            value = tuple(value) if isinstance(value, list) else (value,)
            is_valid, expected = all(isinstance(item, str) for item in value), "a list of strings"
        elif name == "hook_budget":
            is_valid, expected = type(value) in (int, float) and value >= 0, "seconds, or 0 for no limit"
        elif type(default) is float:
            is_valid, expected = type(value) in (int, float) and 0 < value < 1e9, "a number above 0"
        elif type(default) is int:
            least = 1 if name == "threads" else 0
            is_valid, expected = type(value) is int and value >= least, f"a whole number from {least}"
        else:
            is_valid = type(value) is type(default)
            expected = {str: "a string", bool: "true or false", dict: "a table"}[type(default)]
        if not is_valid:
            raise BaselineError(f"{where}: {spelling} must be {expected}, not {table[spelling]!r}.")
        values[name] = value
    return values
