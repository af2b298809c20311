"""Recording and judging a function of a case in this process, with the worker's and the engine's own code."""

import tempfile
import time
from functools import partial
from pathlib import Path

from baselinekit.authoring.fixtures import Fixture
from baselinekit.checkout import Checkout
from baselinekit.config import Config
from baselinekit.engine.judge import Objects
from baselinekit.engine.questions import OldCode, Question, Subject
from baselinekit.engine.settle import Inquiry
from baselinekit.engine.trials import Need
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.refs import Ref
from baselinekit.model.sides import Side
from baselinekit.model.verdict import Verdict
from baselinekit.processes.child import places_of
from baselinekit.state import Caches
from baselinekit.worker import attaching, devices
from baselinekit.worker.assignment import Assignment, Sharing
from baselinekit.worker.context import KeyContext
from baselinekit.worker.failures import CannotVouch, failure_of
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.process import JobProcess

KEY = Key("cpu/f/default")
JOB = MeasureJob(KEY, "f.py")
SUBJECT = Subject(Side("this process"), JOB)


class ThisProcess(JobProcess):
    seconds = seconds_since_pause = staticmethod(time.monotonic)
    start_timeout = pause = report_progress = wait_for_next_job = lambda *_: None


class Bench(tempfile.TemporaryDirectory):
    """A measurer that starts no process."""

    side = SUBJECT.side

    def __init__(self, dtype="float32", config=Config(), **options):  # noqa: B008
        super().__init__()
        self._dtype, self._options, root = dtype, options, Path(self.name)
        self.checkout = Checkout(root, prefix="", worktree=root, caches=Caches(root), config=config)

    def __enter__(self):
        return self

    def record(self, function):
        measured = self.shadowed(function)
        ref = Ref(
            sha256=measured.sha256,
            previous=None,
            verdict=Verdict.NEW,
            environment=measured.environment,
            provenance=measured.provenance,
        )
        return ref.with_shadow(measured.shadow, measured.no_shadow)

    def judge(self, function, ref):
        return self._settled(function, Question(SUBJECT, ref)).result

    def shadowed(self, function, need=Need.SHADOW_TO_STORE, *, repeat=False):
        return self._settled(
            function, Question(SUBJECT, need=need, repeat=repeat, is_judged=False)
        ).measurement

    def _settled(self, function, question):
        self._function = function
        objects = Objects(self.read_object, self.read_object)
        finding = Inquiry(self, lambda _: OldCode()).settle({KEY: question}, objects)[KEY]
        self.latest = finding.measurement
        assert question.repeat or isinstance(self.latest, Measured), self.latest
        return finding

    def measure(self, side, jobs):
        return {job: self.answer(job) for job in jobs}

    def answer(self, job):
        assignment = Assignment(
            job=job, checkout=self.checkout, scratch=self.name, variables={}, route=(), sharing=Sharing()
        )
        self.process = process = ThisProcess(assignment, places_of(assignment))
        fixture = Fixture(
            "f", self._function, "", variants={"default": {"dtype": self._dtype}}, **self._options
        )
        try:
            with KeyContext() as context:
                devices.set_torch_up(context, process)
                attached = [attaching.attach(each, context, process) for each in job.instruments]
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

    def read_object(self, sha256):
        return Path(self.name, sha256).read_bytes()
