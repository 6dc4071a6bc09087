"""Decoders for semantic segmentation."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.models.decoders.resample import best_classes, ids_to_image, label_type
from kerbsight_runtime.models.preset import MAX_CLASSES
from kerbsight_runtime.types.results import Segmentation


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
    coarseness = [
        side / own for side, own in zip(context.placement.network, logits.shape[:0:-1], strict=True)
    ]
    if max(coarseness) > 2 * min(coarseness):
        raise InputError(
            f"an output of {list(outputs[0].shape)} is not shaped like the image; check options.channels_last"
        )
    names = context.names(len(logits))
    return Segmentation(best_classes(logits, context.placement, align_corners), names)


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
    both = np.stack([np.full_like(plane, threshold), plane])
    return Segmentation(best_classes(both, context.placement), context.names(2))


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
