"""The peer: what a good engineer would write with OpenCV, NumPy, ONNX Runtime and pymavlink.

It matches grey images at half size, takes the newest frame, and sends the distances before it runs a model.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from pymavlink import mavutil

import kerbsight as ks

MAX_RANGE_M, UNKNOWN_CM, STRIDE = 30.0, 65535, 2
SGBM = (0, 64, 5, 200, 2400, 1, 63, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)


class Obstacles:
    """It takes only the calibration's numbers from Kerbsight."""

    def __init__(self, rig: ks.StereoRig, mount: ks.Mount) -> None:
        ideal = np.array(
            [[rig.focal_px, 0, rig.centre_px[0]], [0, rig.focal_px, rig.centre_px[1]], [0, 0, 1]]
        )
        self._maps = [
            cv2.initUndistortRectifyMap(
                lens.matrix,
                lens.coefficients,
                np.reshape(lens.rotation, (3, 3)),
                ideal,
                rig.size,
                cv2.CV_16SC2,
            )
            for lens in (rig.raw.left, rig.raw.right)
        ]
        self._half = rig.size[0] // 2, rig.size[1] // 2
        self._sgbm = cv2.StereoSGBM.create(*SGBM)
        self._depth_m = np.float32(8 * rig.focal_px * rig.baseline_m)
        across, down = (
            ((2 * np.arange(0, self._half[i], STRIDE) - rig.centre_px[i]) / rig.focal_px).astype(np.float32)
            for i in (0, 1)
        )
        self._up_m = mount.position_m[2]
        self._down = down[:, None] * math.cos(mount.pitch_down_rad) + math.sin(mount.pitch_down_rad)
        self._slant = np.hypot(1, across)
        self._sectors = np.rint(np.degrees(np.arctan(across)) / 5).astype(int) % 72

    def __call__(self, raw: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The left view, and 72 distances in centimetres."""
        grey = [view if view.ndim == 2 else cv2.cvtColor(view, cv2.COLOR_BGR2GRAY) for view in raw]
        pair = [cv2.remap(view, *maps, cv2.INTER_LINEAR) for view, maps in zip(grey, self._maps, strict=True)]
        disparity = self._sgbm.compute(*(cv2.resize(view, self._half) for view in pair))
        depth_m = self._depth_m / np.maximum(disparity[::STRIDE, ::STRIDE], 1)
        height_m = self._up_m - depth_m * self._down
        blocking_m = np.where((height_m > 0.3) & (height_m < 2), depth_m, MAX_RANGE_M)
        nearest_m = np.partition(blocking_m, 3, axis=0)[3] * self._slant  # a few stray pixels are no obstacle
        cm = np.full(72, UNKNOWN_CM)
        np.minimum.at(cm, self._sectors, (100 * np.minimum(nearest_m, MAX_RANGE_M)).astype(int))
        return pair[0], cm


class Models:
    """YOLOX and TwinLiteNet, each on both cores."""

    def __init__(self, detector: Path, segmenter: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or they slow SGBM
        self._detector, self._segmenter = (
            onnxruntime.InferenceSession(x, options) for x in (detector, segmenter)
        )
        cells = [(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)]
        self._cells = np.array(cells, np.float32)

    def __call__(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        boxed, rows = np.full((416, 416, 3), 114, np.uint8), round(416 * len(image) / image.shape[1])
        boxed[:rows] = cv2.resize(image, (416, rows))
        rows = self._run(self._detector, cv2.dnn.blobFromImage(boxed))[0]
        scores = rows[:, 4] * rows[:, 5:].max(1)
        rows, cells, scores = (x[scores > 0.3] for x in (rows, self._cells, scores))
        sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
        boxes = np.hstack([(rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2, sizes])
        logits = self._run(self._segmenter, cv2.dnn.blobFromImage(image, 1 / 255, (640, 360)))[0]
        kept = cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.3, 0.45)
        return boxes[list(kept)], logits[1] > logits[0]

    @staticmethod
    def _run(session: onnxruntime.InferenceSession, blob: np.ndarray) -> np.ndarray:
        return session.run(None, {session.get_inputs()[0].name: blob})[0]


def run(
    frames: Sequence[Sequence[np.ndarray]],
    period_ns: int,
    obstacles: Obstacles,
    models: Models | None,
    port: int,
) -> list[int]:
    """The time from capture to the wire, for each frame that it got to."""
    link = mavutil.mavlink_connection(f"udpout:127.0.0.1:{port}", dialect="ardupilotmega")
    start_ns, index, latencies_ns = time.monotonic_ns(), 0, []
    while (index := max(index, (time.monotonic_ns() - start_ns) // period_ns)) < len(frames):
        captured_ns = start_ns + index * period_ns
        time.sleep(max(0, captured_ns - time.monotonic_ns()) / 1e9)
        left, cm = obstacles(frames[index])
        link.mav.obstacle_distance_send(captured_ns // 1000, 0, cm.tolist(), 5, 20, round(100 * MAX_RANGE_M))
        latencies_ns.append(time.monotonic_ns() - captured_ns)
        if models:
            models(left)
        index += 1
    return latencies_ns
