"""Positions for the objects of a camera that has one view."""

from __future__ import annotations

import logging
import math
from dataclasses import replace

from kerbsight.config import CameraConfig
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.identity.places import Feet
from kerbsight_runtime.protocols import Source
from kerbsight_runtime.vehicle import Vehicle


def feet_of(camera: CameraConfig, source: Source, vehicle: Vehicle, recorded: Feet | None) -> Feet | None:
    """It takes a mount above the ground and a known lens. A guessed lens would give wrong positions."""
    if not source.rig.single:
        if camera.fov_deg:
            raise InputError(
                f"{source.name}: fov_deg is for a single camera; a stereo pair has its calibration"
            )
        return None
    if source.mount is None or vehicle.kind != "ground":
        return None
    if camera.fov_deg and camera.calibration:
        raise InputError(f"{source.name}: give fov_deg or a calibration, not both")
    if camera.fov_deg:
        return Feet(source.mount, math.radians(camera.fov_deg))
    if camera.calibration and not recorded:
        return Feet(source.mount, source.rig.raw.left, source.rig.raw.size)
    if recorded is None:
        logging.getLogger("kerbsight").warning(
            "%s: has no fov_deg or calibration, so its objects have no position", source.name
        )
    return recorded and replace(recorded, mount=source.mount)
