"""Operations that need care to run in float64 beside the real ones."""

import io

import pytest
import torch
from torch import nn

from baselinekit.model.shadows import NoShadow
from baselinekit.worker.shadow import stand_ins, ties
from tests.shadowing import Bench
from tests.support import CHECKOUT, Repo

pytestmark = pytest.mark.slow


def forward_mode(x):
    return torch.func.jvp(lambda v: v * x[1], (x[0],), (x[2],))


def hessian(x):
    return torch.func.hessian(lambda v: nn.functional.gelu(x @ v).square().sum())(x[0])


def constant_under_grad(x):
    return torch.func.vmap(torch.func.grad(lambda v: (v * torch.tensor(0.3)).sin().sum()))(x)


def ctc(x):
    return nn.functional.ctc_loss(
        x.view(16, 2, 8).log_softmax(-1), torch.tensor([[1, 2], [3, 4]]), [16, 12], [2, 2]
    )


def lazy(x):
    return nn.LazyLinear(4)(x)


def scaled_steps(x):
    """The first ones overflow, and are skipped."""
    model, scaler = nn.Linear(16, 4), torch.amp.GradScaler("cpu", init_scale=2.0**21)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(8):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    assert 2**13 < scaler.get_scale() < 2**21
    return model.weight, model.weight.grad


def linearized(x):
    return torch.func.linearize(torch.sin, x)[1](x)


def exported(x):
    return torch.export.export(nn.Linear(16, 4), (x,)).module()(x)


def float8_product(x):
    eights, scale = (x * 20).to(torch.float8_e4m3fn), x.abs().max() / 20
    return torch._scaled_mm(eights, eights.T, scale, scale, out_dtype=torch.float32)


def sparse_maximum(x):
    x.requires_grad_()
    torch.sparse.mm(
        torch.eye(16).roll(1, 0).add(torch.eye(16)).to_sparse_csr(), x, "amax"
    ).square().sum().backward()
    return x.grad


def zero_gradient(x):
    return x * 3, torch.autograd.grad(x.requires_grad_().sgn().sum(), x)


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save({"x": x / 3}, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "function",
    [
        forward_mode,
        hessian,
        constant_under_grad,
        ctc,
        lazy,
        scaled_steps,
        linearized,
        exported,
        float8_product,
        saved_and_loaded,
        sparse_maximum,
        zero_gradient,
    ],
)
def test_the_shadow_sees_a_bug_that_is_too_small_for_the_rule(function):
    with Bench() as bench:
        ref = bench.record(lambda case: function(case.randn(16, 16)))
        assert ref.shadow, ref.provenance
        assert (
            bench.judge(lambda case: function(case.randn(16, 16) * 1.00001), ref).comparison.cause == "logic"
        )


def test_a_crash_of_ours_is_called_that(monkeypatch):
    monkeypatch.setattr(ties, "count_near_ties", None)
    with Bench() as bench:
        ref = bench.record(lambda case: case.randn(4).argmax())
    assert ref.no_shadow.kind is NoShadow.OUR_FAULT


def test_a_sample_of_torchs_own_operations_does_not_crash_it():
    # Importing torch's list of them freezes its settings, which baselinekit has to get past.
    done = Repo(CHECKOUT).run("python", "-m", "tests.workloads.sample_operations", "40")
    outcomes = done.stdout.split()
    assert outcomes.count("SHADOW") > 100
    assert not {"OUR_FAULT", "FAILED", "KILLED"} & {*outcomes}


def test_a_fused_optimisers_rate_stays_float32_off_the_cpu():
    on_device, on_cpu = torch.ones((), device="meta"), torch.ones(())
    assert [stand_ins.is_left_narrow("_fused_adam", "lr", rate) for rate in (on_device, on_cpu)] == [
        True,
        False,
    ]
