"""Doing one job, in the process that was started for it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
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
    from baselinekit.worker.explaining.marking import Marking
    from baselinekit.worker.lines import Lines
    from baselinekit.worker.shadow.tally import Tally

EXTRA_TIME = 10
"""How many times the key's timeout its shadow, or another pass, may take."""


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
        self._marking: Marking | None = None
        self._lines: Lines | None = None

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
        if pass_of(job) in (Pass.TRAIL, Pass.WIDENED_TRAIL, Pass.SHADOW_AGAIN):
            from baselinekit.worker.explaining.marking import Marking

            is_brief = pass_of(job) is Pass.SHADOW_AGAIN
            marking = Marking(self._task.places, is_widened=pass_of(job).is_widened, is_brief=is_brief)
            self._marking = self.enter_context(marking)
        if pass_of(job) is Pass.COVERAGE:
            from baselinekit.worker.lines import Lines

            self._lines = Lines(self._task.places)

    def answer(self) -> Answer:
        task = self._task
        fixtures = self._loader.load()
        if isinstance(task.request.job, ImportJob):
            for each in fixtures:
                tracer.note_path(Event.READ, each.case_file or None)
            return Imported(tuple(_declaration(each, task.request, task.places) for each in fixtures))

        fixture = self._loader.prepare_key()
        job = task.request.job
        assert task.position
        # A test has pytest's state around it, such as its temporary folders, which no later command could use.
        own_position = replace(task.position, keys=frozenset([job.key]), edition=job.edition)
        task.position = None if fixture.is_test else own_position
        run = KeyRun(job, fixture, self._platform, task)
        task.start_timeout(run.timeout * (1 if pass_of(job) is Pass.REAL else EXTRA_TIME))
        if isinstance(job, TimeJob):
            return run.time(job.seconds)
        if self._marking:
            return self._with_trail(run, job, self._marking)
        measured = self._measure(run)
        return replace(measured, lines=self._lines.stop()) if self._lines else measured

    def _measure(self, run: KeyRun) -> Measured:
        return run.measure_shadow(self._tally) if self._tally else run.measure(self._platform_facts)

    def _with_trail(self, run: KeyRun, job: MeasureJob, marking: "Marking") -> Measured:
        from baselinekit.worker.explaining import following

        run.on_result = partial(following.note_outputs, marking)
        if job.trail_file:
            with following.following(marking, job):
                return self._measure(run)
        measured = self._measure(run)
        assert measured.shadow
        following.keep_in_clone(marking, self._task.request.checkout.caches.trail_of(measured.shadow.sha256))
        return measured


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
        agree=fixture.groups_that_agree,
        xfail={key: why for key in fixture.keys if (why := fixture.known_failure(key))},
        depends=tuple(map(request.checkout.from_project, fixture.depends)),
    )
