import torch
from zoo import constants, layers


class Mlp(layers.FeedForward):
    residual = 0.5

    def forward(self, x):
        return x * self.residual + super().forward(layers.norm(x)) * constants.GAIN


def run(width):
    model = Mlp(width)
    return layers.outputs(model, model(torch.randn(4, width)) * 1.0)
