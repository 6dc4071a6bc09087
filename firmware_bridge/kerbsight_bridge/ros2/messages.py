"""ROS 2 messages from Kerbsight's own types."""

from __future__ import annotations

import array
import math
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.ros import ros
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.mapping.ranges import means_stop
from kerbsight_runtime.mapping.speed import CREEP_MPS
from kerbsight_runtime.types.scene import Cell, Corridor, Grid, Objects, Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Mount

ENCODINGS = {("uint8", 2): "mono8", ("uint8", 3): "bgr8", ("float32", 2): "32FC1"}


def header(stamp_ns: int, frame: str) -> Any:
    message = ros("std_msgs.msg").Header(frame_id=frame)
    message.stamp.sec, message.stamp.nanosec = divmod(stamp_ns, NS_PER_S)
    return message


def scan(head: Any, ranges_m: np.ndarray, max_range_m: float) -> Any:
    return ros("sensor_msgs.msg").LaserScan(
        header=head,
        angle_min=float(laser_scan.ANGLES_RAD[0]),
        angle_max=float(laser_scan.ANGLES_RAD[-1]),
        angle_increment=laser_scan.BEAM_RAD,
        range_min=laser_scan.RANGE_MIN_M,
        range_max=float(max_range_m),
        ranges=array.array("f", ranges_m.tobytes()),
    )


def cloud(head: Any, points_m: np.ndarray) -> Any:
    """Nx3, all finite."""
    sensor = ros("sensor_msgs.msg")
    fields = [
        sensor.PointField(name=name, offset=4 * at, datatype=sensor.PointField.FLOAT32, count=1)
        for at, name in enumerate("xyz")
    ]
    return sensor.PointCloud2(
        header=head,
        height=1,
        width=len(points_m),
        fields=fields,
        point_step=12,
        row_step=12 * len(points_m),
        data=array.array("B", points_m.astype("<f4").tobytes()),
        is_dense=True,
    )


def occupancy_grid(head: Any, grid: Grid) -> Any:
    """0 where the vehicle may drive, 100 where it must not, and -1 for all else."""
    costs = np.array([100 if cell >= Cell.OFF_LIMITS else -1 for cell in Cell], np.int8)
    costs[grid.basis.drivable] = 0
    data = array.array("b", costs.take(grid.cells.T).tobytes())
    message = ros("nav_msgs.msg").OccupancyGrid(header=head, data=data)
    info = message.info
    info.map_load_time, info.resolution, info.origin.orientation.w = head.stamp, grid.cell_m, 1.0
    (info.width, info.height), (info.origin.position.x, info.origin.position.y) = (
        grid.cells.shape,
        grid.origin_m,
    )
    return message


def corridor(head: Any, name: str, way: Corridor | None) -> Any:
    """The status's message is the basis. A figure that is not known reads nan."""
    types = ros("diagnostic_msgs.msg")
    status = types.DiagnosticStatus(name=name, hardware_id="kerbsight")
    status.level, status.message = (status.OK, way.basis.value) if way else (status.ERROR, "none")
    figures = way.figures if way else {"free_m": 0}
    status.values = [types.KeyValue(key=key, value=f"{value:.4f}") for key, value in figures.items()]
    return types.DiagnosticArray(header=head, status=[status])


def number(value: float) -> Any:
    return ros("std_msgs.msg").Float32(data=float(value))


def word(text: object) -> Any:
    return ros("std_msgs.msg").String(data="" if text is None else str(text))


def nav2_speed_limit(head: Any, limit_mps: float) -> Any:
    """To Nav2, 0 means no limit. The collision monitor makes a stop, so that leaves a creep to turn by."""
    limit_mps = 0.0 if math.isinf(limit_mps) else limit_mps or CREEP_MPS
    return ros("nav2_msgs.msg").SpeedLimit(header=head, percentage=False, speed_limit=float(limit_mps))


def image(head: Any, pixels: np.ndarray) -> Any:
    return ros("sensor_msgs.msg").Image(
        header=head,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=ENCODINGS[pixels.dtype.name, pixels.ndim],
        step=pixels[0].nbytes,
        data=array.array("B", pixels.tobytes()),
    )


def camera_info(head: Any, info: Mapping[str, Any]) -> Any:
    numbers = {name: [float(each) for each in info[name]] for name in "dkrp"}
    return ros("sensor_msgs.msg").CameraInfo(header=head, **{**info, **numbers})


def transform(head: Any, child: str, pose: Mount) -> Any:
    """To a camera's optical frame."""
    message = ros("geometry_msgs.msg").TransformStamped(header=head, child_frame_id=child)
    shift, turn = message.transform.translation, message.transform.rotation
    shift.x, shift.y, shift.z = map(float, pose.position_m)
    axis = cv2.Rodrigues(pose.optical_to_body)[0].ravel()
    angle = float(np.linalg.norm(axis))
    turn.x, turn.y, turn.z = (axis * np.sinc(angle / 2 / math.pi) / 2).tolist()
    turn.w = math.cos(angle / 2)
    return ros("tf2_msgs.msg").TFMessage(transforms=[message])


def detection(head: Any, objects: Objects, index: int, place_m: np.ndarray) -> Any:
    """`place_m` is in the header's frame, and NaN without depth."""
    vision = ros("vision_msgs.msg")
    result = vision.ObjectHypothesisWithPose()
    result.hypothesis.class_id, result.hypothesis.score = (
        objects.class_names[index],
        float(objects.scores[index]),
    )
    position, track = result.pose.pose.position, int(objects.track_ids[index])
    position.x, position.y, position.z = place_m.tolist()
    message = vision.Detection2D(header=head, results=[result], id="" if track < 0 else str(track))
    left, top, right, bottom = objects.xyxy[index].tolist()
    message.bbox.center.position.x, message.bbox.center.position.y = (left + right) / 2, (top + bottom) / 2
    message.bbox.size_x, message.bbox.size_y = right - left, bottom - top
    return message


def diagnostics(head: Any, name: str, scene: Scene, verdict: Verdict, age_ns: int) -> Any:
    types = ros("diagnostic_msgs.msg")
    status = types.DiagnosticStatus
    level = status.ERROR if means_stop(scene) else status.WARN if scene.faults else status.OK
    text = ", ".join(scene.faults) or ("nothing is measured" if level == status.ERROR else "ok")
    facts = {"age_ms": f"{age_ns / 1e6:.1f}", "speed_limit_mps": f"{verdict.speed_limit_mps:.2f}"}
    if reason := verdict.reason:
        facts |= {"reason": str(reason), "cause": reason.cause, "remedy": reason.remedy}
    values = [types.KeyValue(key=key, value=value) for key, value in facts.items()]
    entry = status(level=level, name=name, message=text, hardware_id="kerbsight", values=values)
    return types.DiagnosticArray(header=head, status=[entry])
