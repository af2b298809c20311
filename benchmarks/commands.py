"""Each command, the pytest plugin and the Python API, on a store of 100 tests and on one of 5,000."""

import sys

from benchmarks.many_tests import unrecorded_suite
from benchmarks.measuring import HOOKS, seconds

KEY = "cpu/tests/test_0/test_1/default"
API = f"import baselinekit as b; x = b.read_baseline({KEY!r}); assert b.compare_outputs(x, x).passed"
PYTEST = ("pytest", "-q", "--baselines", "-m", "baseline")
# In this order, each finds the store as it needs it.
UNEDITED = {
    "`init`, again": ("baselinekit", "init", "--no-install"),
    "`list`": ("baselinekit", "list"),
    "`status`": ("baselinekit", "status"),
    "`show KEY`": ("baselinekit", "show", KEY),
    "`log`": ("baselinekit", "log"),
    "`log KEY`": ("baselinekit", "log", KEY),
    "`diff` of the first commit": ("baselinekit", "diff", "HEAD^..HEAD"),
    "`message`": ("baselinekit", "message", "HEAD"),
    "`audit`": ("baselinekit", "audit"),
    "`gc`": ("baselinekit", "gc"),
    "`upgrade`": ("baselinekit", "upgrade"),
    "`verify KEY`": ("baselinekit", "verify", KEY),
    "`verify`": ("baselinekit", "verify"),
    "`pytest --baselines`": PYTEST,
    "`read_baseline` and `compare_outputs`": (sys.executable, "-c", API),
}
EDITED = {
    "The hook": ("baselinekit", "check"),
    "`explain KEY`": ("baselinekit", "explain", KEY),
    "`record`": ("baselinekit", "record", "--reason", "Another input"),
    "All the hooks, after that": ("sh", "-c", HOOKS),
    "`mv`": ("baselinekit", "mv", "tests/test_0/test_2", "tests/test_0/test_other"),
}


def times(repo):
    repo.commit_unhooked("Add the tests")
    yield "The first `record`", seconds(repo.kit, "record")
    yield "The first commit's hooks", seconds(_commit, repo)
    for name, words in UNEDITED.items():
        yield name, seconds(repo.run, *words)
    repo.replace("tests/test_0.py", " 1 / 100", " 1 / 101")
    repo.git("add", "-A")
    for name, words in EDITED.items():
        yield f"{name}, with one test edited", seconds(repo.run, *words, code=int(name == "The hook"))


def _commit(repo):
    repo.write({".git/COMMIT_EDITMSG": "Guard the tests\n"}).run("sh", "-c", HOOKS)
    repo.git("commit", "-qF", ".git/COMMIT_EDITMSG")


def rows(folder):
    yield "Command", "100 tests", "5,000 tests", "Ratio"
    small, large = (times(unrecorded_suite(folder, tests)) for tests in (100, 5000))
    for (name, few), (_, many) in zip(small, large, strict=True):
        yield name, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"
