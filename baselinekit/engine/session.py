"""What one command owns until it ends: its scratch folder, its runners and the objects that it measured."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from baselinekit.checkout import Checkout
from baselinekit.config import Config
from baselinekit.errors import BaselineError
from baselinekit.model.budget import Budget
from baselinekit.processes import Runner
from baselinekit.processes.local import LocalRunner, Parents
from baselinekit.project import Project
from baselinekit.scratch import scratch_folder

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(
        self, items: Iterable[Item], total: int, label: str, news: Callable[[Item], str] | None = None
    ) -> Iterable[Item]:
        """Passes items through while showing how many are done. `news` is told of each, and says what to add."""


def _silently(
    items: Iterable[Item], total: int, label: str, news: Callable[[Item], str] | None = None
) -> Iterable[Item]:
    return items


@dataclass(frozen=True, kw_only=True)
class RunnerOptions:
    """Those that are set override the config."""

    config: Config | None = None
    """In place of each side's own."""
    jobs: int | None = None
    runner: str | None = None
    threads: int | None = None
    isolate: bool = False
    most_seconds: float = math.inf
    """For each key that has no timeout of its own."""
    budget: Budget = field(default_factory=Budget)
    progress: Progress = _silently
    sees_calls_of_tests: bool = True
    """Only the memo and the reports on edited functions need them. Before Python 3.12 they cost a third of the time."""
    may_run_code: bool = True
    """False where the project is not trusted, so that no path of the code can start a runner there."""

    @property
    def uses_ray(self) -> bool:
        return self.runner == "ray"

    def applied_to(self, config: Config) -> Config:
        config = self.config or config
        local_runner = None if self.uses_ray else self.runner
        return config._replace(
            jobs=self.jobs or config.jobs,
            threads=self.threads or config.threads,
            runner=local_runner or config.runner,
            isolate=self.isolate or config.isolate,
            timeout=min(self.most_seconds, config.timeout),
        )


class Session(ExitStack):
    def __init__(self, project: Project, options: RunnerOptions = RunnerOptions()) -> None:
        super().__init__()
        self.project = project
        self.options = options

    @cached_property
    def scratch(self) -> Path:
        return self.enter_context(scratch_folder())

    @cached_property
    def objects_folder(self) -> Path:
        """Holds each measured object under its sha256."""
        folder = self.scratch / "objects"
        folder.mkdir()
        return folder

    def read_object(self, sha256: str) -> bytes:
        return (self.objects_folder / sha256).read_bytes()

    @cached_property
    def _parents(self) -> Parents:
        parents = Parents()
        self.callback(parents.close)
        return parents

    def start_runner(self, checkout: Checkout, options: RunnerOptions) -> Runner:
        if not self.options.may_run_code:
            raise BaselineError(
                "this would run the project's code, which is not allowed here. Record it in a checkout."
            )
        runner: Runner
        if options.uses_ray:
            from baselinekit.processes.cluster import RayRunner

            runner = RayRunner(
                self.project,
                checkout,
                scratch=self.scratch,
                objects_folder=self.objects_folder,
                budget=options.budget,
            )
        else:
            scratch, objects = self.scratch, self.objects_folder  # First, so that they outlast the parents.
            runner = LocalRunner(
                checkout,
                self._parents,
                scratch=scratch,
                objects_folder=objects,
                budget=options.budget,
                sees_calls_of_tests=options.sees_calls_of_tests,
            )
        self.callback(runner.close)
        return runner
