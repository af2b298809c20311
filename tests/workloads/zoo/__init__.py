"""Eight small models that depend on their repository in different ways. The benchmarks copy this folder."""

import importlib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(name, width):
    import torch

    torch.manual_seed(0)
    return importlib.import_module(f"zoo.{name}").run(width)
