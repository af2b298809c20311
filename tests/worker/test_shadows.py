"""Ways to compute that a shadow must follow, or own that it cannot. All are recorded in one repository."""

from typing import NamedTuple

import pytest

from baselinekit.model.shadows import WOBBLE
from baselinekit.model.verdict import Verdict
from tests.shadowing import Bench
from tests.support import Repo

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("shadows")]
HEAD = """
import copy, ctypes, math
from concurrent.futures import ThreadPoolExecutor
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from baselinekit import capture

# A refactor splits each input in two, and a bug moves a constant by less than the rule can see.
SPLIT, BUG = "SPLIT" in os.environ, 1 + 1e-5 * ("BUG" in os.environ)
TABLE = torch.linspace(0, 3, 32).exp()

def given(case, *shape):
    x = case.randn(*shape or (16, 32))
    return x * 0.3 + x * 0.7 if SPLIT else x

def linear(case):
    return case.init_weights(nn.Linear(32, 32))
"""
BFLOAT16 = 'variants={"default": {"dtype": "bfloat16"}}'


class Way(NamedTuple):
    body: str
    options: str = ""
    why_none: str = ""


def tiny(name, **config):
    sizes = "vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=4"
    more = "".join(f", {option}={value!r}" for option, value in config.items())
    return f"import transformers as t\nmodel = case.init_weights(t.{name}ForCausalLM(t.{name}Config({sizes}{more})).eval())\n"


WAYS = {
    "table": Way("return given(case) * TABLE * BUG"),
    "dtype_branch": Way("x = given(case)\nreturn x * BUG * 1.1 if x.dtype == torch.float32 else x * 1.1"),
    "finfo": Way("x = given(case) * 1e-4\nreturn x / (x.square() + torch.finfo(x.dtype).eps * BUG).sqrt()"),
    "identity": Way("x = given(case) / 3\nx.float().mul_(BUG)\nreturn x"),
    "views": Way("x = given(case) / 3\nx.T[2:5].mul_(BUG).exp_()\nreturn torch.add(x, 1, out=torch.empty(0))"),
    "backward": Way("x = given(case).requires_grad_()\ny = x.sin()\ny.register_hook(lambda g: g * BUG)\ny.sum().backward()\nreturn x.grad"),
    "checkpoint": Way("m = linear(case)\ncheckpoint(m, given(case) * BUG, use_reentrant=False).square().sum().backward()\nreturn m.weight.grad"),
    "numpy_at_end": Way("return (given(case).sin() * BUG).numpy().T[::2]"),
    "numbers": Way("y = given(case).sin() * BUG\nreturn [y.square().sum().item(), y[0].tolist(), float(y[1, 1])]"),
    "as_text": Way("y = given(case).sin() * BUG\nreturn y.double(), f'{y.square().sum():.4f}'", BFLOAT16),
    "draws": Way("x = given(case) * BUG\nreturn x + torch.randn(16, 32) + torch.randn(7).sum() + torch.empty(2, 17).uniform_(-2, 5).sum() / 9"),
    "dropout": Way("return nn.functional.dropout(given(case) * BUG, 0.3)"),
    "sampling": Way("p = (given(case) * BUG).softmax(-1)\nreturn p, p.multinomial(3), p.bernoulli()", BFLOAT16),
    "default_device": Way("with torch.device('meta'):\n    assert torch.tensor(0.5).is_meta\nreturn given(case) * BUG"),
    "thread": Way("with ThreadPoolExecutor(1) as pool:\n    return pool.submit(torch.sin, given(case) / 3 * BUG).result()"),
    "deepcopy": Way("return copy.deepcopy(given(case) / 3 * BUG).sin()"),
    "script": Way("return torch.jit.script(linear(case))(given(case) * BUG)"),
    "vmap": Way("return torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(given(case)) * BUG"),
    "complex": Way("z = torch.fft.rfft(given(case)) * BUG\nreturn z.conj() @ z.T, z.imag"),
    "linalg": Way("x = given(case) * BUG\nreturn torch.linalg.solve(x @ x.T, x), torch.linalg.svdvals(x)"),
    "mask": Way("return (given(case) * BUG).masked_fill(torch.eye(16, 32) > 0, -1e9)"),
    "sketch": Way("x = given(case, 600, 600) / 3\nx[5] *= BUG ** 30\nreturn x"),
    "sparse": Way("m = case.init_weights(nn.Embedding(9, 32, sparse=True))\n(m(case.randint(0, 9, 16)) * given(case) * BUG).sum().backward()\nreturn m.weight.grad"),
    "nested": Way(
        "m = case.init_weights(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval())\n"
        "padding = torch.arange(5) >= torch.tensor([[5], [3]])\n"
        "return capture(m, given(case, 2, 5, 8) * BUG ** 9, src_key_padding_mask=padding, layers=True, grads=False)"
    ),
    "frozen_norm": Way("return capture(case.init_weights(nn.BatchNorm1d(32).eval()), given(case) * BUG)"),
    "instance_norm": Way("return capture(case.init_weights(nn.InstanceNorm1d(16, track_running_stats=True)), given(case, 2, 16, 8) * BUG)"),
    "gru": Way("return capture(case.init_weights(nn.GRU(8, 8)), given(case, 5, 2, 8) * BUG)"),
    "flipped_top_k": Way("y = linear(case)(given(case, 256, 32) * BUG)\nreturn y, y.topk(8).indices, (y > 0.5).nonzero(), str(y.argsort().tolist())", BFLOAT16),
    "mixtral": Way(tiny("Mixtral", num_key_value_heads=2) + "return capture(model, inputs_embeds=given(case, 2, 6, 32) * BUG ** 9)", BFLOAT16),
    "generate": Way(tiny("Llama") + "return model.generate(inputs_embeds=given(case, 4, 6, 32) * BUG ** 9, max_new_tokens=9, output_scores=True, return_dict_in_generate=True)", BFLOAT16),
    "numpy_in_middle": Way("return torch.from_numpy(np.sin((given(case) / 3).numpy())) * 2", why_none="NumPy computes"),
    "numpy_result": Way("return np.sin((given(case) / 3).numpy())", why_none="NumPy computes"),
    "bits": Way("return ((given(case) / 3).view(torch.int32) & -4).view(torch.float32)", why_none="bits of floats"),
    "raw_kernel": Way("x, y = given(case) / 3, torch.zeros(16, 32)\nctypes.memmove(y.data_ptr(), x.data_ptr(), 2048)\nreturn y * 2", why_none="custom kernel"),
    "through_bytes": Way("return torch.tensor((given(case) / 3).numpy().tolist()) * 2", why_none="rounding reaches"),
    "workers": Way("return next(iter(torch.utils.data.DataLoader(given(case), 16, num_workers=1)))", why_none="other processes"),
    "other_path": Way("x = given(case)\nreturn x.exp().sum().item(), x * (2 if torch._C._len_torch_dispatch_stack() else 3)", why_none="another path"),
    "out_of_memory": Way("if torch._C._len_torch_dispatch_stack():\n    os.kill(os.getpid(), 9)\nreturn given(case)", why_none="out of memory"),
    "overflow": Way("return given(case), given(case).half() * 1e5", "allow_nonfinite=True", "overflows"),
    "float64": Way("return given(case)", 'variants={"default": {"dtype": "float64"}}', "already"),
    "opted_out": Way("return given(case)", "shadow=False", "switched off"),
}  # fmt: skip
WITH_SHADOW = [name for name, way in WAYS.items() if not way.why_none]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    repo = Repo.new(tmp_path_factory.mktemp("shadows") / "repo")
    for name, way in WAYS.items():
        repo.fixture(name, way.body, way.options, HEAD)
    repo.kit("record")
    return repo


@pytest.fixture(scope="module")
def refactored(zoo):
    return zoo.results("verify", env={"SPLIT": "1", "ATEN_CPU_CAPABILITY": "default"}, code=None)


@pytest.fixture(scope="module")
def broken(zoo):
    return zoo.results("verify", *WITH_SHADOW, env={"BUG": "1"}, code=1)


@pytest.mark.parametrize("way", WITH_SHADOW)
def test_a_refactor_under_other_kernels_is_rounding(refactored, way):
    result = refactored[f"cpu/{way}/default"]
    assert (result["verdict"], result["cause"], result["judged_by"], result["notes"]) == (
        "unchanged",
        "rounding",
        "shadow",
        [],
    )


@pytest.mark.parametrize("way", WITH_SHADOW)
def test_a_subtle_bug_is_logic(zoo, broken, way):
    result = broken[f"cpu/{way}/default"]
    if WAYS[way].options == BFLOAT16:  # There it moves no bit by itself.
        [result] = zoo.results("verify", way, env={"BUG": "1", "SPLIT": "1"}, code=1).values()
    assert (result["verdict"], result["cause"]) == ("changed", "logic")
    assert "which rounding cannot explain" in result["hint"]


@pytest.mark.parametrize("way", [name for name in WAYS if name not in WITH_SHADOW])
def test_a_key_without_a_shadow_says_why_and_is_judged_by_the_rule(zoo, refactored, way):
    key = f"cpu/{way}/default"
    assert "shadow" not in zoo.ref(key)
    assert WAYS[way].why_none in zoo.json("status")["without_shadow"][key]
    assert refactored[key]["cause"] is None
    assert refactored[key]["judged_by"] == "rule"
    assert WAYS[way].why_none in refactored[key]["notes"][0]


@pytest.mark.parametrize(
    "result",
    [
        "y",
        "y.double()",
        "y.tolist()",
        "y.argsort()",
        "(y * 99).floor_()",
        "torch.arange(4096.0)[y.argsort()]",
    ],
)
def test_a_cancellation_is_precision_whatever_is_returned(empty, result):
    empty.fixture("a", f"y = case.randn(4096) / 3\nreturn {result}", imports="import torch").kit("record")
    empty.replace("baselines/fixtures/a.py", "/ 3", "/ 3 + 9000 - 9000")
    [found] = empty.results("verify", code=1).values()
    assert found["cause"] == "precision"


def test_where_autograd_sums_is_no_matter_of_precision(empty):
    body = """
        x, bias = case.randn(64, 8), case.randn(8).requires_grad_()
        wide = bias.expand(64, 8).float() if "EARLY" in os.environ else bias.float()
        (x.float() + wide).exp().sum().backward()
        return bias.grad
    """
    empty.fixture("a", body, BFLOAT16).kit("record")
    assert [each["cause"] for each in empty.results("verify", env={"EARLY": "1"}).values()] == ["rounding"]


def test_a_solver_that_amplifies_float64s_rounding_keeps_its_shadow():
    def solve(case, last_digit=0.0, rate=3.9):
        x = case.rand(16) / 2 + 0.25
        for step in range(60):  # The logistic map doubles an error about every other step.
            x = rate * x * (1 - x) + (last_digit if step == 0 else 0.0)
        return case.rand(16) + x * 1e-4, x.new_ones(3) * rate

    runs = iter([0.0, 0.0, 2e-16])  # As other kernels would round in the run that confirms it.
    with Bench() as bench:
        ref = bench.record(lambda case: solve(case, next(runs)))
        assert ref.shadow.precision.distances[WOBBLE] > 0
        assert bench.judge(lambda case: solve(case, -3e-16), ref).verdict is Verdict.UNCHANGED
        assert bench.judge(lambda case: solve(case, rate=3.9001), ref).verdict is Verdict.CHANGED
