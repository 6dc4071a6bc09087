"""Boxes and masks drawn over an image."""

from __future__ import annotations

import colorsys
import zlib
from typing import Protocol

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.types.results import Segmentation

FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE = 0.45
FIRST_HUE, HUES = 200 / 360, 215 / 360  # from sky blue through red to yellow


class Boxes(Protocol):
    """A detector's Detections or a scene's Objects."""

    @property
    def xyxy(self) -> np.ndarray: ...
    @property
    def scores(self) -> np.ndarray: ...
    @property
    def class_names(self) -> tuple[str, ...]: ...


def class_colour(name: str) -> tuple[int, ...]:
    """A light BGR colour that is the same for a name in every picture. Green is kept for free ground."""
    hue = (FIRST_HUE + HUES * zlib.crc32(name.encode()) / 2**32) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1)[::-1])


def draw_detections(image: np.ndarray, found: Boxes, labels: list[str] | None = None) -> np.ndarray:
    """A BGR copy of the image with the boxes on it. A label is the class and score unless given."""
    picture = to_bgr(image).copy()
    if labels is None:
        labels = [f"{name} {score:.2f}" for name, score in zip(found.class_names, found.scores, strict=True)]
    boxes = np.round(found.xyxy).astype(int).tolist()
    for (x1, y1, x2, y2), name, label in reversed(list(zip(boxes, found.class_names, labels, strict=True))):
        cv2.rectangle(picture, (x1, y1), (x2, y2), class_colour(name), 2)
        tag(picture, label, x1, y1, class_colour(name))
    return picture


def draw_mask(image: np.ndarray, mask: Segmentation, opacity: float = 0.5) -> np.ndarray:
    """A BGR copy of the image, tinted by class, with a key. The class "background" is left as it is."""
    picture = to_bgr(image).copy()
    names = mask.class_names
    labels = mask.labels if mask.labels.dtype == np.uint8 else mask.labels.astype(np.uint16)
    present = np.flatnonzero(cv2.calcHist([labels], [0], None, [len(names)], [0, len(names)])).tolist()
    shown = [class_id for class_id in present if names[class_id] != "background"]
    palette, tints = np.zeros((len(names), 3), np.uint8), np.zeros(len(names), np.uint8)
    for class_id in shown:
        palette[class_id] = class_colour(names[class_id])
        tints[class_id] = 1
    tinted = cv2.addWeighted(picture, 1 - opacity, looked_up(labels, palette), opacity, 0)
    cv2.copyTo(tinted, looked_up(labels, tints), picture)
    for row, class_id in enumerate(shown, start=1):
        tag(picture, names[class_id], 0, 18 * row, class_colour(names[class_id]))
    return picture


def looked_up(labels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[labels]` for a table of bytes or colours, in OpenCV where it can, which is much faster."""
    if labels.dtype != np.uint8:
        return table[labels]
    whole = np.zeros((256, 1, *table.shape[1:]), np.uint8)
    whole[: len(table), 0] = table[:256]
    return cv2.LUT(labels, whole) if table.ndim == 1 else cv2.applyColorMap(labels, whole)


def blank(size: tuple[int, int], colour: tuple[int, ...]) -> np.ndarray:
    """Many times as fast as np.full."""
    return cv2.rectangle(np.empty((size[1], size[0], 3), np.uint8), (0, 0), size, colour, cv2.FILLED)


def tag(picture: np.ndarray, text: str, x: int, y: int, colour: tuple[int, ...]) -> None:
    """Text on a plate whose lower left corner is at x, y, moved into the picture if need be."""
    (width, height), _ = cv2.getTextSize(text, FONT, FONT_SCALE, 1)
    x, y = max(min(x, picture.shape[1] - width - 4), 0), max(y, height + 6)
    cv2.rectangle(picture, (x, y - height - 6), (x + width + 4, y), colour, cv2.FILLED)
    cv2.putText(picture, text, (x + 2, y - 4), FONT, FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
