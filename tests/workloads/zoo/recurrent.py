import numpy as np
import torch
from torch import nn
from zoo import ROOT, layers


def steps(width):
    for level in np.load(ROOT / "data/levels.npy"):
        yield torch.randn(2, width) + float(level) * 0.25


@layers.doubled
def unroll(cell, width):
    state = None
    for x in steps(width):
        state = cell(x * layers.ramp(width), state)
    return state


def run(width):
    cell = nn.GRUCell(width, width)
    return layers.outputs(cell, unroll(cell, width))
