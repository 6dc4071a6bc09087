"""Runs the pipeline on `sim` towards a stand-in for an autopilot on loopback."""

from __future__ import annotations

import math
import socket
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from kerbsight.config import CameraConfig, Config
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import Vehicle

SPEED_MPS = Vehicle().max_speed_mps
MAX_SNAPSHOTS = 45
EXPIRY_MS = 600  # rendering counts towards a scene's age, and a busy machine should still have scenes to send


@dataclass(frozen=True)
class Trip:
    snapshots: list[Scene]
    messages: list[Any]  # all that arrived, as pymavlink decoded it
    report: dict[str, Any]
    vehicle: Vehicle
    rig: StereoRig

    @property
    def message_counts(self) -> dict[str, int]:
        return dict(Counter(message.get_type() for message in self.messages))


def drive(frames: int) -> Trip:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as autopilot:
        autopilot.bind(("127.0.0.1", 0))
        autopilot.setblocking(False)
        config = Config(
            cameras=[CameraConfig(source=f"sim?speed_mps={SPEED_MPS}")],
            outputs=[f"mavlink+udp://127.0.0.1:{autopilot.getsockname()[1]}?autopilot=px4"],
            expiry_ms=EXPIRY_MS,
        )
        snapshots, messages = [], []
        with Pipeline(config) as pipeline:
            for count, scene in enumerate(islice(pipeline, frames)):
                messages += _receive(autopilot)
                if count % math.ceil(frames / MAX_SNAPSHOTS) == 0:
                    snapshots.append(scene)
        messages += _receive(autopilot)
    return Trip(snapshots, messages, pipeline.metrics.report(), pipeline.vehicle, pipeline.sources[0].rig)


def _receive(autopilot: socket.socket) -> list[Any]:
    parser = mavlink.MAVLink(None)
    messages: list[Any] = []
    while True:
        try:
            messages += parser.parse_buffer(autopilot.recv(4096)) or []
        except BlockingIOError:
            return messages
