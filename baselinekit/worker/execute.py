"""Doing one job, in the process that was started for it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from baselinekit import globs
from baselinekit.config import Platform
from baselinekit.model.footprints import Declaration
from baselinekit.model.measurements import (
    Answer,
    Failed,
    Imported,
    ImportJob,
    Measured,
    MeasureJob,
    Pass,
    TimeJob,
    Unmeasured,
    pass_of,
)
from baselinekit.tracing import tracer
from baselinekit.tracing.journal import Event
from baselinekit.tracing.places import Places
from baselinekit.tracing.tracer import Tracer
from baselinekit.worker import devices, failures, importing, timing
from baselinekit.worker.declare import Fixture
from baselinekit.worker.failures import CannotVouch, NothingToKeep, Skipped, Unavailable
from baselinekit.worker.late_imports import LateImports
from baselinekit.worker.loading import Loader
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.request import Request, platform_for
from baselinekit.worker.task import Task

if TYPE_CHECKING:
    from baselinekit.worker.shadow.tally import Tally

SHADOWS_EXTRA_TIME = 10
"""How many times the key's timeout its shadow may take."""


def execute(task: Task) -> None:
    """Leave the answer, the journal and any objects in the scratch folder."""
    request = task.request
    late_imports = LateImports(task)
    watcher = Tracer(task.places, request.scratch)
    os.chdir(request.checkout.root / request.checkout.prefix)
    importing.import_from_checkout(task)
    devices.apply_torch_settings(request.config.threads)
    devices.seed()
    is_timing = isinstance(request.job, TimeJob)
    if is_timing:
        timing.scatter_heap()
    else:
        watcher.start()
    answer: Answer
    try:
        with _Job(task, watcher, late_imports) as job:
            answer = job.answer()
    except Unavailable as reason:
        answer = Unmeasured(str(reason))
    except CannotVouch as reason:
        answer = Measured("", no_shadow=str(reason))
    except Skipped as reason:
        is_import = isinstance(task.request.job, ImportJob)
        answer = Imported((), is_skipped=True) if is_import else Unmeasured(str(reason), is_skipped=True)
    except NothingToKeep:
        answer = Unmeasured("it has nothing to keep", has_nothing_to_keep=True)
    except BaseException as error:
        with tracer.paused():
            answer = Failed(failures.describe(error, task.places))
    if os.getpid() != task.pid:
        return  # The fixture forked, and its child came back here.
    if not is_timing:
        watcher.stop()
    task.request.write_answer(answer, late_imports.learnt())


class _Job(ExitStack):
    def __init__(self, task: Task, watcher: Tracer, late_imports: LateImports) -> None:
        super().__init__()
        self._task = task
        self._watcher = watcher
        self._loader = Loader(task, late_imports, begin=self._begin)
        self._platform_facts: Mapping[str, str] = {}
        self._tally: Tally | None = None

    @property
    def _platform(self) -> Platform:
        return platform_for(self._task.request.config, self._task.request.job)

    def _begin(self) -> None:
        job, platform = self._task.request.job, self._platform
        # Seeing calls would double a shadow's time, which goes into many small ones of ours.
        if pass_of(job) is Pass.REAL and not isinstance(job, TimeJob):
            self._watcher.watch_calls()
        if why := devices.why_unavailable(platform):
            raise Unavailable(why)
        self._platform_facts = devices.prepare(platform)
        if pass_of(job).is_widened:
            from baselinekit.worker.shadow import running

            jitter = pass_of(job) is Pass.SHADOW_AGAIN
            self._tally = self.enter_context(running.widened(platform.device, jitter=jitter))

    def answer(self) -> Answer:
        task = self._task
        fixtures = self._loader.load()
        if isinstance(task.request.job, ImportJob):
            for each in fixtures:
                tracer.note_path(Event.READ, each.case_file or None)
            return Imported(tuple(_declaration(each, task.request, task.places) for each in fixtures))

        fixture = self._loader.prepare_key(task.request.key)
        job = task.request.job
        assert task.position
        # A test has pytest's state around it, such as its temporary folders, which no later command could use.
        own_position = replace(task.position, keys=frozenset([job.key]), edition=job.edition)
        task.position = None if fixture.is_test else own_position
        run = KeyRun(job, fixture, self._platform, task)
        task.start_timeout(run.timeout * (SHADOWS_EXTRA_TIME if self._tally else 1))
        if self._tally:
            return run.measure_shadow(self._tally)
        return run.measure(self._platform_facts) if isinstance(job, MeasureJob) else run.time(job.seconds)


def _declaration(fixture: Fixture, request: Request, places: Places) -> Declaration:
    for platform in fixture.platforms:
        request.config.platform(platform)  # Refuses one that the config lacks.
    for pattern in fixture.depends:
        globs.check(pattern, request.checkout.prefix, f"fixture {fixture.name}, depends")
    images = fixture.image
    if isinstance(images, str):
        images = dict.fromkeys(fixture.platforms, images)
    case_file = places.in_repository(fixture.case_file) if fixture.case_file else None
    return Declaration(
        fixture.name,
        files=(request.job.file,),
        keys=tuple(fixture.keys),
        tags=tuple(sorted(fixture.tags)),
        runs_in_hook=fixture.hook,
        images={platform: str(image).strip() for platform, image in images.items()},
        case_files=(case_file,) if case_file else (),
        is_test=fixture.is_test,
        depends=tuple(map(request.checkout.from_project, fixture.depends)),
    )
