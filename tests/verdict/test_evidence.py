"""Edits that keep the logic, judged from real runs and their real shadows. `new` says whether the edit is made."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings

from tests.shadowing import Bench
from tests.workloads import planted

pytestmark = pytest.mark.slow


def judged(function, dtype="float32"):
    with Bench(dtype) as bench:
        return bench.judge(partial(function, new=True), bench.record(partial(function, new=False)))


def variance(x, new):
    return (x * x).mean(-1) - x.mean(-1) ** 2 if new else x.var(-1, correction=0)


def time_steps(case, new):
    table, steps = case.randn(1000, 4), torch.arange(0, 990, 7)
    return table[steps.to(table.dtype).long() if new else steps] * 1.1


def ids(case, new):
    ids = torch.arange(32) + 100_000_001
    ids = ids.float() if new else ids
    return case.randn(32, 32).masked_fill(ids[:, None] != ids, -math.inf).softmax(-1) @ case.randn(32, 4)


def positions(case, new):
    at = torch.arange(2000, 2064)
    return ((at.to(case.dtype) if new else at).float()[:, None] * case.rand(8).float() / 99).sin()


def route(case, new):
    scores = case.randn(64, 32) * 1.5 + 4
    return (scores.sigmoid() if new else scores).argmax(-1)


def beside_many_near_ties(case, new):
    return (case.randn(4096, 32) @ case.randn(32, 32)).argmax(-1), route(case, new)


def route_in_16_bits(case, new):
    scores = case.randn(512, 32).float() @ case.randn(32, 8).float() / 2 + 4
    return (scores.bfloat16() if new else scores).argmax(-1)


def saturated_top_k(case, new):
    scores = case.randn(64, 32) + 16
    return case.randn(32, 8)[(scores.sigmoid() if new else scores).topk(2).indices].sum(1)


def mask(case, new):
    x = case.randn(64, 32)
    return x.where((x + 1e6 - 1e6 if new else x) > 0.3, -x)


def beside_a_zero(case, new):
    x = case.randn(32, 64) + 3000
    return variance(x, new), (x - x.mean(-1, keepdim=True)).mean(-1)


def norm(case, new):
    x = case.randn(32, 64) + 30
    return (x - x.mean(-1, keepdim=True)) * (variance(x, new).clamp(min=0)[:, None] + 1e-2).rsqrt()


def in_float64(case, new):
    x = case.randn(6, 8).double() / 3
    return x.float().tanh().double() if new else x.tanh()


def before_dropout(case, new):
    return torch.native_dropout(case.randn(32, 32) + 1e5 * new - 1e5 * new, 0.1, True)[0]


def before_svd(case, new):
    return torch.linalg.svd(case.randn(32, 32) + 1e5 * new - 1e5 * new)[0]


def without_a_shadow(case, new):
    wide = case.randn(8, 64).float().numpy()
    return torch.from_numpy(np.tanh(wide) * (1.08 if new else 1)).to(case.dtype)


def no_bit_moves(case, new):
    wide = case.randn(2, 16).float()
    return (wide * (wide.square().mean(-1, keepdim=True) + (1e-5 if new else 1e-6)).rsqrt()).to(case.dtype)


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (time_steps, "bfloat16", "off by"),
        (time_steps, "float16", None),
        (ids, "float32", "off by"),
        (positions, "bfloat16", "integers in `positions` are now cast to a float that cannot hold them"),
        (route, "bfloat16", "of 64 choices of `argmax` in `route` now differ from float64's, and"),
        (beside_many_near_ties, "bfloat16", "choices of `argmax` in `route`"),
        (route_in_16_bits, "bfloat16", "`route_in_16_bits` now runs in bfloat16"),
        (saturated_top_k, "float32", "choices of `topk`"),
        (mask, "float32", "choices of `gt` in `mask` now differ from float64's, and none did before"),
        (beside_a_zero, "float32", "x less precise"),
        (norm, "bfloat16", "x less precise"),
        (in_float64, "float32", "float64 values now pass through a coarser float"),
        (before_dropout, "float32", "x less precise"),
        (before_svd, "float32", "x less precise"),
        (without_a_shadow, "bfloat16", "off by"),
        (no_bit_moves, "bfloat16", "the logic changed"),
    ],
)
def test_what_rounding_cannot_account_for_is_stopped(function, dtype, words):
    result = judged(function, dtype)
    assert result.failed == bool(words)
    assert not words or words in result.drift


def assigned(case, new):
    rates = torch.zeros(3)
    rates[0], rates[1], rates[2] = 0.1, 0.7, 1.3
    at = torch.arange(200.0)[:, None]
    return (at * 0.1 * 10 * torch.tensor([0.1, 0.7, 1.3]) if new else at * rates).sin()


def needless_upcast(case, new):
    x, v = case.randn(8, 64), case.randn(64, 8)
    return x.softmax(-1) @ (v * 0.1 * 10) if new else x.float().softmax(-1).to(x.dtype) @ v


def ranking_logits(case, new):
    logits = case.randn(256, 32) / 3
    return (logits.argmax(-1), logits * 0.3 / 0.3) if new else (logits.float().softmax(-1).argmax(-1), logits)


def near_ties(case, new):
    x, w = case.randn(2048, 32), case.randn(32, 16)
    return ((x * 3) @ w / 3 if new else x @ w).argmax(-1)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (assigned, "float32"),
        (needless_upcast, "bfloat16"),
        (ranking_logits, "bfloat16"),
        (near_ties, "bfloat16"),
    ],
)
def test_what_it_can_account_for_passes(function, dtype):
    result = judged(function, dtype)
    assert (result.failed, result.comparison.cause) == (False, "rounding")


@settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    planted.programs().filter(lambda program: program.edit in planted.REFACTORS or program.must_be_stopped)
)
def test_generated_programs_get_the_verdict_of_their_true_error(program):
    assert program.judged().failed == (program.edit not in planted.REFACTORS)
