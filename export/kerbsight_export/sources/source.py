"""What export needs from a trained model, wherever it comes from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import onnx

from kerbsight_runtime.models.preset import Preset
from kerbsight_runtime.models.runners import Tensors, TensorSpec


@dataclass(frozen=True)
class Stated:
    """What a model's own metadata or config says about it."""

    preset: str | Preset | None = None  # a built-in one's name, or that of an earlier export
    classes: tuple[str, ...] = ()
    image: Mapping[str, Any] = field(default_factory=dict)  # keys of a preset's `image`
    extra: int = 0  # numbers after each box's own, such as keypoints
    nms_iou: float | None = None
    unsupported: str | None = None  # why no built-in decoder can read it


class Source(Protocol):
    name: str
    inputs: tuple[TensorSpec, ...]  # -1 for an open length, and no axes at all where even the rank is open
    stated: Stated

    def to_onnx(self, example: Tensors) -> onnx.ModelProto:
        """A graph of the caller's own, which takes inputs like these."""

    def run(self, feeds: Tensors) -> list[np.ndarray]:
        """The source's own answer, in the order of the graph's outputs."""
