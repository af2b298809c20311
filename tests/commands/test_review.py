"""From a failure to its line, its group and its verdict."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from tests.support import A, B, Repo

pytestmark = pytest.mark.slow

MODEL = """\
import torch
from torch import nn

EPS = 1e-6


def norm(x):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + EPS).rsqrt()).to(x.dtype)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)

    def forward(self, x):
        hidden = self.up(norm(x))
        hidden = hidden / 3
        hidden = self.act(hidden)
        if x.dim() > 1:
            hidden = hidden - hidden.mean(0)
        return x + self.down(hidden)
"""
FIXTURES = """\
import helper
import torch
from model import Net

import baselinekit


@baselinekit.fixture("net", variants={"default": {}, "bfloat16": {"dtype": "bfloat16"}}, agree=True)
def net(case):
    return baselinekit.capture(case.init_weights(Net()), case.randn(5, 8), layers=True)


@baselinekit.fixture("training")
def training(case):
    model, x = case.init_weights(Net()), case.randn(5, 8)
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for _ in range(8):
        optimiser.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimiser.step()
    return {"losses": losses}


@baselinekit.fixture("helped")
def helped(case):
    x = helper.smooth(case.randn(20))
    return helper.squash(x.cos())
"""
HELPER = "__version__ = '1.0'\n\n\ndef smooth(x):\n    return x.cumsum(0)\n\n\ndef squash(x):\n    return x.tanh() * 2\n"
NET, HALF = "cpu/net/default", "cpu/net/bfloat16"
on_models = pytest.mark.xdist_group("review")


def install_helper(repo, version, text):
    folder = repo.path.parent / "packages"
    (folder / "helper-1.dist-info").mkdir(parents=True, exist_ok=True)
    (folder / "helper-1.dist-info/RECORD").write_text("helper.py,,\n")
    (folder / "helper.py").write_text(text.replace("1.0", version))
    repo.env["PYTHONPATH"] = str(folder)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    repo = Repo.new(
        tmp_path_factory.mktemp("review") / "repo",
        {"model.py": MODEL, "baselines/fixtures/nets.py": FIXTURES},
    )
    install_helper(repo, "1.0", HELPER)
    repo.adopt().kit("daemon", "start")
    yield repo
    repo.kit("daemon", "stop")


@pytest.fixture
def models(recorded):
    yield recorded
    recorded.git("reset", "-q", "--hard")
    install_helper(recorded, "1.0", HELPER)


def edit(repo, *pairs):
    for old, new in pairs:
        repo.write({"model.py": repo.read("model.py").replace(old, new)})


def line_of(repo, found):
    return repo.read("model.py").split("\n")[found["first_operation"]["line"] - 1].strip()


RENAME = ("self.up", "self.expand")
GATE = [
    (
        "        self.up,",
        "        self.gate, self.side = nn.Parameter(torch.zeros(8)), nn.Linear(8, 8)\n        self.up,",
    ),
    ("return x + ", "return self.gate * self.side(x) + x + "),
]
REFACTOR = ("wide.square().mean(-1, keepdim=True)", "(wide * wide / 8).sum(-1, keepdim=True)")
BUG = ("hidden / 3", "hidden / 3.0001")


@on_models
@pytest.mark.parametrize(
    ("edits", "key", "line"),
    [
        ([REFACTOR, BUG], HALF, "hidden = hidden / 3.0001"),
        ([("hidden = hidden / 3", "hidden = hidden")], NET, "hidden = hidden"),
        ([("EPS = 1e-6", "EPS = 1e-5")], NET, "return (wide * (wide.square()"),
        ([("hidden.mean(0)", "hidden.mean(0).detach()")], NET, "hidden = hidden - hidden.mean(0).detach()"),
        ([("x.dim() > 1", "x.dim() > 2")], NET, "if x.dim() > 2:"),
        ([("wide = x.float()", "wide = x.half()")], NET, "wide = x.half()"),
        ([*GATE, RENAME, BUG], NET, "hidden = hidden / 3.0001"),
    ],
    ids=["behind a refactor", "removed", "constant", "backward", "branch", "precision", "behind a rename"],
)
def test_explain_names_the_line(models, edits, key, line):
    edit(models, *edits)
    if key == HALF:  # So that a bit moves.
        edit(models, ("3.0001", "3.1"))
        line = line.replace("3.0001", "3.1")
    found = models.json("explain", key)
    assert found["results"][0]["first_operation"]["file"] == "model.py"
    assert line_of(models, found).startswith(line)
    assert found["same_function"] is False


@on_models
def test_a_rename_and_a_zero_gate_are_the_same_function_and_get_their_command(models):
    edit(models, *GATE, RENAME)
    said = models.kit("explain", "net").stdout
    assert "2 keys alike" in said
    [command] = re.findall("To accept it: (.*)", said)
    assert shlex.split(command)[2:4] == ["net", "--reason"]
    assert "Rename up to expand, add gate" in command
    models.run(*shlex.split(command))
    assert models.ref(NET)["reason"].endswith("the function is the same")


@on_models
def test_a_rename_that_loses_precision_is_not_the_same_function(models):
    edit(models, RENAME, ("wide = x.float()", "wide = x.half()"))
    assert models.json("explain", NET)["same_function"] is False


@on_models
def test_explain_takes_the_failing_keys_and_groups_them_by_line(models):
    assert "No key differs" in models.kit("explain").stdout
    edit(models, ("hidden / 3", "hidden / 4"))
    assert models.json("explain")["groups"] == [[HALF, NET, "cpu/training/default"]]
    said = models.kit("explain").stdout
    assert (
        "It first differs at model.py:19 (div):\n  - hidden = hidden / 3\n  + hidden = hidden / 4\n" in said
    )


@on_models
def test_an_upgraded_library_is_named_with_its_operation(models):
    install_helper(models, "2.0", HELPER.replace("* 2", "* 2.001"))
    found = models.json("explain", "helped")
    assert (found["cause"], found["same_function"], found["environment_changes"]) == (
        "environment",
        None,
        ["helper 1.0 -> 2.0"],
    )
    assert found["first_operation"] == {"file": "baselines/fixtures/nets.py", "line": 28, "op": "aten.mul"}
    assert found["source"]["library"] == "helper"


@on_models
def test_layers_locate_a_change_and_are_not_one(models):
    edit(
        models,
        ("self.act", "self.activation"),
        ("        self.up,", "        self.same = nn.Identity()\n        self.up,"),
        ("norm(x))", "self.same(norm(x)))"),
    )
    assert set(models.verdicts("verify", "net").values()) == {"unchanged"}
    edit(models, BUG)
    assert models.results("verify", NET, code=1)[NET]["first_divergence"] == "down"


@on_models
def test_outputs_that_are_only_called_layers_are_judged(models):
    models.fixture("own", "return {'layers': {'0': 1.0, '1': 2.0}, 'loss': 3.0}").kit("record", "own")
    models.fixture("own", "return {'layers': {'0': 1.0}, 'loss': 3.0}")
    assert models.verdicts("verify", "own", code=1) == {"cpu/own/default": "changed"}
    models.git("add", "-A")


@on_models
def test_variants_that_disagree_fail_record_and_verify(models):
    store = models.store()
    edit(models, ("hidden / 3", "hidden / (3 if x.dtype == torch.float32 else 3.1)"))
    for words in (["verify", "net"], ["record", "--reason", "Faster"]):
        assert f"{HALF} does not agree with {NET}" in models.kit(*words, code=1).stderr
    assert models.store() == store


@on_models
def test_reports_lead_with_the_group_and_the_line_and_plot_a_curve(models, tmp_path):
    edit(models, ("hidden / 3", "hidden / 4  # <b>```"))
    models.kit("verify", "--markdown", tmp_path / "r.md", "--html", tmp_path / "r.html", code=1)
    markdown, page = (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()
    heading = "Changed, 3 keys: the logic changed, after edits to Net.forward in model.py"
    assert (
        markdown.index(heading)
        < markdown.index("````diff\n- hidden = hidden / 3\n+ hidden = hidden / 4")
        < markdown.index("| verdict")
    )
    assert page.index(heading) < page.index("+ hidden = hidden / 4  # &lt;b&gt;") < page.index("<table>")
    assert [len(points.split()) for points in re.findall('<polyline points="(.*?)"', page)] == [8, 8]


# These need no torch.

THREE = "import numpy as np\n\nGAIN = 2.0\n\n\ndef first(x):\n    return x + 1\n\n\ndef second(x):\n    return np.tanh(x)\n\n\ndef third(x):\n    return x * GAIN\n"


@pytest.fixture
def three_causes(empty):
    def make(variants):
        empty.write({"three.py": THREE})
        for name in ("first", "second", "third", "fourth"):
            call = "" if name == "fourth" else f"three.{name}"
            empty.fixture(
                name,
                f"return {call}(case.draw.normal(3))",
                f"variants=baselinekit.matrix(n=range({variants}))",
                "import three",
            )
        empty.adopt()
        empty.write(
            {"three.py": THREE.replace("+ 1", "+ 2").replace("tanh", "sin").replace("2.0", "3.0")}
        ).git("add", "-A")
        return empty

    return make


def test_two_hundred_keys_read_as_three_findings_each_with_its_own_command(three_causes):
    repo = three_causes(67)
    blocked = repo.kit("check", code=1)
    assert len(blocked.text.splitlines()) <= 20
    for name in ("first", "second", "GAIN"):
        assert f"changed    67 keys: after edits to {name} in three.py" in blocked.stdout
    assert re.findall(r'baselinekit record (.*) --reason "..."', blocked.stderr) == [
        "first",
        "second",
        "third",
    ]
    repo.commit_unhooked("Sneak")
    assert [len(group["keys"]) for group in repo.json("verify", code=1)["groups"]] == [67, 67, 67]


def test_except_leaves_keys_alone_and_the_block_calls_them_failing(three_causes):
    repo = three_causes(1)
    assert "no key matches 'secnod'" in repo.kit("record", "--except", "secnod", "-m", "Meant", code=2).stderr
    assert set(repo.verdicts("record", "--except", "second", "-m", "Meant")) == {
        f"cpu/{name}/n=0" for name in ("first", "third", "fourth")
    }
    blocked = repo.commit("Two of three", code=1)
    assert "changed    cpu/first/n=0  as recorded: Meant" in blocked.text
    assert "unchanged  cpu/first" not in blocked.text
    repo.commit("Two of three", "--no-verify")
    assert repo.block()["cpu/second/n=0"] == ("failing", None)


def test_interactive_asks_about_each_group_on_a_terminal(three_causes):
    repo = three_causes(2)
    assert "needs a terminal" in repo.kit("record", "--interactive", code=2).stderr
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        ["baselinekit", "record", "-i"],
        cwd=repo.path,
        env=repo.env,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    shown = ""
    for prompt, answer in [
        ("kip: ", "a"),
        ("Reason: ", "One more"),
        ("kip: ", "what"),
        ("kip: ", "s"),
        ("kip: ", "a"),
        ("Reason: ", "Louder"),
    ]:
        new = ""
        while not new.endswith(prompt):
            assert select.select([screen], [], [], 60)[0], shown + new
            new += os.read(screen, 4096).decode()
        shown += new
        os.write(screen, answer.encode() + b"\n")
    assert process.wait(60) == 0
    assert "2 keys: after edits to second in three.py" in shown
    assert [repo.ref(f"cpu/{name}/n=1")["reason"] for name in ("first", "second", "third")] == [
        "One more",
        None,
        "Louder",
    ]


def test_xfail_holds_a_failure_until_it_passes_again(repo):
    before = repo.ref(A)
    repo.replace("baselines/fixtures/a.py", '"a", ', '"a", xfail={"def*": "upstream bug"}')
    repo.scale("a", 3)
    for command in ("verify", "record"):
        result = repo.results(command)[A]
        assert (result["verdict"], result["held"]) == ("changed", "upstream bug")
    assert repo.ref(A) == before
    assert "(held: upstream bug)" in repo.commit("Known", "-a").text
    assert repo.block()[A] == ("failing", None)
    repo.kit("audit")
    repo.scale("a", 2.0)
    assert f"{A} passes again, so its xfail (upstream bug) can go." in repo.kit("verify").stderr
    assert repo.results("verify")[B]["held"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("agree=True", "needs two variants"),
        ("agree=['a', 'b']", "lists of two or more variants"),
        ("agree=[['default', 'fused']]", "'fused', which is no variant"),
        ("xfail=True", "xfail must say why"),
        ("xfail={'fused': 'slow'}", "matches none of its keys"),
    ],
)
def test_a_wrong_option_is_named(empty, options, words):
    assert words in empty.fixture("c", "return 1", options).kit("record", code=1).stderr


def test_only_the_named_groups_have_to_agree_also_across_shards(empty):
    variants = "variants={'a': {'y': 1.0}, 'b': {'y': 1.0}, 'c': {'y': 5.0}}, agree=[['a', 'b']]"
    empty.fixture("c", "return case.params['y']", variants).adopt()
    empty.replace("baselines/fixtures/c.py", "'b': {'y': 1.0}", "'b': {'y': 2.0}")
    assert (
        "cpu/c/b does not agree with cpu/c/a: output 1 -> 2"
        in empty.kit("record", "cpu/c/b", "-m", "Two", code=1).stderr
    )


def test_a_ref_names_the_hub_revision_that_its_key_loaded(empty, tmp_path):
    model = tmp_path / "hub/models--org--tiny"
    for revision in "ab":
        (model / "snapshots" / (revision * 40)).mkdir(parents=True)
        (model / f"blob-{revision}").write_text(str(ord(revision)))
        (model / "snapshots" / (revision * 40) / "weights").symlink_to(model / f"blob-{revision}")
    (model / "main").write_text("a" * 40)
    empty.fixture(
        "c",
        f"return float(open(f'{model}/snapshots/{{open({str(model / 'main')!r}).read()}}/weights').read())".replace(
            "(f'", '(f"', 1
        ).replace("weights')", 'weights")'),
    ).adopt()
    assert empty.ref("cpu/c/default")["provenance"]["hub"] == {"org/tiny": "a" * 40}
    (model / "main").write_text("b" * 40)
    assert f"org/tiny {'a' * 12} -> {'b' * 12}" in empty.kit("verify", code=1).stdout


def test_keys_from_two_environments_get_a_line_each(repo):
    repo.edit_ref(A, environment=repo.ref(A)["environment"] | {"numpy": "1.0"})
    for name in "ab":
        repo.scale(name, 7)
    said = repo.kit("verify", code=1).stdout
    assert f"For {A}, the environment differs from the recorded one: numpy 1.0" in said
    assert f"For {B}, the environment is the recorded one." in said


def test_bisect_finds_the_commit(repo):
    for number in range(4):
        repo.write({"README.md": str(number)})
        if number == 1:
            repo.scale("a", 3)
        repo.commit_unhooked(f"Step {number}")
    repo.git("bisect", "start", "HEAD", "HEAD~4")
    assert "Step 1" in repo.git("bisect", "run", "baselinekit", "verify", A).partition("is the first")[2]
