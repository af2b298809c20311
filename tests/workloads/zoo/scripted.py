import torch
from torch import nn
from zoo import layers


def swish(x):
    return x * torch.sigmoid(1.702 * x)


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = nn.Linear(width, width)

    def forward(self, x):
        return swish(self.gate(x)) * x + 0.125


def run(width):
    model = torch.jit.script(Gated(width))
    return layers.outputs(model, model(torch.randn(3, width)))
