"""What an unedited test keeps, and what that is called."""

import pytest

from baselinekit.config import Config
from baselinekit.model.failures import FailureKind
from baselinekit.worker.suites.kept import series
from tests.keeping import Suite

PROJECT = """
    import contextlib, functools

    def focal(scores, alpha=0.25):
        return helper(scores) * alpha

    def helper(scores):
        return scores.log_softmax(-1)

    def checked(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)
        return wrapper

    @checked
    def clip_(values, limit):
        values.clamp_(-limit, limit)

    def initialise(weights, log):
        weights.data.fill_(3)
        log.append(0.5)

    def windows(x):
        for start in range(2):
            yield x[start:] * 2

    def apply(function):
        function()

    def describe():
        return {"rate": 0.1, "labels": ["a", "b"], "sizes": (2, 3), "raw": b"ab", "big": 10**30}

    class Box:
        def __init__(self, corners):
            self._corners, self.unit = corners, "px"
        def __mul__(self, factor):
            return Box(self._corners * factor)
        @property
        def area(self):
            return self._corners.prod()

    class Mean:
        def __init__(self):
            self.total, self.count, self.history = torch.zeros(()), 0, []
        def update(self, x):
            self.total += x.sum()
            self.count += 1

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(3, 2)
            self.register_buffer("level", torch.zeros(2))
            self.register_buffer("table", torch.ones(2))
        def forward(self, x):
            y = self.up(x)
            if self.training:
                self.level.data.lerp_(y.detach().mean(0), 0.1)
            return y
        def decode(self, x):
            return self(x).argmax(-1).tolist()
        def encode(self, x):
            return self(x).tanh()

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    def train(net, x):
        net(x).square().sum().backward()

    def schedule(optimiser):
        return torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 0.5**step)
"""
X = "x = torch.randn(4, 3)\n"
LEARNT = "x = torch.randn(4, 3, requires_grad=True)\n"
FROZEN = "net = Net().eval().requires_grad_(False)\n"
GRADS = ["grads.Net.up.bias", "grads.Net.up.weight"]

NAMES = {
    "a function, and not what it calls": (X + "focal(x); focal(x)", ["focal", "focal#2"]),
    "a helper's call, and not its result": (X + "check(x)", ["focal"]),
    "a call within a callback": (X + "apply(lambda: focal(x))", ["focal"]),
    "a call through a library": (X + "list(map(functools.partial(focal, alpha=1), [x]))", ["focal"]),
    "an argument of a decorated function": (X + "clip_(x, 0.1)", ["clip_.values"]),
    "writes that torch does not count": (X + "initialise(x, [])", ["initialise.log.0", "initialise.weights"]),
    "each yield": (X + "list(windows(x))", ["windows", "windows#2"]),
    "an operator and a property": (
        X + "(Box(x) * 2).area",
        ["Box.__mul__._corners", "Box.area"],
    ),
    "running state": (X + "Mean().update(x)", ["Mean.count", "Mean.total"]),
    "a torch module": (X + "nn.Sequential(nn.ReLU(), nn.Tanh())(x)", ["Sequential"]),
    "a buffer, and a probe": (
        X + "Net()(x)",
        ["Net", "Net.grads.up.bias", "Net.grads.up.weight", "Net.level"],
    ),
    "a method's floats": (X + FROZEN + "net.encode(x)", ["Net.encode"]),
    "the floats behind a method's labels": (
        X + FROZEN + "net.decode(x)",
        ["Net in Net.decode", "Net.decode"],
    ),
    "a module that is only made": ("Net()", ["Net.level", "Net.table", "Net.up.bias", "Net.up.weight"]),
    "a backward pass": (X + "Net().eval()(x).square().sum().backward()", ["Net", *GRADS]),
    "a sum's, and a probe": (LEARNT + "focal(x).sum().backward()", ["focal", "focal.grads.x", "grads.x"]),
    "autograd.grad": (LEARNT + "torch.autograd.grad(Double.apply(x), x, x)", ["Double.apply", "grads.x"]),
    "the project's backward pass": (
        X + "train(Net().eval(), x)",
        ["Net in train", *(f"final.{name}" for name in GRADS)],
    ),
    "a transform": (X + "torch.func.jacrev(focal)(x)", ["focal"]),
    "forward mode": (
        X + "with (ad := torch.autograd.forward_ad).dual_level(): focal(ad.make_dual(x, x))",
        ["focal", "focal.tangent"],
    ),
    "gradcheck": (
        "torch.autograd.gradcheck(focal, x := torch.randn(9, 9).double().requires_grad_())",
        ["focal", "focal.grads.x"],
    ),
    "a script": (X + "torch.jit.script(helper)(x)", ["helper"]),
    "a future": (
        X
        + "import concurrent.futures as c\nwith c.ThreadPoolExecutor(1) as pool: pool.submit(focal, x).result()",
        ["Future.result"],
    ),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(("test", "names"), NAMES.values(), ids=NAMES)
def test_it_keeps(test, names):
    with Suite(PROJECT, test, helpers="def check(x): return focal(x).sum()") as suite:
        assert list(suite.kept()) == names


def test_python_values_are_kept_and_bytes_and_long_numbers_as_text():
    with Suite(PROJECT, "describe()") as suite:
        kept = {name.removeprefix("describe."): each.to_python() for name, each in suite.kept().items()}
    assert kept.pop("sizes").tolist() == [2, 3]
    assert kept == {"rate": 0.1, "labels": "a\nb", "raw": "ab", "big": str(10**30)}


def test_a_step_leaves_parameters_and_the_optimisers_state_and_a_schedule_gives_each_rate():
    test = """
        net = Net().eval()
        scheduler = schedule(optimiser := torch.optim.SGD(net.parameters(), lr=1.0, momentum=0.9))
        for _ in range(2):
            net(torch.randn(4, 3)).square().sum().backward()
            optimiser.step(), optimiser.zero_grad(), scheduler.step()
    """
    with Suite(PROJECT, test) as suite:
        kept = suite.kept()
    assert {"Net.up.weight", "SGD.state.0.momentum_buffer", "grads#2.Net.up.weight"} <= kept.keys()
    assert [kept[f"LambdaLR.step{call}.lr.0"].to_python() for call in ("", "#2")] == [0.5, 0.25]
    assert "SGD.params.0" not in kept


def test_the_test_cannot_tell_that_it_is_probed():
    test = """
        import pytest
        net, x, seen = Net(), torch.randn(4, 3, requires_grad=True), []
        x.register_hook(seen.append)
        state = torch.get_rng_state()
        y = net.encode(x)
        assert not seen and x.grad is None and net.up.weight.grad is None
        y.sum().backward()
        assert len(seen) == 1 and torch.equal(state, torch.get_rng_state())
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()
    """
    with Suite(PROJECT, test) as suite:
        assert "Net.encode.grads.x" in suite.kept()


def test_probes_can_be_switched_off():
    with Suite(PROJECT, LEARNT + "focal(x)", config=Config(probe_gradients=False)) as suite:
        assert list(suite.kept()) == ["focal"]


def test_thousands_of_calls_stay_small_and_the_last_stays_apart():
    with Suite(PROJECT, "for step in range(3000): focal(torch.randn(8, 8))") as suite:
        kept = suite.kept()
    assert {"focal", "focal#3-377", "focal#3000"} <= kept.keys()
    assert suite.size < 6000


def test_calls_for_which_there_is_no_room_are_named(monkeypatch):
    monkeypatch.setattr(series, "MOST_CALLS", 10)
    with Suite(PROJECT, "for step in range(30): focal(torch.randn(2))") as suite:
        assert "focal#30" in suite.kept()
    assert "focal#9-28 (too many calls)" in suite.warnings


def test_hundreds_of_gradients_take_little_room():
    test = "nn.Sequential(*[nn.Linear(24, 24) for _ in range(100)])(torch.randn(2, 24))"
    with Suite("", test) as suite:
        assert len(suite.kept()) == 201
    assert suite.size < 20_000


ODD = """
    class Opaque(torch.Tensor):
        __new__ = lambda cls, like: torch.Tensor._make_wrapper_subclass(cls, like.shape)
        __torch_dispatch__ = None.__class__
    class Flattening(Opaque):
        __tensor_flatten__ = lambda self: (["inner"], None)
        inner = torch.ones(2)
    class Tagged(torch.Tensor):
        pass
    class Client:
        def __init__(self):
            self.key = "from a keyring"
    def odd(x):
        loop = []
        loop.append(loop)
        return {
            "opaque": Opaque(x), "flattening": Flattening(x), "tagged": x.as_subclass(Tagged), "meta": x.to("meta"),
            "path": __file__, "address": repr(object()), "client": Client(), "loop": loop,
        }
    def has_gpu():
        return False
"""


def test_subclasses_are_kept_where_they_can_be_and_all_else_is_named():
    with Suite(ODD, "odd(torch.ones(2)), has_gpu()") as suite:
        assert list(suite.kept()) == ["odd.flattening", "odd.tagged"]
    for name in (
        "opaque (Opaque)",
        "meta (on the",
        "path (text",
        "address (text",
        "client.key (text",
        "has_gpu (",
    ):
        assert name in suite.warnings


def test_a_trace_function_of_the_tests_own_hears_all_and_hides_nothing():
    test = """
        lines = []
        def trace(frame, event, argument):
            lines.append((frame.f_code.co_name, event))
            return trace
        sys.settrace(trace)
        focal(torch.ones(2))
        assert sys.gettrace() is trace
        sys.settrace(None)
        assert [event for name, event in lines if name == "focal"] == ["call", "line", "return"]
        focal(torch.ones(2))
    """
    with Suite(PROJECT, test) as suite:
        assert list(suite.kept()) == ["focal", "focal#2"]


@pytest.mark.slow
def test_compiled_code_gives_its_result():
    project = (
        PROJECT + "\n    def outer(x): return torch.compile(helper, backend='eager', fullgraph=True)(x)\n"
    )
    with Suite(project, X + "torch.compile(focal, backend='eager', fullgraph=True)(x), outer(x)") as suite:
        assert list(suite.kept()) == ["focal", "outer"]


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("focal(torch.ones(3), alpha=0)", "are zero"),
        (
            "net = nn.Linear(2, 2).requires_grad_(False); net.weight.zero_(); net(torch.ones(2))",
            "Linear.weight is all zero",
        ),
    ],
)
def test_a_key_that_can_hardly_fail_is_named(test, words):
    with Suite(PROJECT, test) as suite:
        suite.kept()
    assert words in suite.warnings


def test_nan_is_kept_beside_other_values_and_refused_alone():
    with Suite(PROJECT, "focal(torch.ones(2)), focal(torch.ones(2), math.nan)") as suite:
        assert len(suite.kept()) == 2
    with Suite(PROJECT, "focal(torch.ones(2), math.nan)") as suite:
        assert suite.run().kind is FailureKind.NOT_FINITE
