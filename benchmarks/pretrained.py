"""Pretrained models, with logits, loss and gradients."""

import os
from pathlib import Path

from benchmarks.noise import OTHER_MACHINES
from tests.support import Repo

FIXTURES = """\
import torch
import transformers

import baselinekit
import bugs


def load(kind, name):
    return bugs.plant(getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval())


@baselinekit.fixture("wav2vec2-base-960h")
def speech(case):
    model = load("AutoModelForCTC", "facebook/wav2vec2-base-960h")
    return baselinekit.capture(model, case.randn(1, 16_000), labels=case.randint(4, 30, (1, 8)))


@baselinekit.fixture("distilgpt2")
def text(case):
    tokens = case.randint(0, 50_000, (2, 32))
    return baselinekit.capture(load("AutoModelForCausalLM", "distilbert/distilgpt2"), tokens, labels=tokens)


@baselinekit.fixture("resnet-50")
def images(case):
    model = load("AutoModelForImageClassification", "microsoft/resnet-50")
    return baselinekit.capture(model, case.randn(2, 3, 224, 224), labels=case.randint(0, 1000, (2,)))
"""
BUG = """\
def plant(model):
    norms = [module for module in model.modules() if "Norm" in type(module).__name__]
    norms[len(norms) // 2].weight.data *= {}
    return model
"""


def rows(folder):
    repo = Repo.new(folder / "repo", {"baselines/fixtures/models.py": FIXTURES, "bugs.py": BUG.format(1)})
    repo.env["HF_HOME"] = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    repo.adopt()
    noisy = [repo.results("verify", *words, env=env, code=None) for env, words in OTHER_MACHINES]
    repo.write({"bugs.py": BUG.format(1.01)})
    planted = repo.results("verify", code=None)
    yield "Model", "Object", "False alarms in 3 runs", "One norm's weight off by 1%", "Hint on a false alarm"
    for key, result in planted.items():
        alarms = [run[key] for run in noisy if run[key]["verdict"] != "unchanged"]
        hints = "; ".join(str(alarm["hint"]).rpartition("set ")[2] for alarm in alarms)
        yield (
            key.split("/")[1],
            f"{repo.object(key).stat().st_size / 1e3:.0f} KB",
            len(alarms),
            result["verdict"],
            hints,
        )
