"""Unedited test suites of public libraries.

SUITES names clones and parts of their tests, as in "CLONE PATH PATH; CLONE PATH". This environment must be able to
run them.
"""

import json
import os
import random
import re
import sys
from pathlib import Path

from benchmarks.explaining import lines_that_keys_run, one_token_edits
from benchmarks.measuring import seconds
from benchmarks.noise import OTHER_MACHINES
from tests.support import Repo

EDITS = int(os.environ.get("EDITS", 8))
# The oracle knows nothing of baselinekit. It notes a digest of all that each test's outermost modules return.
ORACLE = """\
import hashlib, json, os, random
import numpy, pytest, torch

digests, failed, running = {}, set(), []
initialise = random.Random.__init__
random.Random.__init__ = lambda self, x=0: initialise(self, x)


def enter(module, inputs):
    running.append(module)


def leave(module, inputs, output):
    running.pop()
    tensors = [each for each in torch.utils._pytree.tree_leaves(output) if type(each) is torch.Tensor]
    if not running and tensors and not torch.compiler.is_compiling():
        test = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        data = b"".join(each.detach().double().numpy().tobytes() for each in tensors if not each.is_meta)
        digests[test] = hashlib.sha256(digests.get(test, "").encode() + data).hexdigest()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)


def pytest_runtest_logreport(report):
    if not report.passed:
        failed.add(report.nodeid)


def pytest_sessionfinish():
    json.dump({"digests": digests, "failed": sorted(failed)}, open(os.environ["ORACLE"], "w"))


torch.nn.modules.module.register_module_forward_pre_hook(enter)
torch.nn.modules.module.register_module_forward_hook(leave, always_call=True)
"""


def oracle(repo, tests):
    repo.run(sys.executable, "-m", "pytest", "-q", "-p", "oracle", *tests, code=None)
    found = json.loads(Path(repo.env["ORACLE"]).read_text())
    return found["digests"], set(found["failed"])


def seeded_edits(repo, tests, digests, failed):
    """How many changed an output, how many of those the hook stopped, and how many the tests did."""
    repo.kit("coverage", "--lcov", "../lcov")
    candidates = []
    for file, lines in lines_that_keys_run(repo.read("../lcov")).items():
        # Not signatures and constants that an import runs and nothing uses.
        in_bodies = {
            line
            for line in lines
            if re.match(r"    .*\S = |    +return ", repo.read(file).split("\n")[line - 1])
        }
        candidates += (
            [(file, source) for _, source in one_token_edits(repo.read(file), in_bodies)] if in_bodies else []
        )
    random.Random(0).shuffle(candidates)
    changing = ours = theirs = 0
    for file, source in candidates[:EDITS]:
        repo.write({file: source}).git("add", "-A")
        new_digests, new_failed = oracle(repo, tests)
        if new_failed - failed or any(
            new_digests.get(test) != digests[test] for test in digests.keys() - failed
        ):
            is_stopped = repo.kit("check", code=None).returncode == 1
            changing, ours, theirs = changing + 1, ours + is_stopped, theirs + bool(new_failed - failed)
            if not is_stopped:
                print("Missed:", repo.git("diff", "--cached", "-U0"))
        repo.git("reset", "-q", "--hard")
    return changing, ours, theirs


def measured(folder, clone, tests):
    repo = Repo(folder / Path(clone).name / "repo")
    repo.path.mkdir()
    repo.git("clone", "-q", clone, ".")
    repo.write({"../plugins/oracle.py": ORACLE})
    paths = [repo.path / "../plugins", repo.path / "src", *filter(None, [repo.env.get("PYTHONPATH")])]
    repo.env |= {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "ORACLE": str(repo.path / "../oracle.json"),
        "HF_HUB_OFFLINE": "1",
    }
    digests, failed = oracle(repo, tests)
    repo.kit("init", "--tests", *tests)
    recording = seconds(repo.kit, "record")
    repo.commit("Guard the tests")
    refs = [json.loads(data) for path, data in repo.store().items() if path.endswith(".json")]
    plain = min(seconds(repo.run, sys.executable, "-m", "pytest", "-q", *tests, code=None) for _ in range(2))
    verifying = min(seconds(repo.kit, "verify") for _ in range(2))
    alarms = 0
    for variables, options in OTHER_MACHINES:
        for key, each in repo.results("verify", *options, env=variables, code=None).items():
            if each["verdict"] not in ("unchanged", "unmeasured"):
                alarms += 1
                print("Alarm:", variables, key, each["drift"], each["detail"], each["notes"])
    repo.kit("daemon", "start")
    try:
        changing, ours, theirs = seeded_edits(repo, tests, digests, failed)
    finally:
        repo.kit("daemon", "stop")
    return (
        Path(clone).name,
        len(digests.keys() - failed),
        f"{len(refs)}, {sum('shadow' in ref for ref in refs)} with a shadow",
        f"{alarms} of {len(refs) * len(OTHER_MACHINES)}",
        f"{ours} of {changing}",
        theirs,
        f"{verifying / plain:.2f} of {plain:.0f} s",
        f"{recording / plain:.0f}",
        f"{sum(map(len, repo.store().values())) / len(refs) / 1000:.0f} KB",
    )


def rows(folder):
    yield (
        "Library",
        "Passing tests that call a module",
        "Baselines",
        "Alarms under other kernels",
        "Edits that the hook stops",
        "That the tests do",
        "`verify`, over pytest",
        "First `record`",
        "Store for each test",
    )
    for suite in filter(None, map(str.split, os.environ.get("SUITES", "").split(";"))):
        yield measured(folder, suite[0], suite[1:])
