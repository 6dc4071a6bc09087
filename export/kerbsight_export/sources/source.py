"""What export needs from a trained model, wherever it comes from."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import onnx

from kerbsight_runtime.models.runners import Tensors, TensorSpec


class Source(Protocol):
    name: str
    inputs: tuple[TensorSpec, ...]  # -1 for an open length, and no axes at all where even the rank is open
    class_names: tuple[str, ...]

    def to_onnx(self, example: Tensors) -> onnx.ModelProto:
        """A graph of the caller's own, which takes inputs like these."""

    def run(self, feeds: Tensors) -> list[np.ndarray]:
        """The source's own answer, in the order of the graph's outputs."""
