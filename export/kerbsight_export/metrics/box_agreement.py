"""The points of mAP that a detector is expected to have lost, from how its boxes differ from FP32's.

Noise mostly cancels against labels, and a systematic change does not, so the two are counted apart.
benchmarks/gate.py shows the result beside the loss against labels.
"""

from __future__ import annotations

import numpy as np

from kerbsight_export.metrics import ratio
from kerbsight_runtime.models.agreement import box_overlaps, cut_score, match_boxes
from kerbsight_runtime.types.results import Detections

MAX_BOXES = 100
# The points for each measure. They were set on YOLOX, NanoDet, FastestDet, YOLOv5, YOLOv8 and YOLO11.
SCORE_POINTS = 17  # for the soft Dice distance of the scores, as a mean over the classes
SCATTER_POINTS = 500  # for the square of the typical 1 - IoU of confident boxes
SHIFT_POINTS = 65  # for the mean shift of each of the four sides, as a share of the box's size
LOST_POINTS = 400  # for the share of boxes that is lost and not made up for by new ones, or the reverse
SHIFT_BY_CHANCE, LOST_BY_CHANCE = 0.02, 0.005  # below these, each counts less than in proportion
RARE_CLASS = 2  # a class counts in full once its squared scores sum to several times this
MIN_SCATTER = 0.003  # keeps the logarithm finite
MAX_SHIFT = 0.1  # a side that moves farther belongs to another candidate for the same object
MIN_CONFIDENCE = 0.4


def measure_boxes(first: Detections, second: Detections, floor: float) -> np.ndarray:
    """One image's sums, in rows as `box_points` names them, with a column for each class.

    A box weighs its score above the floor.
    """
    a, b, rows, columns, overlaps = match_boxes(first, second, max(floor, cut_score(first, MAX_BOXES)))
    own, other = first.class_ids[: len(a)], second.class_ids[: len(b)]
    count = 1 + max(own.max(initial=0), other.max(initial=0))
    both = a[rows] * b[columns]
    sizes = np.tile(first.xyxy[rows, 2:] - first.xyxy[rows, :2], 2)
    shifts = np.clip((second.xyxy[columns] - first.xyxy[rows]) / np.maximum(sizes, 1), -MAX_SHIFT, MAX_SHIFT)
    of_pairs = [
        both,
        both**2,
        both**2 * np.log(1 - overlaps + MIN_SCATTER),
        a[rows] ** 2 - b[columns] ** 2,
        *(both * shifts.T),
    ]
    sums = [(own, a**2), (own, a**3), (other, b**2), *((own[rows], each) for each in of_pairs)]
    return np.array([np.bincount(ids, values, count) for ids, values in sums], float)


def box_points(sums: np.ndarray) -> np.ndarray:
    """From `measure_boxes`' rows, each summed over the images once for each resample."""
    by_class = sums[0] + sums[2]
    weights = by_class + RARE_CLASS
    scores = ratio(((by_class - 2 * sums[3]) / weights).sum(axis=-1), (by_class / weights).sum(axis=-1))
    own, cubes, other, both, both_squared, log_scatter, paired_excess, *shifts = sums.sum(axis=-1)
    scatter = np.nan_to_num(np.exp(ratio(log_scatter, both_squared)) - MIN_SCATTER)
    shift = np.nan_to_num(ratio(np.abs(shifts).sum(axis=0), both))
    lost = ratio(np.abs(own - other - paired_excess), own + other)
    shift = shift**2 / (shift + SHIFT_BY_CHANCE)
    lost = lost**2 / (lost + LOST_BY_CHANCE)
    # A detector that is surer of its boxes is right more often, and so has more to lose.
    confidence = np.fmax(ratio(cubes, own), MIN_CONFIDENCE)
    points = SCORE_POINTS * scores + SCATTER_POINTS * scatter**2 + SHIFT_POINTS * shift + LOST_POINTS * lost
    return np.clip(confidence * points, 0, 100).round(9)


def box_noise(first: Detections, second: Detections) -> np.ndarray:
    """The terms for scores and scatter alone, as a numerator and a denominator. Over layers, they add up.

    It is for boxes that are not suppressed, so each is compared with its nearest, and none is used up.
    """
    weights = first.scores.astype(np.float64) ** 4
    overlaps = box_overlaps(first.xyxy, second.xyxy) * (first.class_ids[:, None] == second.class_ids)
    overlaps = np.pad(overlaps, ((0, 0), (0, 1)))  # so that a box may find none
    scores = np.append(second.scores, 0)[overlaps.argmax(axis=1)]
    rescored = (first.scores - scores) ** 2 / np.maximum(first.scores**2 + scores**2, 1e-12)
    moved = np.minimum(1 - overlaps.max(axis=1), 2 * MAX_SHIFT) ** 2
    return np.array([[weights @ (SCORE_POINTS * rescored + SCATTER_POINTS * moved)], [weights.sum()]])
