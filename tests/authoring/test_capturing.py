"""`capture` and `init_weights` lose nothing of a model."""

import pytest
import torch
from torch import nn

from baselinekit import Case, capture


def case(**params):
    return Case("cpu/x/default", "cpu", params)


class Returning(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.linear, self.norm, self.make = nn.Linear(4, 4), nn.BatchNorm1d(4), make

    def forward(self, x):
        return self.make(self.norm(self.linear(x)))


def captured(make, **options):
    return capture(case().init_weights(Returning(make)), case().randn(8, 4), **options)


@pytest.mark.parametrize("name", ["layers", "grads", "loss", "buffers"])
def test_an_output_with_one_of_our_names_is_kept(name):
    result = captured(
        lambda y: {"y": y, name: torch.tensor(7.0)}, layers=True, loss=lambda out: out["y"].sum()
    )
    assert result[f"output.{name}"] == 7


def test_only_the_buffers_that_the_step_updated_are_kept():
    assert set(captured(lambda y: y)["buffers"]) == {
        f"norm.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")
    }
    assert "buffers" not in capture(nn.BatchNorm1d(4).eval(), case().randn(8, 4))


@pytest.mark.parametrize("make", [lambda y: torch.distributions.Normal(y, 1.0), torch.fft.rfft])
def test_gradients_flow_through_outputs_that_are_not_real_tensors(make):
    assert captured(make)["grads"]["linear.weight"].abs().max() > 1e-3


@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_a_mask_does_not_drown_the_default_loss(mask):
    assert captured(lambda y: y + torch.tensor([0, 0, 0, mask]))["loss"] < 10


def test_complex_parameters_stay_complex_and_are_drawn():
    model = nn.Linear(4, 4)
    model.filter = nn.Parameter(torch.full((4,), 1 + 2j))
    assert case(dtype="bfloat16").init_weights(model).filter.dtype == torch.complex64
    assert len(set(model.filter.imag.tolist())) == 4


def test_a_float32_table_is_not_rounded():
    model, table = nn.Linear(4, 4), 10000 ** -torch.linspace(0, 1, 16)
    model.register_buffer("inv_freq", table.clone(), persistent=False)
    assert torch.equal(case(dtype="bfloat16").init_weights(model).inv_freq, table)
    assert model.weight.dtype == torch.bfloat16


def test_norms_get_statistics_unless_they_have_their_own():
    fresh, trained = nn.BatchNorm1d(4), nn.BatchNorm1d(4)
    trained.running_mean.fill_(3)
    assert case().init_weights(fresh).running_mean.abs().min() > 0
    assert case().init_weights(trained).running_mean.tolist() == [3] * 4


TORCH = "import torch\nfrom torch import nn"
SCALED = """
class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(4))
        self.register_buffer("mix", torch.linspace(0, 1, 16).reshape(4, 4))
    def forward(self, x):
        return x * self.gamma @ self.mix
return baselinekit.capture(case.init_weights(Scaled()), case.randn(8, 4), layers=True)
"""


def test_record_warns_and_verify_names_a_parameter_that_is_no_longer_initialised(empty):
    empty.fixture("c", SCALED, 'variants={"half": {"dtype": "bfloat16"}}', TORCH)
    warnings = " ".join(empty.json("record")["warnings"])
    assert "capture saw no layers" in warnings
    assert "cannot run with mix in float32" in warnings
    empty.replace("baselines/fixtures/c.py", "torch.ones", "torch.empty")
    assert "gamma" in empty.kit("verify", code=1).text
