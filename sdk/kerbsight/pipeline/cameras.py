"""From a config's `cameras` to their sources, and to the loop's cameras."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerbsight.config import CameraConfig, Config
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.models.stereo_network import NetworkMatcher
from kerbsight_runtime.recording.format import CameraSetup
from kerbsight_runtime.reid.places import GroundPlaneLocator
from kerbsight_runtime.sources import PUSHED, make_source
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.vehicle import Vehicle

MAX_STEREO_OFFSET_M = 20  # a stereo pair farther from the body origin has centimetres given as metres


def make_sources(config: Config, given: Sequence[Source]) -> list[Source]:
    """Each camera's source. Those that are `given` stand in turn for the cameras whose source is `push`."""
    waiting = list(given)
    sources = []
    for camera in config.cameras:
        request = camera.request(config.vehicle.build())
        if camera.source == PUSHED and waiting:
            if camera.calibration:
                raise InputError(f"{camera.calibration}: a pushed camera brings its own rig; leave this out")
            sources.append(waiting.pop(0))
            sources[-1].mount = request.mount or sources[-1].mount
        else:
            sources.append(make_source(request))
    if waiting:
        raise InputError(f"{waiting[0].name}: no camera is left for it; give one `source: {PUSHED}`")
    return sources


def body_mask(camera: CameraConfig, source: Source, recorded: CameraSetup | None) -> np.ndarray | None:
    """The vehicle's own body in the rectified left view, as the config or else the recording has it."""
    size = source.rig.scaled(camera.scale).size
    if camera.mask:
        return camera.mask.build(size)
    return recorded.body(size) if recorded else None


def make_camera(
    config: Config,
    index: int,
    source: Source,
    matcher: StereoMatcher | NetworkMatcher | None,
    body: np.ndarray | None,
    recorded: CameraSetup | None,
    metrics: Metrics,
) -> Camera:
    camera = config.cameras[index]
    vehicle = config.vehicle.build()
    rig = source.rig.scaled(camera.scale)
    if source.mount and not rig.single and max(map(abs, source.mount.position_m)) > MAX_STEREO_OFFSET_M:
        raise InputError(
            f"cameras[{index}].mount.position_m: is in metres, and at most {MAX_STEREO_OFFSET_M} from the "
            "origin unless the camera has a single view"
        )
    front_end = FrontEnd(
        rig,
        config.stereo.max_disparity,
        correct_drift=camera.correct_drift,
        sees_ground=vehicle.kind == "ground",
        backend="auto" if config.stereo.model and config.stereo.backend != "cpu" else config.stereo.backend,
        metrics=metrics,
    )
    masks = [each for each in (body, front_end.unseen) if each is not None]
    obstacle_detector = ObstacleDetector(
        rig,
        vehicle,
        source.mount,
        mask=np.any(masks, axis=0) if masks else None,
        max_disparity=config.stereo.max_disparity,
        max_range_m=config.max_range_m,
    )
    locator = _locator(camera, source, vehicle, recorded.locator if recorded else None)
    return Camera(index, source, front_end, matcher, obstacle_detector, metrics, locator)


def _locator(
    camera: CameraConfig, source: Source, vehicle: Vehicle, recorded: GroundPlaneLocator | None
) -> GroundPlaneLocator | None:
    """A single camera's locator, if it has a mount and a known lens. A guess would give wrong positions."""
    if not source.rig.single:
        if camera.fov_deg:
            raise InputError(
                f"{source.name}: fov_deg is for a single camera; stereo and depth have a calibration"
            )
        return None
    if source.mount is None or vehicle.kind != "ground":
        return None
    if camera.fov_deg and camera.calibration:
        raise InputError(f"{source.name}: give fov_deg or a calibration, not both")
    if camera.fov_deg:
        return GroundPlaneLocator(source.mount, math.radians(camera.fov_deg))
    if camera.calibration and not recorded:
        return GroundPlaneLocator(source.mount, source.rig.raw.left, source.rig.raw.size)
    if recorded is None:
        logging.getLogger("kerbsight").warning(
            "%s: has no fov_deg or calibration, so its objects have no position", source.name
        )
    return recorded and replace(recorded, mount=source.mount)
