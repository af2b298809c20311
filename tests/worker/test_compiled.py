"""Compiled code has a shadow, and is held to it."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch

from baselinekit.model.measurements import Instrument
from baselinekit.model.shadows import NoShadow
from baselinekit.store import quotes
from tests.shadowing import JOB, Bench

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compiled")]


def fusing(fault=lambda y: y):
    """A backend that computes in float64 and rounds once, much as Inductor does in float32."""

    def backend(graph, _):
        def run(*inputs):
            first, *others = graph(*(each.double() for each in inputs))
            return fault(first).to(inputs[0].dtype), *others

        return run

    return backend


def model(backend=None, eps=1e-5, routes=False):
    def forward(x, w):
        y = torch.nn.functional.layer_norm((x @ w).tanh(), (32,), eps=eps)
        return y + w[(y + 9).argmax(-1)] if routes else y

    def run(case):
        torch.compiler.reset()
        function = torch.compile(forward, backend=backend, fullgraph=True) if backend else forward
        return function(case.randn(256, 32), case.randn(32, 32) / 6)

    return run


def finding(result):
    return result.verdict.value, result.cause and result.cause.value


def one_element_off(y):
    y[3, 5] += 0.25
    return y


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1 + 1e-5), ("bfloat16", 1.03)])
def test_a_bug_is_logic_and_a_fault_of_the_compiler_alone_is_caught(dtype, factor):
    with Bench(dtype) as bench:
        ref = bench.record(model(fusing()))
        assert ref.shadow == bench.record(model()).shadow
        assert finding(bench.judge(model(), ref)) == ("unchanged", "rounding")
        assert finding(bench.judge(model(fusing()), bench.record(model()))) == ("unchanged", "rounding")
        assert finding(bench.judge(model(fusing(), eps=2e-5), ref)) == ("changed", "logic")
        elsewhere = replace(ref, environment={**ref.environment, "processor": "another"})
        for fault in (lambda y: y * factor, one_element_off, lambda y: y * 3):
            assert finding(bench.judge(model(fusing(fault)), elsewhere)) == ("changed", "precision")


def test_flipped_choices_excuse_no_fault_of_the_compiler():
    with Bench("bfloat16") as bench:
        ref = bench.record(model(routes=True))
        assert ref.shadow.precision.has_flipped
        assert finding(bench.judge(model(fusing(), routes=True), ref)) == ("unchanged", "rounding")
        assert bench.judge(model(fusing(lambda y: y * 1.1), routes=True), ref).failed


def test_a_key_that_was_recorded_without_a_shadow_still_passes_and_is_told_how_to_get_one():
    with Bench() as bench:
        ref = bench.record(model(fusing())).with_shadow(None)
        ref = replace(
            ref, why_no_shadow=quotes.why_no_shadow("it runs compiled code, which cannot be widened")
        )
        assert bench.judge(model(fusing()), ref).judged_by == "bits"
        assert finding(bench.judge(model(fusing(lambda y: y * (1 + 1e-6))), ref)) == ("unchanged", None)
        assert ref.no_shadow.kind is NoShadow.NOT_TRIED


def test_a_torch_without_set_stance_runs_it_eagerly_too(monkeypatch):
    def run(case):
        torch.compiler.reset()
        return torch.compile(lambda x: x.sin() / 3, backend=fusing(lambda y: y * (1 + 2e-7)))(case.randn(64))

    with Bench() as bench:
        expected = bench.record(run).shadow
        with suppress(AttributeError):
            monkeypatch.delattr(torch.compiler, "set_stance")
        assert expected and bench.record(run).shadow == expected
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_has_the_shadow_of_plain_attention():
    flex = pytest.importorskip("torch.nn.attention.flex_attention")

    def attention(slope, is_flex):
        def run(case):
            torch.compiler.reset()
            q, k, v = (case.randn(1, 2, 16, 16) for _ in "qkv")
            slopes, at = case.rand(2) * slope, torch.arange(16)
            if is_flex:
                mask = flex.create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 16, 16, "cpu")
                return flex.flex_attention(
                    q, k, v, lambda score, b, h, i, j: score + slopes[h] * (j - i), mask
                )
            scores = q @ k.mT / 4 + slopes[:, None, None] * (at - at[:, None])
            return scores.masked_fill(at[:, None] < at, -torch.inf).softmax(-1) @ v

        return run

    with Bench("bfloat16") as bench:
        ref = bench.record(attention(0.1, is_flex=False))
        assert finding(bench.judge(attention(0.1, is_flex=True), ref)) == ("unchanged", "rounding")
        assert finding(bench.judge(attention(0.1001, is_flex=True), ref)) == ("changed", "logic")


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_gradients_of_a_gpus_flex_attention_have_a_shadow_on_the_cpu():
    flex = pytest.importorskip("torch.nn.attention.flex_attention")

    def gradients(attend):
        def run(case):
            q, bias = case.randn(1, 2, 16, 16).requires_grad_(), case.randn(16).requires_grad_()
            attend(q, q.sin(), q.cos(), bias).square().sum().backward()
            return q.grad, bias.grad

        return run

    def fused(q, k, v, bias):
        return torch.compile(flex.flex_attention)(q, k, v, lambda score, b, h, i, j: score + bias[j])

    with Bench() as bench:
        ref = bench.record(gradients(lambda q, k, v, bias: (q @ k.mT / 4 + bias).softmax(-1) @ v))
        bench._function = gradients(fused)
        on_cpu = bench.answer(replace(JOB, instruments=(Instrument.SHADOW, Instrument.ON_CPU)))
        assert on_cpu.shadow.sha256 == ref.shadow.sha256


def test_cond_has_a_shadow():
    def run(case):
        torch.compiler.reset()
        x = case.randn(8)
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    with Bench() as bench:
        assert bench.record(run).shadow
