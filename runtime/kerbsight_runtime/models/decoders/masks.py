"""Decoders for semantic segmentation."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.models.decoders.resample import ids_to_image, to_image
from kerbsight_runtime.models.preset import MAX_CLASSES
from kerbsight_runtime.types.results import Segmentation


def label_type(count: int) -> type[np.unsignedinteger]:
    return np.uint8 if count <= 256 else np.uint16


@decoder("class-logits", "segmentation")
def class_logits(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    align_corners: bool = False,
    channels_last: bool = False,
) -> Segmentation:
    """A map for each class, brought to the image's size before the best is taken."""
    expect(outputs, (1, "height", "width", "classes") if channels_last else (1, "classes", "height", "width"))
    logits = np.ascontiguousarray(outputs[0][0].transpose(2, 0, 1)) if channels_last else outputs[0][0]
    if len(logits) < 2 or logits.dtype.kind != "f":
        raise InputError("it reads a map of logits for each class, but the model gives one map or class ids")
    coarseness = np.divide(context.placement.network, logits.shape[:0:-1])
    if coarseness.max() > 2 * coarseness.min():
        raise InputError(
            f"an output of {list(outputs[0].shape)} is not shaped like the image; check options.channels_last"
        )
    names = context.names(len(logits))
    if len(logits) == 2:
        second = to_image(logits[1] - logits[0], context.placement, align_corners) > 0
        return Segmentation(second.view(np.uint8), names)
    kind = label_type(len(names))
    labels = np.zeros(context.placement.image[::-1], kind)
    best = np.full(labels.shape, -np.inf, np.float32)
    for class_id in _contenders(logits):
        plane = to_image(logits[class_id], context.placement, align_corners)
        np.maximum(labels, (plane > best) * kind(class_id), out=labels)  # ids rise, so the last winner stays
        np.maximum(best, plane, out=best)
    return Segmentation(labels, names)


def _contenders(logits: np.ndarray) -> np.ndarray:
    """The classes that can win somewhere: an interpolated value lies between its cell's four corners."""
    if min(logits.shape[1:]) < 2:
        return np.arange(len(logits))
    low, high = np.minimum(logits[:, 1:], logits[:, :-1]), np.maximum(logits[:, 1:], logits[:, :-1])
    floor = np.minimum(low[..., 1:], low[..., :-1]).max(axis=0)
    return np.flatnonzero((np.maximum(high[..., 1:], high[..., :-1]) >= floor).any(axis=(1, 2)))


@decoder("binary-logit", "segmentation")
def binary_logit(outputs: list[np.ndarray], context: DecodeContext, *, threshold: float = 0) -> Segmentation:
    """One map, which is class 1 where it is above the threshold."""
    expect(outputs, (1, 1, "height", "width"))
    plane = outputs[0][0, 0].astype(np.float32, copy=False)
    if threshold <= 0 and plane.min() >= 0 and 0 < plane.max() <= 1:
        raise InputError(
            "it reads logits, but the model gives probabilities, so every pixel would be class 1; "
            "set options.threshold to 0.5"
        )
    above = to_image(plane, context.placement) > threshold
    return Segmentation(above.view(np.uint8), context.names(2))


@decoder("class-ids", "segmentation")
def class_ids(outputs: list[np.ndarray], context: DecodeContext) -> Segmentation:
    """A map that already holds class ids."""
    expect(outputs, (1, "height", "width") if outputs[0].ndim == 3 else (1, 1, "height", "width"))
    ids = outputs[0].reshape(outputs[0].shape[-2:])
    if ids.dtype.kind == "f" and (ids != np.round(ids)).any():
        raise InputError("it reads class ids, but the model gives fractions")
    low, high = int(ids.min()), int(ids.max())
    if low < 0 or high >= (len(context.preset.classes) or MAX_CLASSES):
        raise InputError(f"class ids run from {low} to {high}, beyond the class names")
    names = context.names(len(context.preset.classes) or high + 1)
    return Segmentation(ids_to_image(ids.astype(label_type(len(names))), context.placement), names)
