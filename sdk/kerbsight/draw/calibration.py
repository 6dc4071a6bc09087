"""A calibration at a glance: where the board has been, and one rectified pair."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.calibration.solve import Solution

PANEL_WIDTH = 640
GOOD, FAIR, POOR = (90, 200, 60), (0, 200, 255), (60, 60, 255)
LIMITS_PX = (0.25, 0.5)
LINES = 12


def draw_calibration(solution: Solution, sample: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    scale = PANEL_WIDTH / sample[0].shape[1]

    def panel(image: np.ndarray) -> np.ndarray:
        return cv2.resize(to_bgr(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    grades = np.digitize(np.abs(solution.vertical_px), LIMITS_PX)
    covered = [panel(image) // 4 for image in sample]
    for side, canvas in enumerate(covered):
        for (x, y), grade in zip(
            np.vstack([each.pixels[side] for each in solution.views]), grades, strict=True
        ):
            cv2.circle(
                canvas, (round(x * scale), round(y * scale)), 3, (GOOD, FAIR, POOR)[grade], -1, cv2.LINE_AA
            )
    rectified = np.hstack([panel(image) for image in solution.rig.rectify(*sample)])
    rectified[len(rectified) // (2 * LINES) :: max(1, len(rectified) // LINES)] = GOOD
    summary = f"{len(solution.views)} views, RMS {solution.rms_px:.2f} px, {solution.coverage:.0%} covered."
    legend = f"Vertical error: green under {LIMITS_PX[0]} px, yellow under {LIMITS_PX[1]} px, else red"
    width = rectified.shape[1]
    closing = _caption("Rectified: each point must lie on the same line in both views", width)
    return np.vstack([_caption(f"{summary} {legend}", width), np.hstack(covered), closing, rectified])


def _caption(text: str, width: int) -> np.ndarray:
    strip = np.full((34, width, 3), 255, np.uint8)
    cv2.putText(strip, text, (10, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
    return strip
