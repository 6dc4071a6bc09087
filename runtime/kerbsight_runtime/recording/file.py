"""One MCAP file being written. Whatever has reached the disk can be read, even if the rest never does."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path
from typing import IO, cast

import numpy as np
from mcap.writer import CompressionType, Writer

from kerbsight_runtime.base.images import image_size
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
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.scene_json import scene_to_json
from kerbsight_runtime.vehicle import Mount

CHUNK_BYTES = 4 * 2**20
SIDES = ("left", "right")
TF_STATIC = "/tf_static"
# rosbag2 plays a topic as it was offered, and tf listens only to one that is kept for late subscribers.
LATCHED = {
    "offered_qos_profiles": "- {history: 1, depth: 16, reliability: 1, durability: 1, "
    "deadline: {sec: 0, nsec: 0}, lifespan: {sec: 0, nsec: 0}, liveliness: 1, "
    "liveliness_lease_duration: {sec: 0, nsec: 0}, avoid_ros_namespace_conventions: false}"
}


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
        self._rigs = [rig_from_document(path, each.rig) for each in setup.cameras]
        self._poses: dict[str, np.ndarray] = {}  # of the optical frames that /tf_static has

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
        self._put_poses(stamp_ns, cycle, scene)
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
        stamp_ns = frame.captured_ns + self._epoch_ns
        rig = self._rigs[camera]
        if frame.reduction > 1 and not frame.jpegs:
            rig = rig.for_frames(image_size(frame.left))
        topics = []
        for side, (name, part) in enumerate(_parts(camera, frame).items()):
            frame_id = _frame_id(camera, name)
            if "/" in name and f"/{name}/camera_info" not in self._channels:
                info = camera_infos(rig)[side if frame.depth is None else 0]
                self._put(f"/{name}/camera_info", stamp_ns, messages.camera_info(stamp_ns, frame_id, info))
            if isinstance(part, bytes):
                topic, message = f"/{name}/image_raw/compressed", messages.jpeg(stamp_ns, frame_id, part)
            else:
                topic, message = f"/{name}/image_raw", messages.image(stamp_ns, frame_id, part)
            self._put(topic, stamp_ns, message)
            topics.append(topic)
        return FrameRecord.model_validate(
            {
                "captured_ns": frame.captured_ns,
                "index": frame.index,
                "topics": topics,
                "layout": frame.layout if frame.jpegs else "mono",
                "depth": frame.depth is not None,
                "skew": frame.skew,
                "reduction": frame.reduction,
            }
        )

    def _put_poses(self, stamp_ns: int, cycle: CycleInput, scene: Scene) -> None:
        """Each camera's mount or, without one, its first pose over the ground. One message holds them all."""
        known = len(self._poses)
        for view in scene.views:
            mount = self._setup.cameras[view.camera].mount or view.pose
            frame = cycle.cameras[view.camera].frame
            if frame and mount and (mount != Mount() or self._setup.cameras[view.camera].mount):
                for name in _parts(view.camera, frame):
                    if (frame_id := _frame_id(view.camera, name)) not in self._poses:
                        self._poses[frame_id] = _pose(mount, self._rigs[view.camera], name.endswith("right"))
        if len(self._poses) > known:
            self._put(TF_STATIC, stamp_ns, messages.transforms(stamp_ns, self._poses))

    def _put(self, topic: str, stamp_ns: int, message: messages.Message) -> None:
        if message.kind not in self._schemas:
            name, text = message.kind.replace("/", "/msg/"), messages.definition(message.kind)
            self._schemas[message.kind] = self._writer.register_schema(name, "ros2msg", text.encode())
        if topic not in self._channels:
            metadata = LATCHED if topic == TF_STATIC else {}
            self._channels[topic] = self._writer.register_channel(
                topic, "cdr", self._schemas[message.kind], metadata
            )
        self._writer.add_message(self._channels[topic], stamp_ns, message.data, stamp_ns)


def _parts(camera: int, frame: Frame) -> dict[str, bytes | np.ndarray]:
    """What is stored of a frame, by the name of its topic."""
    name = f"camera{camera}"
    if frame.depth is not None:
        return {f"{name}/depth": frame.depth, **({f"{name}/color": frame.left} if frame.pictured else {})}
    parts: list[bytes | np.ndarray] = [*frame.jpegs] or [
        x for x in (frame.left, frame.right) if x is not None
    ]
    return (
        {name: parts[0]}
        if len(parts) == 1
        else {f"{name}/{x}": part for x, part in zip(SIDES, parts, strict=True)}
    )


def _frame_id(camera: int, name: str) -> str:
    """Depth and its image share one frame."""
    return f"{name.replace('/', '_') if name.endswith(SIDES) else f'camera{camera}'}_optical"


def _pose(mount: Mount, rig: StereoRig, right: bool) -> np.ndarray:
    """A raw view's optical frame in the body frame, as 3×4. The mount is that of the rectified left view."""
    turn = mount.optical_to_body
    rectifying = np.reshape((rig.raw.right if right else rig.raw.left).rotation, (3, 3))
    return np.column_stack([turn @ rectifying, mount.position_m + right * rig.baseline_m * turn[:, 0]])
