"""All of a key's state ends with the key."""

import json

from baselinekit.tracing.patching import Patches
from tests.support import CHECKOUT

MODEL = """\
import torch

TABLE = torch.linspace(0, 3, 8).exp()
CALLS = []


class Net(torch.nn.Linear):
    def forward(self, x):
        CALLS.append(x)
        return torch.nn.functional.dropout(super().forward(x), 0.2) * TABLE * len(CALLS) * torch.tensor(0.1)
"""
UNTIDY = """
    result = baselinekit.capture(case.init_weights(model.Net(8, 8)), case.randn(4, 8), layers=True)
    baselinekit.converter(float)(str)
    os.environ["GAIN"] = "7"
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    return result
"""
PLAIN = """
    y = model.Net(8, 8)(torch.randn(4, 8)) * float(os.environ.get("GAIN", 1))
    return y, y.requires_grad, y.sum().item()
"""


def test_keys_with_different_instruments_in_one_process_give_the_bits_of_separate_ones(empty):
    empty.write({"model.py": MODEL})
    empty.fixture("untidy", UNTIDY, "deterministic=False", "import model, torch")
    empty.fixture("plain", PLAIN, "", "import model, torch")

    def answers(*jobs):
        return json.loads(
            empty.run(
                "python", "-m", "tests.worker.in_one_process", *jobs, env={"PYTHONPATH": str(CHECKOUT)}
            ).stdout
        )

    jobs = ["untidy+SHADOW", "plain", "untidy+LINES", "plain+SHADOW"]
    separate = [answers(job)[0] for job in jobs]
    assert answers(*jobs, *jobs) == separate * 2
    assert [bool(lines) for _, _, lines, *_ in separate] == [False, False, True, False]
    assert [bool(shadow) for _, shadow, *_ in separate] == [True, False, False, True]


def test_a_patch_of_an_inherited_method_leaves_nothing_behind():
    class Child(dict):
        pass

    seen = []
    with Patches() as patches:
        patches.call_before(Child, "get", lambda _, name: seen.append(name))
        assert Child(a=1).get("a") == 1
    Child().get("b")
    assert seen == ["a"]
    assert "get" not in vars(Child)
