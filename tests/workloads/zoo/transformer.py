import json

import torch
from torch import nn
from zoo import ROOT, layers

CONFIG = json.loads((ROOT / "data/transformer.json").read_text())


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.feed_forward = layers.FeedForward(width)

    def forward(self, x):
        q, k, v = self.qkv(layers.norm(x)).chunk(3, -1)
        x = x + (q @ k.mT * CONFIG["scale"]).softmax(-1) @ v
        return x + self.feed_forward(x) * layers.ramp(x.shape[-1])


def run(width):
    model = Block(width)
    return layers.outputs(model, model(torch.randn(2, 5, width)))
