"""Sketches: size, sight and memory."""

import torch
import transformers

from baselinekit import Case, capture
from baselinekit.authoring.outputs import flatten
from baselinekit.model.tolerance import Terms
from baselinekit.store import objects
from baselinekit.verdict.rule import compare
from baselinekit.verdict.sketches import within_budget
from benchmarks.measuring import megabytes
from tests.support import Repo


def whole(outputs):
    return flatten(outputs, "float32", allow_nonfinite=False)


def size(outputs):
    return sum(map(len, objects.encode(outputs)))


def rows(folder):
    yield "Case", "Result"
    case = Case("cpu/x/default", "cpu", {})
    large = whole(case.draw.normal((8, 512, 1536)))
    [drift] = compare(kept := within_budget(large), kept, Terms()).tensors
    yield "A 25 MB float32 output", f"{size(kept) / 1024:.0f} KiB"
    yield (
        "The smallest single error that it sees",
        f"{drift.smallest_visible / large.tensors['output'].scale():.2%} of the scale",
    )

    tokens = case.randint(0, 50_000, (2, 32))
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", dtype=torch.float32
    ).eval()
    grads = capture(model, tokens, labels=tokens)["grads"]
    scaled = whole({"grads": {name: value * 1.01 for name, value in grads.items()}})
    full = whole({"grads": grads})
    by_full = {d.name for d in compare(full, scaled, Terms()).tensors if not d.passed}
    kept = within_budget(full)
    by_sketch = {d.name for d in compare(kept, within_budget(scaled), Terms()).tensors if not d.passed}
    yield f"All {len(grads)} gradients of distilgpt2, {size(full) / 1e6:.0f} MB", f"{size(kept) / 1e3:.0f} KB"
    yield (
        "Of those, each scaled by 1%",
        f"the full tensors catch {len(by_full)}, the sketches {len(by_full & by_sketch)} of these",
    )

    peaks = []
    for elements in (1, 100_000_000):
        repo = Repo.new(folder / str(elements)).fixture("c", f"return case.draw.normal({elements})")
        peaks.append(megabytes(repo, "baselinekit", "record"))
    yield (
        "Peak memory for a 400 MB output, over that for a tiny one",
        f"{(peaks[1] - peaks[0]) * 2**20 / 4e8:.2f} x the output",
    )
