"""A scene from above, with ahead at the top."""

from __future__ import annotations

import math

import cv2
import numpy as np

from kerbsight.draw.captions import object_name
from kerbsight.draw.detections import FONT, FONT_SCALE, blank, class_colour, looked_up
from kerbsight_runtime.types.scene import SECTOR_RAD, Basis, Cell, Corridor, Grid, Scene, SectorState
from kerbsight_runtime.vehicle import Vehicle

# BGR
BACKGROUND, GRID, INK = (33, 26, 21), (78, 66, 56), (225, 218, 210)
FREE, UNKNOWN, OBSTACLE = (118, 150, 42), (62, 52, 44), (84, 98, 255)
KERB, DROP = (70, 200, 255), (255, 140, 200)
UNNAMED, OFF_LIMITS, EDGE = (112, 98, 70), (58, 84, 112), (255, 225, 140)
SUBPIXEL_BITS = 4
BASES = {Basis.MASK_AND_DEPTH: "mask and depth", Basis.DEPTH: "depth alone", Basis.FLAT_GROUND: "flat ground"}


def draw_birds_eye(
    scene: Scene, vehicle: Vehicle, size: tuple[int, int] = (640, 400), range_m: float | None = None
) -> np.ndarray:
    """BGR. Green is drivable, brown off limits, grey in view and unknown, and red an obstacle.

    Dots are kerbs, and the pale lines are the corridor's edges and free length. An arrow is an object's
    motion in a second, relative to the vehicle.
    """
    sectors = scene.sectors
    range_m = range_m or sectors.max_range_m
    sees_behind = sectors.in_view[np.abs(sectors.bearing_rad) > math.pi / 2].any()
    chart = _Chart(size, range_m, sees_behind)
    for index in np.flatnonzero(sectors.in_view | (sectors.clear_m > 0)):
        chart.wedge(sectors.bearing_rad[index], 0, sectors.max_range_m, UNKNOWN)
        if not scene.grid:
            chart.wedge(sectors.bearing_rad[index], 0, sectors.clear_m[index], FREE)
    if scene.grid:
        chart.cells(scene.grid)
    chart.rings(range_m)
    if scene.corridor:
        chart.corridor(scene.corridor, vehicle.width_m)
    for index in np.flatnonzero((sectors.state == SectorState.OBSTACLE.value) & np.isfinite(sectors.range_m)):
        near_m = sectors.range_m[index]
        chart.wedge(sectors.bearing_rad[index], near_m, near_m + 6 / chart.px_per_m, OBSTACLE)
    for position, height in zip(scene.kerbs.position_m, scene.kerbs.height_m, strict=True):
        chart.dot(position, 3, KERB if height > 0 else DROP)
    objects = scene.objects
    for row, (position, name) in enumerate(zip(objects.position_m, objects.class_names, strict=True)):
        chart.arrow(position, position + objects.velocity_mps[row], class_colour(name))
        chart.dot(position, 6, class_colour(name), object_name(objects, row))
    corners = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * (vehicle.length_m / 2, vehicle.width_m / 2)
    chart.polygon(corners, INK)
    return chart.image


class _Chart:
    """Draws in the body frame's metres."""

    def __init__(self, size: tuple[int, int], range_m: float, centred: bool) -> None:
        width, height = size
        self.image = blank(size, BACKGROUND)
        self._origin = np.array([width / 2, height * (0.5 if centred else 0.91)])
        self.px_per_m = (self._origin[1] - 16) / range_m

    def polygon(self, points_m: np.ndarray, colour: tuple[int, ...]) -> None:
        points = np.rint(self._pixels(points_m) * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(self.image, [points], colour, cv2.LINE_AA, SUBPIXEL_BITS)

    def wedge(self, bearing_rad: float, near_m: float, far_m: float, colour: tuple[int, ...]) -> None:
        if far_m > near_m:
            angles = bearing_rad + np.linspace(-0.46, 0.46, 3) * SECTOR_RAD
            arc = np.stack([np.cos(angles), np.sin(angles)], 1)
            self.polygon(np.concatenate([arc * near_m, arc[::-1] * far_m]), colour)

    def dot(self, position_m: np.ndarray, radius_px: int, colour: tuple[int, ...], label: str = "") -> None:
        if np.isfinite(position_m[:2]).all():
            x, y = np.clip(self._pixels(position_m[:2]), -1e5, 1e5).round().astype(int).tolist()
            cv2.circle(self.image, (x, y), radius_px, colour, cv2.FILLED, cv2.LINE_AA)
            cv2.putText(self.image, label, (x + radius_px + 3, y + 4), FONT, FONT_SCALE, INK, 1, cv2.LINE_AA)

    def arrow(self, start_m: np.ndarray, end_m: np.ndarray, colour: tuple[int, ...]) -> None:
        if np.isfinite(end_m[:2]).all():
            ends = np.clip(self._pixels(np.stack([start_m[:2], end_m[:2]])), -1e5, 1e5).round().astype(int)
            start, end = ends.tolist()
            cv2.arrowedLine(self.image, start, end, colour, 2, cv2.LINE_AA, tipLength=0.15)

    def cells(self, grid: Grid) -> None:
        colours = {Cell.FREE: UNNAMED, Cell.OFF_LIMITS: OFF_LIMITS, grid.basis.drivable: FREE}
        colours |= {Cell.KERB: KERB, Cell.OBSTACLE: OBSTACLE, Cell.DROP: DROP}
        table = np.array([colours.get(cell, UNKNOWN) for cell in Cell], np.uint8)
        step = grid.cell_m * self.px_per_m
        (x, y) = self._pixels(np.add(grid.origin_m, grid.cell_m / 2))
        place = np.array([[-step, 0, x], [0, -step, y]])
        shown = cv2.warpAffine(grid.cells, place, self.image.shape[1::-1], flags=cv2.INTER_NEAREST)
        cv2.copyTo(looked_up(shown, table), shown, self.image)

    def corridor(self, corridor: Corridor, width_m: float) -> None:
        bar = np.array([(corridor.free_m, -width_m / 2), (corridor.free_m, width_m / 2)])
        lines = [line for line in (corridor.left_edge_m, corridor.right_edge_m, bar) if len(line)]
        points = [np.rint(self._pixels(line) * 2**SUBPIXEL_BITS).astype(np.int32) for line in lines]
        cv2.polylines(self.image, points, False, EDGE, 2, cv2.LINE_AA, SUBPIXEL_BITS)
        cv2.putText(self.image, BASES[corridor.basis], (8, 18), FONT, FONT_SCALE, INK, 1, cv2.LINE_AA)

    def rings(self, range_m: float) -> None:
        step_m = next((step for step in (1, 2, 5, 10, 20) if range_m / step <= 6), 50)
        x, y = self._origin.round().astype(int).tolist()
        for ring_m in range(step_m, int(range_m) + 1, step_m):
            radius = round(ring_m * self.px_per_m)
            cv2.circle(self.image, (x, y), radius, GRID, 1, cv2.LINE_AA)
            cv2.putText(
                self.image, f"{ring_m} m", (x + radius + 4, y + 4), FONT, FONT_SCALE, INK, 1, cv2.LINE_AA
            )

    def _pixels(self, points_m: np.ndarray) -> np.ndarray:
        return self._origin - points_m[..., ::-1] * self.px_per_m
