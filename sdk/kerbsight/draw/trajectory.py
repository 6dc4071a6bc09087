"""One identity's path: when each camera saw it, and where."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from kerbsight.draw.birds_eye import BACKGROUND, GRID, INK
from kerbsight.draw.detections import FONT, FONT_SCALE
from kerbsight.reid.trajectories import time_text, visits_of
from kerbsight_runtime.reid.queries import Observation, Trajectory

WIDTH, MARGIN, LABELS_PX, LANE_PX, MAP_PX, CROP_PX = 900, 20, 190, 24, 460, 96
MAX_NAME = 22
# BGR, after Okabe and Ito, which colour-blind readers can tell apart.
COLOURS = (
    (233, 180, 86),
    (0, 159, 230),
    (115, 158, 0),
    (167, 121, 204),
    (66, 228, 240),
    (0, 94, 213),
    (178, 114, 0),
)

Visit = Sequence[Observation]


def draw_trajectory(path: Trajectory) -> np.ndarray:
    """BGR. The map is from above, with x up. Without positions, it has the boxes' feet in their images."""
    visits = visits_of(path)
    cameras = sorted({(visit[0].camera, path.camera_name(visit[0])) for visit in visits})
    lanes = [cameras.index((visit[0].camera, path.camera_name(visit[0]))) for visit in visits]
    title = _panel(36)
    _text(title, f"Identity {path.identity}: {path.class_name}, {len(path.sightings)} sightings", MARGIN, 24)
    timeline = _timeline(visits, lanes, [name for _, name in cameras])
    return np.vstack([title, timeline, _map(visits, lanes), *([_crops(path.crops)] if path.crops else [])])


def _timeline(visits: Sequence[Visit], lanes: Sequence[int], names: Sequence[str]) -> np.ndarray:
    image = _panel(LANE_PX * len(names) + 34)
    start_ns = visits[0][0].time_ns
    end_ns = max(visit[-1].time_ns for visit in visits)
    left = LABELS_PX
    right = WIDTH - MARGIN
    for lane, name in enumerate(names):
        y = LANE_PX * lane + LANE_PX // 2
        cv2.line(image, (left, y), (right, y), GRID)
        _text(
            image,
            name if len(name) <= MAX_NAME else f"...{name[3 - MAX_NAME :]}",
            MARGIN,
            y + 4,
            _colour(lane),
        )
    for visit, lane in zip(visits, lanes, strict=True):
        first, last = (
            left + round((right - left) * (each.time_ns - start_ns) / max(end_ns - start_ns, 1))
            for each in (visit[0], visit[-1])
        )
        cv2.rectangle(image, (first, LANE_PX * lane + 6), (last + 1, LANE_PX * lane + 18), _colour(lane), -1)
    _text(image, time_text(start_ns), left, len(image) - 16)
    span = f"+{(end_ns - start_ns) / 1e9:,.1f} s"
    _text(image, span, right - cv2.getTextSize(span, FONT, FONT_SCALE, 1)[0][0], len(image) - 16)
    return image


def _map(visits: Sequence[Visit], lanes: Sequence[int]) -> np.ndarray:
    placed = any(each.x_m is not None for visit in visits for each in visit)
    lines = [np.array(_points(visit, placed)).reshape(-1, 2) for visit in visits]
    low, high = np.vstack(lines).min(axis=0), np.vstack(lines).max(axis=0)
    size = np.array([WIDTH, MAP_PX])
    scale = float(((size - 6 * MARGIN) / np.maximum(high - low, 2 if placed else 100)).min())
    origin = size / 2 - scale * (low + high) / 2
    image = _panel(MAP_PX)
    _grid(image, origin, scale, placed)
    for line, lane in zip(lines, lanes, strict=True):
        if len(line):
            pixels = np.rint(origin + scale * line).astype(np.int32)
            cv2.polylines(image, [pixels], False, _colour(lane), 2, cv2.LINE_AA)
            cv2.circle(image, pixels[0].tolist(), 6, _colour(lane), 1, cv2.LINE_AA)
            cv2.circle(image, pixels[-1].tolist(), 5, _colour(lane), cv2.FILLED, cv2.LINE_AA)
    what = "From above, in metres: x up, y left." if placed else "No positions: the boxes' feet, in pixels."
    _text(image, f"{what} A path runs from its ring to its dot.", LABELS_PX, 16)
    return image


def _points(visit: Visit, placed: bool) -> list[tuple[float, float]]:
    """To the right and down."""
    if placed:
        return [(-each.y_m, -each.x_m) for each in visit if each.x_m is not None and each.y_m is not None]
    return [((each.left_px + each.right_px) / 2, each.bottom_px) for each in visit]


def _grid(image: np.ndarray, origin: np.ndarray, scale: float, flipped: bool) -> None:
    power = 10 ** math.floor(math.log10(70 / scale))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * scale >= 70)
    for axis, length in enumerate((WIDTH, MAP_PX)):
        for index in range(*(math.ceil((end - origin[axis]) / scale / step) for end in (40, length - 30))):
            at = round(origin[axis] + index * step * scale)
            label = f"{(-index if flipped else index) * step:g}"
            start, end = ((0, at), (WIDTH, at)) if axis else ((at, 26), (at, MAP_PX))
            cv2.line(image, start, end, GRID)
            _text(image, label, *((4, at - 4) if axis else (at + 4, MAP_PX - 6)))


def _crops(jpegs: Sequence[bytes]) -> np.ndarray:
    image = _panel(CROP_PX + MARGIN)
    x = MARGIN
    for jpeg in jpegs:
        if (crop := cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)) is None:
            continue
        width = max(round(crop.shape[1] * CROP_PX / crop.shape[0]), 1)
        if x + width > WIDTH - MARGIN:
            break
        image[MARGIN // 2 : MARGIN // 2 + CROP_PX, x : x + width] = cv2.resize(crop, (width, CROP_PX))
        x += width + 8
    return image


def _panel(height: int) -> np.ndarray:
    return np.full((height, WIDTH, 3), BACKGROUND, np.uint8)


def _colour(lane: int) -> tuple[int, ...]:
    return COLOURS[lane % len(COLOURS)]


def _text(image: np.ndarray, text: str, x: int, y: int, colour: tuple[int, ...] = INK) -> None:
    cv2.putText(image, text, (x, y), FONT, FONT_SCALE, colour, 1, cv2.LINE_AA)
