"""The standard ROS 2 messages in a recording: their definitions, and their bytes in CDR."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import VehicleState

_HEADER = "std_msgs/Header header"
FIELDS = {
    "builtin_interfaces/Time": "int32 sec; uint32 nanosec",
    "std_msgs/Header": "builtin_interfaces/Time stamp; string frame_id",
    "std_msgs/String": "string data",
    "geometry_msgs/Vector3": "float64 x; float64 y; float64 z",
    "geometry_msgs/Vector3Stamped": f"{_HEADER}; geometry_msgs/Vector3 vector",
    "geometry_msgs/Twist": "geometry_msgs/Vector3 linear; geometry_msgs/Vector3 angular",
    "geometry_msgs/TwistStamped": f"{_HEADER}; geometry_msgs/Twist twist",
    "geometry_msgs/Quaternion": "float64 x; float64 y; float64 z; float64 w",
    "geometry_msgs/Transform": "geometry_msgs/Vector3 translation; geometry_msgs/Quaternion rotation",
    "geometry_msgs/TransformStamped": f"{_HEADER}; string child_frame_id; geometry_msgs/Transform transform",
    "tf2_msgs/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "sensor_msgs/Image": f"{_HEADER}; uint32 height; uint32 width; string encoding; uint8 is_bigendian; "
    "uint32 step; uint8[] data",
    "sensor_msgs/CompressedImage": f"{_HEADER}; string format; uint8[] data",
    "sensor_msgs/RegionOfInterest": "uint32 x_offset; uint32 y_offset; uint32 height; uint32 width; "
    "bool do_rectify",
    "sensor_msgs/CameraInfo": f"{_HEADER}; uint32 height; uint32 width; string distortion_model; "
    "float64[] d; float64[9] k; float64[9] r; float64[12] p; uint32 binning_x; uint32 binning_y; "
    "sensor_msgs/RegionOfInterest roi",
    "sensor_msgs/LaserScan": f"{_HEADER}; float32 angle_min; float32 angle_max; float32 angle_increment; "
    "float32 time_increment; float32 scan_time; float32 range_min; float32 range_max; float32[] ranges; "
    "float32[] intensities",
}
BODY_FRAME = "base_link"
ENCODINGS = {"uint8": "mono8", "uint16": "16UC1", "float32": "32FC1"}  # of images with one channel


def definition(kind: str) -> str:
    """The type's text, then that of each type within it."""
    kinds = [kind]
    for each in kinds:
        words = dict.fromkeys(FIELDS[each].replace("[]", "").split())
        kinds += [word for word in words if word in FIELDS and word not in kinds]
    texts = [FIELDS[kind], *(f"MSG: {each}\n{FIELDS[each]}" for each in kinds[1:])]
    return f"\n{'=' * 80}\n".join(texts).replace("; ", "\n") + "\n"


@dataclass
class Message:
    kind: str
    data: bytes = b"\0\1\0\0"  # little-endian CDR

    def put(self, code: str, *values: float) -> Message:
        padding = bytes(-(len(self.data) - 4) % struct.calcsize(code) if values else 0)
        self.data += padding + struct.pack(f"<{len(values)}{code}", *values)
        return self

    def blob(self, data: bytes | memoryview) -> Message:
        self.put("I", len(data))
        self.data += data
        return self

    def text(self, text: str) -> Message:
        return self.blob(text.encode() + b"\0")


def _stamped(kind: str, stamp_ns: int, frame: str) -> Message:
    return Message(kind).put("I", *divmod(stamp_ns, NS_PER_S)).text(frame)


def string(text: str) -> Message:
    return Message("std_msgs/String").text(text)


def image(stamp_ns: int, frame: str, pixels: np.ndarray) -> Message:
    message = _stamped("sensor_msgs/Image", stamp_ns, frame).put("I", *pixels.shape[:2])
    message.text(ENCODINGS[pixels.dtype.name] if pixels.ndim == 2 else "bgr8").put("B", 0).put(
        "I", pixels[0].nbytes
    )
    return message.blob(np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data)


def jpeg(stamp_ns: int, frame: str, data: bytes) -> Message:
    return _stamped("sensor_msgs/CompressedImage", stamp_ns, frame).text("jpeg").blob(data)


def camera_info(stamp_ns: int, frame: str, info: dict[str, Any]) -> Message:
    message = _stamped("sensor_msgs/CameraInfo", stamp_ns, frame).put("I", info["height"], info["width"])
    message.text(info["distortion_model"]).put("I", len(info["d"]))
    return message.put("d", *info["d"], *info["k"], *info["r"], *info["p"]).put("I", *[0] * 6).put("B", 0)


def transforms(stamp_ns: int, poses: Mapping[str, np.ndarray]) -> Message:
    """Each named frame's 3×4 pose in the body frame."""
    message = Message("tf2_msgs/TFMessage").put("I", len(poses))
    for child, pose in poses.items():
        axis = cv2.Rodrigues(pose[:, :3])[0].ravel()
        angle = float(np.linalg.norm(axis))
        message.put("I", *divmod(stamp_ns, NS_PER_S)).text(BODY_FRAME).text(child)
        message.put("d", *pose[:, 3], *(axis * np.sinc(angle / 2 / np.pi) / 2), np.cos(angle / 2))
    return message


def twist(stamp_ns: int, state: VehicleState) -> Message:
    values = _or_nan(*(state.velocity_mps or (None,) * 3), None, None, state.yaw_rate_radps)
    return _stamped("geometry_msgs/TwistStamped", stamp_ns, BODY_FRAME).put("d", *values)


def attitude(stamp_ns: int, state: VehicleState) -> Message:
    values = _or_nan(state.roll_rad, state.pitch_down_rad, None)
    return _stamped("geometry_msgs/Vector3Stamped", stamp_ns, BODY_FRAME).put("d", *values)


def scan(stamp_ns: int, scene: Scene) -> Message:
    """The scan that `ros2://` publishes for this scene."""
    ranges_m, angles_rad = laser_scan.ranges_m(scene), laser_scan.ANGLES_RAD
    message = _stamped("sensor_msgs/LaserScan", stamp_ns, BODY_FRAME)
    message.put("f", angles_rad[0], angles_rad[-1], laser_scan.BEAM_RAD, 0, 0)
    message.put("f", laser_scan.RANGE_MIN_M, scene.sectors.max_range_m)
    return message.put("I", len(ranges_m)).put("f", *ranges_m.tolist()).put("I", 0)


def _or_nan(*values: float | None) -> list[float]:
    return [np.nan if value is None else value for value in values]
