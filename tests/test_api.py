import re

import pytest

import baselinekit
from tests.support import A, B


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
