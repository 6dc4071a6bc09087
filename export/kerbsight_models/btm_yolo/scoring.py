"""Scores and pictures of a detector in training, fed and decoded as its export will be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn

from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.datasets.dataset import Boxes, Sample
from kerbsight_export.metrics.detection import MIN_SCORE, MeanAveragePrecision
from kerbsight_models.training.task import Context, Validation
from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.base.progress import tracked
from kerbsight_runtime.models.metadata import Metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import Preset
from kerbsight_runtime.models.runners import Tensors, TensorSpec
from kerbsight_runtime.types.results import Detections

PICTURES = 4
TRUE_COLOUR, FOUND_COLOUR = (0, 220, 0), (255, 0, 255)


class _TorchRunner:
    backend = "torch"

    def __init__(self, network: nn.Module, size: tuple[int, int], device: torch.device) -> None:
        self._network, self._device = network, device
        self.inputs: tuple[TensorSpec, ...] = (TensorSpec("images", (1, 3, *size[::-1]), np.dtype("f4")),)
        self.outputs: tuple[TensorSpec, ...] = (TensorSpec("rows", (1, -1, -1), np.dtype("f4")),)

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        images = torch.from_numpy(feeds["images"]).to(self._device, memory_format=torch.channels_last)
        return {"rows": self._network(images).cpu().numpy()}


def score_images(
    network: nn.Module, preset: Preset, samples: Sequence[Sample], context: Context
) -> Validation:
    """The samples have the model's class ids."""
    assert preset.image.size
    runner = _TorchRunner(network, preset.image.size, context.device)
    model = Model(runner, Metadata(preset=preset.but(min_score=MIN_SCORE)))
    metric, records = MeanAveragePrecision(ClassMatch(preset.classes, None)), []
    pictures, every = {}, -(-len(samples) // PICTURES)
    for index, sample in enumerate(tracked(samples, "Validating", context.progress)):
        (image,), truth = sample.read()
        records.append(metric.observe(found := model(image), truth))
        if index % every == 0:
            pictures[f"image{index}"] = _picture(image, truth, found, preset.min_score)
    details = metric.details(records)
    scores = {metric.name: metric.score(records, np.ones((1, len(records))))[0], "mAP50": details["mAP50"]}
    return Validation(scores | {f"AP50 {name}": x for name, x in details["classes_AP50"].items()}, pictures)


def _picture(image: np.ndarray, truth: Boxes, found: Detections, min_score: float) -> np.ndarray:
    picture = to_bgr(image).copy()
    for boxes, colour in ((truth.xyxy, TRUE_COLOUR), (found.xyxy[found.scores >= min_score], FOUND_COLOUR)):
        for left, top, right, bottom in boxes.round().astype(int).tolist():
            cv2.rectangle(picture, (left, top), (right, bottom), colour, 1 + max(image.shape) // 1200)
    return picture
