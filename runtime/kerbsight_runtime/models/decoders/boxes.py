"""Decoders for detectors. Each thresholds first, so that the arithmetic touches few rows."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.types.results import Detections

BoxFormat = Literal["xyxy", "cxcywh", "xyxy-fraction", "cxcywh-fraction"]
Column = Literal["box", "score", "class", "batch"]

MAX_LOG_SIZE = 20  # a raw size above this is already in pixels


def corners(boxes: np.ndarray, form: BoxFormat, context: DecodeContext) -> np.ndarray:
    """Boxes as corners in the network's pixels."""
    if form.endswith("fraction"):
        if boxes.size and boxes.max() > 4:
            raise InputError(f"it reads boxes as fractions of the image, but one reaches {boxes.max():.0f}")
        boxes = boxes * (context.placement.network * 2)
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
    return context.detections(corners(boxes, "cxcywh", context), scores, rows[:, 5:].argmax(axis=1))


@decoder("class-scores", "detection")
def class_scores(
    outputs: list[np.ndarray], context: DecodeContext, *, box: BoxFormat = "cxcywh", transposed: bool = False
) -> Detections:
    """A box and a probability for each class: in rows, or with `transposed` in columns."""
    expect(outputs, (1, "4 + classes", "boxes") if transposed else (1, "boxes", "4 + classes"))
    columns = outputs[0][0] if transposed else outputs[0][0].T
    if len(columns) < 5:
        raise InputError(f"it reads at least 5 numbers for each box, but the model gives {len(columns)}")
    context.names(len(columns) - 4)
    scores = columns[4:].max(axis=0)
    likely = np.flatnonzero(scores >= context.preset.min_score)
    rows = columns[:, likely].T
    return context.detections(corners(rows[:, :4], box, context), scores[likely], rows[:, 4:].argmax(axis=1))


@decoder("final-boxes", "detection")
def final_boxes(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    box: BoxFormat = "xyxy",
    columns: tuple[Column, ...] = ("box", "score", "class"),
) -> Detections:
    """Boxes that the model has already chosen: one table with these columns, or one output for each."""
    if not {"box", "score", "class"} <= set(columns):
        raise InputError("options.columns must hold box, score and class")
    widths = [4 if column == "box" else 1 for column in columns]
    if len(outputs) == 1:
        expect(outputs, ("boxes", sum(widths)) if "batch" in columns else (1, "boxes", sum(widths)))
        parts = np.split(outputs[0].reshape(-1, sum(widths)), np.cumsum(widths)[:-1], axis=1)
    else:
        expect(outputs, *[(1, "boxes", 4) if column == "box" else (1, "boxes") for column in columns])
        parts = [output.reshape(-1, width) for output, width in zip(outputs, widths, strict=True)]
    table = dict(zip(columns, parts, strict=True))
    boxes, ids = table["box"], table["class"][:, 0]
    if (ids != np.round(ids)).any():
        raise InputError("the class column does not hold whole numbers")
    if box == "xyxy" and 0 < boxes.max(initial=0) <= 1.5:
        raise InputError("it reads boxes in pixels, but the model's are fractions of the image")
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
