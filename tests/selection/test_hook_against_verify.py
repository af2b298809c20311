"""On generated projects and edits, the hook says what `verify --isolate` says.

`.ci/versions` runs this on the oldest and the newest Python too, which hear calls in different ways.
"""

import os
import random
import shutil
import textwrap

import pytest

from tests.support import Repo

SEEDS = [int(seed) for seed in os.environ.get("HOOK_SEEDS", "0 1").split()]
TESTS, FUNCTIONS, EDITS = 10, 12, 5

# Each way to reach the function `f`: what the library defines for it, and the test's expression.
WAYS = [
    ("", "lib.{f}(x)"),
    ("def to_{f}(x):\n    return {f}(x) + 1", "lib.to_{f}(x)"),
    ("class Of_{f}:\n    def run(self, x):\n        return {f}(x)", "lib.Of_{f}().run(x)"),
    ("class Net_{f}(torch.nn.Module):\n    def forward(self, x):\n        return {f}(x)", "lib.Net_{f}()(x)"),
    ("def each_{f}(x):\n    yield x\n    yield {f}(x)", "list(lib.each_{f}(x))[-1]"),
    ("def made_{f}():\n    return lambda x: {f}(x)", "lib.made_{f}()(x)"),
    ("def apply_{f}(g, x):\n    return g(x) * 2", "lib.apply_{f}(lambda y: lib.{f}(y), x)"),
    ("@functools.cache\ndef table_{f}():\n    return {f}(torch.ones(4))", "lib.table_{f}() * x"),
    (
        "def rescued_{f}(x):\n    try:\n        raise KeyError\n    except KeyError:\n        return {f}(x)",
        "lib.rescued_{f}(x)",
    ),
    (
        "def fit_{f}(x, steps):\n    for _ in range(steps):\n        x = Step()(x)\n    return {f}(x)",
        "lib.fit_{f}(x, {count})",
    ),
]
LOOPS = ["x = lib.step(x)", "x = lib.Step()(x)", "x = next(lib.steps(x))"]
HEAD = """\
import functools

import torch


def step(x):
    return x * 0.999


def steps(x):
    yield step(x)


class Step(torch.nn.Module):
    def forward(self, x):
        return step(x)
"""


def body_of(function, gain=1):
    return f"def {function}(x):\n    return x.sin() * {gain} + {function[1:]}"


def generate(draw):
    """The project's files, and the keys that reach each function."""
    users = {f"f{number}": set() for number in range(FUNCTIONS)}
    library, tests = dict.fromkeys([HEAD, *map(body_of, users)]), {}
    for number in range(TESTS):
        lines, file = (
            ["x = torch.randn(4)"],
            f"tests/test_it{number // 2}",
        )  # What runs counts for its whole file.
        for function in draw.sample(sorted(users), 2):
            count, (definition, call) = draw.randint(1, 200), draw.choice(WAYS)
            library[definition.format(f=function)] = None
            lines += [f"for _ in range({count}):", f"    {draw.choice(LOOPS)}"]
            lines += [f"x = {call.format(f=function, count=count)}"]
            users[function].add(f"cpu/{file}/test_{number}/default")
        tests.setdefault(f"{file}.py", ["import torch\n\nimport lib"]).append(
            f"def test_{number}():\n" + textwrap.indent("\n".join(lines), "    ")
        )
    parts = {"lib.py": filter(None, library), **tests}
    return {name: "\n\n\n".join(each) + "\n" for name, each in parts.items()}, users


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_hook_stops_just_the_keys_that_verify_does(tmp_path, seed):
    draw = random.Random(seed)
    files, users = generate(draw)
    settings = {".gitignore": "__pycache__\n", "baselinekit.toml": "tests = ['tests']\nshadow = false\n"}
    repo = Repo.new(tmp_path / "repo", files | settings)
    repo.git("add", "-A")
    repo.kit("record")
    repo.commit("Add baselines")
    memo = repo.path / ".git/baselinekit/memo"
    shutil.copytree(memo, tmp_path / "memo")

    spared = 0
    for function in draw.sample([name for name in users if users[name]], EDITS):
        repo.replace("lib.py", body_of(function), body_of(function, gain=2))
        repo.git("add", "-A")
        by_hook = repo.results("check", code=1)
        by_verify = repo.verdicts("verify", "--isolate", code=1)
        assert {key: result["verdict"] for key, result in by_hook.items()} == by_verify
        assert {key for key, verdict in by_verify.items() if verdict == "changed"} == users[function]
        spared += sum(not result["measured"] for result in by_hook.values())
        repo.git("reset", "-q", "--hard")
        shutil.copytree(tmp_path / "memo", memo, dirs_exist_ok=True)
    assert spared, "the memo was never used, so this has shown nothing of it"
