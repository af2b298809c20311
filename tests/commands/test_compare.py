"""`compare` in repositories that have never seen baselinekit."""

import json
import sys

import pytest

from tests.support import Repo

pytestmark = pytest.mark.slow

TESTS = """\
import torch
import lib

def test_it():
    torch.manual_seed(0)
    x = torch.randn(4, 3)
{body}
"""


def project(tmp_path, library, *calls, **more):
    body = "\n".join(f"    {call}" for call in calls)
    files = {"lib.py": f"import os, torch\n\n{library}", "tests/test_lib.py": TESTS.format(body=body)}
    repo = Repo.new(tmp_path / "repo", {"pytest.ini": "[pytest]\npythonpath = .\n"} | files | more)
    repo.commit_unhooked("Start")
    return repo


def printed(repo, script):
    done = repo.run(sys.executable, "-B", "-c", script, code=None)
    return done.stdout, done.returncode


# Each is right on the test's input. The name of a function is the kind of witness that it must give.
FAULTS = {
    "raises": ("return x.sum(1)[0]", "return x.sum(1, keepdim=True).squeeze()[0]"),
    "not_finite": ("return x / x.norm().clamp_min(1e-12)", "return x / x.norm()"),
    "shape": ("return x.mean(1, keepdim=True).squeeze(1)", "return x.mean(1, keepdim=True).squeeze()"),
    "dtype": ("return x * 2", "return x.float() * 2"),
    "aliasing": ("return x.clone()", "return x"),
    "side_effect": ("return x.clamp(max=50).sum()", "return x.detach().clamp_(max=50).sum() + 0 * x.sum()"),
    "value": ("return x.sum() / (len(x) if mean else 1)", "return x.sum() / (x.numel() if mean else 1)"),
    "gradient": ("return x.amax(1)", "return x.max(1).values"),
}


def library_of(side):
    return "".join(f"def {name}(x, mean=False):\n    {both[side]}\n\n" for name, both in FAULTS.items())


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_that_no_test_shows_gets_a_witness_whose_script_shows_it(tmp_path, kind):
    repo = project(tmp_path, library_of(0), f"lib.{kind}(x)")
    repo.replace("lib.py", *FAULTS[kind])
    found = repo.json("compare", code=1)
    assert [result["verdict"] for result in found["results"]] == ["unchanged"]
    witness = next(each for each in found["witnesses"] if each["kind"] == kind)
    assert f"lib.{kind}(" in witness["call"] and witness["before"] != witness["after"]
    assert repo.git("status", "--porcelain", "--ignored") == "M lib.py"
    after = printed(repo, witness["script"])
    repo.git("checkout", "lib.py")
    before = printed(repo, witness["script"])
    assert before[1] == 0 and before != after


def test_a_changed_line_that_no_variation_reaches_is_named(tmp_path):
    repo = project(
        tmp_path,
        "def f(x):\n    if isinstance(x, list):\n        return x[0]\n    return x * 2\n",
        "lib.f(x)",
    )
    repo.replace("lib.py", "x[0]", "x[1]")
    assert "no variation ran these changed lines: lib.py:5." in repo.kit("compare").text


def test_many_failures_of_one_cause_read_as_one(tmp_path):
    many = "import pytest, torch, lib\n\n@pytest.mark.parametrize('n', range(1, 31))\ndef test_n(n):\n"
    files = {"tests/test_many.py": f"{many}    assert lib.f(torch.ones(n))[0] < 3 or n > 10\n"}
    repo = project(tmp_path, "def f(x):\n    return x * 2\n", "lib.f(x)", **files)
    repo.replace("lib.py", "x * 2", "x * 4")
    lines = repo.kit("compare", "--no-vary", code=1).stdout.splitlines()
    assert [line for line in lines if not line.startswith(" ")] == [
        "changed    21 keys: the logic changed, after edits to f in lib.py",
        "error      10 keys: at tests/test_many.py:5 in test_n",
        "10 errors, 21 changed.",
    ]


def test_other_rounding_is_no_finding(tmp_path):
    repo = project(tmp_path, "def f(x):\n    return (x * 0.1).sum(1) / 3\n", "lib.f(x)")
    repo.replace("lib.py", "(x * 0.1).sum(1) / 3", "(x * 0.1 / 3).flip(1).sum(1)")
    found = repo.json("compare")
    assert found["witnesses"] == found["unreached"] == []
    assert int(found["variations"].split()[1]) > 50


MODULE = """\
class Norm(torch.nn.Module):
    def __init__(self, size, centre=False):
        super().__init__()
        self.linear, self.centre = torch.nn.Linear(size, size), centre

    def forward(self, x):
        if self.centre:
            x = x - x.mean(0)
        return self.linear(x)

def unused(x):
    return x + 1
"""


def test_an_option_of_a_constructor_is_varied_the_same_way_each_time_and_can_be_kept(tmp_path):
    repo = project(tmp_path, MODULE, "lib.Norm(3)(x)")
    repo.replace("lib.py", "x.mean(0)", "x.mean()")
    repo.replace("lib.py", "x + 1", "x + 2")
    repo.commit_unhooked("Edit")
    unvaried = repo.json("compare", "HEAD^..HEAD", "--no-vary")
    assert unvaried["witnesses"] == []
    found = repo.json("compare", "HEAD^..HEAD", code=1)
    [witness] = found["witnesses"]
    assert (witness["kind"], witness["line"]) == ("value", "lib.py:10")
    assert "centre=True" in witness["variation"]
    assert [each["function"] for each in found["unreached"]] == ["unused"]

    said = repo.kit("compare", "HEAD^", "--keep", "tests/kept", code=1).text
    assert witness["script"].splitlines()[-1] in said and "nothing ran it: unused in lib.py" in said
    repo.git("checkout", "HEAD^", "lib.py")
    repo.git("add", "-A")
    repo.kit("init", "--tests", "tests/kept")
    assert list(repo.verdicts("record").values()) == ["new"]
    repo.git("checkout", "HEAD", "lib.py")
    assert list(repo.verdicts("verify", code=1).values()) == ["changed"]


def test_an_option_that_is_taken_from_kwargs_is_varied(tmp_path):
    library = "def f(x, **kwargs):\n    return x.mean(0) if kwargs.get('reduce', False) else x * 2\n"
    repo = project(tmp_path, library, "lib.f(x)")
    repo.replace("lib.py", "mean", "sum")
    assert "reduce=True" in repo.json("compare", code=1)["witnesses"][0]["variation"]


def test_a_call_with_large_inputs_is_varied_at_a_small_size(tmp_path):
    repo = project(tmp_path, MODULE, "lib.Norm(256)(torch.randn(1024, 256))")
    repo.replace("lib.py", "x.mean(0)", "x.mean()")
    found = repo.json("compare", code=1)
    assert "time ran out" not in found["variations"] and found["witnesses"][0]["script"]


def test_an_optimiser_gets_a_gradient_that_comes_late(tmp_path):
    library = """\
class Descent(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for p in (p for p in group["params"] if p.grad is not None):
                if not self.state[p]:
                    self.state[p]["sum"] = torch.zeros_like(p)
                p -= 0.1 * self.state[p]["sum"].add_(p.grad)
"""
    loop = "for _ in range(3): net(x).sum().backward(); descent.step()"
    repo = project(
        tmp_path, library, "net = torch.nn.Linear(3, 2); descent = lib.Descent(net.parameters())", loop
    )
    repo.replace("lib.py", "not self.state[p]", 'group["steps"] == 1')
    [witness] = repo.json("compare", code=1)["witnesses"]
    assert (witness["kind"], witness["variation"]) == ("raises", "a gradient that comes late")


def test_the_calls_of_a_fixture_are_varied(tmp_path):
    repo = project(tmp_path, library_of(0), "pass", **{"baselinekit.toml": ""})
    repo.fixture("a", "return lib.shape(torch.randn(4, 3))", imports="import lib, torch")
    repo.commit_unhooked("Add a fixture")
    repo.replace("lib.py", *FAULTS["shape"])
    assert ("cpu/a/default", "shape") in [
        (each["key"], each["kind"]) for each in repo.json("compare", code=1)["witnesses"]
    ]


@pytest.mark.parametrize(
    "harm",
    [
        "while True: pass",
        "os.abort()",
        "torch.ones(1 << 33, dtype=torch.uint8)",
        "open(os.environ['PRECIOUS'], 'w')",
    ],
)
def test_a_varied_call_that_does_harm_on_the_new_side_is_only_reported(tmp_path, harm):
    precious = tmp_path / "precious"
    precious.write_text("mine")
    repo = project(tmp_path, "def f(x):\n    return x * 2\n", "lib.f(x)")
    repo.env["PRECIOUS"] = str(precious)
    repo.replace("lib.py", "    return", f"    if x.ndim == 1:\n        {harm}\n    return")
    assert {each["kind"] for each in repo.json("compare", "--seconds", "5", code=1)["witnesses"]} == {
        "raises"
    }
    assert precious.read_text() == "mine"


def test_a_changed_result_of_a_test_needs_no_variation_and_the_old_tests_decide(tmp_path):
    repo = project(tmp_path, "def f(x):\n    return x * 2\n", "lib.f(x)")
    repo.replace("lib.py", "* 2", "* 3")
    repo.replace("tests/test_lib.py", "lib.f(x)", "pass")
    assert list(repo.verdicts("compare", "--no-vary", code=1).values()) == ["changed"]


def test_bad_input_is_told_with_its_cure(tmp_path):
    repo = project(tmp_path, "def f(x):\n    return x * 2\n\ndef g(x):\n    return x\n", "lib.f(x)")
    assert "same code" in repo.kit("compare").text
    assert "nonesuch" in repo.kit("compare", "nonesuch", code=2).text
    repo.replace("lib.py", "return x\n", "return -x\n")
    said = repo.kit("compare", code=2).text
    assert "g in lib.py" in said and "Commit a test that calls it" in said
    repo.replace("lib.py", "import os", "import nonesuch")
    assert "cannot be imported on the new side" in repo.kit("compare", code=2).text
    repo.commit_unhooked("Break it")
    assert "fetch" in repo.clone("shallow", "--depth", "1").kit("compare", "HEAD^", code=2).text
    repo.replace("lib.py", "import nonesuch", "import os")
    assert "cannot be imported on the old side" in repo.kit("compare", code=2).text


def test_the_users_text_stays_text_in_each_report(tmp_path):
    repo = project(tmp_path, "def f(x):\n    return x * 2\n", "lib.f(x)")
    text = "<script>alert(1)</script> @someone ```"
    repo.replace("lib.py", "    return", f"    assert len(x) != 1, {text!r}\n    return")
    page, markdown = tmp_path / "page.html", tmp_path / "page.md"
    done = repo.kit("compare", "--html", page, "--markdown", markdown, "--json", code=1)
    assert text in json.loads(done.stdout)["witnesses"][0]["after"]
    assert "A call now fails" in page.read_text() and "<script>alert" not in page.read_text()
    outside_code = markdown.read_text().split("````")[::2]
    assert "A call now fails" in outside_code[0] and "@someone" not in "".join(outside_code)
