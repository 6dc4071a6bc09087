"""What a recording holds beside its images: one setup, then one note for each turn of the loop."""

from __future__ import annotations

import base64
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel, Field

from kerbsight_runtime.alignment import Alignment
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.frame import Layout
from kerbsight_runtime.identity.places import Feet
from kerbsight_runtime.loop.turn import Cue
from kerbsight_runtime.optics import Size
from kerbsight_runtime.sources.pixels import decode_compressed
from kerbsight_runtime.vehicle import Mount, VehicleState

VERSION = 1
SETUP, SCENE, TURN = "/kerbsight/setup", "/kerbsight/scene", "/kerbsight/turn"


class Stored(BaseModel, ser_json_inf_nan="constants"):
    pass


class CameraSetup(Stored):
    rig: dict[str, Any]  # as in rig.yaml
    mount: Mount | None
    period_ns: int = Field(gt=0)
    body_png: str | None = None  # the mask, in Base64
    feet: Feet | None = None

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


class FrameNote(Stored):
    captured_ns: int
    index: int
    topics: list[str] = Field(min_length=1, max_length=2)
    layout: Layout


class ShotNote(Stored):
    frame: FrameNote | None
    faults: tuple[str, ...]
    state: VehicleState | None
    alignment: Alignment | None


class TurnNote(Stored):
    """The last message of its turn, so a turn that has one is whole."""

    number: int
    captured_ns: int
    expires_ns: int
    shots: list[ShotNote]
    state: VehicleState | None
    cues: dict[str, Cue]
