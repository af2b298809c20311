"""Small generated programs with a planted cast, cancellation or saturation, against their true error.

The truth is plain torch's: the program is run in its own dtype and in float64, before and after the edit.
"""

from typing import NamedTuple

import torch
from hypothesis import strategies as st
from torch.nn import functional

from tests.shadowing import Bench

GROWTH = 100
BOUNDS = {"float32": 256 * 2.0**-23, "bfloat16": 16 * 2.0**-7}
"""The rule's, over the scale."""

# Each step takes rows of 32 numbers and a square matrix, and gives such rows again.
STEPS = {
    "product": lambda x, w: x @ w,
    "tanh": lambda x, w: x.tanh(),
    "relu": lambda x, w: x.relu(),
    "gelu": lambda x, w: functional.gelu(x),
    "norm": lambda x, w: functional.layer_norm(x, (32,)),
    "softmax": lambda x, w: x.softmax(-1) * 8,
    "cumsum": lambda x, w: x.cumsum(-1) / 4,
    "centre": lambda x, w: x - x.mean(-1, keepdim=True),
    "gate": lambda x, w: x * (x @ w).sigmoid(),
    "route": lambda x, w: w[x.argmax(-1)] * 4 + x,
    "top": lambda x, w: w[x.topk(2).indices].sum(1) * 4,
    "mask": lambda x, w: torch.where(x > 0.3, x + 1, -x),
    "steps": lambda x, w: x + (x * 1.7).floor(),
    "rank": lambda x, w: w[0][x.argsort(-1)] * 4,
}
ENDINGS = {
    "rows": lambda x: [x],
    "mean": lambda x: [x.square().mean()],
    "number": lambda x: [x.square().mean().item()],
    "beside a zero": lambda x: [x, (x - x.mean(-1, keepdim=True)).mean(-1)],
    "choices": lambda x: [x.argmax(-1)],
}


def cast(dtype):
    # In float64 nothing is rounded, as in the shadow.
    return lambda x: x if x.dtype == torch.float64 else x.to(dtype).to(x.dtype)


# None of these changes what the program computes in exact arithmetic.
FAULTS = {
    "to float16": cast(torch.float16),
    "to bfloat16": cast(torch.bfloat16),
    "cancel 30": lambda x: x + 30 - 30,
    "cancel 1000": lambda x: x + 1000 - 1000,
    "cancel 1e5": lambda x: x + 1e5 - 1e5,
    "squares": lambda x: ((x + 100) ** 2 - (x - 100) ** 2) / 400,
    "through sigmoid": lambda x: (x / 4 + 5).sigmoid().logit(1e-7).sub(5).mul(4),
}
BEFORE_A_CHOICE = {
    "saturate sigmoid": lambda x: (x + 5).sigmoid(),
    "saturate tanh": lambda x: (x + 7).tanh(),
}
"""These keep the order of the values, so only a step that merely ranks them may follow."""
REFACTORS = {
    "split": lambda x: x * 0.25 + x * 0.75,
    "thirds": lambda x: x * 3 / 3,
}
EDITS = FAULTS | BEFORE_A_CHOICE | REFACTORS


class Program(NamedTuple):
    steps: list
    ending: str
    edit: str
    position: int
    dtype: str
    rows: int
    seed: int

    def run(self, dtype, *, is_edited):
        draws = torch.Generator().manual_seed(self.seed)
        x = torch.randint(-500, 500, (self.rows, 32), generator=draws).to(torch.float32).div(256).to(dtype)
        w = torch.randint(-250, 250, (32, 32), generator=draws).to(torch.float32).div(1024).to(dtype)
        x = x @ w
        for position, step in enumerate(self.steps):
            x = STEPS[step](EDITS[self.edit](x) if is_edited and position == self.position else x, w)
        return ENDINGS[self.ending](x)

    def fixture(self, *, is_edited):
        return lambda case: self.run(case.dtype, is_edited=is_edited)

    def true_error(self, *, is_edited):
        """Of the first output, over its scale. For choices it is the share that differ."""
        real, exact = (
            torch.as_tensor(self.run(dtype, is_edited=is_edited)[0], dtype=torch.float64)
            for dtype in (getattr(torch, self.dtype), torch.float64)
        )
        if self.ending == "choices":
            return float((real != exact).double().mean())
        return float((real - exact).abs().nan_to_num(torch.inf).max() / exact.abs().max().clamp(min=1e-30))

    @property
    def must_be_stopped(self):
        before, after = self.true_error(is_edited=False), self.true_error(is_edited=True)
        one_rounding = torch.finfo(getattr(torch, self.dtype)).eps / 2
        # Where it is 0, the error before counts as that of one rounding.
        return (
            self.edit not in REFACTORS
            and after > BOUNDS[self.dtype]
            and after >= GROWTH * max(before, one_rounding)
        )

    def judged(self):
        with Bench(self.dtype, allow_nonfinite=True) as bench:
            return bench.judge(self.fixture(is_edited=True), bench.record(self.fixture(is_edited=False)))


@st.composite
def programs(draw):
    steps = draw(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=5))
    edit, position = draw(st.sampled_from(list(EDITS))), draw(st.integers(0, len(steps) - 1))
    if edit in BEFORE_A_CHOICE:
        steps[position] = draw(st.sampled_from(["top", "rank"]))
    ending, dtype = draw(st.sampled_from(list(ENDINGS))), draw(st.sampled_from(list(BOUNDS)))
    return Program(
        steps, ending, edit, position, dtype, draw(st.sampled_from([4, 64, 256])), draw(st.integers(0, 999))
    )
