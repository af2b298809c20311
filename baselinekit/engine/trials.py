"""All that has been run of one key on one side, and which run comes next."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from baselinekit.engine import repeats, shadows
from baselinekit.model.failures import Failed
from baselinekit.model.measurements import (
    ANY_OBJECT,
    Instrument,
    Measured,
    MeasureJob,
    Measurement,
    ReadObject,
)

_SHADOW = (Instrument.SHADOW,)
_JITTERED = (Instrument.JITTERED_SHADOW, Instrument.FIRST_OPERATIONS)


class Need(IntEnum):
    """How much evidence is wanted. Each takes in those before it."""

    BITS = auto()
    SHADOW = auto()
    CONFIRMED_SHADOW = auto()
    """It has to come out the same under other kernels."""
    SHADOW_TO_STORE = auto()


class RunKind(Enum):
    """A trial makes each once, and begins again at most three times, which is why the loop ends."""

    REAL = auto()
    REPEAT = auto()
    SHADOW = auto()
    JITTERED = auto()
    JITTERED_ALONE = auto()
    """If the jittered shadow did not agree in company."""
    ON_CPU = auto()
    """The shadow of another device's key."""
    JITTERED_ON_CPU = auto()


@dataclass(frozen=True)
class Trial:
    job: MeasureJob
    measurement: Measurement | None = None
    """What the runs so far add up to."""
    taken: frozenset[RunKind] = frozenset()
    has_dropped_outputs: bool = False
    """Whether it has begun again without those that do not repeat."""
    is_trying_order: bool = False
    """Whether it has begun again to see if a test that did not repeat depends on those before it."""
    only_on_cpu: tuple[Measurement, ...] = ()
    """For a key whose platform is not here: its shadow on the CPU, and then that under other kernels."""

    def lacks(
        self, need: Need, *, repeat: bool = False, quick_seconds: float = 0.0
    ) -> dict[RunKind, MeasureJob]:
        """The next runs. Empty once it has all that is needed, or can get no more."""
        real = self.measurement
        if real is None:
            return {RunKind.REAL: self.job}
        if not isinstance(real, Measured) or real.is_from_bundle:
            return {}
        lacks_shadow = (
            need >= Need.SHADOW and not (real.shadow or real.no_shadow) and RunKind.SHADOW not in self.taken
        )
        if repeat and not real.repeated:
            # A shadow's replay that gives the real run's bits has repeated it. A slow key is to be timed twice.
            if (
                lacks_shadow
                and need >= Need.CONFIRMED_SHADOW
                and real.ran_now
                and real.seconds <= quick_seconds
            ):
                return {  # Together, so that the parents of both kinds import side by side.
                    RunKind.SHADOW: self._again(real, _SHADOW, is_fresh=True),
                    RunKind.JITTERED: self._again(real, _JITTERED, is_fresh=True),
                }
            return {RunKind.REPEAT: self._again(real, (), is_fresh=True)}
        if lacks_shadow:
            return {RunKind.SHADOW: self._again(real, _SHADOW)}
        if need >= Need.CONFIRMED_SHADOW and real.shadow and not real.shadow.repeated:
            if RunKind.JITTERED not in self.taken:
                return {RunKind.JITTERED: self._again(real, _JITTERED)}
            if RunKind.JITTERED_ALONE not in self.taken:
                return {RunKind.JITTERED_ALONE: replace(self._again(real, _JITTERED), expected="")}
        is_off_the_cpu = real.environment.get("device", "cpu") != "cpu"
        if (
            need >= Need.SHADOW_TO_STORE
            and real.shadow
            and is_off_the_cpu
            and RunKind.ON_CPU not in self.taken
        ):
            return {RunKind.ON_CPU: self._again(real, (*_SHADOW, Instrument.ON_CPU))}
        return {}

    def _again(
        self, real: Measured, instruments: tuple[Instrument, ...], *, is_fresh: bool = False
    ) -> MeasureJob:
        """In company, it must give the real run's bits. A jittered one never does, so its shadow decides."""
        job = replace(self.job.following(real), instruments=instruments, is_fresh=is_fresh)
        return job.expecting(ANY_OBJECT if instruments == _JITTERED else real.sha256)

    def after(self, kind: RunKind, job: MeasureJob, answer: Measurement, read_object: ReadObject) -> "Trial":
        real, taken = self.measurement, self.taken | {kind}
        if kind is RunKind.REAL:
            return replace(self, measurement=answer, taken=taken)
        if not isinstance(real, Measured):  # Its platform is not here, so this was a shadow on the CPU.
            return replace(self, only_on_cpu=(*self.only_on_cpu, answer), taken=taken)
        if kind is RunKind.REPEAT:
            return self._after_repeat(real, answer, read_object)
        if kind is RunKind.SHADOW:
            real = shadows.with_shadow(real, answer, read_object)
            gives_same_bits = isinstance(answer, Measured) and answer.sha256 == real.sha256
            if job.is_fresh and gives_same_bits and not real.has_compiled_code:
                assert isinstance(answer, Measured)
                real = repeats.as_repeated(real, answer)
        elif kind is RunKind.ON_CPU:
            real = shadows.compared_with_cpu(real, answer, read_object)
        elif real.shadow:
            real = shadows.confirmed(real, answer, read_object)
        return replace(self, measurement=real, taken=taken)

    def _after_repeat(self, real: Measured, second: Measurement, read_object: ReadObject) -> "Trial":
        if repeats.may_differ_by_order(real, second) and not self.is_trying_order:
            job = replace(self.job, in_order=True)
            return Trial(job, has_dropped_outputs=self.has_dropped_outputs, is_trying_order=True)
        confirmed = repeats.confirmed(real, second, read_object)
        may_drop = isinstance(confirmed, Failed) and not self.has_dropped_outputs
        if may_drop and (names := repeats.what_only_python_varies(real, second, read_object)):
            job = self.job.following(real)
            in_order = job.in_order and not self.is_trying_order
            job = replace(job, dropped=(*job.dropped, *names), expected="", in_order=in_order)
            return Trial(job, has_dropped_outputs=True)
        return replace(self, measurement=confirmed)
