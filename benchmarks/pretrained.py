"""Pretrained models, with logits, loss and gradients."""

import os
import re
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

    def alarms():
        runs = [repo.results("verify", *words, env=env, code=None) for env, words in OTHER_MACHINES]
        return [result for run in runs for result in run.values() if result["verdict"] != "unchanged"]

    before, hinted = alarms(), {}
    for alarm in before:
        hinted[alarm["key"]] = max(hinted.get(alarm["key"], 0), int(re.search(r"k=(\d+)", alarm["hint"])[1]))
    for key, k in hinted.items():
        name = f'"{key.split("/")[1]}"'
        repo.replace(
            "baselines/fixtures/models.py",
            name,
            f'{name}, tolerance={{"grads": baselinekit.Tolerance(k={k})}}',
        )
    repo.kit("record", "--reason", "as hinted")
    after = alarms()
    repo.write({"bugs.py": BUG.format(1.01)})
    yield (
        "Model",
        "Object",
        "False alarms in 3 runs",
        "Hinted `k` for gradients",
        "Alarms with it",
        "One norm's weight off by 1%",
    )
    for key, result in repo.results("verify", code=None).items():
        counts = [sum(alarm["key"] == key for alarm in found) for found in (before, after)]
        size = f"{repo.object(key).stat().st_size / 1e3:.0f} KB"
        yield key.split("/")[1], size, counts[0], hinted.get(key, ""), counts[1], result["verdict"]
