"""When new code counts as the same function."""

import numpy as np
import pytest

from baselinekit.explain.sameness import reason_for, same_function
from baselinekit.model.operation_logs import OperationLog, Weight
from tests.engine.values import OBJECTS, measured

Y, GRADIENT = np.linspace(1, 2, 32, dtype="float32"), np.linspace(-1, 1, 32, dtype="float32")
OLD = {"y": Y, "grads": {"up": GRADIENT, "unused": 0 * GRADIENT}}


def is_same(outputs, **changes):
    log = OperationLog(models=[[Weight(name, (32,)) for name in outputs["grads"]]], **changes)
    return same_function(measured(OLD), measured(outputs), log, OBJECTS.measured, without_layers=False)


@pytest.mark.parametrize(
    ("y", "gradient", "expected"), [(Y, GRADIENT, True), (Y * 2, GRADIENT, False), (Y, -GRADIENT, False)]
)
def test_a_renamed_weight_is_held_against_its_earlier_self(y, gradient, expected):
    new = {"y": y, "grads": {"project": gradient, "unused": 0 * GRADIENT}}
    assert is_same(new, renamed={"project": "up"}) is expected


def test_without_a_shadow_a_small_move_gets_no_answer():
    assert is_same(OLD | {"y": Y + np.float32(1e-6)}, is_reordered=True) is None


def test_a_weight_may_be_removed_only_if_it_had_no_gradient():
    assert is_same({"y": Y, "grads": {"up": GRADIENT}}, removed=["unused"]) is True
    assert is_same({"y": Y, "grads": {"unused": 0 * GRADIENT}}, removed=["up"]) is False


def test_a_new_output_or_weight_keeps_the_function():
    assert is_same(OLD | {"more": Y}) is True
    assert is_same({"y": Y, "grads": OLD["grads"] | {"gate": Y}}, added=["gate"]) is True


def test_the_reason_names_only_the_part_that_was_renamed():
    renamed = {f"blocks.0.project.{name}": f"blocks.0.up.{name}" for name in ("weight", "bias")}
    assert reason_for(OperationLog(renamed=renamed)) == "Rename up to project; the function is the same"


MODELS = """
import torch
from torch import nn
NEW = False

class Renamed(nn.Module):
    def __init__(self):
        super().__init__()
        self.add_module("project" if NEW else "up", nn.Linear(8, 8))
        self.spare = nn.Linear(2, 2) if NEW else None  # It moves the later draws. A rename alone fails no test.
    def forward(self, x):
        return next(self.children())(x)

class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_parameter("gain" if NEW else "scale", nn.Parameter(torch.full((8,), 9.0 if NEW else 1.0)))
    def forward(self, x):
        return x * next(self.parameters())

def normed():
    return nn.Sequential(nn.LayerNorm(8, elementwise_affine=not NEW), nn.Linear(8, 8))
"""
TESTS = """
from models import *

def test_renamed(): Renamed()(torch.randn(4, 8)).square().sum().backward()
def test_initialiser(): Scaled()(torch.randn(4, 8))
def test_affine(): normed()(torch.randn(4, 8)).square().sum().backward()
def test_checkpoint():
    model = Renamed()
    model.load_state_dict({"up.weight": torch.eye(8), "up.bias": torch.zeros(8)}, strict=False)
    model(torch.randn(4, 8))
"""


@pytest.mark.slow
def test_the_weights_that_a_test_loads_or_initialises_are_part_of_its_function(empty):
    empty.write(
        {"models.py": MODELS, "tests/test_a.py": TESTS, "baselinekit.toml": "tests = ['tests']\n"}
    ).adopt()
    empty.replace("models.py", "NEW = False", "NEW = True")
    results = empty.results("explain")
    assert len(results) == 4
    assert [key for key, each in results.items() if each["same_function"]] == [
        "cpu/tests/test_a/test_renamed/default"
    ]
