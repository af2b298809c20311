"""Running one key's fixture, for its outputs or for its time."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselinekit.authoring import outputs
from baselinekit.authoring.case import Case, Timer
from baselinekit.authoring.declare import Fixture, point_name
from baselinekit.compare import sketches
from baselinekit.compare.tensors import Outputs
from baselinekit.config import Platform
from baselinekit.errors import BaselineError
from baselinekit.model import tolerance
from baselinekit.model.editions import CURRENT, FIRST, PROVENANCE_FIELD
from baselinekit.model.measurements import (
    KEPT_FIELD,
    LAYERS_FIELD,
    Measured,
    MeasureJob,
    Metric,
    Timed,
    TimeJob,
    Timing,
)
from baselinekit.model.shadows import NoShadow, Shadow, WhyNoShadow
from baselinekit.model.tolerance import Tolerances
from baselinekit.store import objects
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.wording import first_few
from baselinekit.worker import arithmetic, devices, editions, notes, timing
from baselinekit.worker.loading import importing
from baselinekit.worker.process import JobProcess
from baselinekit.worker.torch_errors import mixes_dtypes

if TYPE_CHECKING:
    from baselinekit.worker.instruments.shadow.evidence import Evidence

Params = Mapping[str, Any]

KEPT = "what the test's modules return"


class KeyRun:
    def __init__(
        self,
        job: MeasureJob | TimeJob,
        fixture: Fixture,
        platform: Platform,
        process: JobProcess,
    ) -> None:
        self._key = key = job.key
        self._edition = job.edition
        self._fixture = fixture
        self._device = platform.device
        self._process = process
        self._config = process.assignment.config
        self._places = process.places
        self._params = {**(fixture.op.params if fixture.op else {}), **fixture.variants[key.variant]}
        self._points = fixture.op.points if fixture.op else ({},)
        """Those of the tuning space. A fixture that has none has one empty point."""
        self._is_in_float64 = True
        self._keeps_whole = isinstance(job, MeasureJob) and bool(job.log_file)
        self._has_only_captured_layers = False
        self.on_result: Callable[[object], object] = lambda _: None
        self.timeout = fixture.timeout or self._config.timeout

    def measure(self, platform_facts: Mapping[str, str]) -> Measured:
        fixture = self._fixture
        self._prepare()
        began = self._process.seconds()
        with editions.using(self._edition) as use:
            objects_by_point = {point_name(point): self._write_object(point) for point in self._points}
        first = next(iter(objects_by_point.values()))
        environment = {**self._environment(), **platform_facts}
        provenance = {**(fixture.op.provenance if fixture.op else {}), "timeout": self.timeout}
        if not (use.has_mattered and use.edition == FIRST):
            provenance[PROVENANCE_FIELD] = CURRENT
        if self._is_in_float64:
            provenance["arithmetic"] = "float64"
        if self._has_only_captured_layers:
            provenance[LAYERS_FIELD] = "captured"
        if fixture.is_unedited_test:
            provenance[KEPT_FIELD] = KEPT
        return Measured(
            first,
            seconds=self._process.seconds() - began,
            points={point: name for point, name in objects_by_point.items() if name != first},
            tolerance=self._tolerance,
            environment=environment,
            no_shadow=self._why_no_shadow(environment),
            provenance=provenance,
            only_in_edition=use.edition if use.has_mattered else None,
            unguarded=tuple(sorted(use.losses)),
            warnings=tuple(dict.fromkeys(notes.warnings)),
        )

    def measure_shadow(self, evidence: "Evidence") -> Measured:
        """Of the first tuning point."""
        from baselinekit.worker.instruments.shadow.running import finish

        self._prepare()
        with editions.using(self._edition) as use:
            case, result = self._run(self._points[0])
            replay, shadow, precision = finish(result, case.precision, evidence)
            replay, shadow = (_with_notes(each, case) for each in (replay, shadow))
            if self._fixture.store != "full" and not self._keeps_whole:
                replay, shadow = (
                    self._within_budget(replay),
                    sketches.within_budget(shadow, budget=self._fixture.budget),
                )
        return Measured(
            self._write(replay),
            shadow=Shadow(self._write(shadow), precision),
            provenance={KEPT_FIELD: KEPT} if self._fixture.is_unedited_test else {},
            only_in_edition=use.edition if use.has_mattered else None,
        )

    def _prepare(self) -> None:
        fixture = self._fixture
        if not fixture.deterministic:
            devices.set_determinism("warn")
        for pattern in fixture.depends:
            tracer.note(Event.GLOB_DECLARED, self._process.assignment.checkout.from_project(pattern))
        tracer.note_path(Event.CASE_USED, fixture.case_file or None)

    def _why_no_shadow(self, environment: Mapping[str, str]) -> WhyNoShadow | None:
        """As far as the real run can tell."""
        if "torch" not in environment:
            return WhyNoShadow(NoShadow.WITHOUT_TORCH)
        if not (self._fixture.shadow and self._config.shadow):
            return WhyNoShadow(NoShadow.SWITCHED_OFF)
        if self._case({}).precision == "float64":
            return WhyNoShadow(NoShadow.ALREADY_FLOAT64)
        if not devices.has_float64(self._device):
            return WhyNoShadow(NoShadow.DEVICE_LACKS_FLOAT64, self._device)
        return WhyNoShadow(NoShadow.COMPILED) if devices.has_run_compiled_code() else None

    def time(self, seconds: float) -> Timed:
        devices.set_determinism("default")
        with editions.using(self._edition):
            timings = tuple(self._time_point(point, seconds) for point in self._points)
        return Timed(timings, self._environment())

    def _case(self, point: Params, timer: Timer | None = None) -> Case:
        return Case(self._key, self._device, {**self._params, **point}, timer)

    def _call(self, case: Case) -> object:
        function = self._fixture.function
        devices.seed(self._device)
        result = function(case) if inspect.signature(function).parameters else function()
        devices.synchronise(self._device)
        self.on_result(result)
        return result

    def _run(self, point: Params, timer: Timer | None = None) -> tuple[Case, object]:
        case = self._case(point, timer)
        try:
            return case, self._call(case)
        except RuntimeError as error:
            kept = case._weight_notes.float32_buffers
            if not kept or not mixes_dtypes(error):
                raise
        # Such a model is always run after `model.to(dtype)`, which rounds them too.
        notes.warnings.append(
            f"the model cannot run with {first_few(kept)} in float32, so init_weights rounded its buffers to "
            f"{case.precision}."
        )
        case = self._case(point, timer)
        case._weight_notes.keeps_float32_buffers = False
        return case, self._call(case)

    def _outputs(self, point: Params) -> Outputs:
        case, result = self._run(point)
        kept = outputs.flatten(
            result,
            case.precision,
            allow_nonfinite=self._fixture.allow_nonfinite,
            allow_infinity=self._fixture.allow_infinity,
        )
        if self._fixture.op:
            from baselinekit.authoring.ops import check_outputs

            check_outputs(self._fixture.op, kept.tensors, self._fixture.case_file)
        self._is_in_float64 &= "dtype" not in case.params and arithmetic.is_float64_throughout(
            kept,
            devices.libraries_in_use(self._places),
            importing.project_sources,
            drew_float32=case.draw._drew_coarse_floats,
        )
        self._has_only_captured_layers = bool(notes.captured_layers) and notes.captured_layers.issuperset(
            kept.layers
        )
        return _with_notes(kept, case)

    def _within_budget(self, whole: Outputs) -> Outputs:
        kept = sketches.within_budget(whole, self._tolerance, budget=self._fixture.budget)
        has_new_sketch = any(
            each.sketch and not each.sketch.is_in_first_format for each in kept.tensors.values()
        )
        if has_new_sketch and editions.is_first(losing="the small values in sketches"):
            return sketches.within_budget(whole, self._tolerance, in_first_format=True)
        return kept

    def _write_object(self, point: Params) -> str:
        kept = self._outputs(point)
        return self._write(
            kept if self._fixture.store == "full" or self._keeps_whole else self._within_budget(kept)
        )

    def _write(self, kept: Outputs) -> str:
        megabytes = sum(tensor.raw.nbytes for tensor in kept.tensors.values()) / 1e6
        limit = self._config.max_object_mb
        if megabytes > limit and not self._keeps_whole:
            raise BaselineError(
                f'its object would take {megabytes:.1f} MB, past the limit of {limit:g} MB. Drop store="full" to '
                "keep sketches, return less, or raise max_object_mb in the config, with lfs = true for Git LFS."
            )
        with tracer.paused():
            return objects.write(kept, Path(self._process.assignment.scratch))

    @cached_property
    def _tolerance(self) -> Tolerances:
        """One for all the tuning points, so its function gets the case without any."""
        given = self._fixture.tolerance
        if not callable(given):
            return tolerance.normalise(given)
        try:
            return tolerance.normalise(given(self._case({})))
        except KeyError as error:
            if error.args[:1] not in [(axis,) for axis in self._points[0]]:
                raise
            raise BaselineError(
                f"its tolerance function reads {error}, which belongs to a tuning point, and all points share one "
                "tolerance. If this worked before, baselinekit's upgrade is the cause: it used to pass the last "
                "point. Put that point's value in the function, and run `baselinekit verify`."
            ) from None

    def _environment(self) -> dict[str, str]:
        return devices.describe(self._device, self._config.threads, self._places)

    def _time_point(self, point: Params, seconds: float) -> Timing:
        samples: list[float] = []
        metrics = list(self._fixture.op.metrics if self._fixture.op else ())

        def timer(step: Callable[[], object], items: float | None) -> None:
            if samples:
                raise BaselineError("it calls case.timed twice. Time one step, and make the other a variant.")
            samples.extend(timing.samples(step, self._device, seconds))
            if items:
                metrics.append(Metric("items", "items/s", float(items)))

        self._run(point, timer)
        if not samples:  # It marks no step, so the whole fixture is one.
            timer(lambda: self._run(point), None)
        return Timing(point_name(point), tuple(samples), tuple(metrics), {**self._params, **point})


def _with_notes(kept: Outputs, case: Case) -> Outputs:
    name, text = "init_weights.uninitialised", ", ".join(case._weight_notes.uninitialised)
    return replace(kept, tensors={**kept.tensors, name: outputs.to_tensor(name, text)}) if text else kept
