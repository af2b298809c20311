import hashlib
from statistics import NormalDist

import numpy as np
import pytest
import torch
from torch import nn

import baselinekit
from baselinekit import BaselineError, Case, capture, compare_outputs
from baselinekit.authoring.draws import Draws
from examples.encoder import Encoder


def case(**params):
    return Case("cpu/x/default", "cpu", params)


def test_draws_are_pinned():
    draws = Draws()
    arrays = [
        draws.normal(70_000, 1, 0.02, seed=9302),
        draws.uniform(70_000, -1, 3),
        draws.integers(-3, 30522, 70_000),
    ]
    assert (
        hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        == "50848dea66760017eef1040d884ecbf9126f499e60572aad6ead0446d2c74506"
    )


def test_no_quantile_is_near_enough_to_a_rounding_edge_for_a_maths_library_to_matter():
    scaled = np.array([NormalDist().inv_cdf(point / 4096) for point in [0.125, *range(1, 4096)]]) * 65536
    assert np.abs(scaled % 1 - 0.5).min() > 1e-6


def test_draws_have_the_stated_distributions():
    normal, uniform = Draws().normal(10**6, 2, 3), Draws().uniform(10**6, -1, 3)
    assert (normal.mean(), normal.std(), (abs(normal - 2) > 6).mean()) == pytest.approx(
        (2, 3, 0.0455), rel=0.02
    )
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-1, 1, 3), abs=0.01)
    assert set(Draws().integers(-1, 2, 100)) == {-1, 0, 1}


def test_a_case_gives_tensors_in_its_dtype_and_weights_by_name():
    half = case(dtype=torch.bfloat16)
    assert (half.randn(2, 3).dtype, half.rand((2, 3)).shape, half.randint(0, 2, 4).dtype) == (
        torch.bfloat16,
        (2, 3),
        torch.int64,
    )
    assert not torch.equal(half.randn(9), half.randn(9))
    short, long = (case().init_weights(Encoder(depth=depth)) for depth in (1, 2))
    assert torch.equal(short.head.weight, long.head.weight)
    assert short.head.bias.abs().min() > 0


def test_matrix_names_each_combination():
    variants = baselinekit.matrix(batch_size=[4, 8], dtype=[torch.float16])
    assert list(variants) == ["batch_size=4,dtype=float16", "batch_size=8,dtype=float16"]
    assert variants["batch_size=8,dtype=float16"] == {"batch_size": 8, "dtype": torch.float16}


def test_capture_gives_the_gradients_of_its_loss_and_leaves_the_model_alone():
    model, x = nn.Linear(3, 2), torch.ones(1, 3, requires_grad=True)
    result = capture(model, x, loss=lambda y: y.sum())
    assert list(result) == ["output", "loss", "grads"]
    assert torch.equal(result["grads"]["weight"], torch.ones(2, 3))
    assert torch.equal(result["grads"]["input.0"][0], model.weight.sum(0))
    assert model.weight.grad is None
    assert capture(nn.Sequential(model, nn.Softmax(-1)), x)["grads"]["0.weight"].abs().max() > 1e-3


@pytest.mark.parametrize("grads", [True, False])
def test_capturing_layers_changes_no_bit(grads):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = case().init_weights(nn.Sequential(layer, nn.Linear(16, 4), nn.ReLU(inplace=True)).eval())
    plain, watched = (
        capture(model, case().randn(2, 5, 16), layers=layers, grads=grads) for layers in (False, True)
    )
    layers = watched.pop("layers")
    assert not compare_outputs(plain, watched).worst()
    assert list(layers)[-3:] == ["0", "1", "2"]
    assert layers["1"].min() < 0


@pytest.mark.parametrize("broken", range(12))
def test_a_bug_in_any_of_twelve_layers_is_attributed_to_it(broken):
    def run(model):
        return capture(
            model, case().randint(0, 40, (2, 6)), torch.ones(2, 6, dtype=torch.bool), layers="blocks.*"
        )

    model = case().init_weights(Encoder(depth=12))
    before = run(model)
    model.blocks[broken].merge.register_forward_pre_hook(lambda _, inputs: inputs[0] * 1.01)
    assert compare_outputs(before, run(model)).first_divergence == f"blocks.{broken}.merge"


def test_inputs_are_aligned_as_torchs_own_are():
    case = Case("cpu/a/default", "cpu", {})
    arrays = [case.draw.normal(size) for size in range(1, 2000, 50)]
    tensors = [case.randn(size) for size in range(1, 2000, 50)] + [case.tensor(arrays[-1][1:])]
    assert (
        {array.ctypes.data % 64 for array in arrays} == {tensor.data_ptr() % 64 for tensor in tensors} == {0}
    )


def test_init_weights_keeps_what_it_is_told_to():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.LayerNorm(2))
    own = model[0].weight.clone()
    case = Case("cpu/a/default", "cpu", {})
    case.init_weights(model, keep=["0", "*2.bias"])
    assert torch.equal(model[0].weight, own)
    assert not model[2].bias.any()
    assert (model[2].weight != 1).all()
    with pytest.raises(BaselineError, match=r"no parameter matches keep='2\.bais'"):
        case.init_weights(model, keep="2.bais")
