"""Verdicts that hang on single elements, on which outputs a flipped choice reaches, and on ties. `new` says whether
the edit is made."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from baselinekit.model.shadows import Cause
from baselinekit.store.objects import decode
from baselinekit.verdict.precision import ShadowedRun
from baselinekit.verdict.strength import mostly_rounding
from tests.shadowing import Bench

pytestmark = pytest.mark.slow


def judged(function, dtype):
    with Bench(dtype) as bench:
        result = bench.judge(partial(function, new=True), bench.record(partial(function, new=False)))
    assert result.comparison.moved, "the edit moves no bit"
    return result


def floor_of_probabilities(case, new):
    return (case.randn(4, 64) * 12).softmax(-1).clamp(min=1e-9 if new else 1e-12)


def epsilon_beside_large_values(case, new):
    return (case.randn(64) * 300).relu() + (1e-6 if new else 1e-8)


def floor_in_a_sketch(case, new):
    return (case.randn(600, 600) * 12).softmax(-1).clamp(min=1e-20 if new else 1e-30)


def tail_of_a_decay(case, new):
    steps = torch.arange(40.0).to(case.dtype)
    return torch.where(steps > 25, (-steps * (1.05 if new else 1)).exp(), (-steps).exp())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "function", [floor_of_probabilities, epsilon_beside_large_values, floor_in_a_sketch, tail_of_a_decay]
)
def test_small_elements_beside_large_ones_are_held_to_their_own_size(function, dtype):
    result = judged(function, dtype)
    assert (result.failed, result.cause) == (True, Cause.LOGIC)


def difference_of_sums(case, new):
    x = case.randn(5, 400) / 3
    return (x.flip(-1) if new else x).cumsum(-1)[:, -1] / 7 - (x / (7 if new else 1)).sum(-1) / (
        1 if new else 7
    )


def symmetric(case, new):
    x = case.randn(8, 8) / 3
    product = (x * 3) @ (x.T / 3) if new else x @ x.T
    return (product - product.T).abs().mean()


def zeros_among_values(case, new):
    x = case.randn(8, 64) / 3
    other = torch.cat([x[:4], x[4:] * 2])
    return other.sum(-1) - ((x * 0.3 + x * 0.7) if new else x).sum(-1)


@pytest.mark.parametrize("function", [difference_of_sums, symmetric, zeros_among_values])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_zero_may_become_rounding(function, dtype):
    assert not judged(function, dtype).failed


def test_a_zero_that_the_key_itself_computes_in_float64_may_become_its_rounding():
    def sines(case, new):
        angles = torch.arange(1, 41, dtype=torch.float64)
        return (angles * 0.1 * math.pi * 5 if new else angles * math.pi / 2).sin().float() * case.rand(40)

    assert not judged(sines, "float32").failed


def test_a_zero_may_not_become_more_than_rounding():
    def variance_of_a_constant(case, new):
        x = torch.full((16, 7), 1000.0) + case.rand(16, 1)
        return (x * x).mean(-1) - x.mean(-1) ** 2 if new else x.var(-1, correction=0)

    result = judged(variance_of_a_constant, "float32")
    assert (result.failed, result.cause) == (True, Cause.PRECISION)


def tied_scores(new):
    rows = torch.tensor([[0.1, 0.7, 0.35, 0.2]])
    rows = torch.cat(
        [rows.roll(turn, 1) for turn in range(4)] + [rows.flip(1).roll(turn, 1) for turn in range(4)]
    )
    a, b, c, d = rows.T
    return a + (b + (c + d)) if new else a + b + c + d


@pytest.mark.parametrize(
    "choose",
    [
        lambda scores: scores.argsort(stable=True),
        lambda scores: scores.topk(3).indices,
        lambda scores: scores[:, None] > scores,
    ],
    ids=["argsort", "topk", "comparison"],
)
def test_a_choice_among_equal_numbers_may_fall_either_way(choose):
    assert not judged(lambda case, new: choose(tied_scores(new)), "float32").failed


def test_ties_excuse_no_other_choice():
    def best(case, new):
        return torch.cat([tied_scores(False), case.randn(8)]).topk(4, largest=not new).indices

    assert judged(best, "float32").cause is Cause.LOGIC


def flipping(case):
    y = case.randn(256)
    return y * 0.1 * 10 > y


def spoilt_in_python(case, new):
    x = case.randn(64) + 3000
    variance = x.square().mean().item() - x.mean().item() ** 2 if new else x.var(correction=0).item()
    return case.randn(64) / math.sqrt(abs(variance))


def beside_a_mask(case, new):
    return flipping(case), spoilt_in_python(case, new)


def after_an_assertion(case, new):
    assert flipping(case).sum().item() < 256
    return spoilt_in_python(case, new)


def beside_a_gradient(case, new):
    y = case.randn(256).requires_grad_()
    (y * 0.1 * 10 - y).relu().sum().backward()
    return y.grad, spoilt_in_python(case, new)


@pytest.mark.parametrize("function", [beside_a_mask, after_an_assertion, beside_a_gradient])
def test_a_flipped_choice_excuses_no_output_that_it_does_not_reach(function):
    assert judged(function, "float32").failed


@pytest.mark.parametrize(
    "follow",
    [
        lambda table, ids: table[ids],
        lambda table, ids: table[torch.tensor(ids.tolist())],
        lambda table, ids: torch.stack([table[int(each)] for each in ids]),
        lambda table, ids: table[torch.from_numpy(np.array(ids.numpy()))],
    ],
    ids=["in torch", "through a list", "through numbers", "through NumPy"],
)
def test_a_flipped_near_tie_excuses_what_follows_from_it(follow):
    def routed(case, new):
        x, w = case.randn(512, 32), case.randn(32, 16)
        scores = x[:, :16] @ w[:16] + x[:, 16:] @ w[16:] if new else x @ w
        return follow(case.randn(16, 4), scores.argmax(-1)) * 1.1

    result = judged(routed, "bfloat16")
    assert (result.failed, result.comparison.worst()[0].error > 1) == (False, True)


def attend(case, mask):
    x = case.randn(len(mask), 4)
    return (x @ x.T).masked_fill(mask, -math.inf).softmax(-1) @ x


def positions_by_counting(case, new):
    at = torch.ones(600, dtype=case.dtype if new else torch.long).cumsum(0)
    return attend(case, at[:, None] < at)


def sliding_window(case, new):
    at = torch.arange(600, dtype=case.dtype if new else torch.long)
    return attend(case, (at[:, None] - at).abs() > 300)


@pytest.mark.parametrize("function", [positions_by_counting, sliding_window])
def test_whole_numbers_that_a_dtype_mixes_up_are_no_near_ties(function):
    result = judged(function, "bfloat16")
    assert (result.failed, result.cause) == (True, Cause.PRECISION)


def trained(case, new, gain=1.0):
    """A norm cancels the bias, so its gradient is rounding alone, which Adam scales up."""
    x, target = case.randn(32, 8), case.randn(32, 16)
    weight, bias = case.randn(16, 8).float().requires_grad_(), (case.randn(16).float() / 50).requires_grad_()
    optimiser = torch.optim.RMSprop([weight, bias], 0.005 * (gain if new else 1))
    for _ in range(20):
        hidden = x @ weight.to(x.dtype).T
        hidden = (hidden * 0.25 + hidden * 0.75 if new else hidden) + bias.to(x.dtype)
        optimiser.zero_grad()
        (functional.batch_norm(hidden, None, None, training=True) - target).float().square().mean().backward()
        optimiser.step()
    return {"weight": weight, "bias": bias}


def test_an_output_that_is_mostly_rounding_is_named_and_held_to_its_shadow_alone():
    with Bench("bfloat16") as bench:
        ref = bench.record(partial(trained, new=False))
        real, shadow = (decode(bench.read_object(name)) for name in ref.objects)
        [warning] = mostly_rounding(ShadowedRun(real, shadow, ref.shadow.precision))
        assert warning.startswith("mostly rounding: bias.")
        assert not bench.judge(partial(trained, new=True), ref).failed
        assert bench.judge(partial(trained, new=True, gain=1.001), ref).cause is Cause.LOGIC


def ranks_beside_zeros(case, new):
    scores = (case.randn(256, 32) @ case.randn(32, 32) / 4).relu()
    return ((scores + 6).sigmoid() if new else scores).argsort(dim=-1, stable=True)


def test_the_ties_of_exact_zeros_excuse_no_flip_among_other_values():
    result = judged(ranks_beside_zeros, "float32")
    assert (result.failed, result.cause) == (True, Cause.PRECISION)
