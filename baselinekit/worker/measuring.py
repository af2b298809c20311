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
from baselinekit.errors import BaselineError
from baselinekit.model import tolerance
from baselinekit.model.editions import EditionInUse, Feature
from baselinekit.model.measurements import (
    KEPT_FIELD,
    LAYERS_FIELD,
    RANKS_FIELD,
    Measured,
    MeasureJob,
    Metric,
    Timed,
    TimeJob,
    Timing,
)
from baselinekit.model.owners import Owners
from baselinekit.model.refs import BY_SHADOW, REPEATS_FIELD
from baselinekit.model.shadows import NoShadow, WhyNoShadow
from baselinekit.model.tolerance import Tolerances
from baselinekit.store import objects
from baselinekit.tracing import tracer
from baselinekit.tracing.events import Event
from baselinekit.wording import first_few
from baselinekit.worker import arithmetic, devices, timing
from baselinekit.worker.context import Kept, KeyContext
from baselinekit.worker.process import JobProcess
from baselinekit.worker.torch_errors import lacks_deterministic_form, mixes_dtypes

if TYPE_CHECKING:
    from baselinekit.worker.ranks.rank import Rank

Params = Mapping[str, Any]


class KeyRun:
    def __init__(
        self, context: KeyContext, process: JobProcess, job: MeasureJob | TimeJob, fixture: Fixture
    ) -> None:
        self._context = context
        self._process = process
        self._key = job.key
        self._fixture = fixture
        self._device = process.assignment.platform.device
        self._config = process.assignment.config
        self._places = process.places
        self._params = {**(fixture.op.params if fixture.op else {}), **fixture.variants[job.key.variant]}
        self._points = fixture.op.points if fixture.op else ({},)
        """Those of the tuning space. A fixture that has none has one empty point."""
        self._is_in_float64 = True
        self._has_only_captured_layers = False
        self._has_given_up_determinism = False
        self.on_result: Callable[[object], object] = lambda _: None
        self.rank: Rank | None = None
        self.timeout = fixture.timeout or self._config.timeout

        context.edition = EditionInUse(job.edition)
        if not fixture.deterministic:
            devices.set_determinism(context, "warn")
        if isinstance(job, MeasureJob):
            devices.make_draws_portable(context, self._device, is_test=fixture.is_test)
        for pattern in fixture.depends:
            tracer.note(Event.GLOB_DECLARED, process.assignment.checkout.from_project(pattern))
        tracer.note_path(Event.CASE_USED, fixture.case_file or None)

    def measure(self, platform_facts: Mapping[str, str]) -> Measured:
        if self._fixture.is_test:
            self._process.stopwatch.start()
        objects_by_point = {point_name(point): self._object_of(point) for point in self._points}
        first = next(iter(objects_by_point.values()))
        environment = {**self._environment(), **platform_facts}
        has_compiled_code = devices.count_of_compilations() > self._context.earlier_compilations
        if has_compiled_code:
            self._context.edition.has(Feature.PORTABLE_DRAWS)  # Nothing tells whether that code drew.
        return self.answer(
            first,
            seconds=self._process.stopwatch.stop(),
            points={point: name for point, name in objects_by_point.items() if name != first},
            tolerance=self._tolerance,
            environment=environment,
            no_shadow=self._why_no_shadow(environment),
            has_compiled_code=has_compiled_code,
            unguarded=tuple(sorted(self._context.edition.unguarded)),
            warnings=tuple(dict.fromkeys(self._context.warnings)),
        )

    def answer(self, sha256: str, **fields: Any) -> Measured:
        """With what every kind of run says of a key."""
        fixture, edition = self._fixture, self._context.edition
        provenance = {**(fixture.op.provenance if fixture.op else {}), "timeout": self.timeout}
        provenance |= edition.provenance
        kept = self._context.kept
        if self._is_in_float64:
            provenance["arithmetic"] = "float64"
        if self._has_only_captured_layers:
            provenance[LAYERS_FIELD] = "captured"
        if self.rank:
            provenance[RANKS_FIELD] = self.rank.count
        if self._has_given_up_determinism:
            provenance[REPEATS_FIELD] = BY_SHADOW
        if fixture.is_unedited_test:
            provenance[KEPT_FIELD] = "what the test gets" if kept else "what the test's modules return"
        return Measured(
            sha256,
            provenance=provenance,
            editions=(edition.oldest_alike, edition.newest_alike),
            had_no_key_before=bool(kept and not kept.has_called_a_module),
            dict_keys=tuple(sorted(self._context.dict_keys)),
            has_failed_as_a_test=self._context.has_failed_as_a_test,
            **fields,
        )

    def run_first_point(self) -> tuple[Case, object]:
        return self._run(self._points[0])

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
        return None

    def time(self, seconds: float) -> Timed:
        devices.set_determinism(self._context, "default")
        timings = tuple(self._time_point(point, seconds) for point in self._points)
        return Timed(timings, self._environment())

    def _case(self, point: Params, timer: Timer | None = None) -> Case:
        rank, ranks = (self.rank.number, self.rank.count) if self.rank else (0, 1)
        return Case(self._key, self._device, {**self._params, **point}, timer, rank=rank, ranks=ranks)

    def _call(self, case: Case) -> object:
        function = self._fixture.function
        devices.seed(self._device)
        result = function(case) if inspect.signature(function).parameters else function()
        devices.synchronise(self._device)
        if self.rank:
            outputs = self.rank.whole_outputs(result)
            self.on_result(outputs)
            return self.rank.outputs_of_all(outputs)
        self.on_result(result)
        return result

    def _run(self, point: Params, timer: Timer | None = None) -> tuple[Case, object]:
        try:
            return self._run_in_its_dtypes(point, timer)
        except RuntimeError as error:
            if not (lacks_deterministic_form(error) and self._fixture.shadow and self._config.shadow):
                raise
        # Not from the start, since some kernels that have a deterministic form use it only if they must.
        self._has_given_up_determinism = True
        devices.set_determinism(self._context, "warn")
        return self._run_in_its_dtypes(point, timer)

    def _run_in_its_dtypes(self, point: Params, timer: Timer | None) -> tuple[Case, object]:
        case = self._case(point, timer)
        try:
            return case, self._call(case)
        except RuntimeError as error:
            kept = case._weight_notes.float32_buffers
            if not kept or not mixes_dtypes(error):
                raise
        # Such a model is always run after `model.to(dtype)`, which rounds them too.
        self._context.warnings.append(
            f"the model cannot run with {first_few(kept)} in float32, so init_weights rounded its buffers to "
            f"{case.precision}."
        )
        case = self._case(point, timer)
        case._weight_notes.keeps_float32_buffers = False
        return case, self._call(case)

    def _object_of(self, point: Params) -> str:
        case, result = self._run(point)
        kept = outputs.flatten(
            result,
            case.precision,
            allow_nonfinite=self._fixture.allow_nonfinite or self._context.kept is not None,
            allow_infinity=self._fixture.allow_infinity,
        )
        if self._fixture.op:
            from baselinekit.authoring.ops import check_outputs

            check_outputs(self._fixture.op, kept.tensors, self._fixture.case_file)
        self._is_in_float64 &= "dtype" not in case.params and arithmetic.is_float64_throughout(
            kept,
            devices.libraries_in_use(self._places),
            self._context.project_sources,
            drew_float32=case.draw._drew_coarse_floats,
        )
        captured = self._context.captured_layers
        self._has_only_captured_layers = bool(captured) and captured.issuperset(kept.layers)
        return self.write(kept, case)

    @property
    def _keeps_whole(self) -> bool:
        return self._fixture.store == "full" or self._context.keeps_outputs_whole

    def write(self, returned: Outputs, case: Case) -> str:
        """Returns the object's sha256."""
        whole = _with_notes(returned, case)
        if self._context.kept:
            return self._write(self._as_a_test_keeps(whole, self._context.kept, self._context.kept.owners))
        if self._keeps_whole:
            return self._write(whole)
        kept = sketches.within_budget(whole, self._tolerance, budget=self._fixture.budget)
        sketched = [each.sketch for each in kept.tensors.values() if each.sketch]
        if not all(each.is_in_first_format for each in sketched) and not self._context.edition.has(
            Feature.FINE_SKETCHES
        ):
            kept = sketches.within_budget(whole, self._tolerance, in_first_format=True)
        return self._write(kept)

    def write_shadow(self, returned: Outputs, case: Case) -> str:
        """No tolerance bears on its sketches, and no edition."""
        whole = _with_notes(returned, case)
        if self._context.kept:
            return self._write(self._as_a_test_keeps(whole, self._context.kept, Owners()))
        return self._write(
            whole if self._keeps_whole else sketches.within_budget(whole, budget=self._fixture.budget)
        )

    def _as_a_test_keeps(self, whole: Outputs, kept: Kept, owners: Owners) -> Outputs:
        whole = replace(whole, layers=(), owners=owners)
        return whole if self._keeps_whole else sketches.each_by_itself(whole, kept.in_full_detail)

    def _write(self, kept: Outputs) -> str:
        megabytes = sum(tensor.raw.nbytes for tensor in kept.tensors.values()) / 1e6
        limit = self._config.max_object_mb
        if megabytes > limit and not self._context.keeps_outputs_whole:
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
