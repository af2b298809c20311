"""EmbedLayerNormalization, the fused first step of BERT, in torch."""

import torch
from torch import Tensor


def embed_layer_norm(inputs: dict[str, Tensor], epsilon: float, rows_at_once: int) -> dict[str, Tensor]:
    """Sum word, position and segment embeddings and normalise them, `rows_at_once` tokens at a time."""
    ids, words = inputs["inputIdsT"], inputs["wordEmbeddingT"]
    tokens = ids.flatten()
    positions = torch.arange(tokens.numel(), device=ids.device) % ids.shape[1]
    output = words.new_empty(tokens.numel(), words.shape[1])
    for start in range(0, tokens.numel(), rows_at_once):
        rows = slice(start, start + rows_at_once)
        x = words[tokens[rows]] + inputs["positionEmbeddingT"][positions[rows]]
        if "segmentIdsT" in inputs:
            x += inputs["segmentEmbeddingT"][inputs["segmentIdsT"].flatten()[rows]]
        output[rows] = torch.layer_norm(x, x.shape[-1:], inputs["gammaT"], inputs["betaT"], epsilon)
    outputs = {"outputT": output.unflatten(0, ids.shape)}
    if "maskT" in inputs:
        outputs["maskIndexT"] = (inputs["maskT"] == 1).sum(1, dtype=torch.int32)
    return outputs
