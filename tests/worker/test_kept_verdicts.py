"""Which edits change what a test keeps. Each project has the edit where `NEW` is true."""

import pytest

from baselinekit.model.shadows import Cause
from baselinekit.model.verdict import Verdict
from tests.keeping import Suite

X = "x = torch.randn(6, 40)\n"


def net(init="pass", step="pass", result="y", name="'Net'"):
    return f"""
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(40, 30)
            self.register_buffer("level", torch.zeros(30))
            {init}
        def forward(self, x):
            y = self.up(x)
            {step}
            return {result}
    Net.__name__ = {name}
    """


RENAMED = "'Model' if NEW else 'Net'"
UPDATE = "self.level += y.detach().mean(0)"
FUNCTIONS = """
    def loss(x): return x.sin()
"""
N = X + "net = Net(); net(x)"
HARMLESS = {
    "a function that is another's alias": (
        FUNCTIONS + "    loss = torch.sin if NEW else loss",
        X + "loss(x)",
    ),
    "a memoised function": (
        "import functools\ndef table(n): return torch.arange(n).sin()\nif NEW: table = functools.cache(table)",
        "table(4), table(4)",
    ),
    "a renamed class": (net(step=UPDATE, name=RENAMED), N),
    "a renamed class with other rounding": (net(result="y / 3 * 3 if NEW else y", name=RENAMED), N),
    "a reordered dict": (net(result="{'b': y * 2, 'a': y} if NEW else {'a': y, 'b': y * 2}"), N),
    "a sum that starts from a leaf": (net(result="y + torch.zeros((), requires_grad=NEW)"), N),
    "a buffer that is not saved": (
        net(init="NEW and self.register_buffer('table', torch.ones(9), False)"),
        N,
    ),
    "a private counter": (net(init="self._steps = 0", step="self._steps += NEW"), N),
    "a larger cache": (net(step="self.table = torch.arange(20.0 if NEW else 10.0)"), N),
    "an attribute that becomes a property": (
        net() + "def width(self): return 30\n    Net.width = property(width) if NEW else 30",
        N + "; net.width",
    ),
    "a new setting": (
        "import dataclasses\n@dataclasses.dataclass\nclass Settings:\n    rate: float = 0.5\n    if NEW: decay: float = 0.1",
        X + "nn.Tanh()(x * Settings().rate)",
    ),
    "one more module inside a call": (
        "def label(x): return nn.Tanh()(nn.Identity()(x) if NEW else x).argmax()",
        X + "label(x)",
    ),
}
BUGS = {
    "a detached result": (net(result="y.detach() if NEW else y"), N, "net().grads.up.bias is missing"),
    "a buffer that is no longer updated": (net(step=f"if not NEW: {UPDATE}"), N, "net.level is missing"),
    "a buffer that is now updated": (net(step=f"if NEW: {UPDATE}"), N, "net.level is added"),
    "a buffer that checkpoints now need": (
        net(init="NEW and self.register_buffer('table', torch.ones(9))"),
        N,
        "net.state_dict has other text",
    ),
    "a module that is left in another mode": (net(step="NEW and self.eval()"), N, "net.training"),
    "a running total": (
        net(init="self.total = 0.0", step="self.total += 1.5 if NEW else 1.0"),
        N,
        "net.total",
    ),
    "a table that nothing reads": (
        "class Box:\n    def __init__(self): self.table = torch.arange(3.0).sin() * (2 if NEW else 1)",
        "Box()",
        "(unread) Box().table",
    ),
    "the floats behind equal labels": (
        "def label(x): return nn.Tanh()(x * (0.2 if NEW else 0.1)).argmax()",
        X + "label(x)",
        "(inside) label()",
    ),
    "an argument that is now changed": (
        "def loss(x): return x.mul_(2).sum() if NEW else (x * 2).sum()",
        X + "loss(x)",
        "loss().x is added",
    ),
    "a forgotten return": (
        FUNCTIONS + "    def forgetful(x): return None if NEW else x + 1",
        X + "loss(x), forgetful(x)",
        "forgetful() is missing",
    ),
    "scores under other labels": (
        "def top(x): return {7 + NEW: x.max()}",
        X + "top(x)",
        "top().7 is missing",
    ),
    "swapped names": (
        net(result="{'a': y, 'b': -y} if NEW else {'a': -y, 'b': y}"),
        N,
        "net().a differs only in signs",
    ),
    "a few masked calls among many": (
        "def step(x, i): return x if i % 10 else (x / (0.2 if NEW else 0.7)).masked_fill(x > 1, -1e9)",
        X + "for i in range(3, 99): step(x, i)",
        "off by",
    ),
    "a tiny output among many": (
        "def parts(x): return {i: x * 1e4 if i != 77 else x * (1.01e-9 if NEW else 1e-9) for i in range(300)}",
        X + "parts(x)",
        "parts().77 off by",
    ),
    "a tiny call among many": (
        "def step(x, i): return x * 1e4 if i != 77 else x * (1.01e-4 if NEW else 1e-4)",
        X + "for i in range(300): step(x, i)",
        "step()#77-113 off by",
    ),
    "one number among many": (
        "def rate(i): return 0.99**i * (1.001 if NEW and i == 77 else 1)",
        X + "nn.Tanh()(x).numpy()\nfor i in range(300): rate(i)",
        "rate()#77-113 off by",
    ),
    "the last of many calls": (
        "def step(x, i): return x * (2 if NEW and i == 299 else 1)",
        X + "for i in range(300): step(x, i)",
        "step()#300 off by",
    ),
    "one element of a large gradient": (
        net(step="NEW and y.register_hook(lambda g: g.index_fill(1, torch.tensor([7]), 0))"),
        N,
        "net().grads.up.",
    ),
}


@pytest.mark.parametrize(("project", "test"), HARMLESS.values(), ids=HARMLESS)
def test_it_passes(project, test):
    with Suite(project, test) as suite:
        result = suite.result_of_edit()
    assert suite.ref.shadow, suite.ref.no_shadow
    assert result.verdict is Verdict.UNCHANGED, result.drift


@pytest.mark.parametrize(("project", "test", "words"), BUGS.values(), ids=BUGS)
def test_it_stops(project, test, words):
    with Suite(project, test) as suite:
        result = suite.result_of_edit()
    assert result.verdict is Verdict.CHANGED
    assert result.cause is (None if "numpy" in test else Cause.LOGIC)
    assert words in result.drift


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 1e-7, Verdict.UNCHANGED), (1.001, Verdict.CHANGED)])
def test_the_rule_judges_what_numpy_computes_and_the_rest_keeps_its_shadow(factor, verdict):
    project = f"def score(x): return x.sin(), float(x.numpy().mean()) * ({factor} if NEW else 1)"
    with Suite(project, X + "score(x)") as suite:
        assert suite.result_of_edit().verdict is verdict
    assert suite.ref.shadow


def test_what_no_longer_lines_up_is_said_not_to_be_compared():
    with Suite(*HARMLESS["a larger cache"]) as suite:
        assert "(unread) net.table" in " ".join(suite.result_of_edit().comparison.notes)


@pytest.mark.parametrize(
    ("edit", "headline"),
    [
        ("self.up.reset_parameters()", "the test drew other numbers"),
        ("self.up.bias.data += 1", "the logic changed"),
    ],
)
def test_other_draws_are_told_from_other_logic(edit, headline):
    with Suite(net(init=f"if NEW: {edit}"), "Net()(torch.randn(6, 40))") as suite:
        assert suite.result_of_edit().comparison.headline == headline
