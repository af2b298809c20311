import re

import numpy as np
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
    assert re.findall("plain,(.*)", repo.run("baselinekit", env=env).stdout) == offered


def test_outputs_of_two_dtypes_are_compared_as_the_coarser_allows():
    import torch

    exact = {"logits": torch.linspace(-1, 1, 101), "loss": 1.0}
    rounded = {"logits": exact["logits"].bfloat16(), "loss": 1.002}
    assert baselinekit.compare_outputs(exact, rounded).passed
    assert baselinekit.compare_outputs(rounded, exact, dtype="bfloat16").passed
    assert not baselinekit.compare_outputs(exact, {**rounded, "logits": rounded["logits"] * 1.2}).passed
    assert not baselinekit.compare_outputs(exact["logits"], exact["logits"].double() * 1.001).passed
    assert not baselinekit.compare_outputs(torch.ones(3), torch.ones(3, dtype=torch.int32)).passed


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ("the cat sat", "the cow sat", "first differs at character 5: was 'the cat sat', is 'the cow sat'"),
        (np.array([[5, 6, 7, 8]]), np.array([[5, 6, 8, 99]]), "first differs at [0, 2]: was 7, is 8"),
        (
            np.array([5, 6, 7]),
            np.array([5, 9]),
            "was int64[3], is int64[2], and first differs at [1]: was 6, is 9",
        ),
        (np.ones(4, np.float32), np.full(4, 1.001, np.float32), "off by 1.0e-3, 33x the bound"),
    ],
)
def test_a_summary_says_what_each_number_is(old, new, summary):
    assert baselinekit.compare_outputs(old, new).summary() == f"output {summary}"
