"""A pytest session in a job's process, from its start to its finish."""

import gc
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from baselinekit.errors import BaselineError
from baselinekit.model.accounts import Unrecorded
from baselinekit.pytest_settings import BadPytestArguments
from baselinekit.tracing import tracer
from baselinekit.tracing.patching import Patches
from baselinekit.worker import pytest_compat, torch_errors
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import Skipped
from baselinekit.worker.process import JobProcess
from baselinekit.worker.suites import named, naming
from baselinekit.worker.suites.deselecting import Deselection
from baselinekit.worker.suites.finding import WayToFile
from baselinekit.worker.suites.plugins import owners_of_hooks
from baselinekit.worker.suites.set_ups import SetUps

# Plain asserts leave the loading of test files to us, and capturing would hold files open, which rules forking out.
_ARGUMENTS = ("--assert=plain", "--capture=no", "-p", "no:faulthandler")
_OVERRIDDEN_OPTIONS = {
    # These change which tests run, how often, or in which process.
    "baselines": False,
    "no_cov": True,
    "cov_source": [],
    "dist": "no",
    "forked": False,
    "testmon": False,
    "maxfail": 0,
    "hypothesis_seed": "0",
    "reruns": 0,
    "randomly_seed": 0,
    "lf": False,
    "stepwise": False,
    "usepdb": False,
    "trace": False,
    "collectonly": False,
    "setuponly": False,
    "setupplan": False,
    # These would have each key write or post a report.
    "no_header": True,
    "no_summary": True,
    "log_file": os.devnull,
    "basetemp": None,
    "pastebin": None,
    "xmlpath": None,
    "htmlpath": None,
    "json_report": False,
    "report_log": None,
    "allure_report_dir": None,
    "store_durations": False,
    "benchmark_autosave": None,
    "benchmark_save": None,
}
"""What a project's pytest config may ask for, and a key's process must not do."""
_HOOKS_BEFORE_IMPORT = (
    "pytest_collection",
    "pytest_collectstart",
    "pytest_make_collect_report",
    "pytest_collectreport",
    "pytest_ignore_collect",
    "pytest_collect_directory",
    "pytest_collect_file",
    "pytest_pycollect_makemodule",
)
_CHANGE_NO_IMPORT = {"huggingface_hub", "_hypothesis_pytestplugin"}
"""Common plugins with such a hook. The first only edits reports, and the second only ignores its own folder."""


class Reports:
    """A pytest plugin that hears what went wrong."""

    def __init__(self) -> None:
        self._reports: list[Any] = []
        self._errors: list[BaseException] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._reports.append(report)

    def pytest_exception_interact(self, call: Any) -> None:
        if call.excinfo:
            self._errors.append(call.excinfo.value)

    def clear(self) -> None:
        self._reports.clear()
        self._errors.clear()

    @property
    def has_failure(self) -> bool:
        return bool(self._errors) or any(report.failed for report in self._reports)

    def raise_failure(self) -> None:
        for error in self._errors:
            raise (error.__cause__ or error) if isinstance(error, pytest.Collector.CollectError) else error
        for report in self._reports:
            if report.failed:
                raise BaselineError(f"it failed: {report.longreprtext.strip()[-300:]}")

    def raise_skip(self) -> None:
        for report in self._reports:
            if report.skipped and hasattr(report, "wasxfail"):
                raise Skipped("pytest expects it to fail")
            if report.skipped and not hasattr(report, "context"):  # A subtest's has one.
                raise Skipped(f"pytest skipped it: {report.longrepr[2].removeprefix('Skipped: ')}")


class _Overrides:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        _override(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """By now pytest has put the project's filters in front."""
        torch_errors.ignore_warning_of_determinism()


class _Loop:
    def __init__(self, run_tests: Callable[[], None]) -> None:
        self._run_tests = run_tests

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """The project's own hooks run first, and pytest's loop with no test."""
        items, session.items = session.items, []
        result = yield
        session.items = items
        self._run_tests()
        return result


def _override(options: object) -> None:
    vars(options).update(
        {name: value for name, value in _OVERRIDDEN_OPTIONS.items() if name in vars(options)}
    )


class PytestSession:
    """It calls pytest's hooks in pytest's order, and ends with the key's context."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._process = process
        self.reports = Reports()
        self._way = WayToFile(process)
        self._deselection = Deselection()
        self._own_arguments = process.assignment.config.pytest_args
        self._set_ups = SetUps(context, process)
        self.is_broken = False
        """Whether a test has left it halfway, as `pytest.exit` does."""
        self._has_started = self._skips_imports_of_one_file = False
        context.replace(process, "may_be_copied", lambda: self._set_ups.allow_a_copy(None))
        with self._explaining_refusals():
            self.config = self._prepare_config()
        context.replace(process, "may_be_copied", self._may_be_copied)
        self._session = pytest.Session.from_config(self.config)
        context.before_answer.callback(self._finish)
        with self._explaining_refusals():
            pytest_compat.configure(self.config)
        self.config.pluginmanager.set_blocked("nfplugin")  # It would write a cache for each process.
        self._set_ups.before_start(self.config)
        self.config.hook.pytest_sessionstart(session=self._session)
        self._has_started = True

    @contextmanager
    def _explaining_refusals(self) -> Iterator[None]:
        try:
            yield
        except pytest.UsageError as error:
            # Its parser puts a line of usage before the reason, and where it looked for settings after it.
            said = str(error).rpartition(": error: ")[2].partition("\n")[0].rstrip(".")
            if not self._own_arguments:
                raise BaselineError(f"pytest cannot start: {error}") from None
            raise BadPytestArguments(said) from None

    def _prepare_config(self) -> pytest.Config:
        cache = f"cache_dir={self._process.assignment.scratch}/cache"
        file, own = str(self._way.anchor), self._own_arguments
        try:
            config = pytest_compat.prepare_config(
                [file, *own, *_ARGUMENTS, "-o", cache],
                [_Overrides(), self.reports, self._way, self._deselection],
            )
        except pytest.UsageError:
            raise
        except Exception as error:
            if any(f'importing plugin "{word.removeprefix("-p").strip()}"' in str(error) for word in own):
                raise pytest.UsageError(str(error)) from None
            # That of a conftest.py, which pytest wraps.
            raise getattr(error, "cause", None) or error.__cause__ or error from None
        if "-h" in own or "--help" in own:
            raise pytest.UsageError("--help runs no test")
        paths = config.option.file_or_dir
        for word in paths[paths.index(file) + 1 :]:
            raise pytest.UsageError(
                f"{word!r} is no option and no option's value. Paths belong under `tests`"
            )
        _override(config.option)
        if not config.pluginmanager.is_registered(sys.modules.get(named.PLUGIN, named)):
            config.pluginmanager.import_plugin(named.PLUGIN)
        return config

    def _may_be_copied(self) -> bool:
        return not self._skips_imports_of_one_file and self._set_ups.allow_a_copy(self.config)

    def allows_leading_imports(self) -> bool:
        """Whether the file's first imports may be made now, since nothing else would run before them."""
        if owners_of_hooks(self.config, _HOOKS_BEFORE_IMPORT, self._process.places) - _CHANGE_NO_IMPORT:
            return False
        # Another file that went on from here would lack imports that its route has behind it.
        self._skips_imports_of_one_file = self._way.is_left_out(self.config)
        return not self._skips_imports_of_one_file

    def collect(self) -> list[pytest.Item]:
        """The tests of the job's file, if `pytest FOLDER` would run them."""
        self._use_own_scratch()
        self.config.args = [str(self._way.start(self.config))]
        with suppress(pytest.UsageError):  # Unless it is the refusal below, it says that nothing was found.
            self.config.hook.pytest_collection(session=self._session)
        if self._deselection.refusal:
            with self._explaining_refusals():
                raise self._deselection.refusal
        self.reports.raise_failure()
        found = getattr(self._session, "items", ())
        items = [item for item in found if naming.has_a_key(item) and item.path == self._way.file]
        if not items:
            self.reports.raise_skip()
        self.reports.clear()
        return items

    def as_its_loop(self, run_tests: Callable[[], None]) -> None:
        self._use_own_scratch()
        self._set_ups.before_test()
        self.config.pluginmanager.register(_Loop(run_tests))
        self.config.hook.pytest_runtestloop(session=self._session)

    def run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        self.reports.clear()
        self.is_broken = True
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        self.is_broken = False

    def _use_own_scratch(self) -> None:
        """That of the job which started the session may be gone."""
        scratch = self._process.assignment.scratch
        os.environ["PYTEST_DEBUG_TEMPROOT"] = scratch
        pytest_compat.move_cache(self.config, Path(scratch, "cache"))

    def tests_without_key(self) -> list[Unrecorded]:
        """Of the file that was collected."""
        return list(
            self._deselection.keyless_tests(getattr(self._session, "items", ()), self._process.assignment)
        )

    def _finish(self) -> None:
        """The outputs are in, so neither what this reads nor what it raises bears on them."""
        if not self._set_ups.need_the_session_to_finish(self.config):
            return
        session = self._session
        session.exitstatus = pytest.ExitCode.TESTS_FAILED if session.testsfailed else pytest.ExitCode.OK
        with tracer.paused(), Patches() as patches:
            patches.replace(
                os, "_exit", sys.exit
            )  # Some projects leave that way, and our answer is still due.
            self._use_own_scratch()
            self._set_ups.before_finish(self.config)
            gc.freeze()  # pytest ends with five collections, to find warnings that nobody will see.
            if self._has_started:
                with suppress(BaseException):
                    os.chdir(self.config.invocation_params.dir)
                    self.config.hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)
            with suppress(BaseException):
                pytest_compat.unconfigure(self.config)
