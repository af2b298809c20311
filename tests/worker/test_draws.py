"""Draws that are the same on every device, and operations that have no deterministic form."""

import pytest
import torch

from baselinekit.engine.trials import Need
from baselinekit.model.failures import FailureKind
from baselinekit.worker import draws
from tests.shadowing import Bench


def arguments_of(name):
    chances = torch.linspace(0.1, 0.9, 24).view(4, 6)
    rest = {
        "normal.Tensor_float": (2.0,),
        "normal.Tensor_Tensor": (chances,),
        "bernoulli_.Tensor": (chances,),
        "random_.from": (2, 9),
        "random_.to": (9,),
        "multinomial": (2,),
        "geometric_": (0.3,),
    }
    whole = {"normal.float_Tensor": (1.0, chances), "binomial": (chances.ceil() * 9, chances)}
    if name == "randperm.generator_out":
        return (9,), {"out": torch.empty(9, dtype=torch.long)}
    return whole.get(name, (chances.clone(), *rest.get(name, ()))), {}


@pytest.mark.parametrize("name", draws.DRAWN_ON_THE_CPU)
def test_the_kernel_for_cuda_draws_what_the_cpu_does(name):
    operation, _, overload = name.partition(".")
    own = getattr(getattr(torch.ops.aten, operation), overload or "default")
    args, kwargs = arguments_of(name)
    expected = own(*args, generator=torch.Generator().manual_seed(3), **kwargs)
    args, kwargs = arguments_of(name)
    torch.manual_seed(3)
    drawn = draws.drawn_on_the_cpu(name, *args, **kwargs)
    assert torch.equal(drawn, expected)
    assert (drawn is kwargs.get("out", args[0])) == (operation.endswith("_") or "out" in kwargs)


def test_cudas_fused_dropout_has_the_mask_of_the_cpus():
    x = torch.arange(1.0, 61).view(6, 10).T
    with draws.portable("cuda"):  # That also registers each kernel under its name.
        torch.manual_seed(0)
        expected = torch.nn.functional.dropout(x, 0.5)
        torch.manual_seed(0)
        assert torch.equal(draws.dropout(x, 0.5, True)[0], expected)


def test_a_generator_of_cuda_goes_on_and_starts_again_when_seeded():
    class OfCuda:
        device, offset = torch.device("cuda"), 0

        def initial_seed(self):
            return 7

        def get_offset(self):
            return self.offset

        def set_offset(self, offset):
            self.offset = offset

    on_cpu, on_cuda = torch.Generator().manual_seed(7), OfCuda()
    expected = [torch.rand(5, generator=on_cpu).tolist() for _ in range(2)]
    with draws.portable("cuda"):
        for _ in range(2):
            drawn = [draws.drawn_on_the_cpu("uniform_", torch.empty(5), generator=on_cuda) for _ in range(2)]
            assert [each.tolist() for each in drawn] == expected
            on_cuda.set_offset(0)


def test_dropout_draws_its_masks_from_uniform_numbers_and_says_so():
    masks = []

    def run(case):
        masks.append(torch.nn.functional.dropout(torch.ones(64), 0.5) > 0)
        return masks[-1]

    with Bench() as bench:
        assert bench.shadowed(run, Need.BITS).has_drawn
        assert not bench.shadowed(lambda case: case.randn(2), Need.BITS).has_drawn
    torch.manual_seed(0)
    assert torch.equal(masks[0], torch.rand(64) < 0.5)


def stored(bench, function):
    """As `record` does it."""
    return bench.shadowed(function, repeat=True)


@pytest.mark.filterwarnings("ignore:put_ does not have a deterministic")
def test_an_operation_with_no_deterministic_form_has_a_baseline_only_if_its_shadow_repeats():
    orders = torch.Generator().manual_seed(0)

    def summed(case, bias=0.0):
        """In another order each time, as atomic additions are, and with rounding errors beyond the rule."""
        terms = torch.cat([case.randn(99), large := case.randn(99) * 1e5, -large])
        total = terms[torch.randperm(len(terms), generator=orders)].sum() + bias
        return torch.zeros(2).put_(torch.tensor([0]), total[None])

    with Bench() as bench:
        assert stored(bench, summed).shadow
        failed = stored(bench, lambda case: summed(case, torch.rand((), generator=orders)))
        assert failed.kind is FailureKind.NOT_REPEATABLE and "deterministic=False" in failed.error
