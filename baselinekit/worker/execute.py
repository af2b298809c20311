"""Doing one job, in the process that was started for it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from baselinekit import globs
from baselinekit.authoring.declare import Fixture
from baselinekit.config import Platform
from baselinekit.model.failures import Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.measurements import (
    Answer,
    Imported,
    ImportJob,
    Measured,
    MeasureJob,
    Pass,
    TimeJob,
    pass_of,
)
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.tracing.places import Places
from baselinekit.tracing.tracer import Tracer
from baselinekit.worker import devices, failures, timing
from baselinekit.worker.assignment import Assignment, platform_for
from baselinekit.worker.failures import CannotVouch, NothingToKeep, Skipped, Unavailable
from baselinekit.worker.loading import importing
from baselinekit.worker.loading.late_imports import LateImports
from baselinekit.worker.loading.loader import Loader
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.process import JobProcess

if TYPE_CHECKING:
    from baselinekit.worker.instruments.lines import Lines
    from baselinekit.worker.instruments.operations.logger import OperationLogger
    from baselinekit.worker.instruments.shadow.evidence import Evidence

EXTRA_TIME = 10
"""How many times the key's timeout its shadow, or another pass, may take."""


def execute(process: JobProcess) -> None:
    """Leave the answer, the event file and any objects in the scratch folder."""
    assignment = process.assignment
    late_imports = LateImports(process)
    watcher = Tracer(process.places, assignment.scratch)
    os.chdir(assignment.checkout.root / assignment.checkout.prefix)
    importing.import_from_checkout(process)
    devices.apply_torch_settings(assignment.config.threads)
    devices.seed()
    is_timing = isinstance(assignment.job, TimeJob)
    if is_timing:
        timing.scatter_heap()
    else:
        watcher.start()
    answer: Answer
    try:
        with _Job(process, watcher, late_imports) as job:
            answer = job.answer()
    except Unavailable as reason:
        answer = Unmeasured(str(reason))
    except CannotVouch as reason:
        answer = Measured("", no_shadow=reason.why)
    except Skipped as reason:
        is_import = isinstance(process.assignment.job, ImportJob)
        answer = Imported((), is_skipped=True) if is_import else Unmeasured(str(reason), is_skipped=True)
    except NothingToKeep:
        answer = Unmeasured("it has nothing to keep", has_nothing_to_keep=True)
    except BaseException as error:
        with tracer.paused():
            answer = failures.failure_of(error, process.places)
    if os.getpid() != process.pid:
        return  # The fixture forked, and its child came back here.
    if not is_timing:
        watcher.stop()
    process.assignment.write_answer(answer, late_imports.learnt())


class _Job(ExitStack):
    def __init__(self, process: JobProcess, watcher: Tracer, late_imports: LateImports) -> None:
        super().__init__()
        self._process = process
        self._watcher = watcher
        self._loader = Loader(process, late_imports, begin=self._begin)
        self._platform_facts: Mapping[str, str] = {}
        self._evidence: Evidence | None = None
        self._logger: OperationLogger | None = None
        self._lines: Lines | None = None

    @property
    def _platform(self) -> Platform:
        return platform_for(self._process.assignment.config, self._process.assignment.job)

    def _begin(self) -> None:
        job, platform = self._process.assignment.job, self._platform
        # Seeing calls would double a shadow's time, which goes into many small ones of ours.
        if pass_of(job) is Pass.REAL and not isinstance(job, TimeJob):
            self._watcher.watch_calls()
        if why := devices.why_unavailable(platform):
            raise Unavailable(why)
        self._platform_facts = devices.prepare(platform)
        if pass_of(job).is_widened:
            from baselinekit.worker.instruments.shadow import running

            jitter = pass_of(job) is Pass.SHADOW_AGAIN
            self._evidence = self.enter_context(running.widened(platform.device, jitter=jitter))
        if pass_of(job) in (Pass.TRAIL, Pass.WIDENED_TRAIL, Pass.SHADOW_AGAIN):
            from baselinekit.worker.instruments.operations.logger import OperationLogger

            is_brief = pass_of(job) is Pass.SHADOW_AGAIN
            logger = OperationLogger(
                self._process.places, is_widened=pass_of(job).is_widened, is_brief=is_brief
            )
            self._logger = self.enter_context(logger)
        if pass_of(job) is Pass.COVERAGE:
            from baselinekit.worker.instruments.lines import Lines

            self._lines = Lines(self._process.places)

    def answer(self) -> Answer:
        process = self._process
        fixtures = self._loader.load()
        if isinstance(process.assignment.job, ImportJob):
            for each in fixtures:
                tracer.note_path(Event.READ, each.case_file or None)
            return Imported(
                tuple(_declaration(each, process.assignment, process.places) for each in fixtures)
            )

        fixture = self._loader.prepare_key()
        job = process.assignment.job
        assert process.position
        # A test has pytest's state around it, such as its temporary folders, which no later command could use.
        own_position = replace(process.position, keys=frozenset([job.key]), edition=job.edition)
        process.position = None if fixture.is_test else own_position
        run = KeyRun(job, fixture, self._platform, process)
        process.start_timeout(run.timeout * (1 if pass_of(job) is Pass.REAL else EXTRA_TIME))
        if isinstance(job, TimeJob):
            return run.time(job.seconds)
        if self._logger:
            return self._with_trail(run, job, self._logger)
        measured = self._measure(run)
        return replace(measured, lines=self._lines.stop()) if self._lines else measured

    def _measure(self, run: KeyRun) -> Measured:
        return run.measure_shadow(self._evidence) if self._evidence else run.measure(self._platform_facts)

    def _with_trail(self, run: KeyRun, job: MeasureJob, logger: "OperationLogger") -> Measured:
        from baselinekit.worker.instruments.operations import following

        run.on_result = partial(following.note_outputs, logger)
        if job.log_file:
            with following.following(logger, job):
                return self._measure(run)
        measured = self._measure(run)
        assert measured.shadow
        following.keep_in_clone(
            logger, self._process.assignment.checkout.caches.operation_log_of(measured.shadow.sha256)
        )
        return measured


def _declaration(fixture: Fixture, assignment: Assignment, places: Places) -> Declaration:
    for platform in fixture.platforms:
        assignment.config.platform(platform)  # Refuses one that the config lacks.
    for pattern in fixture.depends:
        globs.check(pattern, assignment.checkout.prefix, f"fixture {fixture.name}, depends")
    images = fixture.image
    if isinstance(images, str):
        images = dict.fromkeys(fixture.platforms, images)
    case_file = places.in_repository(fixture.case_file) if fixture.case_file else None
    return Declaration(
        fixture.name,
        files=(assignment.job.file,),
        keys=tuple(fixture.keys),
        tags=tuple(sorted(fixture.tags)),
        runs_in_hook=fixture.hook,
        images={platform: str(image).strip() for platform, image in images.items()},
        case_files=(case_file,) if case_file else (),
        is_test=fixture.is_test,
        agree=fixture.groups_that_agree,
        xfail={key: why for key in fixture.keys if (why := fixture.known_failure(key))},
        depends=tuple(map(assignment.checkout.from_project, fixture.depends)),
    )
