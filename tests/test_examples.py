"""This repository's own baselines: quiet under other kernels, and loud about small bugs."""

import re
import shutil

import pytest
import torch

from baselinekit import compare_outputs, read_baseline
from tests.support import CHECKOUT, Repo, shows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("examples")]
FLOAT32 = [
    f"cpu/{name}/default"
    for name in ("control/wav2vec2", "control/t5", "control/gpt2", "examples/encoder", "examples/pooler")
]

# Each bug is planted in torch itself, so that one text serves every model.
PRELUDE = """
import torch
from torch.nn import functional as F

def wrap(owner, name, change):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(original, *args, **kwargs))
"""
BUGS = {
    "attention scale": """
wrap(F, "scaled_dot_product_attention", lambda f, q, *rest, **more: f(q * 1.01, *rest, **more))
wrap(F, "softmax", lambda f, x, *rest, **more: f(x * 1.01, *rest, **more))
wrap(torch.Tensor, "softmax", lambda f, x, *rest, **more: f(x * 1.01, *rest, **more))
""",
    "tanh GELU": 'wrap(F, "gelu", lambda f, x, **_: f(x, approximate="tanh"))',
    "ignored mask": "mask = padding_mask\npadding_mask = lambda *args: mask(*args) | True",
    "dropped bias": """
wrap(F, "linear", lambda f, x, weight, bias=None: f(x, weight, None if bias is None else bias * 0))
wrap(torch, "addmm", lambda f, bias, *rest: f(bias * 0, *rest))
wrap(F, "embedding", lambda f, ids, table, *rest: f(ids, table * (table.shape[1] != 2), *rest))  # T5's only bias.
""",
    "detach": 'wrap(F, "gelu", lambda f, x, **_: f(x.detach()) + x * 0)',
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    repo = Repo.new(
        tmp_path_factory.mktemp("examples") / "repo",
        {"pyproject.toml": (CHECKOUT / "pyproject.toml").read_text()},
    )
    for folder in ("baselines", "examples"):
        shutil.copytree(CHECKOUT / folder, repo.path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    repo.commit_unhooked("Copy")
    return repo


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"ATEN_CPU_CAPABILITY": "default"}, []),
        ({"MKL_CBWR": "COMPATIBLE"}, []),
        ({"ONEDNN_MAX_CPU_ISA": "SSE41"}, ["--threads", "2"]),
    ],
    ids=["plain kernels", "compatible MKL", "two threads and SSE"],
)
def test_the_baselines_verify_as_on_another_machine(copy, env, words):
    results = copy.results("verify", "--platform", "cpu", *words, env=env)
    assert {result["verdict"] for result in results.values()} == {"unchanged"}
    assert any(result["drift"] for result in results.values())


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_in_every_float32_example(copy, bug):
    keys, shared = [*FLOAT32, "cpu/control/wav2vec2/eager"], "baselines/fixtures/_shared.py"
    copy.write({shared: (CHECKOUT / shared).read_text() + PRELUDE + BUGS[bug]})
    try:
        assert copy.verdicts("verify", *keys, code=1) == dict.fromkeys(keys, "changed")
    finally:
        copy.git("checkout", shared)


@pytest.mark.parametrize("case", ["ragged", "single-token", "minilm"])
def test_the_torch_kernel_agrees_with_onnx_runtimes(case):
    ours, theirs = (
        read_baseline(f"{at}/EmbedLayerNormalization/{case}/default", path=CHECKOUT)
        for at in ("cpu", "onnxruntime")
    )
    assert (theirs.environment["provider"], "onnxruntime" in ours.environment) == (
        "CPUExecutionProvider",
        False,
    )
    assert compare_outputs(theirs, ours).passed


def test_the_training_matrix_gives_flat_rows(copy):
    rows = copy.json("bench", "cpu/training/t5*/batch_size=4,*", "--seconds", "0.05")["results"]
    assert [(row["model"], row["parameters"], row["unit"]) for row in rows] == [
        ("training/t5-conditional-generation", f"batch_size=4,dtype={dtype}", "steps/s")
        for dtype in ("bfloat16", "float32")
    ]
    assert all(not isinstance(value, (dict, list)) for row in rows for value in row.values())
    assert {"machine", "image", "metric", "value"} <= rows[0].keys()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_examples_record_and_verify_on_cuda(copy):
    copy.kit("record", "--platform", "cuda")
    assert set(copy.verdicts("verify", "--platform", "cuda").values()) == {"unchanged"}


def test_the_demo_plays_the_loop(empty):
    said = empty.run("sh", CHECKOUT / "examples/demo.sh").text
    assert 'reason "GELU in its tanh form' in said
    assert "First diverging layer: blocks.0.down" in said
    # The README quotes its last commit. Numbers, hashes and the machine may differ.
    quoted = re.search(r"(?s)```text\n(Use the faster GELU.*?)```", (CHECKOUT / "README.md").read_text())[1]
    pattern = re.sub(r'"cpu .*?repeated|[0-9a-f]{64}|\d[\d.e-]*', "...", quoted)
    assert shows(pattern, said[said.index("    Use the faster GELU") :].partition("$ ")[0])
