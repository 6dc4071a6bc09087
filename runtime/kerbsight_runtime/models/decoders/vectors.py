"""The decoders whose results are plain arrays."""

from __future__ import annotations

from typing import Literal

import numpy as np

from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect


@decoder("embedding", "embedding")
def embedding(
    outputs: list[np.ndarray], context: DecodeContext, pool: Literal["first", "mean"] | None = None
) -> np.ndarray:
    """A vector of length one, so that a dot product is a cosine. `pool` makes one of tokens or a map."""
    rank = outputs[0].ndim
    if pool and rank == 3:
        expect(outputs, (1, "tokens", "features"))
        parts = outputs[0][0]
    elif rank == 4:
        expect(outputs, (1, "features", "height", "width") if pool == "mean" else (1, "features", 1, 1))
        parts = outputs[0].reshape(outputs[0].shape[1], -1).T
    else:
        expect(outputs, (1, "features"))
        parts = outputs[0]
    vector = (parts.mean(axis=0) if pool == "mean" else parts[0]).astype(np.float32)
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


@decoder("raw", "raw")
def raw(outputs: list[np.ndarray], context: DecodeContext) -> list[np.ndarray]:
    """The outputs as they are."""
    return outputs
