"""Doing the job that a process was started for: a batch of tests, or a key and any that may follow it there."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from baselinekit import globs
from baselinekit.authoring.fixtures import Fixture
from baselinekit.model.accounts import Unrecorded
from baselinekit.model.failures import Failed, Unmeasured
from baselinekit.model.footprints import Declaration
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Answer, Imported, ImportJob, Measured, TimeJob, may_share_a_session
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.tracing.places import Places
from baselinekit.tracing.tracer import Tracer
from baselinekit.worker import attaching, devices, failures
from baselinekit.worker.assignment import Assignment, Batch, TestAnswer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import CannotVouch, NothingToKeep, Skipped, Unavailable
from baselinekit.worker.fixtures import timing
from baselinekit.worker.fixtures.company import Company
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.loading import importing
from baselinekit.worker.loading.loader import Loader, undeclared
from baselinekit.worker.process import JobProcess
from baselinekit.worker.stopwatch import Stopwatch

if TYPE_CHECKING:
    from baselinekit.worker.ranks.rank import Rank
    from baselinekit.worker.suites.turns import Turn

EXTRA_TIME = 10
"""How many times the key's timeout a run with instruments may take."""


def execute(process: JobProcess) -> None:
    """Leave the answer, the event file and any objects in the scratch folder."""
    with KeyContext() as context:
        job = _Job(context, process)
        answer = job.answer()
        modules_of_torch = job.modules_of_torch()
        if os.getpid() != process.pid:  # The project forked, and its child came back here.
            context.pop_all()
            return
        context.before_answer.close()
        process.assignment.write_answer(answer, modules_of_torch)
        process.end()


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
        self._instruments: list[attaching.Attached] = []
        self._loader = Loader(context, process, begin=self._begin)
        self._rank: Rank | None = None
        """Set only in the process of one."""
        self._imported_by_ranks: list[str] = []
        _enter_project(context, process.assignment)
        importing.import_from_checkout(context, process)
        devices.set_torch_up(context, process)
        devices.seed()
        self._tracer: Tracer | None = None
        if isinstance(process.assignment.job, TimeJob):
            self._padding = timing.scatter_heap()
        else:
            self._tracer = Tracer(process.places, process.assignment.scratch)
            self._tracer.start()
            context.callback(self._tracer.stop)
            context.before_answer.callback(self._tracer.note_its_end)

    def _begin(self) -> None:
        assignment = self._process.assignment
        if self._tracer and assignment.sees_calls:
            self._tracer.watch_calls()
        if why := devices.why_unavailable(assignment.platform):
            raise Unavailable(why)
        self._platform_facts = devices.prepare(assignment.platform)
        for instrument in assignment.job.instruments:
            self._instruments.append(attaching.attach(instrument, self._context, self._process))

    def answer(self) -> Answer:
        """That of the last job which the process does."""
        process = self._process
        try:
            fixtures = self._loader.load()
            # Only now is the job known, since loading may go on in another process.
            if isinstance(process.assignment.job, ImportJob):
                return _imported(fixtures, self._loader.tests_without_key(), process)
        except BaseException as error:
            return _answer_to(error, self._context, process)
        if process.assignment.batch:
            return self._run_tests(process.assignment.batch)
        self._context.roots_of_state += [(each.function, each.variants) for each in fixtures]
        company = None
        if self._tracer and process.assignment.sharing.followers:
            company = Company(self._context, process, self._tracer)
        while True:
            with self._context.one_key():
                answer = self._answer_of_key(process.assignment.key, self._instruments)
                had_ranks = self._context.folder_of_ranks is not None
                self._imported_by_ranks = self._context.imported_by_ranks
            if had_ranks or os.getpid() != process.pid or not (company and company.may_go_on(answer)):
                return answer
            with tracer.paused():
                process.assignment.write_answer(answer, self.modules_of_torch())
            process.position = None
            company.wait_for_next_key()

    def _run_tests(self, batch: Batch) -> Answer:
        """Each test's answer goes into the event file. The one that this returns is for those that have none."""
        from baselinekit.worker.suites.turns import turns

        process, suite = self._process, self._loader.suite
        process.position = None

        def run_in_turn() -> None:
            for turn in turns(batch, suite.keys_on(process.assignment.key.platform) if suite else batch.keys):
                if suite:
                    suite.following = turn.following
                # A variation depends on none before it.
                turn = turn._replace(is_out_of_order=turn.is_out_of_order and bool(suite))
                self._run_test(turn, is_asked_for=turn.key in batch.keys)
                if os.getpid() != process.pid or (suite and suite.session.is_broken):
                    return

        try:
            if suite:
                suite.session.as_its_loop(run_in_turn)
            else:
                run_in_turn()
        except BaseException as error:
            return _answer_to(error, self._context, process)
        return Failed(undeclared(process.assignment.job.file))

    def _run_test(self, turn: "Turn", *, is_asked_for: bool) -> None:
        process, watching = self._process, self._tracer
        assert watching
        with suppress(OSError):
            os.ftruncate(1, 0)  # A crash is told with the last output, which must be this test's.
        watching.begin_test(turn.key)
        is_instrumented = is_asked_for or may_share_a_session(process.assignment.job)
        with self._context.one_key():
            answer = self._answer_of_key(turn.key, self._instruments if is_instrumented else [])
            self._imported_by_ranks = [*self._imported_by_ranks, *self._context.imported_by_ranks]
        if os.getpid() != process.pid:
            return
        own_functions = watching.end_test()
        if isinstance(answer, Measured):
            answer = replace(answer, own_functions=own_functions, is_out_of_order=turn.is_out_of_order)
        told = TestAnswer(key=turn.key, answer=answer, is_out_of_order=turn.is_out_of_order)
        watching.note(Event.TEST_ENDED, told.to_text())

    def modules_of_torch(self) -> list[str]:
        """Those that the parent had not imported, and could for later jobs."""
        return self._process.modules_of_torch() + self._imported_by_ranks

    def _answer_of_key(self, key: Key, instruments: Sequence[attaching.Attached]) -> Answer:
        try:
            answer = self._run_key(key, instruments)
        except BaseException as error:
            answer = _answer_to(error, self._context, self._process)
        if self._rank and os.getpid() == self._rank.pid:
            self._rank.end(answer, self.modules_of_torch() + self._context.imported_by_ranks)
        return answer

    def _run_key(self, key: Key, instruments: Sequence[attaching.Attached]) -> Answer:
        process, job = self._process, self._process.assignment.job
        assert not isinstance(job, ImportJob)
        job, fixture = replace(job, key=key), self._loader.fixture_of(key)
        process.stopwatch = Stopwatch()
        process.position = process.position and replace(process.position, key=key)
        run = KeyRun(self._context, process, job, fixture)
        seconds = min(run.timeout * (EXTRA_TIME if job.instruments else 1), process.assignment.most_seconds)
        ranks = fixture.ranks_of(job.key)
        process.start_timeout(seconds)
        if isinstance(job, TimeJob):
            if ranks:
                raise Unavailable("keys with ranks are not timed")
            return run.time(job.seconds)
        if ranks:
            from baselinekit.worker.ranks import rank, supervising

            started = supervising.start(self._context, process, ranks, seconds)
            if isinstance(started, rank.LastWord):
                self._context.imported_by_ranks = list(started.modules_of_torch)
                return started.answer
            self._rank = run.rank = started
            started.join_group(process.assignment.platform.device)
        measure: Callable[[], Measured] = partial(run.measure, self._platform_facts)
        for instrument in instruments:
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


def _imported(
    fixtures: Sequence[Fixture], without_key: Sequence[Unrecorded], process: JobProcess
) -> Imported:
    for each in fixtures:
        tracer.note_path(Event.READ, each.case_file or None)
    return Imported(
        tuple(_declaration(each, process.assignment, process.places) for each in fixtures), tuple(without_key)
    )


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
        ranks={key: count for key in fixture.keys if (count := fixture.ranks_of(key))},
        depends=tuple(map(assignment.checkout.from_project, fixture.depends)),
    )
