from concurrent.futures import ThreadPoolExecutor

import torch
from zoo import ROOT

try:
    from zoo.accelerated import combine
except ImportError:
    combine = sum


def member(x):
    return x.tanh() * 0.75


def run(width):
    weight = float((ROOT / "data/current.txt").read_text())
    if (ROOT / "calibrated").exists():
        weight += 1
    # One worker: two that race to the first tanh of a process now and then get a less exact one.
    with ThreadPoolExecutor(1) as pool:
        return {"y": combine(pool.map(member, torch.randn(3, width))) * weight}
