"""One MCAP file being written. Whatever has reached the disk can be read, even if the rest never does."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path
from typing import IO, cast

import numpy as np
from mcap.writer import CompressionType, Writer

from kerbsight_runtime.calibration import rig_from_document
from kerbsight_runtime.calibration.ros import camera_infos
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.recording import messages
from kerbsight_runtime.recording.format import (
    CYCLE,
    SCENE,
    SETUP,
    CameraRecord,
    CycleRecord,
    FrameRecord,
    Setup,
)
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.scene_json import scene_to_json

CHUNK_BYTES = 4 * 2**20
SIDES = ("left", "right")


class Spool:
    """Takes bytes without fail, and keeps those that the disk refuses, so that the file has no hole."""

    def __init__(self, disk: io.FileIO) -> None:
        self._disk, self._written = disk, 0
        self._waiting: list[memoryview] = []

    def write(self, data: bytes) -> int:
        self._waiting.append(memoryview(data))
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        """The MCAP writer calls this, and must not see an error."""

    def drain(self) -> None:
        while self._waiting:
            self._waiting[0] = self._waiting[0][self._disk.write(self._waiting[0]) :]
            if not self._waiting[0]:
                del self._waiting[0]


class RecordingFile:
    """The writer of one recording's messages."""

    def __init__(self, path: Path, setup: Setup, epoch_ns: int) -> None:
        """`epoch_ns` turns the loop's times into the calendar times that viewers show."""
        self._disk = io.FileIO(path, "x")
        self._spool, self._setup, self._epoch_ns = Spool(self._disk), setup, epoch_ns
        self._writer = Writer(cast(IO[bytes], self._spool), CHUNK_BYTES, CompressionType.LZ4)
        self._writer.start(profile="ros2", library="kerbsight")
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self._infos = [camera_infos(rig_from_document(path, each.rig)) for each in setup.cameras]

    def add(self, cycle: CycleInput, scene: Scene) -> None:
        stamp_ns = cycle.captured_ns + self._epoch_ns
        if SETUP not in self._channels:
            self._put(SETUP, stamp_ns, messages.string(self._setup.to_json()))
        cameras = [
            CameraRecord(
                frame=self._put_frame(camera, given.frame) if given.frame else None,
                faults=given.faults,
                state=given.state,
                alignment=given.alignment,
            )
            for camera, given in enumerate(cycle.cameras)
        ]
        if cycle.state:
            measured_ns = cycle.state.measured_ns + self._epoch_ns
            self._put("/vehicle/twist", stamp_ns, messages.twist(measured_ns, cycle.state))
            self._put("/vehicle/attitude", stamp_ns, messages.attitude(measured_ns, cycle.state))
        self._put("/scan", stamp_ns, messages.scan(stamp_ns, scene))
        self._put(SCENE, stamp_ns, messages.string(json.dumps(scene_to_json(scene), separators=(",", ":"))))
        record = CycleRecord.model_validate(vars(cycle) | {"cameras": cameras})
        self._put(CYCLE, stamp_ns, messages.string(record.to_json()))

    def save(self, everything: bool) -> None:
        """Hand the disk the chunks that are full or, with `everything`, the open one too."""
        if everything:
            self._writer.flush()
        self._spool.drain()

    def close(self) -> None:
        with self._disk:
            self._writer.finish()
            self._spool.drain()
            os.fsync(self._disk.fileno())

    def _put_frame(self, camera: int, frame: Frame) -> FrameRecord:
        stamp_ns, topics = frame.captured_ns + self._epoch_ns, []
        parts: list[bytes | np.ndarray] = [*frame.jpegs] or [frame.left]
        if frame.right is not None and not frame.jpegs:
            parts.append(frame.right)
        for side, part in enumerate(parts):
            name = f"camera{camera}/{SIDES[side]}" if len(parts) == 2 else f"camera{camera}"
            frame_id = f"{name.replace('/', '_')}_optical"
            if len(parts) == 2 and f"/{name}/camera_info" not in self._channels:
                info = messages.camera_info(stamp_ns, frame_id, self._infos[camera][side])
                self._put(f"/{name}/camera_info", stamp_ns, info)
            if isinstance(part, bytes):
                topic, message = f"/{name}/image_raw/compressed", messages.jpeg(stamp_ns, frame_id, part)
            else:
                topic, message = f"/{name}/image_raw", messages.image(stamp_ns, frame_id, part)
            self._put(topic, stamp_ns, message)
            topics.append(topic)
        layout = frame.layout if frame.jpegs else "mono"
        return FrameRecord(captured_ns=frame.captured_ns, index=frame.index, topics=topics, layout=layout)

    def _put(self, topic: str, stamp_ns: int, message: messages.Message) -> None:
        if message.kind not in self._schemas:
            name, text = message.kind.replace("/", "/msg/"), messages.definition(message.kind)
            self._schemas[message.kind] = self._writer.register_schema(name, "ros2msg", text.encode())
        if topic not in self._channels:
            self._channels[topic] = self._writer.register_channel(topic, "cdr", self._schemas[message.kind])
        self._writer.add_message(self._channels[topic], stamp_ns, message.data, stamp_ns)
