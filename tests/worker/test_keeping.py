"""What an unedited test keeps, and what that is called."""

import pytest

from baselinekit.config import Config
from baselinekit.model.checks import check_of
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

    def report(x, log):
        log(x.sum())

    def export(x, file):
        torch.save(x * 2, file)

    async def later(x):
        return x * 2

    activation, TABLE = torch.tanh, torch.arange(3.0)

    class Filler:
        def __init__(self, out):
            self._out = out
        def fill(self):
            self._out.fill_(2)

    def describe():
        return {"rate": 0.1, "labels": ["a", "b"], "sizes": (2, 3), "raw": b"ab", "big": 10**30}

    class Box:
        def __init__(self, corners):
            self._corners, self.styles = corners, {"thin": {"width": 1, "gap": 2}}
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
NET = "net = Net()\n"
GRADS = ["grads.net.up.bias", "grads.net.up.weight"]

NAMES = {
    "a function, and not what it calls": (X + "focal(x); focal(x)", ["focal()", "focal()#2"]),
    "nothing that the test computes itself": (X + "(focal(x) - x.log_softmax(-1)).abs().max()", ["focal()"]),
    "a helper's call, and not its result": (X + "check(x)", ["focal()"]),
    "a call within a callback": (X + "apply(lambda: focal(x))", ["focal()"]),
    "what a callback is given": (X + "report(x, lambda loss: None)", ["given to lambda.loss"]),
    "what a mock is given": (X + "from unittest import mock\nreport(x, mock.Mock())", ["given to a mock.0"]),
    "a call through a library": (X + "list(map(functools.partial(focal, alpha=1), [x]))", ["list().0"]),
    "an alias of one of torch's functions": (X + "activation(x)", ["activation()"]),
    "a global": ("TABLE.sum(), TABLE.sum()", ["TABLE"]),
    "a file that is read back": (
        X + "import io\nexport(x, file := io.BytesIO()); file.seek(0); torch.load(file)",
        ["torch.load()"],
    ),
    "an argument of a decorated function": (X + "clip_(x, 0.1)", ["clip_().x"]),
    "writes that torch does not count": (
        X + "log = []; initialise(x, log)",
        ["initialise().log.0", "initialise().x"],
    ),
    "a write to an earlier argument": (X + "Filler(x).fill()", ["x"]),
    "each yield": (X + "for _ in windows(x): pass", ["item of windows()", "item of windows()#2"]),
    "yields that are unpacked": (X + "a, b = windows(x)", ["item of windows()", "item of windows()#2"]),
    "no items of the test's own": (X + "for _ in enumerate(zip(x, focal(x))): pass", ["focal()"]),
    "an operator and a property": (X + "box = Box(x); (box * 2).area", ["(box * _).area"]),
    "a private attribute that is read": (X + "Box(x)._corners", ["Box()._corners"]),
    "only the end of a chain": ("Box(0).styles['thin']['width']", ["Box().styles[thin][width]"]),
    "running state": (X + "mean = Mean(); mean.update(x)", ["mean.count", "mean.total"]),
    "a torch module": (X + "nn.Sequential(nn.ReLU(), nn.Tanh())(x)", ["nn.Sequential()()"]),
    "a buffer, and a probe": (
        X + NET + "net(x)",
        ["net()", "net().grads.up.bias", "net().grads.up.weight", "net.level"],
    ),
    "a method's floats": (X + FROZEN + "net.encode(x)", ["net.encode()"]),
    "the floats behind a method's labels": (
        X + FROZEN + "net.decode(x)",
        ["(inside) net.decode(): module", "net.decode()"],
    ),
    "a module that is only made": (
        "Net()",
        ["Net().level", "Net().table", "Net().up.bias", "Net().up.weight"],
    ),
    "a backward pass": (X + "net = Net().eval(); net(x).square().sum().backward()", [*GRADS, "net()"]),
    "a sum's, and a probe": (LEARNT + "focal(x).sum().backward()", ["focal()", "focal().grads.x", "grads.x"]),
    "autograd.grad": (LEARNT + "torch.autograd.grad(Double.apply(x), x, x)", ["Double.apply()", "grads.x"]),
    "the project's backward pass": (
        X + "net = Net().eval(); train(net, x)",
        ["(inside) train(): module", *(f"final.{name}" for name in GRADS)],
    ),
    "a transform": (X + "torch.func.jacrev(lambda x: focal(x))(x)", ["torch.func.jacrev()()"]),
    "forward mode": (
        X + "with torch.autograd.forward_ad.dual_level(): focal(torch.autograd.forward_ad.make_dual(x, x))",
        ["focal()", "focal().tangent"],
    ),
    "gradcheck": (
        "x = torch.randn(9, 9).double().requires_grad_(); torch.autograd.gradcheck(lambda x: focal(x), x)",
        ["torch.autograd.gradcheck()", "torch.autograd.gradcheck().grads.x"],
    ),
    "a script": (X + "script = torch.jit.script(helper); script(x)", ["script()"]),
    "a future": (
        X
        + "import concurrent.futures as c\nwith c.ThreadPoolExecutor(1) as pool: pool.submit(focal, x).result()",
        ["pool.submit().result()"],
    ),
    "an awaited result": (
        X + "import asyncio\nasync def main(): await later(x)\nasyncio.run(main())",
        ["later()"],
    ),
    "a call after one that raised": (
        X + "with contextlib.suppress(AttributeError): focal(None)\n(x + 1).sum(), helper(x)",
        ["helper()"],
    ),
}


def values_among(kept):
    """Without what every test has of its draws and its modules."""
    return [name for name in kept if not name.endswith(("(draws)", ".training", ".state_dict"))]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(("test", "names"), NAMES.values(), ids=NAMES)
def test_it_keeps(test, names):
    with Suite(PROJECT, test, helpers="def check(x): return focal(x).sum()") as suite:
        assert values_among(suite.kept()) == names


def test_python_values_are_kept_and_bytes_and_long_numbers_as_text():
    with Suite(PROJECT, "describe()") as suite:
        kept = {name.removeprefix("describe()."): each.to_python() for name, each in suite.kept().items()}
    assert kept.pop("sizes").tolist() == [2, 3]
    assert kept == {
        "rate": 0.1,
        "labels": check_of("a\nb"),
        "raw": check_of("ab"),
        "big": check_of(str(10**30)),
    }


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
    assert {"net.up.weight", "optimiser.state.0.momentum_buffer", "grads#2.net.up.weight"} <= kept.keys()
    assert [kept[f"scheduler.step(){call}.lr.0"].to_python() for call in ("", "#2")] == [0.5, 0.25]
    assert "optimiser.params.0" not in kept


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
        assert "net.encode().grads.x" in suite.kept()


@pytest.mark.parametrize(("depth", "is_probed"), [(2, True), (40, False)])
def test_a_probe_gives_up_on_a_backward_pass_that_doubles_with_each_layer(depth, is_probed):
    project = f"""
        class Implicit(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, weight):
                ctx.save_for_backward(x, weight)
                return x * weight

            @staticmethod
            def backward(ctx, gradient):
                x, weight = ctx.saved_tensors
                with torch.enable_grad():
                    return torch.autograd.grad(x * weight, (x, weight), gradient, retain_graph=True)

        def solve(weight):
            x = weight.cos()
            for _ in range({depth}):
                x = Implicit.apply(x, weight)
            return x
    """
    with Suite(project, "w = torch.ones(3, requires_grad=True)\nsolve(w)") as suite:
        assert ("solve().grads.w" in suite.kept()) == is_probed
        assert ("its backward pass could not be run" in suite.warnings) != is_probed


def test_probes_can_be_switched_off():
    with Suite(PROJECT, LEARNT + "focal(x)", config=Config(probe_gradients=False)) as suite:
        assert values_among(suite.kept()) == ["focal()"]


def test_thousands_of_calls_stay_small_and_the_last_stays_apart():
    with Suite(PROJECT, "for step in range(3000): focal(torch.randn(8, 8))") as suite:
        kept = suite.kept()
    assert {"focal()", "focal()#3-377", "focal()#3000"} <= kept.keys()
    assert suite.size < 6000


def test_calls_for_which_there_is_no_room_are_named(monkeypatch):
    monkeypatch.setattr(series, "MOST_CALLS", 10)
    with Suite(PROJECT, "for step in range(30): focal(torch.randn(2))") as suite:
        assert "focal()#30" in suite.kept()
    assert "focal()#9-28 (too many calls)" in suite.warnings


def test_hundreds_of_gradients_take_little_room():
    test = "nn.Sequential(*[nn.Linear(24, 24) for _ in range(100)])(torch.randn(2, 24))"
    with Suite("", test) as suite:
        assert len(values_among(suite.kept())) == 201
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
        assert values_among(suite.kept()) == ["odd().flattening", "odd().tagged"]
    for name in (
        "opaque (Opaque)",
        "meta (on the",
        "path (text",
        "address (text",
    ):
        assert name in suite.warnings


def test_test_code_means_what_it_meant():
    test = """
        import pytest, warnings
        global COUNT
        COUNT = total = 0
        def count(step=1):
            "Its docstring."
            nonlocal total
            total += step
            return sys._getframe(1).f_code.co_name
        class Child(Mean):
            __hidden = 2
            def __init__(self):
                super().__init__()
                self.size: int = self.__hidden
        assert (count(), count.__doc__, total, COUNT, Child().size) == ("test_it", "Its docstring.", 1, 0, 2)
        match torch.ones(2, 2)[..., 1:].dtype, -1:
            case torch.float32, -1:
                assert eval("total") == 1 and [*"ab", f"{total + 1:>{1 + total}}"] == ["a", "b", " 2"]
            case _:
                assert False
        with pytest.raises(TypeError, match="'int' object is not callable"):
            total()
        focal(torch.ones(2))
    """
    with Suite(PROJECT, test) as suite:
        assert list(suite.kept()) == ["(unread) Child().total", "Child().size", "focal()"]


def test_a_modules_modes_and_the_keys_of_its_checkpoint_are_kept():
    with Suite(PROJECT, X + NET + "net.up.eval(); net(x)") as suite:
        kept = suite.kept()
    assert kept["net.training"].to_python().tolist() == [False, True]
    assert kept["net.state_dict"].text == check_of("level\ntable\nup.bias\nup.weight")


def test_a_view_that_is_too_large_is_refused_before_it_is_copied():
    with Suite("def wide(): return torch.ones(1).expand(1 << 40)", "wide()") as suite:
        assert "more than 2 GiB" in suite.run().error


@pytest.mark.slow
def test_compiled_code_gives_its_result():
    project = (
        PROJECT + "\n    def outer(x): return torch.compile(helper, backend='eager', fullgraph=True)(x)\n"
    )
    with Suite(
        project, X + "torch.compile(lambda x: focal(x * 2), backend='eager', fullgraph=True)(x), outer(x)"
    ) as suite:
        assert values_among(suite.kept()) == ["outer()", "torch.compile()()"]


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("focal(torch.ones(3), alpha=0)", "are zero"),
        (
            "net = nn.Linear(2, 2).requires_grad_(False); net.weight.zero_(); net(torch.ones(2))",
            "net.weight is all zero",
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
