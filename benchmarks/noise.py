"""Noise between CPU kernels, as a share of what the rule allows."""

import shutil

from tests.support import CHECKOUT, Repo

OTHER_MACHINES = [
    ({"ATEN_CPU_CAPABILITY": "default"}, []),
    ({"MKL_CBWR": "COMPATIBLE"}, []),
    ({"ONEDNN_MAX_CPU_ISA": "SSE41", "ATEN_CPU_CAPABILITY": "avx2"}, ["--threads", "2"]),
]
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
FIXTURES = """\
from functools import partial

import _models
import torch
from _shared import padding_mask

import baselinekit
from examples.encoder import Encoder


def encoder(case, batch):
    model = case.init_weights(Encoder(width=64, depth=6), seed=batch)
    return model, {"tokens": case.randint(0, 40, (batch, 24)), "mask": padding_mask(case, batch, 24)}


def run(build, case):
    model, inputs = build(case, case.params["batch"])
    return baselinekit.capture(model, **inputs)


def rounded(case):
    product = case.randn(256, 256, seed=case.params["batch"]) @ case.randn(256, 256)
    return product.to(getattr(torch, case.params["stored"]))


for dtype in ("float64", "float32", "float16", "bfloat16"):
    for build in (encoder, _models.t5, _models.gpt2, _models.bert):
        variants = baselinekit.matrix(dtype=[dtype], batch=[2, 3, 4, 5])
        baselinekit.fixture(f"{dtype}/{build.__name__}", variants=variants)(partial(run, build))
for dtype in ("float8_e4m3fn", "float8_e5m2"):
    baselinekit.fixture(f"{dtype}/matmul", variants=baselinekit.matrix(stored=[dtype], batch=range(16)))(rounded)
"""


def rows(folder):
    repo = Repo.new(
        folder / "repo", {"baselines/fixtures/noise.py": FIXTURES, "baselinekit.toml": "shadow = false\n"}
    )
    shutil.copytree(CHECKOUT / "examples", repo.path / "examples")
    for name in ("_shared.py", "_models.py"):
        shutil.copy(CHECKOUT / "baselines/fixtures" / name, repo.path / "baselines/fixtures")
    repo.adopt()
    results = [
        r
        for env, words in OTHER_MACHINES
        for r in repo.results("verify", *words, env=env, code=None).values()
    ]
    yield "dtype", "Runs", "Bits moved", "False alarms", "Worst output", "Worst gradient"
    for dtype in ("float64", "float32", "float16", "bfloat16", *FLOAT8):
        runs = [result for result in results if result["key"].split("/")[1] == dtype]
        tensors = [tensor for run in runs for tensor in run["tensors"] if tensor["bound"]]
        worst = [
            max(
                (t["error"] / t["bound"] for t in tensors if t["name"].startswith("grads") == kind), default=0
            )
            for kind in (False, True)
        ]
        alarms = sum(run["verdict"] != "unchanged" for run in runs)
        yield (
            dtype,
            len(runs),
            sum(bool(run["drift"]) for run in runs),
            alarms,
            *(f"{share:.2g}" for share in worst),
        )
