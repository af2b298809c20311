"""Pretrained models, with logits, loss and gradients."""

import os
from pathlib import Path

from benchmarks.measuring import megabytes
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
    repo.write({"baselinekit.toml": "jobs = 1\n"}).kit("record")
    keys = list(repo.verdicts("verify"))

    def alarms(setting):
        repo.write({"baselinekit.toml": f"shadow = {setting}\njobs = 1\n"})
        runs = [repo.verdicts("verify", *words, env=env, code=None) for env, words in OTHER_MACHINES]
        return {key: sum(run[key] != "unchanged" for run in runs) for key in keys}

    by_rule, by_shadow = alarms("false"), alarms("true")
    memory = {key: megabytes(repo, "baselinekit", "verify", key) for key in keys}
    repo.write({"bugs.py": BUG.format(1.0001)})
    causes = {key: result["cause"] for key, result in repo.results("verify", code=1).items()}
    yield (
        "Model",
        "Object",
        "Shadow",
        "Alarms by the rule",
        "By the shadow",
        "One norm's weight off by 1e-4",
        "Peak memory",
    )
    for key in keys:
        names = (repo.ref(key)[field] for field in ("sha256", "shadow"))
        sizes = [
            f"{(repo.path / f'baselines/objects/{name}.safetensors').stat().st_size / 1e3:.0f} KB"
            for name in names
        ]
        peak = megabytes(repo, "sh", "-c", f"baselinekit verify {key} || true")
        yield (
            key.split("/")[1],
            *sizes,
            by_rule[key],
            by_shadow[key],
            causes[key],
            f"{peak / memory[key]:.1f} x {memory[key]:,.0f} MB",
        )
