"""A whole scene on one sheet: each camera above its depth, and the map above the figures."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from kerbsight.draw.birds_eye import BACKGROUND, FREE, INK, KERB, OBSTACLE, draw_birds_eye
from kerbsight.draw.camera import draw_camera, draw_depth, fitted, view_of
from kerbsight.draw.captions import OBJECT_COLUMNS, fault_text, figures, headline, object_rows
from kerbsight.draw.detections import FONT, blank
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.mapping.ranges import verdict_of
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import Vehicle

PANEL = (640, 400)
MAX_TILE_WIDTH, MAX_CAMERAS_WIDTH = 1280, 1920
MAX_COLUMNS = 4
SOFT = (177, 163, 151)  # BGR
MARGIN, LINE_PX = 20, 23
OBJECTS_LISTED = 7
TONES = {"GO": FREE, "SLOW": KERB, "STOP": OBSTACLE}


def draw_overlay(scene: Scene, vehicle: Vehicle, title: str = "", sizes: Sequence[Size] = ()) -> np.ndarray:
    """BGR. With `sizes`, those of all cameras' images, the sheet keeps its layout while a camera is out."""
    if not sizes:
        count = max((view.camera for view in scene.views), default=0) + 1
        views = [view_of(scene, camera) for camera in range(count)]
        sizes = [image_size(view.frame.left) if view else PANEL for view in views]
    (width, height), columns, sheet_size = layout(sizes)
    sheet = blank(sheet_size, BACKGROUND)
    for camera, size in enumerate(sizes):
        view = view_of(scene, camera)
        x = camera % columns * width
        y = camera // columns * 2 * height
        size = fitted(image_size(view.frame.left) if view else size, (width, height))
        x, y = x + (width - size[0]) // 2, y + (height - size[1]) // 2
        _paste(sheet, draw_camera(scene, camera, size, vehicle), x, y)
        _paste(sheet, draw_depth(scene, camera, size), x, y + height)
    _paste(sheet, draw_birds_eye(scene, vehicle, PANEL), columns * width, 0)
    _paste(sheet, _draw_figures(scene, title), columns * width, PANEL[1])
    return sheet


def layout(sizes: Sequence[Size]) -> tuple[Size, int, Size]:
    """The size of a camera's tile, how many are in a row, and the sheet's size, which is even."""
    columns = min(len(sizes), MAX_COLUMNS)
    bounds = min(MAX_TILE_WIDTH, MAX_CAMERAS_WIDTH // columns), PANEL[1]
    width, height = np.max([fitted(size, bounds) for size in sizes], axis=0).tolist()
    width = width + width % 2
    rows = math.ceil(len(sizes) / columns)
    height = max(height, PANEL[1] // rows)
    return (width, height), columns, (columns * width + PANEL[0], 2 * max(rows * height, PANEL[1]))


def _draw_figures(scene: Scene, title: str) -> np.ndarray:
    panel = blank(PANEL, BACKGROUND)

    def write(text: str, x: int, y: int, colour: tuple[int, ...] = INK, scale: float = 0.52) -> None:
        cv2.putText(panel, text, (MARGIN + x, y), FONT, scale, colour, 1, cv2.LINE_AA)

    write(title, 0, 30, SOFT)
    verdict = verdict_of(scene)
    faults = f"   FAULT: {fault_text(scene)}" if scene.faults else ""
    line = verdict.word if scene.faults and verdict.reason in scene.faults else headline(verdict)
    write(line + faults, 0, 56, OBSTACLE if scene.faults else TONES[verdict.word], 0.6)
    for index, (name, value) in enumerate(figures(scene).items()):
        x = index % 3 * 205
        y = 84 + index // 3 * 58
        write(name, x, y, SOFT)
        write(value, x, y + 27, scale=0.68)
    if rows := object_rows(scene.objects, OBJECTS_LISTED):
        for number, row in enumerate([OBJECT_COLUMNS, *rows]):
            for x, cell in zip((0, 310, 410, 520), row, strict=True):
                write(cell[:34], x, 218 + number * LINE_PX, INK if number else SOFT)
    return panel


def _paste(sheet: np.ndarray, picture: np.ndarray, x: int, y: int) -> None:
    sheet[y : y + picture.shape[0], x : x + picture.shape[1]] = picture
