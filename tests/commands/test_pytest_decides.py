"""pytest decides which tests exist and in what order its hooks run."""

import sys

import pytest

from tests.support import Repo

pytestmark = pytest.mark.slow

NOTE = """\
import os


def note(word):
    with open(os.environ["LOG"], "a") as file:
        file.write(word + "\\n")
"""
TEST = "import torch\n\n\ndef test_it():\n    torch.nn.Tanh()(torch.ones(2))\n"
MUST_NOT_RUN = "import never\n"


def guarding(tmp_path, files, *entries):
    repo = Repo.new(
        tmp_path / "repo", {".gitignore": "__pycache__\n", "notes.py": NOTE, "../log": "", **files}
    )
    repo.env["LOG"] = str(tmp_path / "log")
    repo.write({"baselinekit.toml": f"tests = {list(entries or ['tests'])}\nshadow = false\njobs = 2\n"})
    repo.git("add", "-A")
    return repo


def notes_of(repo, *words, **options):
    repo.write({"../log": ""}).kit(*words, **options)
    return repo.read("../log").splitlines()


def test_only_the_files_and_tests_that_pytest_collects_are_run(tmp_path):
    settings = """\
[pytest]
addopts = --ignore=tests/test_flag.py --ignore tests/flagged --ignore-glob=*_glob.py --deselect tests/test_kept.py::test_no
norecursedirs = live
python_files = test_*.py check_*.py
"""
    left_out = ("test_flag", "test_glob", "test_listed", "test_matched", "other_test", "deep/er/test_listed")
    folders = ("flagged", "live", "deep/live", "hooked/no")
    files = {
        "pytest.ini": settings,
        "never.py": "from notes import note\nnote('imported')\n",
        "tests/conftest.py": "collect_ignore = ['test_listed.py', 'deep/er/test_listed.py', 'test_named.py']\ncollect_ignore_glob = ['*matched*']\n",
        "tests/hooked/conftest.py": "def pytest_ignore_collect(collection_path):\n    return collection_path.stem in ('no', 'test_no')\n",
        "tests/hooked/test_no.py": MUST_NOT_RUN,
        "tests/hooked/test_yes.py": TEST,
        "tests/test_kept.py": TEST + TEST.replace("test_it", "test_no"),
        "tests/test_named.py": TEST,
        "tests/check_more.py": TEST,
        **{f"tests/{name}.py": MUST_NOT_RUN + TEST for name in left_out},
        **{
            f"tests/{folder}/{name}.py": MUST_NOT_RUN + TEST
            for folder in folders
            for name in ("conftest", "test_in")
        },
    }
    repo = guarding(tmp_path, files, "tests", "tests/test_named.py")
    found = repo.json("record")
    names = ("check_more", "hooked/test_yes", "test_kept", "test_named")
    assert [each["key"] for each in found["results"]] == [
        f"cpu/tests/{name}/test_it/default" for name in names
    ]
    assert (found["warnings"], repo.read("../log")) == ([], "")


def test_nothing_is_imported_before_the_hooks_and_packages_that_come_first(tmp_path):
    hooks = {
        "collection": "session",
        "collectstart": "collector",
        "pycollect_makemodule": "parent",
        "runtestloop": "session",
        "runtest_setup": "item",
    }
    switch = "__import__('os').environ['FAST'] = '1'\n"
    files = {
        "net.py": "import os\nIS_FAST = 'FAST' in os.environ\n",
        "tests/package/__init__.py": switch,
        "tests/package/test_package.py": f"import net\n{TEST}    assert net.IS_FAST\n",
    }
    for hook, argument in hooks.items():
        files[f"tests/{hook}/conftest.py"] = f"def pytest_{hook}({argument}):\n    {switch}"
        first = "" if hook.startswith("runtest") else "import net\n"
        files[f"tests/{hook}/test_{hook}.py"] = f"{first}{TEST}    import net\n    assert net.IS_FAST\n"
    assert list(guarding(tmp_path, files).verdicts("record").values()) == ["new"] * 6


USES_A_FOLDER = """\
import os, time

import pytest
import torch


@pytest.mark.parametrize("seconds", [0, 0.01, 0.02, 0.6])
def test_it(seconds):
    time.sleep(seconds)
    assert os.path.isdir(os.environ["LOG"] + ".folder")
    torch.nn.Tanh()(torch.ones(2))
"""
SETS_UP = """\
import os, shutil, time

from notes import note

FOLDER = os.environ["LOG"] + ".folder"
time.sleep(0.05)


def set_up():
    os.makedirs(FOLDER, exist_ok=True)
    note("set up")


def clean_up():
    note("cleaned up")
    shutil.rmtree(FOLDER)

"""


@pytest.mark.parametrize(
    "hooks",
    [
        "def pytest_sessionstart():\n    set_up()\ndef pytest_sessionfinish():\n    clean_up()\n",
        "set_up()\ndef pytest_unconfigure():\n    try:\n        clean_up()\n    finally:\n        os._exit(0)\n",
        "def pytest_configure(config):\n    set_up()\n    config.add_cleanup(clean_up)\n",
        "import ctypes\nMKDIR = ctypes.CDLL(None).mkdir\nSTARTS = []\n"
        "def pytest_sessionstart():\n    MKDIR(os.fsencode(FOLDER), 0o700)\n    STARTS.append(os.getpid())\n"
        "def pytest_sessionfinish():\n    if STARTS == [os.getpid()]:\n        note('set up')\n    clean_up()\n",
        "set_up()\nIS_ON = True\ndef pytest_sessionfinish():\n    if not IS_ON:\n        return\n    clean_up()\n",
    ],
    ids=["session", "import", "cleanup", "native", "switched on"],
)
def test_each_set_up_is_cleaned_up_once_no_other_key_needs_it(tmp_path, hooks):
    repo = guarding(tmp_path, {"tests/conftest.py": SETS_UP + hooks, "tests/test_a.py": USES_A_FOLDER})
    assert list(repo.verdicts("record").values()) == ["new"] * 4
    notes = repo.read("../log").splitlines()
    assert notes.count("set up") == notes.count("cleaned up") > 0
    assert not (tmp_path / "log.folder").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only there are keys forked")
def test_a_session_with_nothing_to_undo_is_shared_and_leaves_no_files(tmp_path):
    conftest = """\
from notes import note

note("imported")


def pytest_configure(config):
    config.addinivalue_line("markers", "big: takes long")


def pytest_sessionfinish(session, exitstatus):
    note(f"finished with {int(exitstatus)}")
"""
    test = "import pytest, torch\n@pytest.mark.parametrize('n', range(3))\ndef test_it(n, tmp_path, cache):\n    cache.set('a/b', n)\n    torch.nn.Tanh()(torch.ones(2))\n"
    settings = "[pytest]\nlog_file = logs/run.log\naddopts = --basetemp=temporary --junitxml=report.xml\n"
    repo = guarding(
        tmp_path, {"pytest.ini": settings, "tests/conftest.py": conftest, "tests/test_a.py": test}
    )
    assert notes_of(repo, "verify", code=1) == ["imported", *["finished with 0"] * 2]
    assert repo.git("ls-files", "--others", "--directory", "--exclude=baselines") == ""


def test_any_config_file_of_pytests_that_comes_or_is_edited_touches_the_tests(tmp_path):
    test = TEST.replace("()", "(request)", 1).replace(
        "ones(2)", "ones(len(request.config.getini('python_classes')))"
    )
    repo = guarding(tmp_path, {"tests/test_a.py": test, "setup.cfg": "[tool:pytest]\npython_classes = A\n"})
    repo.kit("record")
    footprint = "baselines/footprints/tests/test_a/test_it.txt"
    repo.commit_unhooked("Guard the tests")
    edits = {
        "setup.cfg": "[tool:pytest]\npython_classes = A B\n",
        "tests/tox.ini": "[pytest]\npython_classes = A B\n",
        ".pytest.toml": "[pytest]\npython_classes = ['A', 'B']\n",
        "pyproject.toml": "[tool.pytest.ini_options]\npython_classes = ['A', 'B']\n",
    }
    for name, text in edits.items():
        repo.write({name: text}).git("add", "-A")
        assert list(repo.verdicts("check", code=1).values()) == ["changed"], name
        repo.git("reset", "-q", "--hard")

    as_released = repo.footprint("tests/test_a/test_it").replace("pytest .\n", "file setup.cfg\n")
    as_released = as_released.replace("pytest tests\n", "probe tests/conftest.py\nformat 1\n")
    repo.write({footprint: as_released}).kit("verify")
