"""Recording and judging a function of a case in this process, with the worker's and the pipeline's own code."""

import tempfile
import time
from functools import partial
from pathlib import Path

from baselinekit.authoring.declare import Fixture
from baselinekit.checkout import Checkout
from baselinekit.config import Config
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.refs import Ref
from baselinekit.model.verdict import Verdict
from baselinekit.pipeline.judge import Objects, judge_key
from baselinekit.pipeline.select import Selection
from baselinekit.pipeline.shadows import Occasion, Shadower
from baselinekit.runners.child import places_of
from baselinekit.state import Caches
from baselinekit.worker import devices, instruments
from baselinekit.worker.assignment import Assignment, Sharing
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import CannotVouch, failure_of
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.process import JobProcess

KEY = Key("cpu/f/default")
JOB = MeasureJob(KEY, "f.py")


class ThisProcess(JobProcess):
    seconds = seconds_since_pause = staticmethod(time.monotonic)
    start_timeout = pause = is_newly_edited = report_progress = wait_for_next_job = lambda *_: None


class Bench(tempfile.TemporaryDirectory):
    """It stands where a runner would, and starts no process."""

    def __init__(self, dtype="float32", config=Config(), **options):  # noqa: B008
        super().__init__()
        self._dtype, self._options, root = dtype, options, Path(self.name)
        self._checkout = Checkout(root, prefix="", worktree=root, caches=Caches(root), config=config)
        self._shadower = Shadower(Selection({KEY: JOB}, {}, (), 1), self)

    def __enter__(self):
        return self

    def record(self, function):
        measured = self.shadowed(function, {}, Occasion(to_store=[KEY]))
        ref = Ref(
            sha256=measured.sha256,
            previous=None,
            verdict=Verdict.NEW,
            environment=measured.environment,
            provenance=measured.provenance,
        )
        return ref.with_shadow(measured.shadow, measured.no_shadow)

    def judge(self, function, ref):
        measured = self.shadowed(function, {KEY: ref}, Occasion())
        return judge_key(KEY, measured, ref, Objects(self.read_object, self.read_object))

    def shadowed(self, function, refs, occasion):
        self._function = function
        measurements = self.measure([JOB])
        assert isinstance(measurements[KEY], Measured), measurements[KEY]
        self.latest = self._shadower.add(measurements, refs, occasion)[KEY]
        return self.latest

    def measure(self, jobs):
        return {job.key: self._answer(job) for job in jobs}

    def measure_again(self, jobs):
        return {job: self._answer(job) for job in jobs}

    def _answer(self, job):
        assignment = Assignment(
            job=job, checkout=self._checkout, scratch=self.name, variables={}, route=(), sharing=Sharing()
        )
        self.process = process = ThisProcess(assignment, places_of(assignment))
        fixture = Fixture(
            "f", self._function, "", variants={"default": {"dtype": self._dtype}}, **self._options
        )
        try:
            with KeyContext() as context:
                devices.set_torch_up(context, process)
                attached = [instruments.attach(each, context, process) for each in job.instruments]
                context.enter_context(context.one_key())
                run = KeyRun(context, process, job, fixture)
                measure = partial(run.measure, {})
                for instrument in attached:
                    measure = partial(instrument.measure, run, measure)
                return measure()
        except CannotVouch as reason:
            return Measured("", no_shadow=reason.why)
        except Exception as error:
            return failure_of(error, process.places)

    def remember(self, job, measured):
        pass

    def read_object(self, sha256):
        return Path(self.name, sha256).read_bytes()
