"""Keys as pytest items. Together they fail where `verify` does."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from baselinekit.commands.verify import outcome_of
from baselinekit.engine import problems
from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.plan import plan
from baselinekit.engine.problems import Purpose
from baselinekit.engine.run import Run, run, store_problems
from baselinekit.engine.session import Session
from baselinekit.errors import BaselineError
from baselinekit.git.trees import WORKTREE
from baselinekit.model.choice import Choice
from baselinekit.model.keys import Key
from baselinekit.model.results import Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.project import Project
from baselinekit.pytest_plugin.comparing import fail, report_of
from baselinekit.reports import terminal, text
from baselinekit.store.view import Store

_COLLECTOR = "baselines"
_SKIP_PREFIX = "unmeasured: "


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        try:
            session = Session(Project.find(config.invocation_params.dir))
            config.add_cleanup(session.close)
            self._measurer = ProcessMeasurer(session, memo=MemoUse.IGNORE)
        except BaselineError as error:
            raise pytest.UsageError(f"--baselines: {error}") from None
        self._store = Store(session.project, WORKTREE)
        self.path = session.project.folder / "baselines"
        self._is_xdist_worker = hasattr(config, "workerinput")
        self._batch_of: dict[Key, object] = {}
        self._selected: dict[object, set[Key]] = defaultdict(set)
        self._runs: dict[Key, Run] = {}
        """For the keys that were measured with another, and whose own turn is still to come."""
        self._skipped: list[Result] = []
        self._has_measured = False
        self._closing_lines: list[str] = []

    def collect(self) -> tuple[list[Key], Outcome]:
        """The keys, and the problems that belong to none of them."""
        planned = plan(self._measurer, Choice(), self._store)
        found = [*store_problems(self._store), *planned.problems]
        if not planned.selection.keys and not found:
            found += problems.nothing_measured(Choice(), [], self._measurer.why_absent)
        for key in planned.selection.keys:
            # Another worker may get the rest of a file, so there only tests, which are many and quick, go together.
            declaration = planned.discovery.declared.get(
                key.fixture, planned.known.footprint(key.fixture)
            ).declaration
            self._batch_of[key] = (
                key if self._is_xdist_worker and not declaration.is_test else declaration.files
            )
        return planned.selection.keys, problems.conclude(Purpose.VERIFY, (), found)

    def verify(self, key: Key) -> Outcome:
        if key not in self._runs:
            batch = frozenset({key, *self._selected.pop(self._batch_of[key], ())})
            self._runs |= _split(run(self._measurer, Choice(keys=batch), self._store), batch)
        return outcome_of(self._runs.pop(key))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if isinstance(item, BaselineItem) and item.name in self._batch_of:
                self._selected[self._batch_of[Key(item.name)]].add(Key(item.name))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(
                Baselines.from_parent(collector, name=_COLLECTOR, nodeid=_COLLECTOR, plugin=self)
            )
        return report

    # Whether nothing could be measured shows only at the end, and under xdist only in the items' reports.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        collector, _, name = report.nodeid.partition("::")
        if collector != _COLLECTOR or report.when != "call":
            return
        if report.skipped and isinstance(report.longrepr, tuple):
            why = report.longrepr[2].partition(_SKIP_PREFIX)[2]
            self._skipped.append(Result(Key(name), Verdict.UNMEASURED, detail=why))
        else:
            self._has_measured = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._skipped and not self._has_measured and not self._is_xdist_worker:
            found = problems.nothing_measured(Choice(), self._skipped, self._measurer.why_absent)
            self._closing_lines = terminal.problems_and_advice(problems.conclude(Purpose.VERIFY, (), found))
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._closing_lines:
            terminalreporter.write_line(text.printable(line), red=True)


def _split(done: Run, keys: frozenset[Key]) -> dict[Key, Run]:
    """For each key, the run less what the items of the other keys report."""
    names = {name for key in keys for name in (key, key.fixture)}
    results = {result.key: result for result in done.results}
    of_no_item = [result for result in done.results if result.key not in keys]
    owners = [(problem.subject or problem.fixture, problem) for problem in done.problems]
    runs = {}
    for key in keys:
        own_result, own_names = [results[key]] if key in results else [], (key, key.fixture)
        runs[key] = replace(
            done,
            results=(*own_result, *of_no_item),
            problems=tuple(problem for owner, problem in owners if owner in own_names or owner not in names),
        )
    return runs


class Baselines(pytest.Collector):
    def __init__(self, *, plugin: Plugin, **node: Any) -> None:
        super().__init__(**node)
        self.plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        try:
            keys, of_no_key = self.plugin.collect()
        except BaselineError as error:
            raise self.CollectError(str(error)) from None
        if of_no_key.failed:
            yield BaselineItem.from_parent(self, name="problems", plugin=self.plugin, known_outcome=of_no_key)
        for key in keys:
            yield BaselineItem.from_parent(self, name=str(key), plugin=self.plugin)


class BaselineItem(pytest.Item):
    """Verifies the key of its name, unless its outcome is known already."""

    def __init__(self, *, plugin: Plugin, known_outcome: Outcome | None = None, **node: Any) -> None:
        super().__init__(**node)
        self.plugin = plugin
        self.known_outcome = known_outcome
        self.add_marker("baseline")

    def runtest(self) -> None:
        try:
            outcome = self.known_outcome or self.plugin.verify(Key(self.name))
        except BaselineError as error:
            raise pytest.fail.Exception(text.printable(f"error: {error}"), pytrace=False) from None
        if outcome.failed:
            fail(report_of(outcome))
        for result in outcome.results:
            if result.held:
                pytest.xfail(text.printable(result.held))
        for result in outcome.having(Verdict.UNMEASURED):
            pytest.skip(_SKIP_PREFIX + result.detail)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.plugin.path, 0, f"baseline of {self.name}"
