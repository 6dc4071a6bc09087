"""`kerbsight init`"""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.calibration_options import BaselineOption, RectifiedFlag, ResizedFromOption, hints_of
from kerbsight.cli.doctor import print_finding
from kerbsight.cli.report import JsonFlag, print_json, stdout
from kerbsight_runtime.base.errors import InputError


def _option(panel: str, text: str) -> Any:
    return typer.Option(help=text, rich_help_panel=panel)


def command(
    out: Annotated[Path, typer.Option(help="The file to write. An earlier one is kept.")] = Path(
        "robot.yaml"
    ),
    source: Annotated[
        str | None, typer.Option(help="As for run. By default, the camera that is found.")
    ] = None,
    calib: Annotated[Path | None, typer.Option(help="The calibration, if the source has none.")] = None,
    baseline_m: BaselineOption = None,
    resized_from: ResizedFromOption = None,
    rectified: RectifiedFlag = False,
    mask: Annotated[Path | None, typer.Option(help="An image that is white on the vehicle's body.")] = None,
    kind: Annotated[str | None, _option("Vehicle", "ground or drone.")] = None,
    width_m: Annotated[float | None, _option("Vehicle", "At its widest.")] = None,
    length_m: Annotated[float | None, _option("Vehicle", "From bumper to bumper.")] = None,
    height_m: Annotated[float | None, _option("Vehicle", "At its highest.")] = None,
    max_step_m: Annotated[float | None, _option("Vehicle", "The highest step that it drives over.")] = None,
    max_speed_mps: Annotated[float | None, _option("Vehicle", "Its top speed.")] = None,
    braking_mps2: Annotated[float | None, _option("Vehicle", "What it reaches on its worst ground.")] = None,
    setback_m: Annotated[float | None, _option("Mount", "From the front bumper back to the lens.")] = None,
    camera_left_m: Annotated[float | None, _option("Mount", "From the middle to the left lens.")] = None,
    camera_height_m: Annotated[
        float | None, _option("Mount", "Above the floor, or above a drone's middle.")
    ] = None,
    pitch_down_deg: Annotated[float | None, _option("Mount", "In place of the measured pitch.")] = None,
    controller: Annotated[
        str | None, _option("Controller", "none, ardupilot, px4, arduino, can, ros2 or an output's address.")
    ] = None,
    port: Annotated[str | None, _option("Controller", "Its serial port, CAN interface or HOST:PORT.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing, and take the defaults.")] = False,
    json: JsonFlag = False,
) -> None:
    """Find the camera, measure its mount from the floor, and write a robot.yaml. It asks for the rest."""
    from kerbsight.config import CameraConfig
    from kerbsight.wizard.camera import ask_source, calibrated
    from kerbsight.wizard.mount import MountOptions
    from kerbsight.wizard.questions import Questions, each_warning_once
    from kerbsight.wizard.steps import Options, set_up
    from kerbsight_runtime.base.yaml_file import validate

    if out.is_dir():
        raise InputError(f"{out}: is a folder; name a file, as in {out / 'robot.yaml'}")
    questions = Questions(asking=not yes)
    keys = {
        "source": ask_source(questions, source),
        "calibration": calib,
        "mask": mask and {"image": mask},
        **asdict(hints_of(baseline_m, resized_from, rectified)),
    }
    numbers = {
        "width_m": width_m,
        "length_m": length_m,
        "height_m": height_m,
        "max_step_m": max_step_m,
        "max_speed_mps": max_speed_mps,
        "braking_mps2": braking_mps2,
    }
    mount = MountOptions(setback_m, camera_left_m, camera_height_m, pitch_down_deg)
    with each_warning_once():
        camera = calibrated(questions, validate(keys, CameraConfig, "the camera"), out.parent)
        outcome = set_up(questions, camera, Options(kind, numbers, mount, controller, port), out)
    if json:
        written = outcome.config.cameras[0].mount
        print_json(
            {
                "version": 1,
                "file": str(out),
                "mount": written and written.model_dump(),
                "capability": outcome.capability and asdict(outcome.capability),
                "findings": [asdict(each) for each in outcome.findings],
            }
        )
    else:
        for finding in outcome.findings:
            print_finding(finding)
        stdout.print(f"Wrote {out}. Next: kerbsight run {shlex.quote(str(out))} --view")
    raise typer.Exit(int(any(each.state == "fail" for each in outcome.findings)))
