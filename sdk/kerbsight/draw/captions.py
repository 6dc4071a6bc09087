"""A scene in words, the same on the live page, in a video and in the demo."""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime.mapping.ranges import means_stop, verdict_of
from kerbsight_runtime.types.faults import Fault, FaultKind
from kerbsight_runtime.types.scene import Basis, Objects, Scene
from kerbsight_runtime.types.verdict import Verdict

UNKNOWN = "unknown"
OBJECT_COLUMNS = ("Object", "Range", "Speed", "Collision")


def figures(scene: Scene) -> dict[str, str]:
    """A scene's figures by their labels. What is not known says so, and is never a zero."""
    sectors = scene.sectors
    corridor = scene.corridor
    limit_mps = verdict_of(scene).speed_limit_mps
    known = math.isfinite(limit_mps) and not means_stop(scene)
    nearest_m = np.fmin.reduce(sectors.range_m)
    no_obstacle = "none seen" if sectors.clear_m.any() else UNKNOWN
    shown = {
        "Free ahead": _amount(math.floor(10 * scene.free_m + 1e-3) / 10, "m") if known else UNKNOWN,
        "Nearest obstacle": _amount(nearest_m, "m", no_obstacle),
    }
    if corridor:
        length = "Corridor, if flat" if corridor.basis == Basis.FLAT_GROUND else "Corridor free"
        shown |= {
            length: _amount(corridor.free_m or math.nan, "m", UNKNOWN),
            "Width": _amount(corridor.width_m, "m", UNKNOWN),
            "Off centre": _sideways(corridor.offset_m, "{:.2f} m"),
            "Heading": _sideways(math.degrees(corridor.heading_rad), "{:.0f} deg"),
        }
    return shown


def headline(verdict: Verdict) -> str:
    """GO, SLOW or STOP, with the limit and the reason's word."""
    speed = _amount(verdict.speed_limit_mps or math.nan, "m/s")
    return " ".join(filter(None, (verdict.word, speed))) + (f": {verdict.reason}" if verdict.reason else "")


def object_name(objects: Objects, index: int) -> str:
    """The class, then the track in its camera and the identity across cameras, where it has them."""
    track, identity = objects.track_ids[index], objects.identities[index]
    numbers = (f" #{track}" if track >= 0 else "") + (f" ID {identity}" if identity >= 0 else "")
    return objects.class_names[index] + numbers


def object_rows(objects: Objects, limit: int) -> list[tuple[str, str, str, str]]:
    """Under OBJECT_COLUMNS: the soonest collisions, then the nearest objects."""
    range_m = objects.range_m
    collision_s = objects.time_to_collision_s
    speed_mps = np.linalg.norm(objects.velocity_mps, axis=1)
    return [
        (
            object_name(objects, index),
            _amount(range_m[index], "m"),
            _amount(speed_mps[index], "m/s"),
            _amount(collision_s[index], "s"),
        )
        for index in np.lexsort((range_m, np.nan_to_num(collision_s, nan=np.inf)))[:limit].tolist()
    ]


def fault_text(scene: Scene) -> str:
    """Each fault once, with its camera where there are several."""
    placed = {fault.word for fault in scene.faults if fault.camera is not None}
    return ", ".join(fault for fault in scene.faults if fault not in placed)


def camera_faults(scene: Scene, camera: int) -> list[Fault]:
    """One camera's faults. Only a scene of several cameras names the camera with each."""
    if any(fault.camera is not None for fault in scene.faults):
        return [Fault.of(fault.word) for fault in scene.faults if fault.camera == camera]
    return [fault for fault in scene.faults if fault.kind != FaultKind.MODEL_FAULT]


def _amount(value: float, unit: str, missing: str = "") -> str:
    return f"{value:.1f} {unit}" if math.isfinite(value) else missing


def _sideways(leftwards: float, form: str) -> str:
    if not math.isfinite(leftwards):
        return UNKNOWN
    amount = form.format(abs(leftwards))
    return amount if amount == form.format(0) else f"{amount} {'left' if leftwards > 0 else 'right'}"
