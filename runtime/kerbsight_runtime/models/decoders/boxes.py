"""Decoders for detectors. Each thresholds first, so that the arithmetic touches few rows."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.decoders.registry import MAX_NMS_CANDIDATES, DecodeContext, decoder, expect
from kerbsight_runtime.types.results import Detections

BoxFormat = Literal["xyxy", "cxcywh", "xyxy-fraction", "cxcywh-fraction"]
Column = Literal["box", "score", "class", "batch"]

MAX_LOG_SIZE = 20  # a raw size above this is already in pixels
MAX_FRACTION = 2  # no box in pixels stays within this, and one in fractions seldom leaves it


def corners(boxes: np.ndarray, form: BoxFormat, context: DecodeContext) -> np.ndarray:
    """Boxes as corners in the network's pixels."""
    if form.endswith("fraction"):
        if boxes.size and boxes.max() > 4:
            raise InputError(f"it reads boxes as fractions of the image, but one reaches {boxes.max():.0f}")
        boxes = boxes * (context.placement.network * 2)
    elif 0 < np.abs(boxes).max(initial=0) <= MAX_FRACTION:
        raise InputError(
            "it reads boxes in pixels, but the model's are fractions of the image; "
            f"in a preset of your own, set options.box to {form}-fraction"
        )
    if form.startswith("xyxy"):
        return boxes
    centre, half = boxes[:, :2], boxes[:, 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


@functools.lru_cache(maxsize=8)
def _cells(size: tuple[int, int], strides: tuple[int, ...]) -> np.ndarray:
    """Column, row and stride of each cell, level after level."""
    levels = []
    for stride in strides:
        rows, columns = np.indices((size[1] // stride, size[0] // stride)).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(levels).astype(np.float32)


@decoder("objectness-rows", "detection")
def objectness_rows(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    strides: tuple[PositiveInt, ...] = (),
    box: BoxFormat = "cxcywh",
    lone_class_is_certain: bool = False,
) -> Detections:
    """Rows of centre, size, objectness and classes. With `strides`, the boxes are relative to grid cells."""
    cells = _cells(context.placement.network, strides) if strides else None
    expect(outputs, (1, "boxes" if cells is None else len(cells), "5 + classes"))
    rows = outputs[0][0]
    if rows.shape[1] < 6:
        raise InputError(f"it reads rows of at least 6 numbers, but the model gives {rows.shape[1]}")
    context.names(rows.shape[1] - 5)
    if cells is None and rows[:, 2].min() < -0.01:
        raise InputError("some widths are negative, so the model's boxes are not decoded yet")
    likely = np.flatnonzero(rows[:, 4] >= context.preset.min_score)
    rows = rows[likely]
    boxes, scores = rows[:, :4], rows[:, 4]
    if not (lone_class_is_certain and rows.shape[1] == 6):
        scores = scores * rows[:, 5:].max(axis=1)
    if cells is not None:
        if outputs[0][0, -1, 0] > 2 * MAX_LOG_SIZE or boxes[:, 2:].max(initial=0) > MAX_LOG_SIZE:
            raise InputError("the model's boxes are already decoded; try yolox-decoded")
        cells = cells[likely]
        boxes = np.concatenate([boxes[:, :2] + cells[:, :2], np.exp(boxes[:, 2:])], axis=1) * cells[:, 2:]
    return context.detections(corners(boxes, box, context), scores, rows[:, 5:].argmax(axis=1))


@decoder("class-scores", "detection")
def class_scores(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    box: BoxFormat = "cxcywh",
    transposed: bool = False,
    extra: NonNegativeInt = 0,
    multi_label: bool = False,
) -> Detections:
    """A box and a probability for each class: in rows, or with `transposed` in columns.

    `extra` numbers follow, which are not read. With `multi_label` a box counts for each likely class.
    """
    expect(outputs, (1, "4 + classes", "boxes") if transposed else (1, "boxes", "4 + classes"))
    columns = outputs[0][0] if transposed else outputs[0][0].T
    if len(columns) < 5 + extra:
        raise InputError(
            f"it reads at least {5 + extra} numbers for each box, but the model gives {len(columns)}"
        )
    chances = columns[4 : len(columns) - extra]
    context.names(len(chances))
    likely, ids = likely_classes(chances, context.preset.min_score, multi_label)
    return context.detections(corners(columns[:4, likely].T, box, context), chances[ids, likely], ids)


def likely_classes(chances: np.ndarray, min_score: float, multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and the classes that reach the score, from a row of chances for each class."""
    if multi_label:
        by_box = chances.T.ravel()  # no copy, where the model gives a row for each box
        likely = np.flatnonzero(by_box >= min_score)
        if len(likely) > MAX_NMS_CANDIDATES:
            likely = likely[np.argpartition(-by_box[likely], MAX_NMS_CANDIDATES)[:MAX_NMS_CANDIDATES]]
        return np.divmod(likely, len(chances))
    likely = np.flatnonzero(chances.max(axis=0) >= min_score)
    return likely, chances[:, likely].argmax(axis=0)


@decoder("distance-bins", "detection")
def distance_bins(
    outputs: list[np.ndarray], context: DecodeContext, *, strides: tuple[PositiveInt, ...] = (8, 16, 32)
) -> Detections:
    """Generalised focal loss, as in NanoDet: each side's distance from a cell's centre is a distribution.

    The outputs are each stride's class probabilities, and then each stride's bins.
    """
    width, height = context.placement.network
    counts = [(width // stride) * (height // stride) for stride in strides]
    expect(outputs, *[(1, count, kind) for kind in ("classes", "4 x bins") for count in counts])
    if outputs[-1].shape[2] % 4:
        raise InputError(f"it reads bins for four sides, but the model gives {outputs[-1].shape[2]}")
    context.names(outputs[0].shape[2])
    found = []
    for stride, chances, bins in zip(strides, outputs, outputs[len(strides) :], strict=False):
        likely, ids = likely_classes(chances[0].T, context.preset.min_score, multi_label=True)
        found.append(
            (_cells((width, height), (stride,))[likely], bins[0, likely], chances[0, likely, ids], ids)
        )
    cells, bins, scores, ids = map(np.concatenate, zip(*found, strict=True))
    logits = bins.reshape(len(bins), 4, bins.shape[1] // 4)
    odds = np.exp(logits - logits.max(axis=2, keepdims=True))
    sides = odds @ np.arange(odds.shape[2], dtype=np.float32) / odds.sum(axis=2)
    centres = cells[:, :2] + 0.5
    boxes = np.concatenate([centres - sides[:, :2], centres + sides[:, 2:]], axis=1) * cells[:, 2:]
    return context.detections(boxes, scores, ids)


@decoder("final-boxes", "detection")
def final_boxes(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    box: BoxFormat = "xyxy",
    columns: tuple[Column, ...] = ("box", "score", "class"),
    extra: NonNegativeInt = 0,
) -> Detections:
    """Boxes that the model has already chosen: one table with these columns, or one output for each.

    The table may end in `extra` columns, which are not read.
    """
    if not {"box", "score", "class"} <= set(columns):
        raise InputError("options.columns must hold box, score and class")
    widths = [4 if column == "box" else 1 for column in columns]
    if len(outputs) == 1:
        length = sum(widths) + extra
        expect(outputs, ("boxes", length) if "batch" in columns else (1, "boxes", length))
        parts = np.split(outputs[0].reshape(-1, length), np.cumsum(widths), axis=1)[:-1]
    else:
        expect(outputs, *[(1, "boxes", 4) if column == "box" else (1, "boxes") for column in columns])
        parts = [output.reshape(-1, width) for output, width in zip(outputs, widths, strict=True)]
    table = dict(zip(columns, parts, strict=True))
    boxes, ids = table["box"], table["class"][:, 0]
    if (ids != np.round(ids)).any():
        raise InputError("the class column does not hold whole numbers")
    return context.detections(corners(boxes, box, context), table["score"][:, 0], ids)


@decoder("query-logits", "detection")
def query_logits(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    activation: Literal["softmax", "sigmoid"] = "softmax",
) -> Detections:
    """A transformer's class logits and boxes. Under softmax the last class means no object."""
    expect(outputs, (1, "queries", "classes"), (1, "queries", 4))
    logits, boxes = outputs[0][0], outputs[1][0]
    if activation == "softmax":
        context.names(logits.shape[1] - 1)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]
        queries, ids = np.arange(len(logits)), chances.argmax(axis=1)
    else:
        context.names(logits.shape[1])
        chances = 1 / (1 + np.exp(-np.maximum(logits, -80)))
        queries, ids = np.nonzero(chances >= context.preset.min_score)
    return context.detections(corners(boxes, "cxcywh-fraction", context)[queries], chances[queries, ids], ids)
