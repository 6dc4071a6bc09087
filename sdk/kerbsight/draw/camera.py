"""One camera's picture with the scene drawn into it, and its depth.

These run beside the obstacle path. Work on pixels is left to OpenCV and NumPy calls that release the GIL.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from kerbsight.draw.birds_eye import BACKGROUND, DROP, EDGE, FREE, INK, KERB, OBSTACLE, OFF_LIMITS
from kerbsight.draw.captions import camera_faults, object_name
from kerbsight.draw.depth import disparity_colours, draw_disparity
from kerbsight.draw.detections import FONT, FONT_SCALE, blank, draw_detections, draw_mask, looked_up, tag
from kerbsight_runtime.base.images import image_size, to_bgr
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.walkable import walkable_pixels
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation
from kerbsight_runtime.types.scene import SECTOR_RAD, Basis, Corridor, Objects, Scene, View
from kerbsight_runtime.vehicle import Vehicle

WAY = (255, 255, 255)  # BGR
MASK_OPACITY = 0.3
WALKABLE_OPACITY = 0.5
WAY_OPACITY = 0.22
# The red end of a depth picture, the same in every frame, is the farther of these two.
NEAREST_SHARE = 0.45  # of the matcher's range
NEAREST_OF_REACH = 0.09  # of the farthest that is measured
NEAREST_DRAWN_M = 0.1  # in front of the lens
SCALE_SIZE = (220, 8)
SUBPIXEL_BITS = 4


def view_of(scene: Scene, camera: int) -> View | None:
    return next((view for view in scene.views if view.camera == camera), None)


def fitted(size: Size, bounds: Size) -> Size:
    """The largest size of the same shape within the bounds."""
    scale = min(bounds[0] / size[0], bounds[1] / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def draw_camera(scene: Scene, camera: int, size: Size, vehicle: Vehicle) -> np.ndarray:
    """BGR: the left view with the mask, corridor, obstacles, kerbs, boxes and the camera's faults."""
    view = view_of(scene, camera)
    faults = camera_faults(scene, camera)
    if view is None:
        return _notice(size, "no frame", faults)
    left = view.frame.left
    halved = size[0] * 2 <= left.shape[1]
    picture = to_bgr(cv2.resize(left, size, interpolation=cv2.INTER_AREA if halved else cv2.INTER_LINEAR))
    scale = np.divide(size, image_size(left))
    if view.mask:
        mask = replace(view.mask, labels=_resampled(view.mask.labels, size))
        picture = _with_walkable(picture, mask) if mask.walkable else draw_mask(picture, mask, MASK_OPACITY)
    if view.rig and view.pose and view.rig.size == image_size(left) and not faults:
        ground = _Ground(picture, Projection(view.rig, view.pose), scale)
        if vehicle.kind == "ground":
            ground.way(_way_m(scene, vehicle), vehicle.width_m)
        if scene.corridor:
            ground.edges(scene.corridor)
        ground.hazards(scene)
    picture = _with_objects(picture, scene.objects, camera, scale)
    _mark(picture, faults)
    return picture


def draw_depth(scene: Scene, camera: int, size: Size) -> np.ndarray:
    """BGR, with a scale in metres."""
    view = view_of(scene, camera)
    if view is None or view.disparity is None:
        return _notice(size, "no depth", [])
    whole = view.disparity
    pixels, valid = (_resampled(each, size) for each in (whole.pixels, whole.valid.view(np.uint8)))
    nearest_px = NEAREST_SHARE * whole.max_disparity
    if view.rig:
        reach_px = view.rig.focal_px * view.rig.baseline_m / scene.sectors.max_range_m
        nearest_px = min(nearest_px, reach_px / NEAREST_OF_REACH)
    picture = draw_disparity(Disparity(pixels, valid, valid, whole.max_disparity), nearest_px)
    if view.rig and size[0] > 1.5 * SCALE_SIZE[0] and size[1] > 60:
        _add_scale(picture, view.rig, nearest_px)
    return picture


class _Ground:
    """Draws in the body frame's metres."""

    def __init__(self, picture: np.ndarray, projection: Projection, scale: np.ndarray) -> None:
        self._picture = picture
        self._projection = projection
        self._scale = scale

    def way(self, length_m: float, width_m: float) -> None:
        """A strip from the body origin."""
        if length_m > 0:
            x = np.linspace(0, length_m, 64)
            outline = np.stack([np.append(x, x[::-1]), np.repeat([width_m / 2, -width_m / 2], len(x))], 1)
            pixels, ahead = self._pixels(_on_ground(outline))
            if ahead.sum() >= 3:
                filled = cv2.fillPoly(self._picture.copy(), [pixels[ahead]], WAY, cv2.LINE_8, SUBPIXEL_BITS)
                cv2.addWeighted(self._picture, 1 - WAY_OPACITY, filled, WAY_OPACITY, 0, self._picture)
                cv2.polylines(self._picture, [pixels[ahead]], False, WAY, 1, cv2.LINE_AA, SUBPIXEL_BITS)

    def edges(self, corridor: Corridor) -> None:
        for edge_m in (corridor.left_edge_m, corridor.right_edge_m):
            points_m = _on_ground(edge_m)
            self._strokes(points_m[:-1], points_m[1:], EDGE, 2)

    def hazards(self, scene: Scene) -> None:
        """A bar across each sector where its obstacle begins, and a dot on each kerb."""
        sectors = scene.sectors
        kerbs = scene.kerbs
        sides_rad = sectors.bearing_rad + np.array([[-0.46], [0.46]]) * SECTOR_RAD
        ends_m = sectors.range_m[:, None] * np.stack([np.cos(sides_rad), np.sin(sides_rad)], -1)
        self._strokes(_on_ground(ends_m[0]), _on_ground(ends_m[1]), OBSTACLE, 3)
        for chosen, colour in ((kerbs.height_m > 0, KERB), (kerbs.height_m <= 0, DROP)):
            self._strokes(kerbs.position_m[chosen], kerbs.position_m[chosen], BACKGROUND, 11)
            self._strokes(kerbs.position_m[chosen], kerbs.position_m[chosen], colour, 8)

    def _strokes(self, starts_m: np.ndarray, ends_m: np.ndarray, colour: tuple[int, ...], width: int) -> None:
        if not len(starts_m):
            return
        pixels, ahead = self._pixels(np.stack([starts_m, ends_m], 1))
        lines = list(pixels[ahead.all(1)])
        cv2.polylines(self._picture, lines, False, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)

    def _pixels(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fixed-point pixels, and whether each point is known and in front of the lens."""
        pose = self._projection.pose
        ahead = (points_m - pose.position_m) @ pose.optical_to_body[:, 2] > NEAREST_DRAWN_M
        pixels = np.stack(self._projection.pixels(points_m)[:2], -1) * self._scale
        pixels = np.clip(np.where(ahead[..., None], pixels, 0), -3e4, 3e4)
        return np.rint(pixels * 2**SUBPIXEL_BITS).astype(np.int32), ahead


def _way_m(scene: Scene, vehicle: Vehicle) -> float:
    """From the body origin to the end of the free way. A single camera has only its corridor."""
    if scene.corridor and scene.corridor.basis == Basis.FLAT_GROUND:
        return scene.corridor.free_m
    return scene.free_m and scene.free_m + vehicle.length_m / 2


def _with_walkable(picture: np.ndarray, mask: Segmentation) -> np.ndarray:
    """In the map's two colours, whatever the classes, since those two are all that the corridor knows."""
    walkable = walkable_pixels(mask, mask.walkable).view(np.uint8)
    colours = looked_up(walkable, np.array([OFF_LIMITS, FREE], np.uint8))
    tinted = cv2.addWeighted(picture, 1 - WALKABLE_OPACITY, colours, WALKABLE_OPACITY, 0)
    tag(tinted, "walkable: " + ", ".join(sorted(mask.walkable))[:40], 0, 18, FREE)
    return tinted


def _on_ground(points_m: np.ndarray) -> np.ndarray:
    return points_m @ np.eye(2, 3)


def _with_objects(picture: np.ndarray, objects: Objects, camera: int, scale: np.ndarray) -> np.ndarray:
    own = np.flatnonzero((objects.cameras == camera) & np.isfinite(objects.xyxy).all(1))
    if not len(own):
        return picture
    xyxy = objects.xyxy[own] * np.tile(scale, 2)
    names = tuple(objects.class_names[each] for each in own)
    labels = [
        object_name(objects, index) + (f"  {range_m:.1f} m" if math.isfinite(range_m) else "")
        for index, range_m in zip(own.tolist(), objects.range_m[own].tolist(), strict=True)
    ]
    picture = draw_detections(picture, Detections(xyxy, objects.scores[own], own, names), labels)
    for box, collision_s in zip(xyxy.tolist(), objects.time_to_collision_s[own].tolist(), strict=True):
        if math.isfinite(collision_s):
            bottom = min(round(box[3]) + 16, len(picture) - 1)
            tag(picture, f"collision in {collision_s:.1f} s", round(box[0]), bottom, OBSTACLE)
    return picture


def _resampled(values: np.ndarray, size: Size) -> np.ndarray:
    return values if image_size(values) == size else cv2.resize(values, size, interpolation=cv2.INTER_NEAREST)


def _add_scale(picture: np.ndarray, rig: StereoRig, nearest_px: float) -> None:
    (width, height) = SCALE_SIZE
    (right, bottom) = image_size(picture)
    x, y = right - width - 14, bottom - height - 10
    cv2.rectangle(picture, (x - 8, y - 22), (right - 7, bottom - 5), BACKGROUND, cv2.FILLED)
    ramp_px = np.linspace(nearest_px, 0, width, dtype=np.float32)
    picture[y : y + height, x : x + width] = disparity_colours(ramp_px[None], nearest_px)
    for at in (0, 60, 120, 180):
        if math.isfinite(depth_m := float(rig.depth_m(ramp_px[at]))):
            text = f"{depth_m:.{0 if depth_m >= 10 else 1}f} m"
            cv2.line(picture, (x + at, y - 4), (x + at, y + height - 1), INK)
            cv2.putText(picture, text, (x + at, y - 7), FONT, FONT_SCALE, INK, 1, cv2.LINE_AA)


def _notice(size: Size, text: str, faults: Sequence[str]) -> np.ndarray:
    picture = blank(size, BACKGROUND)
    (width, height), _ = cv2.getTextSize(text, FONT, 0.8, 1)
    cv2.putText(
        picture, text, ((size[0] - width) // 2, (size[1] + height) // 2), FONT, 0.8, INK, 1, cv2.LINE_AA
    )
    _mark(picture, faults)
    return picture


def _mark(picture: np.ndarray, faults: Sequence[str]) -> None:
    if faults:
        width, height = image_size(picture)
        cv2.rectangle(picture, (0, 0), (width - 1, height - 1), OBSTACLE, 6)
        tag(picture, "FAULT: " + ", ".join(faults), width, 20, OBSTACLE)
