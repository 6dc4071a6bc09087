"""From a map that covers the network's input back to the image's pixels."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from kerbsight_runtime import _tensors
from kerbsight_runtime.models.preprocess import Placement


def to_image(plane: np.ndarray, placement: Placement, align_corners: bool = False) -> np.ndarray:
    """Crop the padding and resize a float32 map bilinearly. The map may be coarser than the input."""
    size = plane.shape[1], plane.shape[0]
    if size == placement.network:
        plane = _crop(plane, placement)
    elif align_corners or placement.resized != placement.network:
        return _sampled(plane, _to_map(plane, placement, align_corners), placement.image)
    return plane if plane.shape[::-1] == placement.image else cv2.resize(plane, placement.image)


def label_type(count: int) -> type[np.unsignedinteger]:
    return np.uint8 if count <= 256 else np.uint16


def best_classes(logits: np.ndarray, placement: Placement, align_corners: bool = False) -> np.ndarray:
    """For each of the image's pixels, the class whose map would be the highest after `to_image`."""
    logits = np.ascontiguousarray(logits, np.float32)
    if logits.shape[:0:-1] == placement.network:
        logits, align_corners = _crop(logits, placement), False
        placement = replace(placement, network=placement.resized, offset=(0, 0))
    (step_x, _, first_x), (_, step_y, first_y) = _to_map(logits[0], placement, align_corners).tolist()
    labels = np.empty(placement.image[::-1], label_type(len(logits)))
    _tensors.best_classes(logits, (step_x, first_x), (step_y, first_y), labels)
    return labels


def ids_to_image(ids: np.ndarray, placement: Placement) -> np.ndarray:
    """The same for class ids, which must never be averaged."""
    if placement.resized != placement.network:
        ids = _crop(cv2.resize(ids, placement.network, interpolation=cv2.INTER_NEAREST_EXACT), placement)
    return cv2.resize(ids, placement.image, interpolation=cv2.INTER_NEAREST_EXACT)


def _crop(plane: np.ndarray, placement: Placement) -> np.ndarray:
    (x, y), (width, height) = placement.offset, placement.resized
    return plane[..., y : y + height, x : x + width]


def window_to_image(plane: np.ndarray, placement: Placement, window: tuple[int, int, int, int]) -> np.ndarray:
    """The part of `to_image` within these corners."""
    left, top, right, bottom = window
    matrix = _to_map(plane, placement, align_corners=False)
    matrix[:, 2] += matrix[:, :2] @ (left, top)
    return _sampled(plane, matrix, (right - left, bottom - top))


def _to_map(plane: np.ndarray, placement: Placement, align_corners: bool) -> np.ndarray:
    """The affine matrix from the image's pixels to the map's."""
    matrix = np.zeros((2, 3))
    for axis, length in enumerate(plane.shape[::-1]):
        step, network = placement.resized[axis] / placement.image[axis], placement.network[axis]
        first = placement.offset[axis] + (step - 1) / 2  # the first pixel's centre in the network's input
        if align_corners:
            ratio = (length - 1) / max(network - 1, 1)
            matrix[axis, axis], matrix[axis, 2] = step * ratio, first * ratio
        else:
            matrix[axis, axis], matrix[axis, 2] = (
                step * length / network,
                (first + 0.5) * length / network - 0.5,
            )
    return matrix


def _sampled(plane: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
