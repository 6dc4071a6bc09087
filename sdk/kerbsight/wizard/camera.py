"""The camera and its calibration."""

from __future__ import annotations

from pathlib import Path

from kerbsight.config import CameraConfig
from kerbsight.wizard.questions import Questions
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import is_path, make_source
from kerbsight_runtime.sources.discovery import find_cameras
from kerbsight_runtime.sources.request import NeedsCalibration
from kerbsight_runtime.vehicle import Vehicle

ZED_SETTINGS = Path("/usr/local/zed/settings")  # where the maker's tools keep each camera's calibration
NOT_FOUND = (
    "No stereo or depth camera is found; kerbsight doctor lists the devices. The address sim needs none."
)


def ask_source(questions: Questions, given: str | None) -> str:
    """The given address, that of the one camera that is plugged in, or the user's choice."""
    found = [] if given else find_cameras()
    for number, camera in enumerate(found, 1):
        questions.tell(f"{'Found' if len(found) == 1 else f'{number}.'} {camera.model}: {camera.address}")
    if len(found) == 1:
        return found[0].address
    if not (given or found):
        questions.tell(NOT_FOUND)

    def parse(text: str) -> str:
        if text.isdecimal() and 1 <= int(text) <= len(found):
            return found[int(text) - 1].address
        paths = [str(Path(each).expanduser()) for each in text.split("|")]
        return "|".join(paths) if is_path(text) else text

    question = "The camera's number or address" if found else "The camera's address, or a folder"
    return questions.ask("--source", given or None, question, None, parse)


def calibrated(questions: Questions, camera: CameraConfig, folder: Path) -> CameraConfig:
    """The camera with a calibration that fits it. `folder` is where robot.yaml goes."""

    def parse(text: str) -> CameraConfig:
        # A terminal quotes the name of a file that is dropped into it.
        named = camera.model_copy(update={"calibration": Path(text.strip("'\"")).expanduser()})
        _check(named)
        return named

    try:
        _check(camera)
    except NeedsCalibration as error:
        if not questions.asking:
            raise
        questions.tell(str(error))
        nearby = [*folder.glob("rig.yaml"), *folder.glob("SN*.conf"), *ZED_SETTINGS.glob("SN*.conf")]
        for path in nearby:
            questions.tell(f"There is {path}")
        # None is a default: another camera's calibration would give wrong ranges.
        return questions.ask("--calib", None, "The calibration's file or folder", None, parse)
    return camera


def _check(camera: CameraConfig) -> None:
    if camera.source.lower().endswith(".mcap"):  # it may be a recording, which only a pipeline opens
        return
    source = make_source(camera.request(Vehicle()))
    if source.rig.single:
        raise InputError(
            f"{source.name}: gives one view, which measures no depth; "
            "if its image holds two, add ?layout=side-by-side or ?layout=top-bottom"
        )
