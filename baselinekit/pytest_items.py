"""Keys as pytest items."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from baselinekit.errors import BaselineError
from baselinekit.git import WORKTREE
from baselinekit.keys import Verdict, fixture_of
from baselinekit.pipeline.session import Session
from baselinekit.pipeline.survey import Scope, measure, survey
from baselinekit.pipeline.verify import conclude
from baselinekit.project import Project
from baselinekit.reports import terminal, text
from baselinekit.results import Outcome
from baselinekit.store.view import Store


class Baselines:
    def __init__(self, config: pytest.Config) -> None:
        try:
            self._session = Session(Project.find(config.invocation_params.dir))
            config.add_cleanup(self._session.close)
            self._site = self._session.site()
        except BaselineError as error:
            raise pytest.UsageError(f"--baselines: {error}") from None
        self._store = Store(self._session.project, WORKTREE)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(
                Keys.from_parent(collector, name="baselines", nodeid="baselines", plugin=self)
            )
        return report

    def keys(self) -> list[str]:
        self._found = survey(self._site, [self._store], Scope(), "ignore")
        if self._found.problems:
            raise BaselineError("\n".join(self._found.problems))
        return sorted({*self._found.jobs, *self._found.measurements, *self._found.removed})

    def verify(self, key: str) -> Outcome:
        found, name = self._found, fixture_of(key)
        one = replace(
            found,
            declared={name: found.declared[name]} if name in found.declared else {},
            jobs={key: found.jobs[key]} if key in found.jobs else {},
            measurements={key: found.measurements[key]} if key in found.measurements else {},
            removed=[key] if key in found.removed else [],
            problems=[],
        )
        measure(self._site, one, "ignore")
        return conclude(self._site, self._store, one)

    @property
    def path(self) -> Path:
        return self._session.project.folder / "baselines"


class Keys(pytest.Collector):
    def __init__(self, *, plugin: Baselines, **node: Any) -> None:
        super().__init__(**node)
        self.plugin = plugin

    def collect(self) -> Iterator["Key"]:
        try:
            keys = self.plugin.keys()
        except BaselineError as error:
            raise self.CollectError(str(error)) from None
        return (Key.from_parent(self, name=key, plugin=self.plugin) for key in keys)


class Key(pytest.Item):
    def __init__(self, *, plugin: Baselines, **node: Any) -> None:
        super().__init__(**node)
        self.plugin = plugin
        self.add_marker("baseline")

    def runtest(self) -> None:
        try:
            outcome = self.plugin.verify(self.name)
            lines = [*terminal.report(outcome), *terminal.complaints(outcome)] if outcome.failed else []
        except BaselineError as error:
            lines = [f"error: {error}"]
        if lines:
            pytest.fail(text.plain("\n".join(lines)), pytrace=False)
        for result in outcome.having(Verdict.UNMEASURED):
            pytest.skip(f"unmeasured: {result.detail}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.plugin.path, 0, f"baseline of {self.name}"
