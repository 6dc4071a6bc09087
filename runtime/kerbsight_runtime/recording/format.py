"""What a recording holds beside its images: one setup, then one record for each cycle of the loop."""

from __future__ import annotations

import base64
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BaseModel, Field

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.camera.alignment import Alignment
from kerbsight_runtime.loop.cycle import InferenceRecord
from kerbsight_runtime.reid.places import GroundPlaneLocator
from kerbsight_runtime.sources.pixels import decode_compressed
from kerbsight_runtime.types.frame import Layout, Skew
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.vehicle import Mount, VehicleState

VERSION = 1
SETUP = "/kerbsight/setup"
SCENE = "/kerbsight/scene"
CYCLE = "/kerbsight/turn"
MAX_HAZARDS = 4096

Bounded = Annotated[float, Field(ge=-1e6, le=1e6)]
# A row of LocalMap.hazards. Its kerb height may be NaN.
HazardRow = tuple[
    Bounded, Bounded, Bounded, Bounded, Bounded, Bounded, float, Bounded, Bounded, Bounded, Bounded, Bounded
]


class Stored(BaseModel, ser_json_inf_nan="constants", populate_by_name=True):
    """A JSON message. An alias is a field's key in the file."""

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)


class CameraSetup(Stored):
    rig: dict[str, Any]  # as in rig.yaml
    mount: Mount | None
    period_ns: int = Field(gt=0)
    body_png: str | None = None  # the mask, in Base64
    locator: GroundPlaneLocator | None = Field(default=None, alias="feet")
    standard: bool = False  # the rig's, which rig.yaml does not hold

    def body(self, size: Size) -> np.ndarray | None:
        if self.body_png is None:
            return None
        try:
            mask = decode_compressed(base64.b64decode(self.body_png))
        except ValueError as error:
            raise InputError("the recording's mask is damaged") from error
        return cv2.resize(mask, size) > 0


def to_png_text(mask: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".png", mask.astype(np.uint8) * 255)[1].tobytes()).decode()


class Setup(Stored):
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    config: dict[str, Any]
    cameras: list[CameraSetup] = Field(min_length=1)
    paced: bool


class FrameRecord(Stored):
    captured_ns: int
    index: int
    topics: list[str] = Field(min_length=1, max_length=2)
    layout: Layout
    depth: bool = False  # the first topic is depth, and any second one its image
    skew: Skew | None = None
    reduction: Literal[1, 2, 4, 8] = 1


class CameraRecord(Stored):
    frame: FrameRecord | None
    faults: tuple[str, ...]
    state: VehicleState | None
    alignment: Alignment | None


class CycleRecord(Stored):
    """A CycleInput without its images. It is its cycle's last message, so a cycle that has one is whole."""

    number: int
    captured_ns: int
    expires_ns: int
    cameras: list[CameraRecord] = Field(alias="shots")
    state: VehicleState | None
    inferences: dict[str, InferenceRecord] = Field(alias="cues")
    release: bool = False
    restored: tuple[HazardRow, ...] = Field(default=(), max_length=MAX_HAZARDS)
