"""The order of the steps. Nothing is written until the finished config has run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kerbsight.config import CameraConfig, Config
from kerbsight.doctor.capability import Capability, assess
from kerbsight.doctor.findings import capability_finding, ground_finding
from kerbsight.doctor.result import CheckResult
from kerbsight.doctor.trial import Trial
from kerbsight.wizard.controller import ask_controller
from kerbsight.wizard.mount import MountOptions, ask_mount, range_in_view_m, tell_floor
from kerbsight.wizard.questions import Questions
from kerbsight.wizard.robot_file import write_config
from kerbsight.wizard.vehicle import ask_kind, ask_vehicle
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.types.faults import FaultKind
from kerbsight_runtime.types.optics import size_text


@dataclass(frozen=True)
class Options:
    """The answers that the command line has given. None is not given."""

    kind: str | None
    vehicle: Mapping[str, float | None]  # by their keys in robot.yaml
    mount: MountOptions
    controller: str | None
    port: str | None


@dataclass(frozen=True)
class Outcome:
    """The config that was written, and what its trial showed."""

    config: Config
    capability: Capability | None
    findings: Sequence[CheckResult]


def set_up(questions: Questions, camera: CameraConfig, options: Options, out: Path) -> Outcome:
    """The camera runs before most questions are asked, so that a fault in it wastes no answers."""
    usual = ask_kind(questions, options.kind)
    posture = (
        "Hold the drone level, 1 m up" if usual.kind == "drone" else "The vehicle must stand level on it"
    )
    questions.tell(f"Looking at the floor. {posture}, with 2 m clear ahead.")
    trial = _sound_trial(Config(vehicle=usual, cameras=[camera]))
    rig = trial.source.rig
    kind = "its own depth" if rig.depth else f"a baseline of {rig.baseline_m:.3f} m"
    questions.tell(f"The camera gives {size_text(rig.size)} at {trial.rate_hz:.3g} frames/s, with {kind}.")

    floor = tell_floor(questions, options.mount, trial)
    vehicle = ask_vehicle(questions, usual, options.vehicle)
    camera.mount = ask_mount(questions, options.mount, vehicle.build(), trial.source.rig, floor)
    address = ask_controller(questions, options.controller, options.port)
    config = Config(
        vehicle=vehicle, cameras=[camera], max_range_m=range_in_view_m(trial, camera.mount.build())
    )
    trial = _sound_trial(config)
    capability = assess([trial])
    findings = [ground_finding("mount", trial), capability and capability_finding(capability, [trial])]

    output = make_output(address) if address else None
    withheld = bool(output and output.controller and not (output.local or trial.source.live))
    if withheld:
        detail = (
            f"left as a comment, since {trial.source.name} is no live camera and must not drive a vehicle"
        )
        findings.append(CheckResult("controller", "note", detail))
    if vehicle.kind == "drone" and trial.source.live and not (address or "").lower().startswith("mavlink+"):
        detail = "without an autopilot's attitude, every scene of a drone is a stop"
        findings.append(CheckResult("controller", "note", detail, "add a mavlink+ address to outputs"))
    config.outputs = [address] if address and not withheld else []
    remarks = [f"Assumed, so check them: {' '.join(questions.assumed)}"] if questions.assumed else []
    findings += [CheckResult("answers", "note", remark) for remark in remarks]
    write_config(out, config, remarks, [address] if address and withheld else [])
    return Outcome(config, capability, [each for each in findings if each])


def _sound_trial(config: Config) -> Trial:
    trial = Trial.run(config, config.cameras[0])
    if fault := trial.lasting(FaultKind.CAMERA_FAULT):
        raise KerbsightError(f"{trial.describe(fault)}; fix: {fault.remedy}")
    if not trial.measured:
        raise KerbsightError(f"{trial.source.name}: measures no depth; it needs two views or a depth image")
    return trial
