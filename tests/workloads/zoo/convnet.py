import torch
from safetensors.torch import load_file
from torch import nn
from zoo import ROOT, layers

ACTIVATIONS = {"soft": lambda x: x / (1 + x.abs())}


def run(width):
    model = nn.Conv2d(2, 3, 3)
    model.load_state_dict(load_file(ROOT / "data/convnet.safetensors"))
    y = ACTIVATIONS["soft"](model(torch.randn(1, 2, width, width)))
    return layers.outputs(model, y + torch.load(ROOT / "data/shift.pt"))
