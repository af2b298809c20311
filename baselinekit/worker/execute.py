"""Doing one job in the process that was started for it, and then any that may follow it there."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from baselinekit import globs
from baselinekit.authoring.declare import Fixture
from baselinekit.model.failures import Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.measurements import Answer, Imported, ImportJob, Measured, TimeJob
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.tracing.places import Places
from baselinekit.tracing.tracer import Tracer
from baselinekit.worker import devices, failures, instruments, timing
from baselinekit.worker.assignment import Assignment, Imports
from baselinekit.worker.company import Company
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import CannotVouch, NothingToKeep, Skipped, Unavailable
from baselinekit.worker.loading import importing
from baselinekit.worker.loading.early_imports import EarlyImports
from baselinekit.worker.loading.loader import Loader
from baselinekit.worker.loading.slow_imports import SlowImports
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.process import JobProcess
from baselinekit.worker.sources import first_modules_of
from baselinekit.worker.stopwatch import Stopwatch

if TYPE_CHECKING:
    from baselinekit.worker.ranks.rank import Rank

EXTRA_TIME = 10
"""How many times the key's timeout a run with instruments may take."""


def execute(process: JobProcess) -> None:
    """Leave the answer, the event file and any objects in the scratch folder, and the process as it was."""
    with KeyContext() as context:
        answer, imports = _Job(context, process).answer()
        if os.getpid() != process.pid:  # The project forked, and its child came back here.
            context.pop_all()
            return
    process.assignment.write_answer(answer, imports)


@tracer.paused()
def _answer_to(error: BaseException, context: KeyContext, process: JobProcess) -> Answer:
    if isinstance(error, Unavailable):
        return Unmeasured(str(error), lacks_platform=True)
    if isinstance(error, CannotVouch):
        return Measured("", no_shadow=error.why)
    if isinstance(error, Skipped) and isinstance(process.assignment.job, ImportJob):
        return Imported((), is_skipped=True)
    if isinstance(error, Skipped):
        return Unmeasured(str(error), is_skipped=True)
    if isinstance(error, NothingToKeep):
        return Unmeasured(
            "it has nothing to keep", has_nothing_to_keep=True, warnings=tuple(context.warnings)
        )
    return failures.failure_of(error, process.places)


class _Job:
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._process = context, process
        self._platform_facts: Mapping[str, str] = {}
        self._instruments: list[instruments.Attached] = []
        self._slow_imports = SlowImports(context, process.places)
        self._early_imports = EarlyImports(context, process)
        self._loader = Loader(context, process, self._early_imports, begin=self._begin)
        self._rank: Rank | None = None
        """Set only in the process of one."""
        self._imports_of_ranks: Imports | None = None
        _enter_project(context, process.assignment)
        importing.import_from_checkout(context, process, self._slow_imports)
        devices.set_torch_up(context, process)
        devices.seed()
        self._tracer: Tracer | None = None
        if isinstance(process.assignment.job, TimeJob):
            self._padding = timing.scatter_heap()
        else:
            self._tracer = Tracer(process.places, process.assignment.scratch)
            self._tracer.start()
            context.callback(self._tracer.stop)

    def _begin(self) -> None:
        assignment = self._process.assignment
        # Seeing calls would double a shadow's time, which goes into many small ones of ours.
        if self._tracer and not assignment.job.instruments:
            self._tracer.watch_calls()
        if why := devices.why_unavailable(assignment.platform):
            raise Unavailable(why)
        self._platform_facts = devices.prepare(assignment.platform)
        for instrument in assignment.job.instruments:
            self._instruments.append(instruments.attach(instrument, self._context, self._process))

    def answer(self) -> tuple[Answer, Imports]:
        """That of the last job which the process does."""
        process = self._process
        try:
            fixtures = self._loader.load()
            # Only now is the job known, since loading may go on in another process.
            if isinstance(process.assignment.job, ImportJob):
                return _imported(fixtures, process), self._imports()
        except BaseException as error:
            return _answer_to(error, self._context, process), self._imports()
        self._context.roots_of_state += [(each.function, each.variants) for each in fixtures]
        company = None
        if self._tracer and process.assignment.sharing.followers:
            company = Company(self._context, process, self._tracer)
        while True:
            with self._context.one_key():
                answer, imports = self._answer_of_key()
                had_ranks = self._context.folder_of_ranks is not None
            if had_ranks or imports.unshareable or os.getpid() != process.pid:
                return answer, imports
            if not (company and company.may_go_on(answer)):
                return answer, imports
            with tracer.paused():
                process.assignment.write_answer(answer, imports)
            process.position = None
            company.wait_for_next_key()

    def _imports(self) -> Imports:
        return Imports(
            of_torch=self._slow_imports.of_torch(),
            slow=self._slow_imports.take(),
            unshareable=sorted(self._early_imports.given_up),
        )

    def _answer_of_key(self) -> tuple[Answer, Imports]:
        try:
            answer = self._run_key()
        except BaseException as error:
            answer = _answer_to(error, self._context, self._process)
        if self._rank and os.getpid() == self._rank.pid:
            self._rank.end(answer, self._imports())
        return answer, self._imports_of_ranks or self._imports()

    def _run_key(self) -> Answer:
        process, job = self._process, self._process.assignment.job
        assert not isinstance(job, ImportJob)
        fixture = self._loader.fixture_of(job.key)
        process.stopwatch = Stopwatch()
        # A test has pytest's state around it, such as its temporary folders, which no later command could use.
        if process.position and not fixture.is_test:
            process.position = replace(process.position, key=job.key, edition=job.edition)
        else:
            process.position = None
        run = KeyRun(self._context, process, job, fixture)
        seconds, ranks = run.timeout * (EXTRA_TIME if job.instruments else 1), fixture.ranks_of(job.key)
        process.start_timeout(seconds)
        if isinstance(job, TimeJob):
            if ranks:
                raise Unavailable("keys with ranks are not timed")
            return run.time(job.seconds)
        if ranks:
            from baselinekit.worker.ranks import rank, supervising

            started = supervising.start(self._context, process, ranks, seconds)
            if isinstance(started, rank.LastWord):
                self._imports_of_ranks = started.imports
                return started.answer
            self._rank = run.rank = started
            started.join_group(process.assignment.platform.device)
        measure: Callable[[], Measured] = partial(run.measure, self._platform_facts)
        for instrument in self._instruments:
            measure = partial(instrument.measure, run, measure)
        return measure()


def _enter_project(context: KeyContext, assignment: Assignment) -> None:
    context.callback(os.chdir, os.getcwd())
    os.chdir(assignment.checkout.root / assignment.checkout.prefix)
    context.callback(_restore_variables, dict(os.environ))


def _restore_variables(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


def _imported(fixtures: Sequence[Fixture], process: JobProcess) -> Imported:
    for each in fixtures:
        tracer.note_path(Event.READ, each.case_file or None)
    return Imported(tuple(_declaration(each, process.assignment, process.places) for each in fixtures))


def _declaration(fixture: Fixture, assignment: Assignment, places: Places) -> Declaration:
    for platform in fixture.platforms:
        assignment.config.platform(platform)  # Refuses one that the config lacks.
    for pattern in fixture.depends:
        globs.check(pattern, assignment.checkout.prefix, f"fixture {fixture.name}, depends")
    images = fixture.image
    if isinstance(images, str):
        images = dict.fromkeys(fixture.platforms, images)
    case_file = places.in_repository(fixture.case_file) if fixture.case_file else None
    # Ranks import once their process group is there.
    first_modules = () if fixture.ranks else fixture.first_modules or first_modules_of(fixture.function)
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
        ranks={key: count for key in fixture.keys if (count := fixture.ranks_of(key))},
        first_modules=first_modules,
        depends=tuple(map(assignment.checkout.from_project, fixture.depends)),
    )
