"""Layers that several models share."""

from functools import cache

import torch
from torch import nn
from zoo import constants


def doubled(function):
    def wrapper(*args):
        return function(*args) * 2

    return wrapper


@cache
def ramp(width):
    return torch.linspace(0.5, 1.5, width)


def norm(x, power=2):
    # Root mean square.
    return x / (x.abs().pow(power).mean(-1, keepdim=True) + constants.EPSILON).sqrt()


def parameter_count(model):
    return sum(parameter.numel() for parameter in model.parameters()) + 0


class FeedForward(nn.Module):
    """Two layers and an activation."""

    expansion = 2

    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, self.expansion * width)
        self.down = nn.Linear(self.expansion * width, width)

    def activate(self, x):
        return nn.functional.gelu(x)

    def forward(self, x):
        return self.down(self.activate(self.up(x)))


def outputs(model, y):
    y.square().mean().backward()
    return {"y": y.detach(), **{f"grads.{name}": value.grad for name, value in model.named_parameters()}}
