"""Reaching one test file as `pytest FOLDER` would, so that pytest decides whether it holds tests."""

from collections.abc import Generator
from pathlib import Path

import pytest

from baselinekit import pytest_settings
from baselinekit.tracing import tracer
from baselinekit.worker import pytest_compat
from baselinekit.worker.process import JobProcess


class WayToFile:
    """A pytest plugin. The file is that of the job, which changes when another job takes the process over."""

    def __init__(self, process: JobProcess) -> None:
        self._process = process

    @property
    def file(self) -> Path:
        assignment = self._process.assignment
        return assignment.checkout.root / assignment.job.file

    @property
    def anchor(self) -> Path:
        """It stands for the file as pytest starts, so that files in other folders can go on from there."""
        checkout = self._process.assignment.checkout
        with tracer.paused():
            return checkout.root / checkout.anchor_for_pytest(self._process.assignment.job.file)

    def start(self, config: pytest.Config) -> Path:
        """What pytest is given to collect: the file or folder that our config names."""
        assignment = self._process.assignment
        start = assignment.checkout.root / assignment.checkout.named_for_pytest(assignment.job.file)
        has_own_config = config.rootpath.is_relative_to(start) and self.file.is_relative_to(config.rootpath)
        return config.rootpath if has_own_config else start

    def is_left_out(self, config: pytest.Config) -> bool:
        """Whether collecting will pass the file over, unless a plugin has a say."""
        if self.start(config) == self.file:
            return False
        if not pytest_settings.matches_any(config.getini("python_files"), self.file):
            return True
        return any(_is_ignored(path, config) for path in [*self._folders_below_start(config), self.file])

    def _folders_below_start(self, config: pytest.Config) -> list[Path]:
        start = self.start(config)
        return [folder for folder in reversed(self.file.parents) if start in folder.parents]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, bool | None]:
        """Also ignore all that is not on the way."""
        is_ignored = yield
        # Before version 8, pytest finds a package by its __init__.py.
        needed = collection_path.parent if collection_path.name == "__init__.py" else collection_path
        return is_ignored if self.file.is_relative_to(needed) else True

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        """pytest would import every conftest.py above the file, even in a folder that it ignores."""
        options, anchor = early_config.known_args_namespace, self.anchor
        folders = [each for each in self._folders_below_start(early_config) if anchor.is_relative_to(each)]
        if options.noconftest or not any((folder / "conftest.py").is_file() for folder in folders):
            return (yield)
        options.noconftest = True
        result = yield
        options.noconftest = False
        pytest_compat.allow_conftests(early_config)
        for name in ("ignore", "ignore_glob", "collect_in_virtualenv"):  # They are not parsed for good yet.
            setattr(early_config.option, name, getattr(options, name))
        if not any(_seems_ignored(folder, early_config) for folder in folders):
            pytest_compat.load_conftests(early_config, anchor.parent)
        return result


def _is_ignored(path: Path, config: pytest.Config) -> bool:
    pytest_compat.load_conftests(config, path.parent)
    answer = config.hook.pytest_ignore_collect(collection_path=path, config=config)
    if answer is None and path.is_dir():  # Early versions of pytest 7 apply this setting outside the hook.
        return pytest_settings.matches_any(config.getini("norecursedirs"), path)
    return bool(answer)


def _seems_ignored(folder: Path, early_config: pytest.Config) -> bool:
    """If this is wrong, pytest imports the folder's conftest.py as it collects."""
    pytest_compat.load_conftests(early_config, folder.parent)
    try:
        return _is_ignored(folder, early_config)
    except Exception:  # A hook of the project's counts on `pytest_configure`, which is still to come.
        return False
