"""ONNX Runtime as a baselinekit platform, and its own EmbedLayerNormalization kernel."""

import importlib.util
from typing import Any

_INPUTS = (
    "inputIdsT",
    "segmentIdsT",
    "wordEmbeddingT",
    "positionEmbeddingT",
    "segmentEmbeddingT",
    "gammaT",
    "betaT",
    "maskT",
)
_PROVIDER = "CPUExecutionProvider"


def available() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def prepare() -> dict[str, str]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_seed(0)
    return {"provider": _PROVIDER}


def embed_layer_norm(inputs: dict[str, Any], epsilon: float) -> dict[str, Any]:
    import onnxruntime
    from onnx import TensorProto, helper

    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    outputs = {"outputT": TensorProto.FLOAT, "maskIndexT": TensorProto.INT32}
    names = [name if name in arrays else "" for name in _INPUTS]
    node = helper.make_node(
        "EmbedLayerNormalization", names, outputs, domain="com.microsoft", epsilon=epsilon
    )
    graph = helper.make_graph(
        [node],
        "kernel",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in arrays.items()
        ],
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in outputs.items()],
    )
    operators = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=operators, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[_PROVIDER])
    output, mask_index = session.run(None, arrays)
    return {"outputT": output, "maskIndexT": mask_index if "maskT" in arrays else None}
