"""The decoder that paints an instance segmenter's masks into one map of classes."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.decoders.boxes import corners, likely_classes
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.models.decoders.resample import label_type, window_to_image
from kerbsight_runtime.types.results import Segmentation


@decoder("instance-masks", "segmentation")
def instance_masks(outputs: list[np.ndarray], context: DecodeContext, *, final: bool = False) -> Segmentation:
    """Boxes, each with a coefficient for each of the prototype masks in the second output.

    The boxes are columns as `class-scores` reads them or, if `final`, rows as `final-boxes` does. Class 0 is
    the background, and where masks overlap the better score wins.
    """
    expect(outputs, (1, "rows", "columns"), (1, "prototypes", "height", "width"))
    prototypes, columns = outputs[1][0], outputs[0][0].T if final else outputs[0][0]
    own = len(columns) - len(prototypes)
    if own != 6 if final else own < 5:
        raise InputError(f"{list(outputs[0].shape)} does not hold boxes with {len(prototypes)} coefficients")
    if final:
        likely = np.flatnonzero(columns[4] >= context.preset.min_score)
        ids, scores = columns[5, likely].astype(np.int64), columns[4, likely]
        names = context.names(len(context.preset.classes) or int(ids.max(initial=0)) + 2)
        if ids.min(initial=0) < 0 or ids.max(initial=0) + 1 >= len(names):
            raise InputError(f"class ids run from {ids.min()} to {ids.max()}, beyond the class names")
    else:
        names = context.names(own - 3)
        likely, ids = likely_classes(columns[4:own], context.preset.min_score, multi_label=False)
        scores = columns[4 + ids, likely]
    xyxy = corners(columns[:4, likely].T, "xyxy" if final else "cxcywh", context)
    order = context.best_boxes(xyxy, scores, ids)[::-1]
    placement = context.placement
    windows = np.ceil((xyxy[order] - placement.offset * 2) / (placement.scale * 2))
    windows = np.clip(windows, 0, placement.image * 2).astype(int)
    logits = columns[own:, likely[order]].T @ prototypes.reshape(len(prototypes), -1)
    labels = np.zeros(placement.image[::-1], label_type(len(names)))
    for plane, (left, top, right, bottom), class_id in zip(logits, windows.tolist(), ids[order], strict=True):
        if right > left and bottom > top:
            inside = window_to_image(
                plane.reshape(prototypes.shape[1:]), placement, (left, top, right, bottom)
            )
            np.copyto(labels[top:bottom, left:right], labels.dtype.type(class_id + 1), where=inside > 0)
    return Segmentation(labels, names)
