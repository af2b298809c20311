import re

import pytest

import baselinekit
from tests.support import A, B


def test_pytest_runs_each_key_as_an_item(repo):
    repo.write({"test_other.py": "def test_other():\n    assert True\n"})
    repo.fixture("g", "return 1", "platforms=['mps'], image='none'").kit("record")
    repo.scale("a", 3)
    for words in ([], ["-n", "2"]):
        said = repo.run("pytest", "--baselines", *words, code=1).stdout
        assert "1 failed, 2 passed, 1 skipped" in said
        assert f"changed    {A}  loss" in said
        assert "baselinekit record a --reason" in said
    assert "1 passed, 3 deselected" in repo.run("pytest", "--baselines", "-k", B).stdout


def test_the_plugin_costs_nothing_when_not_asked_for(repo):
    check = "import sys\n\ndef test_modules():\n    print([name for name in sys.modules if name.startswith('baselinekit')])\n"
    said = repo.write({"test_other.py": check}).run("pytest", "-s").stdout
    assert "['baselinekit', 'baselinekit.pytest_plugin']" in said


def test_a_baseline_is_read_at_any_revision(repo):
    repo.change("a", 3, "three")
    repo.kit("gc")
    old, new = (baselinekit.read_baseline(A, revision, path=repo.path) for revision in ("HEAD~", None))
    assert (list(new), new.reason, new.sha256) == (["logits", "loss"], "three", repo.ref(A)["sha256"])
    assert new["logits"] == pytest.approx(old["logits"] * 1.5)
    assert baselinekit.compare_outputs(new, dict(new)).passed
    assert not baselinekit.compare_outputs(old, new).passed
    with pytest.raises(baselinekit.BaselineError, match="has no baseline"):
        baselinekit.read_baseline("cpu/c/default", path=repo.path)


@pytest.mark.parametrize(("typed", "offered"), [("re", ["record"]), ("show cpu/", [A, B])])
def test_shell_completion(repo, typed, offered):
    env = {
        "_BASELINEKIT_COMPLETE": "bash_complete",
        "COMP_WORDS": f"baselinekit {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert re.findall("plain,(.*)", repo.kit(env=env).stdout) == offered
