"""The transformers source tree as the repository."""

import importlib.util
import shutil
from pathlib import Path

from benchmarks.measuring import Edits, against_script, seconds
from tests.support import CHECKOUT, Repo

BERT = """\
import _models

import baselinekit


@baselinekit.fixture("control/bert")
def bert(case):
    model, batch = _models.bert(case, batch=3)
    return baselinekit.capture(model, **batch)
"""
T5 = "src/transformers/models/t5/modeling_t5.py"
EDITS = {
    "T5's attention, with another result": (
        T5,
        "max_exact = num_buckets // 2",
        "max_exact = num_buckets // 8",
    ),
    "A docstring in T5": (T5, "Compute binned relative position bias", "Compute the binned bias"),
    "Llama, which no fixture uses": (
        "src/transformers/models/llama/modeling_llama.py",
        "def rotate_half(x):",
        "def rotate_half(x=0):",
    ),
    "An activation that no fixture calls": (
        "src/transformers/activations.py",
        "1.702 * input",
        "1.7 * input",
    ),
}


def rows(folder):
    repo = Repo.new(folder / "repo", {"baselines/fixtures/bert.py": BERT, ".gitignore": "__pycache__\n"})
    source = Path(importlib.util.find_spec("transformers").origin).parent
    shutil.copytree(source, repo.path / "src/transformers", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("_shared", "_models", "wav2vec2", "t5", "gpt2"):
        text = (CHECKOUT / f"baselines/fixtures/{name}.py").read_text()
        repo.write({f"baselines/fixtures/{name}.py": text.replace(', "cuda"', "")})
    repo.adopt()
    yield "Edit", "Keys run", "Our hooks", "The script", "Ratio", "Target"
    attention = Edits(repo, T5, "T5Attention.forward")
    yield "T5's attention, cold", *against_script(repo, attention, rounds=3), ""
    try:
        repo.kit("daemon", "start")
        yield "T5's attention, warm", *against_script(repo, attention), 0.25
        repo.kit("check")
        repo.commit_unhooked("Edit the attention")
        for name, edit in EDITS.items():
            repo.replace(*edit)
            repo.git("add", "-A")
            ran = set()
            took = seconds(lambda: ran.update(repo.ran("check", code=None)))  # noqa: B023
            yield name, len(ran), f"{took:.2f} s", "", "", ""
            repo.git("reset", "-q", "--hard")
    finally:
        repo.kit("daemon", "stop")
