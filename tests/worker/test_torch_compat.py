"""torch's private names are used in one file, and are still there."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import torch

from baselinekit import torch_compat
from baselinekit.tracing.patching import Patches
from tests.support import CHECKOUT

ONLY_FROM_TORCH_2_9 = "_fp32_precision_"


def private_names(path):
    """Such as `torch._C._len_torch_dispatch_stack`."""
    nodes = list(ast.walk(ast.parse(Path(path).read_text())))
    names = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return sorted(name for name in names if re.fullmatch(r"torch(\.\w+)*\._(?!_)[\w.]+", name))


@pytest.mark.parametrize("name", private_names(torch_compat.__file__))
def test_torch_still_has(name):
    if ONLY_FROM_TORCH_2_9 in name and not torch_compat.HAS_FP32_PRECISION:
        pytest.skip("this torch has only the older settings of TF32")
    assert pkgutil.resolve_name(name) is not None


def test_no_other_file_uses_one():
    others = (path for path in CHECKOUT.glob("baselinekit/**/*.py") if path.name != "torch_compat.py")
    assert {str(path): names for path in others if (names := private_names(path))} == {}


def test_operations_still_have_their_private_members():
    linear = torch.ops.aten.linear.default
    assert torch_compat.schema_of(linear).name == "aten::linear"
    assert torch_compat.has_kernel(linear, "CompositeImplicitAutograd")
    assert torch_compat.run_in_parts(linear, torch.ones(1, 3), torch.ones(2, 3)).tolist() == [[3, 3]]


def test_tensors_and_nodes_still_have_theirs():
    x = torch.ones(1, requires_grad=True)
    assert not torch_compat.is_zero_tensor(x)
    assert torch_compat.number_of_node((x * 2).grad_fn) == torch_compat.number_of_latest_node()


@pytest.mark.skipif(
    "dynamo" not in inspect.getsource(torch.utils._python_dispatch.TorchDispatchMode),
    reason="this torch's dispatch modes never import dynamo",
)
def test_a_dispatch_mode_still_asks_whether_to_skip_dynamo():
    assert hasattr(torch.utils._python_dispatch.TorchDispatchMode, "_should_skip_dynamo")


@pytest.mark.slow
def test_the_compiler_still_counts_its_graphs():
    before = torch_compat.count_of_compilations()
    torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))
    assert torch_compat.count_of_compilations() > before
    assert importlib.import_module(torch_compat._COMPILER_METRICS).generated_kernel_count >= 0
    assert importlib.import_module(torch_compat.COMPILER_CONFIG)


def test_a_subclass_still_knows_a_function_that_we_have_replaced():
    from torch.nn.attention.bias import causal_lower_right

    attention, calls = torch.nn.functional.scaled_dot_product_attention, []

    def wrapper(*args, **kwargs):
        calls.append(args)
        return attention(*args, **kwargs)

    q, k = torch.randn(1, 2, 4, 8), torch.randn(1, 2, 6, 8)
    expected = attention(q, k, k, causal_lower_right(4, 6))
    with Patches() as patches:
        torch_compat.replace_builtin(patches, torch.nn.functional, "scaled_dot_product_attention", wrapper)
        result = torch.nn.functional.scaled_dot_product_attention(q, k, k, causal_lower_right(4, 6))
    assert calls and torch.equal(result, expected)
