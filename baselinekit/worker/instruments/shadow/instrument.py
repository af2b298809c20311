"""The instruments that run a key's shadow."""

from collections.abc import Callable

from baselinekit.model.measurements import Measured
from baselinekit.model.shadows import Shadow, WhyNoShadow
from baselinekit.worker import torch_compat
from baselinekit.worker.context import KeyContext
from baselinekit.worker.instruments import Attached
from baselinekit.worker.instruments.shadow import patches
from baselinekit.worker.instruments.shadow.evidence import Evidence
from baselinekit.worker.instruments.shadow.finishing import finish
from baselinekit.worker.instruments.shadow.kernels import KernelShadows
from baselinekit.worker.instruments.shadow.mode import Widening
from baselinekit.worker.instruments.shadow.relaying import ShadowRelay
from baselinekit.worker.measuring import KeyRun
from baselinekit.worker.process import JobProcess


class ShadowRun(Attached):
    """It widens the project's imports too, since a table that they make would carry this machine's rounding."""

    jitter = False

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._evidence = context, Evidence()
        mode = Widening(self._evidence, jitter=self.jitter)
        patches.install(context, mode, process.assignment.platform.device)
        context.enter_context(mode)
        context.relays.append(ShadowRelay(self._evidence))
        context.run_kernel = KernelShadows(self._evidence, jitter=self.jitter).run
        # A shadow's values are not quite those that a test asserts. If that stops it early, its outputs show it.
        context.ignores_failed_tests = True

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        """It takes the place of the plain run, and runs only the first tuning point."""
        self._evidence.restore_later(self._context.of_key)
        try:
            case, result = run.run_first_point()
        except Exception:
            if self._evidence.why_not:  # TorchScript or the project may have raised their own error for it.
                raise self._evidence.why_not from None
            raise
        replay, widened = finish(result, case.precision, self._evidence, is_jittered=self.jitter)
        if isinstance(widened, WhyNoShadow):
            return run.answer(run.write(replay, case), no_shadow=widened)
        outputs, precision = widened
        shadow = Shadow(
            run.write_shadow(outputs, case),
            precision,
            has_rounded_assignments=self._evidence.has_rounded_assignments,
        )
        return run.answer(run.write(replay, case), shadow=shadow)


class JitteredShadowRun(ShadowRun):
    jitter = True


class OnTheCpu(Attached):
    """The runner has given the job the CPU. This lifts what torch refuses there only for want of a fused kernel."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        torch_compat.allow_flex_attention_anywhere(context)

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        return inner()


class RoundedAssignments(Attached):
    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        context.rounds_assigned_numbers = True

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        return inner()
