"""torch's own sample operations through the shadow, forward and backward."""

import multiprocessing
import random
import sys
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from baselinekit.engine.trials import Need
from baselinekit.model.shadows import NoShadow
from tests.shadowing import Bench

SAMPLES = 3
"""Of each operation and dtype, drawn by a seed."""
DTYPES = (torch.float32, torch.bfloat16)
CRASHES = (NoShadow.OUR_FAULT.name, NoShadow.FAILED.name, "KILLED")


def operations():
    from torch.testing._internal.common_methods_invocations import op_db

    return {each.full_name: each for each in op_db}


def as_fixture(operation, sample):
    def copy(tensor):
        """A product, so that it has rounding errors to follow."""
        if tensor.layout != torch.strided or not tensor.is_floating_point():
            return tensor.detach().clone().requires_grad_(tensor.requires_grad)
        return (tensor.detach() * 0.999).requires_grad_(tensor.requires_grad)

    def run(case):
        first, args, kwargs = tree_map_only(torch.Tensor, copy, (sample.input, sample.args, sample.kwargs))
        results = [
            each for each in tree_leaves(operation(first, *args, **kwargs)) if isinstance(each, torch.Tensor)
        ]
        leaves = [
            each for each in tree_leaves((first, args, kwargs)) if getattr(each, "requires_grad", False)
        ]
        losses = [each.to_dense().abs().square().sum() for each in results if each.requires_grad]
        gradients = torch.autograd.grad(sum(losses), leaves, allow_unused=True) if losses else ()
        return {"results": results, "grads": gradients}

    return run


def outcomes_of(name):
    """For each sample: `SHADOW`, or why it has none, with any error."""
    operation, found = operations()[name], []
    for dtype in (each for each in DTYPES if operation.supports_dtype(each, "cpu")):
        torch.manual_seed(0)
        has_backward = operation.supports_autograd and dtype in operation.supported_backward_dtypes("cpu")
        samples = list(operation.sample_inputs("cpu", dtype, requires_grad=has_backward))
        for sample in random.Random(0).sample(samples, min(SAMPLES, len(samples))):
            with Bench(str(dtype), allow_nonfinite=True, deterministic=False) as bench:
                try:
                    why = bench.shadowed(as_fixture(operation, sample), Need.CONFIRMED_SHADOW).no_shadow
                except AssertionError as failure:
                    found.append(("NO_REAL_RUN", f"{dtype}: {failure}"))
                    continue
            found.append((why.kind.name, f"{dtype}: {why} {why.error}") if why else ("SHADOW", ""))
    return found


def _work(names, sender):
    warnings.simplefilter("ignore")
    for name in names:
        sender.send(outcomes_of(name))


def sweep(names):
    """Yields each name with its outcomes. They run in another process, which a segmentation fault may end."""
    waiting = list(names)
    while waiting:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(waiting, sender))
        worker.start()
        sender.close()
        try:
            while waiting:
                outcomes = receiver.recv()
                yield waiting.pop(0), outcomes
        except EOFError:
            yield waiting.pop(0), [("KILLED", "")]
        worker.join()


if __name__ == "__main__":  # The tests ask for a seeded sample of this size.
    for _, outcomes in sweep(random.Random(0).sample(sorted(operations()), int(sys.argv[1]))):
        print(*(outcome for outcome, _ in outcomes))
