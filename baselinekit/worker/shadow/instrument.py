"""The instruments that run a key's shadow."""

from collections.abc import Callable

from baselinekit import torch_compat
from baselinekit.model.measurements import Measured
from baselinekit.model.shadows import Shadow, WhyNoShadow
from baselinekit.worker.attaching import Attached
from baselinekit.worker.context import KeyContext
from baselinekit.worker.fixtures.measuring import KeyRun
from baselinekit.worker.process import JobProcess
from baselinekit.worker.shadow import patches
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.finishing import finish
from baselinekit.worker.shadow.kernels import KernelShadows
from baselinekit.worker.shadow.mode import Widening
from baselinekit.worker.shadow.relaying import ShadowRelay


class ShadowRun(Attached):
    """It widens the project's imports too, since a table that they make would carry this machine's rounding."""

    jitter = False

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        self._context, self._evidence = context, Evidence()
        mode = Widening(self._evidence, jitter=self.jitter)
        patches.install(context, mode, process.assignment.platform.device)
        context.enter_context(mode)
        context.before_shared_work.append(self._evidence.restore_counts_later)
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
        shadow = Shadow(run.write_shadow(outputs, case), precision)
        return run.answer(run.write(replay, case), shadow=shadow)


class JitteredShadowRun(ShadowRun):
    jitter = True


class OnTheCpu(Attached):
    """The runner has given the job the CPU. This lifts what torch refuses there only for want of a fused kernel."""

    def __init__(self, context: KeyContext, process: JobProcess) -> None:
        torch_compat.allow_flex_attention_anywhere(context)

    def measure(self, run: KeyRun, inner: Callable[[], Measured]) -> Measured:
        return inner()
