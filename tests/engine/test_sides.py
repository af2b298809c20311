"""Asking any side what it computes: the working tree, the index, a commit, or one of those with an edit."""

import os
import sys

import pytest

from baselinekit.engine.from_processes import MemoUse, ProcessMeasurer
from baselinekit.engine.session import Session
from baselinekit.git.trees import INDEX, WORKTREE
from baselinekit.model.failures import why_no_outputs
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.sides import Side
from baselinekit.project import Project
from baselinekit.store.objects import decode
from tests.support import fixture_file, needs

pytestmark = pytest.mark.slow


@pytest.fixture
def computes(empty, monkeypatch):
    """What the key `a` gives on each of some sides: its number, or why it has none."""

    def ask(*sides, folder=""):
        for name in os.environ.keys() - empty.env.keys():
            monkeypatch.delenv(name)
        for name, value in empty.env.items():
            monkeypatch.setenv(name, value)
        job = MeasureJob(Key("cpu/a/default"), f"{folder}baselines/fixtures/a.py")
        with Session(Project.find(empty.path / folder)) as session:
            measurer = ProcessMeasurer(session, memo=MemoUse.IGNORE)
            answers = [measurer.measure(side, [job])[job] for side in sides]
            return [
                float(decode(session.read_object(answer.sha256)).tensors["output"].to_python())
                if isinstance(answer, Measured)
                else why_no_outputs(answer)
                for answer in answers
            ]

    return ask


def commit(repo):
    repo.commit_unhooked("Commit")
    return Side(repo.git("rev-parse", "HEAD"), is_copied=True)


@pytest.mark.parametrize("folder", ["", "packages/thing/"])
@pytest.mark.parametrize("layout", ["", "src/", "python/"])
def test_each_side_runs_its_own_code_with_the_working_trees_builds(empty, computes, folder, layout):
    """`python/` is on no import root, so only an editable install's path leads to it."""
    code = f"{folder}{layout}thing/__init__.py"
    empty.env["PYTHONPATH"] = str(empty.path / folder / layout)
    empty.write({".gitignore": "_built.py\n", f"{folder}{layout}thing/_built.py": "STEP = 0.5\n"})
    empty.write(
        {f"{folder}baselines/fixtures/a.py": fixture_file("a", "return thing.N", imports="import thing")}
    )

    def text(number):
        return f"from thing._built import STEP\nN = {number} + STEP\n"

    first = commit(empty.write({code: text(1)}))
    empty.write({code: text(2)}).git("add", "-A")
    empty.write({code: text(3)})
    mutant = Side(WORKTREE, replaced=((code, text(4).encode()),))
    sides = (first, Side(INDEX), Side(WORKTREE), mutant, Side(first.tree, mutant.replaced), first)
    assert computes(*sides, folder=folder) == [1.5, 2.5, 3.5, 4.5, 4.5, 1.5]
    assert empty.read(code) == text(3)


def test_a_commit_has_no_untracked_module_and_no_file_of_a_later_commit(empty, computes):
    body = "return sum(bool(importlib.util.find_spec(name)) for name in ('later', 'loose', 'scratch')) + float(open('n').read())"
    first = commit(empty.fixture("a", body, imports="import importlib.util"))
    commit(empty.write({"later.py": ""}))
    empty.write({"loose.py": "", "scratch/__init__.py": "", "n": "10"})
    assert computes(first, Side(WORKTREE), Side(WORKTREE, is_copied=True)) == [10, 13, 13]
    assert (empty.path / "scratch/__init__.py").exists()


def test_no_side_but_the_working_tree_writes_to_the_users_files(empty, computes):
    body = "open('out/log', 'a').write('x')\nos.remove('large')\nreturn os.path.getsize('out/log')"
    first = commit(empty.write({".gitignore": "out\n", "large": bytes(2_000_000)}).fixture("a", body))
    empty.write({"out/log": "a"})
    assert computes(first, Side(WORKTREE, is_copied=True), Side(INDEX, is_copied=True)) == [2, 2, 2]
    assert (empty.read("out/log"), (empty.path / "large").exists()) == ("a", True)


def test_a_side_whose_config_is_broken_gives_that_as_its_answer(empty, computes):
    first = commit(empty.write({"baselinekit.toml": "colour = 1\n"}).fixture("a", "return 1"))
    empty.write({"baselinekit.toml": ""})
    assert "unknown setting 'colour'" in computes(first)[0]


@needs("cc")
def test_a_library_that_was_built_from_later_sources_is_not_the_commits_own(empty, computes):
    def build(number):
        empty.write({"one.c": f"int one(void) {{ return {number}; }}\n"}).run(
            "cc", "-shared", "-o", "one.so", "one.c"
        )

    empty.write({".gitignore": "*.so\n"}).fixture(
        "a", "return ctypes.CDLL('./one.so').one()", imports="import ctypes"
    )
    build(1)
    first = commit(empty)
    assert computes(first) == [1]
    build(2)
    [of_commit, now] = computes(first, Side(WORKTREE))
    assert ("one.c is not as in the code being measured" in of_commit, now) == (True, 2)


def test_nor_is_an_installed_copy_of_the_project(empty, computes, monkeypatch):
    first = commit(
        empty.write({"python/thing.py": "N = 1\n"}).fixture("a", "return thing.N", imports="import thing")
    )
    origin = f'{{"url": "{empty.path.as_uri()}", "dir_info": {{}}}}'
    installed = {
        "thing.py": "N = 2\n",
        "thing-1.dist-info/RECORD": "thing.py,,\n",
        "thing-1.dist-info/direct_url.json": origin,
    }
    empty.write({f"../packages/{name}": text for name, text in installed.items()})
    empty.env["PYTHONPATH"] = str(empty.path.with_name("packages"))
    monkeypatch.setattr(sys, "path", [*sys.path, empty.env["PYTHONPATH"]])
    assert "pip install -e" in computes(first)[0]
