import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from baselinekit import BaselineError, Tolerance, compare_outputs
from baselinekit.authoring.outputs import flatten
from baselinekit.model.tolerance import Terms
from baselinekit.verdict.rule import compare
from baselinekit.verdict.strength import weaknesses

EPS = 2.0**-23


def f32(*values):
    return np.array(values, np.float32)


def passes(*sides, **options):
    return compare_outputs(*sides, **options).passed


@pytest.mark.parametrize(
    ("name", "dtype", "bound"),
    [
        ("y", "float32", 256 * EPS),
        ("grads", "float32", 4096 * EPS),
        ("y", "bfloat16", 16 / 128),
        ("grads", "bfloat16", 64 / 128),
        ("y", "float16", 16 / 1024),
    ],
)
def test_the_bound_is_k_eps_scale_of_the_compute_dtype(name, dtype, bound):
    assert passes({name: f32(8, 0)}, {name: f32(8, 8 * bound)}, dtype=dtype)
    assert not passes({name: f32(8, 0)}, {name: f32(8, 8.1 * bound)}, dtype=dtype)


def test_a_coarser_tensor_uses_its_own_constants_and_a_finer_one_does_not():
    assert passes(torch.tensor([1.0]).bfloat16(), torch.tensor([1.1]).bfloat16())
    assert passes(1.0, 1 + 100 * EPS)
    assert not passes(1.0, 1 + 100 * EPS, dtype="float64")


def test_a_small_gradient_is_judged_against_the_largest():
    def grads(small):
        return {"grads": {"large": f32(100), "small": f32(small)}}

    assert passes(grads(0), grads(4000 * EPS))
    assert not passes(grads(0), grads(4200 * EPS))
    assert not passes({"large": f32(100), "small": f32(0)}, {"large": f32(100), "small": f32(1e-20)})


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 1e30, -3e38])
def test_special_values_match_in_place_and_sign_and_do_not_widen_the_scale(special):
    assert passes(f32(special, 1), f32(special, 1 + EPS))
    assert not passes(f32(special, 1), f32(special, 1.001))
    assert not passes(f32(special, 1), f32(1, special))
    assert passes(f32(special, 1), f32(-special, 1)) == bool(np.isnan(special))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (2**62, 2**62 + 10, "output"),
        (True, False, "1 -> 0"),
        ("a cat", "a bat", "was 'a cat', is 'a bat'"),
        (f32(1, 1), f32(1), "was float32[2], is float32[1]"),
        (f32(1), np.ones(1, np.int64), "is int64[1]"),
        ({"a": 1}, {"a": 1, "b": 1}, "b is added"),
        ({"a": 1, "b": 1}, {"a": 1}, "b is missing"),
    ],
)
def test_what_must_be_equal(old, new, said):
    comparison = compare_outputs(old, new, tolerance=Tolerance(atol=9))
    assert not comparison.passed
    assert said in comparison.summary()


def test_another_float_dtype_fails_a_key():
    old, new = (flatten(side, "float32", allow_nonfinite=False) for side in (f32(1), np.ones(1)))
    comparison = compare(old, new, Terms())
    assert not comparison.passed
    assert "is float64[1]" in comparison.summary()


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-4e-3, 4e-3)), min_size=1, max_size=5))
def test_atol_and_rtol_agree_with_numpy(values_and_errors):
    old, errors = np.array(values_and_errors).T
    close = np.allclose(old + errors, old, atol=1e-3, rtol=1e-3)
    assert passes(old, old + errors, tolerance=Tolerance(atol=1e-3, rtol=1e-3)) == close


@given(st.sampled_from(["uint8", "int8", "int64", "uint64"]), st.data(), st.integers(0, 3))
def test_integers_may_move_by_atol_and_no_further(dtype, data, atol):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    old = data.draw(st.integers(low, high))
    new = data.draw(st.integers(max(low, old - 4), min(high, old + 4)) | st.integers(low, high))
    assert passes(np.array([old], dtype), np.array([new], dtype), tolerance=Tolerance(atol=atol)) == (
        abs(new - old) <= atol
    )


@pytest.mark.parametrize(
    "tolerance", [None, Tolerance(rtol=0.5), Tolerance(atol=0.9, rtol=0.5), Tolerance(k=1e9)]
)
@pytest.mark.parametrize("token", [1000, 2**62])
def test_no_other_tolerance_lets_an_integer_move(token, tolerance):
    assert not passes(token, token + 1, tolerance=tolerance)


def test_the_most_specific_override_wins():
    old, new = (
        {"text": text, "grads": {"a": f32(value), "b": f32(value)}} for text, value in (("x", 1), ("y", 1.01))
    )
    table = {"*": Tolerance(report_only=True), "grads": Tolerance(k=1e6), "grads.b": Tolerance(exact=True)}
    drifts = compare_outputs(old, new, tolerance=table).tensors
    assert {d.name: (d.moved, d.passed) for d in drifts} == {
        "text": (True, True),
        "grads.a": (True, True),
        "grads.b": (True, False),
    }


@pytest.mark.parametrize(
    "fields", [{"atol": -1}, {"rtol": np.nan}, {"k": 1, "atol": 1}, {"exact": True, "report_only": True}]
)
def test_a_senseless_tolerance_is_refused(fields):
    with pytest.raises(BaselineError, match="Tolerance"):
        Tolerance(**fields)


def test_an_error_in_float64_gets_no_hint_about_float32():
    old, new = (flatten(np.array([value]), "float32", allow_nonfinite=False) for value in (1.0, 1.1))
    comparison = compare(old, new, Terms())
    assert not comparison.passed and comparison.hint is None


def test_a_matmul_with_tf32_inputs_fails_and_gets_the_hint_only_on_an_accelerator():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    a10, b10 = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))

    def on_accelerator(*sides):
        old, new = (flatten(side, "float32", allow_nonfinite=False) for side in sides)
        return compare(old, new, Terms(on_accelerator=True))

    comparison = on_accelerator(a @ b, a10 @ b10)
    assert not comparison.passed
    assert "torch.backends.cuda.matmul.allow_tf32" in comparison.hint
    assert "bfloat16 rounding" in on_accelerator(f32(1), f32(1.01)).hint
    assert "TF32" not in compare_outputs(a @ b, a10 @ b10).hint
    assert "bfloat16" not in compare_outputs(f32(1), f32(1.01)).hint
    assert "too large for rounding" in compare_outputs(f32(1), f32(2)).hint
    assert compare_outputs(f32(1), f32(2), dtype="bfloat16").hint is None


@pytest.mark.parametrize(
    ("outputs", "table", "said"),
    [
        ({"y": f32(0, 0)}, {}, "all zero: y"),
        ({"y": f32(1), "grads": [f32(0)]}, {}, "every gradient"),
        ({"y": f32(1e-3)}, {"*": Tolerance(atol=0.01)}, "zeros would pass for y"),
        ({"y": f32(1)}, {"*": Tolerance(report_only=True)}, "nothing can fail"),
        ({"logits": f32(1)}, {"logit": Tolerance(k=1)}, "Did you mean 'logits'"),
        ({"y": f32(1), "grads": [f32(1), f32(1e-9), f32(0)]}, {}, None),
    ],
)
def test_a_baseline_that_can_hardly_fail_is_spotted(outputs, table, said):
    found = weaknesses(flatten(outputs, "float32", allow_nonfinite=False), table)
    assert said in found[0] if said else not found
