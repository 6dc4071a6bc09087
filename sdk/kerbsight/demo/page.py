"""Fills page.html with a trip's pictures and figures."""

from __future__ import annotations

import base64
import json
import platform
from importlib import resources
from typing import Any

import cv2
import numpy as np

from kerbsight.demo.drive import SPEED_MPS, Trip
from kerbsight.pictures.birds_eye import draw_birds_eye
from kerbsight.pictures.depth import draw_disparity
from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.scene.json_form import scene_to_json
from kerbsight_runtime.scene.types import Scene

NEAREST_M = 0.7  # the red end of the depth picture, the same in every frame


def render_page(trip: Trip) -> str:
    snapshots = [_snapshot(trip, scene) for scene in trip.snapshots]
    data = {
        "report": trip.report,
        "messages": trip.message_counts,
        "machine": f"{platform.system()} {platform.machine()}",
        "size": trip.rig.size,
        "speed_mps": SPEED_MPS,
        "snapshots": snapshots,
    }
    template = resources.files("kerbsight.demo").joinpath("page.html").read_text(encoding="utf-8")
    for name in ("view", "depth", "map"):  # so that a viewer without scripts shows the first frame
        template = template.replace(f"__{name.upper()}__", snapshots[0][name])
    return template.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))


def _snapshot(trip: Trip, scene: Scene) -> dict[str, Any]:
    view = scene.views[0]
    nearest_px = trip.rig.focal_px * trip.rig.baseline_m / NEAREST_M
    depth = draw_disparity(view.disparity, nearest_px) if view.disparity else np.zeros_like(view.frame.left)
    distances = (each for each in trip.messages if each.get_type() == "OBSTACLE_DISTANCE")
    message = next((each for each in distances if each.time_usec == scene.captured_ns // 1000), None)
    return {
        "time_s": (scene.captured_ns - trip.snapshots[0].captured_ns) / NS_PER_S,
        "scene": scene_to_json(scene),
        "message": message.to_dict() if message else None,
        "view": _data_url(view.frame.left, 78),
        "depth": _data_url(depth, 70),
        "map": _data_url(draw_birds_eye(scene, trip.vehicle), 90),
    }


def _data_url(image: np.ndarray, quality: int) -> str:
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
