"""Boxes and masks drawn over an image."""

from __future__ import annotations

import colorsys
import zlib
from typing import Protocol

import cv2
import numpy as np

from kerbsight_runtime.images import to_bgr
from kerbsight_runtime.results import Segmentation

FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45


class Boxes(Protocol):
    """A detector's Detections or a scene's Objects."""

    @property
    def xyxy(self) -> np.ndarray: ...
    @property
    def scores(self) -> np.ndarray: ...
    @property
    def class_names(self) -> tuple[str, ...]: ...


def class_colour(name: str) -> tuple[int, ...]:
    """A light BGR colour that is the same for a name in every picture."""
    hue = zlib.crc32(name.encode()) / 2**32
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))


def draw_detections(image: np.ndarray, found: Boxes, labels: list[str] | None = None) -> np.ndarray:
    """A BGR copy of the image with the boxes on it. A label is the class and score unless given."""
    picture = to_bgr(image).copy()
    if labels is None:
        labels = [f"{name} {score:.2f}" for name, score in zip(found.class_names, found.scores, strict=True)]
    boxes = np.round(found.xyxy).astype(int).tolist()
    for (x1, y1, x2, y2), name, label in reversed(list(zip(boxes, found.class_names, labels, strict=True))):
        cv2.rectangle(picture, (x1, y1), (x2, y2), class_colour(name), 2)
        _tag(picture, label, x1, y1, class_colour(name))
    return picture


def draw_mask(image: np.ndarray, mask: Segmentation) -> np.ndarray:
    """A BGR copy of the image, tinted by class, with a key. The class "background" is left as it is."""
    picture = to_bgr(image).copy()
    shown = [i for i in np.unique(mask.labels).tolist() if mask.class_names[i] != "background"]
    palette = np.array([class_colour(name) for name in mask.class_names], np.uint8)
    tinted = cv2.addWeighted(picture, 0.5, palette[mask.labels], 0.5, 0)
    np.copyto(picture, tinted, where=np.isin(mask.labels, shown)[..., None])
    for row, class_id in enumerate(shown, start=1):
        _tag(picture, mask.class_names[class_id], 0, 18 * row, class_colour(mask.class_names[class_id]))
    return picture


def _tag(picture: np.ndarray, text: str, x: int, y: int, colour: tuple[int, ...]) -> None:
    """Text on a plate whose lower left corner is at x, y, moved into the picture if need be."""
    (width, height), _ = cv2.getTextSize(text, FONT, FONT_SCALE, 1)
    x, y = max(min(x, picture.shape[1] - width - 4), 0), max(y, height + 6)
    cv2.rectangle(picture, (x, y - height - 6), (x + width + 4, y), colour, cv2.FILLED)
    cv2.putText(picture, text, (x + 2, y - 4), FONT, FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
