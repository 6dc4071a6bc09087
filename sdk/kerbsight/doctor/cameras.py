"""The machine's cameras and their modes, and whether each camera of a config gives sound frames."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from kerbsight.config import CameraConfig, Config
from kerbsight.doctor.result import CheckResult, Request
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import PUSHED, v4l2_modes
from kerbsight_runtime.types.faults import FAULTS, LATE, FaultKind
from kerbsight_runtime.types.optics import size_text
from kerbsight_runtime.types.scene import Scene

SCENES = 20
CENTRE_SHARE = 0.08  # of the view's height: the side of the square that is measured
MIN_MEASURED = 0.5
SCALE_TOLERANCE = 0.03
MATCH_TOLERANCE_PX = 0.25
CAMERA_FAULTS = [fault for fault in FAULTS.values() if fault.kind == FaultKind.CAMERA_FAULT]


def check(request: Request) -> Iterator[CheckResult]:
    yield from _devices()
    for index, camera in enumerate(request.config.cameras if request.config else ()):
        if request.config and camera.source != PUSHED:
            distance_m = request.distance_m if index == request.camera else None
            try:
                yield from _configured(f"camera {index}", request.config, camera, distance_m)
            except KerbsightError as error:
                yield CheckResult(f"camera {index}", "fail", without_passwords(str(error)))


def _devices() -> Iterator[CheckResult]:
    paths = v4l2_modes.device_paths()
    if not paths:
        yield CheckResult("V4L2 cameras", "note", "there is no /dev/video*")
    for path in paths:
        try:
            if camera := v4l2_modes.describe(path):
                lines = [f"{camera.card} ({camera.driver})", *map(str, camera.modes)]
                yield CheckResult(str(path), "ok", "\n".join(lines))
        except OSError as error:
            fix = "sudo usermod -aG video $USER" if isinstance(error, PermissionError) else None
            yield CheckResult(str(path), "note", error.strerror or str(error), fix)


def _configured(
    name: str, config: Config, camera: CameraConfig, distance_m: float | None
) -> Iterator[CheckResult]:
    """The camera runs alone, with no model and no output."""
    alone = Config(vehicle=config.vehicle, cameras=[camera], stereo=config.stereo, expiry_ms=config.expiry_ms)
    with Pipeline(alone) as pipeline:
        scenes = list(islice(pipeline, SCENES))[-SCENES // 2 :]  # the first ones let the exposure settle
    source, status = pipeline.sources[0], pipeline.report()["cameras"][0]
    lasting = [
        fault for fault in CAMERA_FAULTS if 2 * sum(fault in scene.faults for scene in scenes) > len(scenes)
    ]
    # Frames that are only somewhat late leave a gap after each, which is every other scene.
    late = [fault for scene in scenes for fault in scene.faults if fault == LATE]
    if 3 * len(late) > len(scenes):
        yield CheckResult(name, "fail", f"{source.name}: {LATE}: {late[-1].cause}", LATE.remedy)
        return
    if lasting:
        detail = ": ".join(filter(None, (source.name, lasting[0], status.get("last_error"))))
        yield CheckResult(name, "fail", detail, lasting[0].remedy)
        return
    modes = (f"{device}: {mode}" for device, mode in status.get("modes", {}).items())
    wait = pipeline.report()["stages_ms"].get("wait")
    age = f", {wait['median']:.0f} ms old when they are read" if wait else ""
    yield CheckResult(
        name, "ok", "\n".join([f"{source.name} at {1e9 / source.period_ns:.4g} frames/s{age}", *modes])
    )
    rig = source.rig.scaled(camera.scale)
    if not rig.single:
        facts = f"{size_text(rig.size)}, baseline {rig.baseline_m:.4f} m, focal length {rig.focal_px:.1f} px"
        drift = f"rows corrected by {status['alignment']['drift'][0]:.2f} px"
        drift = "it gives its own depth" if rig.depth else drift
        yield CheckResult(
            f"{name} calibration", "note" if rig.notes else "ok", "\n".join([facts, drift, *rig.notes])
        )
    if distance_m:
        yield _scale(f"{name} scale", rig, scenes, distance_m)


def _scale(name: str, rig: StereoRig, scenes: list[Scene], distance_m: float) -> CheckResult:
    half = max(4, round(CENTRE_SHARE * rig.size[1] / 2))
    x, y = rig.size[0] // 2, rig.size[1] // 2
    centre = np.s_[y - half : y + half, x - half : x + half]
    maps = [view.disparity for scene in scenes for view in scene.views if view.disparity]
    measured = (
        np.concatenate([[], *(each.pixels[centre][each.valid[centre]] for each in maps)]) + rig.doffs_px
    )
    aim = "face a flat, textured target 2 to 5 m away that fills the middle of the left view"
    if not maps or len(measured) < MIN_MEASURED * len(maps) * (2 * half) ** 2:
        return CheckResult(name, "fail", "too little was measured in the middle of the view", aim)
    low, disparity_px, high = np.percentile(measured, (20, 50, 80))
    if low <= 0 or high - low > max(1, 0.1 * disparity_px):
        return CheckResult(name, "fail", "the middle of the view is not at one distance", aim)
    seen_m = float(np.linalg.norm(rig.points_m(np.array(x), np.array(y), disparity_px - rig.doffs_px)))
    error, excess_px = seen_m / distance_m - 1, disparity_px * (1 - seen_m / distance_m)
    detail = f"{seen_m:.3f} m seen for {distance_m:g} m measured ({error:+.1%})"
    if abs(error) <= SCALE_TOLERANCE:
        return CheckResult(name, "ok", detail)
    if rig.depth:
        return CheckResult(name, "fail", detail, "calibrate the camera with its maker's tool")
    if abs(excess_px) <= MATCH_TOLERANCE_PX:
        return CheckResult(name, "note", f"{detail}, which is too far away to judge", aim)
    return CheckResult(
        name,
        "fail",
        f"{detail}: either the baseline is {rig.baseline_m / (1 + error):.4f} m, not {rig.baseline_m:.4f} m, "
        f"or a camera has turned {abs(math.degrees(excess_px / rig.focal_px)):.2f}° in yaw",
        "measure between the lenses and set baseline_m; if that was right, kerbsight calibrate",
    )
