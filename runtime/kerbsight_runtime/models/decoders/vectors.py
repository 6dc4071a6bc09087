"""The decoders whose results are plain arrays."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect


@decoder("embedding", "embedding")
def embedding(outputs: list[np.ndarray], context: DecodeContext) -> np.ndarray:
    """A vector of length one, so that a dot product is a cosine."""
    expect(outputs, (1, "features", 1, 1) if outputs[0].ndim == 4 else (1, "features"))
    vector = outputs[0].ravel().astype(np.float32)
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


@decoder("raw", "raw")
def raw(outputs: list[np.ndarray], context: DecodeContext) -> list[np.ndarray]:
    """The outputs as they are."""
    return outputs
