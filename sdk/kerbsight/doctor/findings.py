"""What `init` and `doctor` both say of a mounted camera."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median_low

from kerbsight.doctor.capability import Capability
from kerbsight.doctor.result import CheckResult
from kerbsight.doctor.trial import Trial
from kerbsight_runtime.types.faults import NO_GROUND, WRONG_MOUNT

LONG_BLIND_M = 1.0


def ground_finding(name: str, trial: Trial) -> CheckResult | None:
    """Whether a ground vehicle's camera finds the ground where its mount says. On a bench it need not."""
    if trial.detector.vehicle.kind != "ground" or not trial.measured:
        return None
    grounded = [scan.ray_scan for scan in trial.scans if scan.ray_scan and not scan.faults]
    if 2 * len(grounded) <= len(trial.scans):
        return CheckResult(name, "note", f"{NO_GROUND}: {NO_GROUND.cause}", NO_GROUND.remedy)
    if error_m := median_low(scan.mount_error_m for scan in grounded):
        where = f"{100 * abs(error_m):.0f} cm {'below' if error_m > 0 else 'above'}"
        detail = f"{WRONG_MOUNT}: the ground lies {where} where the mount says"
        return CheckResult(name, "fail", detail, WRONG_MOUNT.remedy)
    if trial.detector.mount is None:
        detail = "none is given, so the camera is taken to be above the middle of the vehicle"
        return CheckResult(name, "note", detail, "kerbsight init measures it")
    return CheckResult(name, "ok", "the ground is where the mount says")


def capability_finding(found: Capability, trials: Sequence[Trial]) -> CheckResult:
    """What the vehicle can do. It is a note where that is less than its config asks for."""
    name, vehicle = "what this rig can do", trials[0].detector.vehicle
    if found.blind_m is None:
        return CheckResult(name, "note", "no camera sees the way ahead, so it cannot go forward")
    flying = vehicle.kind == "drone"
    width = "never" if found.whole_width_m is None else f"from {found.whole_width_m:.2f} m"
    reach = "sees obstacles" if flying else f"tells a step of {200 * vehicle.max_step_m:.3g} cm"
    lines = [
        f"blind strip: {found.blind_m:.2f} m from the {'front' if flying else 'bumper'}; "
        f"the whole width is in view {width}",
        f"{reach}: up to {found.free_m:.1f} m ahead",
        f"top safe speed: {found.top_speed_mps:.1f} m/s, "
        f"braking at {vehicle.braking_mps2:g} m/s² with a margin of {vehicle.margin_m:g} m",
    ]
    if found.slow_start_m:
        lines.append(f"after a start: slow for {found.slow_start_m:.1f} m, past what it has not seen")
    if len(trials) == 1 and trials[0].free_m is not None:
        lines.append(f"in this view: {trials[0].free_m:.1f} m free")
    noise = "this camera's measured noise" if found.noise_measured else "a good camera's noise"
    heading = f"straight ahead on empty, textured ground, with {noise}"
    fix = _advice(found, trials[0])
    return CheckResult(name, "note" if fix else "ok", "\n".join([heading, *lines]), fix)


def _advice(found: Capability, trial: Trial) -> str | None:
    vehicle = trial.detector.vehicle
    if not found.top_speed_mps:
        return "it cannot drive, since it sees no further than its margin: check the floor, light and mount"
    if found.slow_start_m is None:
        return "it will only creep, since it never sees all the space that it needs: tilt the camera up"
    if found.top_speed_mps < vehicle.max_speed_mps:
        return (
            f"it will be held under its {vehicle.max_speed_mps:g} m/s: "
            "more light or texture, a longer baseline or more pixels let it see further"
        )
    if vehicle.kind == "ground" and (found.blind_m or 0) > LONG_BLIND_M:
        return "what enters the blind strip from the side is not seen: tilt the camera down, or move it back"
    return None
