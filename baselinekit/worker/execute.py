"""Doing one job, in the process that was started for it."""

import os
import sys
from collections.abc import Callable
from itertools import takewhile

from baselinekit import globs
from baselinekit.config import Platform
from baselinekit.errors import BaselineError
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
from baselinekit.worker import declare, devices, failures, importing, timing
from baselinekit.worker.declare import Fixture
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.request import Request

SHADOWS_EXTRA_TIME = 10
"""How many times the key's timeout its shadow may take."""

StartTimeout = Callable[[float], object]
"""Tells the parent that the imports are done, and how many seconds the key may take from now."""


def execute(request: Request, places: Places, start_timeout: StartTimeout) -> None:
    """Leave the answer, the journal and any objects in the scratch folder."""
    process = os.getpid()
    last_inherited_module = next(reversed(sys.modules))
    watcher = Tracer(places, request.scratch)
    os.chdir(request.checkout.root / request.checkout.prefix)
    importing.import_from_checkout(request, places)
    devices.apply_torch_settings(request.config.threads)
    devices.seed()
    is_timing = isinstance(request.job, TimeJob)
    if is_timing:
        timing.scatter_heap()
    else:
        # Seeing calls would double a shadow's time, which goes into many small ones of ours.
        watcher.start(with_calls=pass_of(request.job) is Pass.REAL)
    try:
        answer = _answer(request, places, start_timeout)
    except BaseException as error:
        with tracer.paused():
            answer = Failed(failures.describe(error, places))
    if os.getpid() != process:
        return  # The fixture forked, and its child came back here.
    if not is_timing:
        watcher.stop()
    request.write_answer(answer, _modules_after(last_inherited_module))


def _modules_after(name: str) -> list[str]:
    # From the end, since going through all of sys.modules would copy each page of the parent's that holds a name.
    newest_first = takewhile(lambda other: other != name, reversed(sys.modules))
    return list(newest_first)[::-1]


def _answer(request: Request, places: Places, start_timeout: StartTimeout) -> Answer:
    job = request.job
    if isinstance(job, ImportJob):
        fixtures = _import_fixtures(request, places)
        for each in fixtures:
            tracer.note_path(Event.READ, each.case_file or None)
        return Imported(tuple(_declaration(each, request, places) for each in fixtures))

    platform = request.config.platform(job.key.platform)
    if why := devices.why_unavailable(platform):
        return Unmeasured(why)
    platform_facts = devices.prepare(platform)
    if isinstance(job, MeasureJob) and job.run is not Pass.REAL:
        return _shadow(job, platform, request, places, start_timeout)
    run = _key_run(job, platform, request, places)
    start_timeout(run.timeout)
    if isinstance(job, MeasureJob):
        return run.measure(platform_facts)
    return run.time(job.seconds)


def _shadow(
    job: MeasureJob, platform: Platform, request: Request, places: Places, start_timeout: StartTimeout
) -> Measured:
    from baselinekit.worker.shadow import running
    from baselinekit.worker.shadow.twins import CannotVouch

    try:
        with running.widened(platform.device, jitter=job.run is Pass.SHADOW_AGAIN) as tally:
            run = _key_run(job, platform, request, places)
            start_timeout(run.timeout * SHADOWS_EXTRA_TIME)
            return run.measure_shadow(tally)
    except CannotVouch as reason:
        return Measured("", no_shadow=str(reason))


def _key_run(job: MeasureJob | TimeJob, platform: Platform, request: Request, places: Places) -> KeyRun:
    candidates = _import_fixtures(request, places)
    fixture = next(
        (each for each in candidates if each.name == job.key.fixture and job.key in each.keys), None
    )
    if fixture is None:
        raise BaselineError(
            f"{job.file} did not declare this key on a second import. Declare the same keys each time."
        )
    return KeyRun(job, fixture, platform, request, places)


def _import_fixtures(request: Request, places: Places) -> list[Fixture]:
    """Import the job's file. The fixtures of another fixture file that it imports stay that file's."""
    file = request.job.file
    module = file.removeprefix(request.checkout.prefix).removesuffix(".py").replace("/", ".")
    importing.import_file(str(request.checkout.root / file), module)

    def belongs_to_another_file(fixture: Fixture) -> bool:
        home = places.in_repository(fixture.module_file) or ""
        return home != file and request.checkout.is_fixture_file(home)

    return [fixture for fixture in declare.declared if not belongs_to_another_file(fixture)]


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
        depends=tuple(map(request.checkout.from_project, fixture.depends)),
    )
