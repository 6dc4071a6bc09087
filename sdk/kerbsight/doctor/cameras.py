"""The machine's cameras and their modes, whether a config's give sound frames, and what they allow."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from kerbsight.doctor.capability import assess
from kerbsight.doctor.findings import capability_finding, ground_finding
from kerbsight.doctor.result import CheckResult, Request
from kerbsight.doctor.trial import Trial
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import PUSHED, v4l2_modes
from kerbsight_runtime.sources.discovery import find_cameras
from kerbsight_runtime.types.faults import FaultKind
from kerbsight_runtime.types.optics import size_text
from kerbsight_runtime.types.scene import Scene

CENTRE_SHARE = 0.08  # of the view's height: the side of the square that is measured
MIN_MEASURED = 0.5
SCALE_TOLERANCE = 0.03
MATCH_TOLERANCE_PX = 0.25


def check(request: Request) -> Iterator[CheckResult]:
    yield from _devices()
    if request.config is None:
        return
    trials = []
    for index, camera in enumerate(request.config.cameras):
        if camera.source == PUSHED:
            continue
        name = f"camera {index}"
        try:
            trial = Trial.run(request.config, camera)
        except KerbsightError as error:
            yield CheckResult(name, "fail", without_passwords(str(error)))
            continue
        if fault := trial.lasting(FaultKind.CAMERA_FAULT):
            yield CheckResult(name, "fail", trial.describe(fault), fault.remedy)
            continue
        yield from _configured(name, trial, request.distance_m if index == request.camera else None)
        trials.append(trial)
    if len(trials) == len(request.config.cameras) and (found := assess(trials)):
        yield capability_finding(found, trials)


def _devices() -> Iterator[CheckResult]:
    for found in find_cameras():
        yield CheckResult(found.model, "ok", f"its address is {found.address}")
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


def _configured(name: str, trial: Trial, distance_m: float | None) -> Iterator[CheckResult]:
    status = trial.report["cameras"][0]
    modes = (f"{device}: {mode}" for device, mode in status.get("modes", {}).items())
    wait = trial.report["stages_ms"].get("wait")
    age = f", {wait['median']:.0f} ms old when they are read" if wait else ""
    yield CheckResult(
        name, "ok", "\n".join([f"{trial.source.name} at {trial.rate_hz:.4g} frames/s{age}", *modes])
    )
    rig = trial.detector.rig
    if not rig.single:
        facts = f"{size_text(rig.size)}, baseline {rig.baseline_m:.4f} m, focal length {rig.focal_px:.1f} px"
        drift = f"rows corrected by {status['alignment']['drift'][0]:.2f} px"
        drift = "it gives its own depth" if rig.depth else drift
        yield CheckResult(
            f"{name} calibration", "note" if rig.notes else "ok", "\n".join([facts, drift, *rig.notes])
        )
    if ground := ground_finding(f"{name} mount", trial):
        yield ground
    if distance_m:
        yield _scale(f"{name} scale", rig, trial.scenes, distance_m)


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
