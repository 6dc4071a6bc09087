"""What the live page and the demo's page share."""

from __future__ import annotations

from importlib import resources

import cv2
import numpy as np

from kerbsight.draw import birds_eye, camera
from kerbsight.draw.camera import draw_camera, draw_depth, fitted, view_of
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import Vehicle

MIN_WIDTH, MAX_WIDTH, MAX_HEIGHT = 640, 1024, 600
KEYS = {
    "__CAMERA_KEY__": {
        "free way": camera.WAY,
        "walkable": birds_eye.FREE,
        "off limits": birds_eye.OFF_LIMITS,
        "edge": birds_eye.EDGE,
        "obstacle": birds_eye.OBSTACLE,
        "kerb": birds_eye.KERB,
        "drop-off": birds_eye.DROP,
    },
    "__MAP_KEY__": {
        "free": birds_eye.FREE,
        "off limits": birds_eye.OFF_LIMITS,
        "not in the mask": birds_eye.UNNAMED,
        "unknown": birds_eye.UNKNOWN,
        "edge": birds_eye.EDGE,
        "obstacle": birds_eye.OBSTACLE,
        "kerb": birds_eye.KERB,
        "drop-off": birds_eye.DROP,
    },
}


def template(package: str) -> str:
    """A package's page.html, with the shared style, script and colour keys in it."""
    page = resources.files(package).joinpath("page.html").read_text(encoding="utf-8")
    for marker, name in (("/*STYLE*/", "shared.css"), ("/*SCRIPT*/", "shared.js")):
        page = page.replace(marker, resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))
    for marker, key in KEYS.items():
        spans = (
            f'<span data-name="{name}" style="--colour: rgb{bgr[::-1]}">{name}</span>'
            for name, bgr in key.items()
        )
        page = page.replace(marker, " ".join(spans))
    return page


def jpegs(scene: Scene, vehicle: Vehicle, index: int, size: tuple[int, int]) -> dict[str, bytes]:
    """One camera's pictures and the map. `size` stands in while the camera gives no frame."""
    view = view_of(scene, index)
    size = image_size(view.frame.left) if view else size
    large = fitted(size, (min(max(size[0], MIN_WIDTH), MAX_WIDTH), MAX_HEIGHT))
    return {
        "camera": _jpeg(draw_camera(scene, index, large, vehicle), 78),
        "depth": _jpeg(draw_depth(scene, index, fitted(size, (MIN_WIDTH, MAX_HEIGHT))), 70),
        "map": _jpeg(birds_eye.draw_birds_eye(scene, vehicle), 88),
    }


def _jpeg(picture: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
