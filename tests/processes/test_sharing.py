"""Keys share their imports, and none can tell."""

import random
import sys

import pytest

from baselinekit import read_baseline
from tests.support import A, B, Repo, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are keys forked")

VARIANTS = "variants=baselinekit.matrix(n=range(3))"
COUNTED = """\
import os, time

with open(os.environ["COUNTER"], "a") as file:
    file.write(__name__ + " ")
time.sleep(0.2)
"""


@pytest.fixture
def counting(empty):
    empty.env["COUNTER"] = str(empty.path.parent / "counter")
    yield empty
    empty.kit("daemon", "stop")


def imports_of(repo, *words, **options):
    repo.write({"../counter": ""}).kit(*words, **options)
    return sorted(repo.read("../counter").split())


def install(repo, files):
    record = "".join(f"{name},,\n" for name in files)
    repo.write(
        {f"../packages/{name}": text for name, text in {**files, "thing-1.dist-info/RECORD": record}.items()}
    )
    repo.env["PYTHONPATH"] = str(repo.path.parent / "packages")


def slow_package(name, body=""):
    """Its import brings in many modules, and is counted."""
    parts = {f"{name}/part{number}.py": "" for number in range(30)}
    imports = "".join(f"from . import part{number}\n" for number in range(30))
    return {f"{name}/__init__.py": f"{COUNTED}{imports}{body}\n", **parts}


def assert_as_if_spawned(repo):
    """Twice, since the second time has learnt which of torch's modules to preload."""
    repo.git("add", "-A")
    repo.kit("record", "--all", "--runner", "spawn")
    store = repo.store()
    for _ in range(2):
        assert {each["judged_by"] for each in repo.results("verify").values()} == {"bits"}
    repo.kit("record", "--all", "--prune")
    assert repo.store() == store


def test_the_project_and_any_package_are_imported_once_and_credited_to_each_key(counting):
    install(counting, {"thing.py": COUNTED})
    library = COUNTED + "import thing\n\nGAIN = float(open('gain').read())\n"
    counting.write({"library.py": library, "extra.py": COUNTED, "gain": "2"})
    for name in "abc":
        counting.fixture(name, "return library.GAIN", VARIANTS, "import library")
    counting.fixture("d", "one = 1\nimport extra\nreturn one", VARIANTS, "import library")
    assert_as_if_spawned(counting)
    assert imports_of(counting, "verify", "--jobs", "1") == ["extra"] * 3 + ["library", "thing"]
    assert imports_of(counting, "verify", "a", "b", "c", "--jobs", "4") == ["library", "thing"]
    assert "file gain\n" in counting.footprint("c")
    assert "extra" not in counting.footprint("c")


def test_keys_that_want_different_modules_of_a_package_share_its_import(counting):
    counting.write({"library/__init__.py": COUNTED, "library/a.py": "N = 1", "library/b.py": "N = 2"})
    for name in "ab":
        counting.fixture(name, "return N", imports=f"from library.{name} import N")
    assert_as_if_spawned(counting)
    assert imports_of(counting, "verify", "--jobs", "1") == ["library"]
    assert "library/a.py" not in counting.footprint("b")


def test_a_function_makes_its_own_imports_once_it_is_seeded(counting):
    counting.write({"library.py": f"{COUNTED}import random\nrandom.random()\n"})
    counting.fixture("a", "import library\nreturn random.random()", VARIANTS, "import random")
    assert_as_if_spawned(counting)
    assert imports_of(counting, "verify", "--jobs", "1") == ["library"] * 3
    draws = random.Random(0)
    assert read_baseline("cpu/a/n=0", path=counting.path)["output"] == [draws.random(), draws.random()][1]


@pytest.mark.parametrize(
    ("at_import", "imports"),
    [("import scipy.linalg", 1), ("torch.ones(2_000_000).exp()", 4)],
    ids=["idle pools", "OpenMP at work"],
)
def test_keys_with_two_threads_share_imports_unless_those_ran_in_parallel(counting, at_import, imports):
    counting.write({"baselinekit.toml": "threads = 2\nshadow = false\n"})
    counting.write({"library.py": f"{COUNTED}import torch\n{at_import}\n"})
    body = "x = case.randn(600, 600)\nreturn [(x @ x).exp2().log1p().clamp(max=9).sum(), (x.numpy() @ x.numpy()).sum()]"
    counting.fixture("a", body, VARIANTS, "import library")
    assert_as_if_spawned(counting)
    assert imports_of(counting, "verify").count("library") == imports


@pytest.mark.parametrize(
    ("at_import", "body"),
    [
        ("import random\nFIRST = random.random()", "library.FIRST + library.random.random()"),
        ("FILE = open('digits', 'rb', buffering=0)", "library.FILE.read(2)"),
        (
            "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\nPOOL.submit(int)",
            "library.POOL.submit(int, '3').result(20)",
        ),
        ("import mmap\nSHARED = mmap.mmap(-1, 8)", "[library.SHARED[0], library.SHARED.write(b'x')]"),
        (
            "import tempfile\nFOLDER = tempfile.mkdtemp(dir=os.path.dirname(os.environ['COUNTER']))",
            "[os.path.exists(library.FOLDER + '/x'), os.mkdir(library.FOLDER + '/x'), 1]",
        ),
        ("CALLS = []", "[library.CALLS.append(1), len(library.CALLS)]"),
    ],
    ids=["draws", "open file", "thread", "shared memory", "temporary folder", "state"],
)
def test_what_an_import_leaves_behind_is_each_keys_own(counting, at_import, body):
    counting.write({"library.py": f"{COUNTED}{at_import}\n", "digits": "0123456789"})
    assert_as_if_spawned(counting.fixture("a", f"return {body}", VARIANTS, "import library"))


@pytest.mark.parametrize(
    ("effect", "before_import"),
    [
        ("import numpy\nnumpy.tanh = numpy.sin", ""),
        ("import numpy\nnumpy.random.random()", ""),
        ("import os\nGAIN = float(os.environ.get('GAIN', 1))", "os.environ['GAIN'] = '7'\n"),
    ],
    ids=["patch", "draw", "variable"],
)
def test_an_import_that_a_key_makes_late_stays_in_its_place(counting, effect, before_import):
    install(counting, {"thing/__init__.py": "", **slow_package("thing/late", f"GAIN = 1\n{effect}")})
    body = (
        f"{before_import}x = np.tanh(1.0)\nimport thing.late\nreturn x + thing.late.GAIN + np.random.random()"
    )
    assert_as_if_spawned(counting.fixture("a", body, VARIANTS, "import thing"))
    assert imports_of(counting, "verify") == ["thing.late"] * 3


TAKES_WHAT_IS_THERE = """\
import ctypes
from math import tanh
from base import gain

try:
    from optional import GAIN
except ImportError:
    GAIN = 1
RESULT = tanh(1) + gain() + GAIN + bool(ctypes.CDLL(None).getenv(b"KMP_FAST"))
"""


@pytest.mark.parametrize(
    "preparation",
    [
        "import math; math.tanh = math.sin",
        "import base; base.gain = lambda: 2",
        "import sys, types; sys.modules['optional'] = types.SimpleNamespace(GAIN=2)",
        "import base, sys; copy = sys.modules['base'] = type(base)('base'); "
        "vars(copy).update(vars(base), gain=lambda: 2)",
        "import sys; sys.path.insert(0, 'vendored')",
        "import os; os.environ['KMP_FAST'] = '1'",
    ],
    ids=["patch", "patch of a package", "stub", "altered copy", "import path", "native variable"],
)
def test_an_edit_that_prepares_for_an_import_is_not_hidden(counting, preparation):
    install(
        counting, {"base.py": "def gain():\n    return 1\n", **slow_package("thing", TAKES_WHAT_IS_THERE)}
    )
    counting.write({"model.py": "import thing\n", "vendored/base.py": "def gain():\n    return 2\n"})
    counting.fixture("a", "return model.thing.RESULT", imports="import model").adopt()
    counting.write({"model.py": f"{preparation}\nimport thing\n"}).git("add", "-A")
    assert counting.verdicts("check", code=1) == {A: "changed"}


def test_nor_is_the_removal_of_an_import_that_was_there_for_its_effect(counting):
    install(
        counting,
        {
            "thing/__init__.py": "GAINS = [1]",
            **slow_package("thing/extra", "import thing\nthing.GAINS += [2]"),
        },
    )
    counting.write({"model.py": "import thing\nimport thing.extra\n"})
    counting.fixture("a", "return sum(model.thing.GAINS)", imports="import model").adopt()
    counting.write({"model.py": "import thing\n"}).git("add", "-A")
    assert counting.verdicts("check", code=1) == {A: "changed"}


@pytest.mark.parametrize(
    "package",
    [
        "import torch\nTABLE = torch.arange(9.0).sin().bfloat16()\ntable = lambda: TABLE",
        "from torch import bfloat16, tensor\ntable = lambda: tensor([0.1], dtype=bfloat16)",
    ],
    ids=["a table", "a function that shadows replace"],
)
def test_a_shadow_sees_into_a_package_as_if_it_were_imported_in_its_turn(counting, package):
    install(counting, slow_package("thing", package))
    assert_as_if_spawned(
        counting.fixture("a", "return thing.table().float() * 3", imports="import thing, torch")
    )
    counting.run("rm", "-r", "baselines/refs", "baselines/objects")
    other = counting.copy(counting.path.with_name("other"))
    other.env |= {name: counting.env[name] for name in ("COUNTER", "PYTHONPATH")}
    counting.kit("record")
    other.kit("record", "--runner", "spawn")
    assert counting.ref(A)["shadow"] == other.ref(A)["shadow"]


def test_folders_below_the_same_conftest_share_its_imports(counting):
    test = "from library import twice\n\n\ndef test_it():\n    assert twice(1.0)\n"
    counting.write({f"tests/{name}/test_{name}.py": test for name in "abc"})
    counting.write(
        {"conftest.py": "import library\n", "library.py": f"{COUNTED}TWO = 2\ntwice = lambda x: TWO * x\n"}
    )
    counting.write({"baselinekit.toml": "tests = ['tests']\nshadow = false\n"})
    assert_as_if_spawned(counting)
    assert imports_of(counting, "verify") == ["library"]
    counting.commit_unhooked("Guard the tests")
    counting.write({"tests/b/conftest.py": "import library\nlibrary.TWO = 3\n"}).git("add", "-A")
    assert counting.verdicts("check", code=1) == {"cpu/tests/b/test_b/test_it/default": "changed"}


def test_the_daemon_keeps_warm_what_an_edit_leaves_valid(counting):
    model = f"import base\n\n\ndef forward():\n    return base.GAIN * 1\n\n\n{COUNTED}"
    counting.write(
        {"base.py": COUNTED + "GAIN = float(open('gain').read())\n", "model.py": model, "gain": "2"}
    )
    counting.write({"package.py": "import base\nimport model\n"})
    counting.fixture("a", "return package.model.forward()", VARIANTS, "import package").adopt().kit(
        "daemon", "start"
    )
    counting.kit("verify")
    for path, old, new, imported in [
        ("model.py", "* 1", "* 2", ["model"]),
        ("model.py", "* 2", "* 3", ["model"]),
        ("baselines/fixtures/a.py", "forward()", "forward() + 1", []),
        ("gain", "2", "5", ["base", "model"]),
        ("model.py", "import base\n", "import base\n\nbase.GAIN = 9\n", ["model"]),
    ]:
        counting.replace(path, old, new)
        counting.git("add", "-A")
        assert imports_of(counting, "check", code=1) == imported
        warm = counting.results("check", code=1)["cpu/a/n=0"]["tensors"]
        assert warm == counting.results("verify", "--runner", "spawn", code=1)["cpu/a/n=0"]["tensors"]
    assert imports_of(counting, "verify", code=1) == ["base", "model"]


def test_it_also_keeps_the_imports_that_a_key_makes_as_it_runs(counting):
    model = "from __future__ import annotations\n\nimport base\n\n\ndef forward(x: Unknown = 1):\n    return 1 / x\n"
    counting.write({"base.py": COUNTED, "model.py": model})
    counting.fixture("a", "x = 1\nimport base, model\nreturn model.forward(x)").adopt().kit("daemon", "start")
    counting.kit("verify")
    counting.replace("model.py", "1 / x", "2 / x")
    assert imports_of(counting, "check", "model.py", code=1) == []
    counting.replace("model.py", "2 / x", "x / 0")
    assert "at model.py:7 in forward: return x / 0" in counting.kit("check", "model.py", code=1).stdout


@pytest.fixture
def may_start(empty):
    for name in ("BASELINEKIT_DAEMON", "CI", "GITHUB_ACTIONS"):
        empty.env.pop(name, None)
    yield empty.fixture("a", "return case.randn(3)", "shadow=False")
    empty.kit("daemon", "stop")


def test_the_daemon_starts_by_itself_after_init_and_says_so_once(may_start):
    repo = may_start
    repo.kit("record")
    repo.kit("init")
    for variables in ({"CI": "true"}, {"BASELINEKIT_DAEMON": "0"}):
        repo.kit("verify", env=variables)
    repo.write({"baselinekit.toml": "daemon = false\n"}).kit("verify")
    assert repo.json("daemon", "status") == {"running": False}
    assert "Started a daemon" in repo.write({"baselinekit.toml": ""}).kit("verify").stderr
    repo.kit("daemon", "stop")
    assert repo.kit("verify").stderr == ""
    assert repo.json("daemon", "status")["commands"] == 1


@pytest.mark.parametrize(
    ("module", "starts_with_torch"), [("model", True), ("pytest", True), ("tqdm", False)]
)
def test_a_spawned_key_takes_a_spare_interpreter_and_the_projects_module(counting, module, starts_with_torch):
    """pytest and tqdm are installed too, and torch imports tqdm."""
    counting.write({"baselinekit.toml": "runner = 'spawn'\n", f"{module}.py": "SCALE = 2\ntqdm = None\n"})
    body = f"""\
open(os.environ['COUNTER'], 'w').write(f"{{os.getpid()}} {{'torch' in sys.modules}}")
import {module}
return case.randn(3) * {module}.SCALE"""
    counting.fixture("a", body, "shadow=False", "import sys").adopt().kit("daemon", "start")
    daemon = counting.json("daemon", "status")["pid"]
    wait_until(lambda: len(counting.run("pgrep", "-P", daemon, code=None).stdout.split()) == 2)
    spares = counting.run("pgrep", "-P", daemon).stdout.split()
    assert counting.results("verify")["cpu/a/default"]["judged_by"] == "bits"
    pid, had_torch = counting.read("../counter").split()
    assert pid in spares
    assert had_torch == str(starts_with_torch)


@pytest.mark.slow
def test_a_scripted_function_counts_alone(tmp_path):
    model = "import torch\n\n\ndef inner(x):\n    return x + 1\n\n\n@torch.jit.script\ndef scripted(x):\n    return inner(x) * 2\n\n\ndef plain(x):\n    return x * 3\n"
    repo = Repo.new(tmp_path / "repo", {"model.py": model})
    for name, function in (("a", "scripted"), ("b", "plain")):
        repo.fixture(name, f"return model.{function}(case.randn(3))", "shadow=False", "import model")
    repo.adopt()
    for old, changed, ran in (("* 3", {B}, {B}), ("+ 1", {A}, {A, B}), ("* 2", {A}, {A, B})):
        repo.write({"model.py": model.replace(old, old + "0")}).git("add", "-A")
        results = repo.results("check", code=1)
        assert {key for key, each in results.items() if each["verdict"] == "changed"} == changed
        assert {key for key, each in results.items() if each["measured"]} == ran
