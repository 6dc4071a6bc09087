"""Runs where rclpy is: Kerbsight's ROS 2 output and source against plain rclpy subscribers. Prints JSON."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav2_msgs.msg import SpeedLimit
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2
from std_msgs.msg import Empty, Float32, String
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray

import kerbsight as ks
from bridge_rig.receivers import Nav2
from bridge_rig.robot import Faults, running
from doubles import eventually

SPACE = sys.argv[1]
BODY = {"polygons_px": [[[270, 170], [310, 170], [310, 199], [270, 199]]]}
TOPICS = {
    "scan": LaserScan,
    "obstacles": PointCloud2,
    "fence": LaserScan,
    "speed_limit": Float32,
    "nav2_speed_limit": SpeedLimit,
    "stop_reason": String,
    "free_behind": Float32,
    "grid": OccupancyGrid,
    "corridor": DiagnosticArray,
    "/diagnostics": DiagnosticArray,
    "/tf": TFMessage,
    "camera0/depth/image_rect": Image,
    "camera0/depth/camera_info": CameraInfo,
    "camera0/points": PointCloud2,
    "camera0/detections": Detection2DArray,
}
heard, nav2, faults, seen = {topic: [] for topic in TOPICS}, Nav2(), Faults(), {}
releasing = threading.Event()


def limits():
    return [
        heard["speed_limit"][-1].data,
        heard["nav2_speed_limit"][-1].speed_limit,
        heard["stop_reason"][-1].data,
    ]


def stamp(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def listen():
    node = rclpy.create_node("peer", namespace=SPACE)
    for topic, kind in TOPICS.items():
        node.create_subscription(kind, topic, heard[topic].append, 10)
    node.create_subscription(LaserScan, "scan", lambda scan: nav2.take(scan, 0), qos_profile_sensor_data)
    releases = node.create_publisher(Empty, "release", 1)
    node.create_timer(0.1, lambda: releasing.is_set() and releases.publish(Empty()))
    while threading.main_thread().is_alive():
        rclpy.spin_once(node, timeout_sec=0.05)


def describe():
    scan = next(each for each in heard["scan"] if np.isnan(each.ranges).any())
    ahead = round(-scan.angle_min / scan.angle_increment)
    infos = {stamp(each): each for each in heard["camera0/depth/camera_info"]}
    depth = next(each for each in heard["camera0/depth/image_rect"] if stamp(each) in infos)
    info, pose = infos[stamp(depth)], heard["/tf"][-1].transforms[0]
    turn, shift = pose.transform.rotation, pose.transform.translation

    def in_body(points):
        axis = np.array([turn.x, turn.y, turn.z])
        return (
            points
            + 2 * np.cross(axis, np.cross(axis, points) + turn.w * points)
            + (shift.x, shift.y, shift.z)
        )

    points = np.frombuffer(heard["camera0/points"][-1].data, np.float32).reshape(-1, 3)
    cloud, (x, y) = in_body(points), (info.k[0] * points[:, :2] / points[:, 2:] + (info.k[2], info.k[5])).T
    found = next(each for each in heard["camera0/detections"] if each.detections).detections[0]
    place = found.results[0].pose.pose.position
    metres = np.frombuffer(depth.data, np.float32).reshape(depth.height, depth.width)
    grid = next(each for each in heard["grid"] if 0 in each.data)
    corner, cells = grid.info.origin.position, np.reshape(grid.data, (grid.info.height, grid.info.width))
    way = next(each.status[0] for each in heard["corridor"] if each.status[0].message != "none")
    return {
        "grid": [
            int(cells[int((y - corner.y) / grid.info.resolution), int((x - corner.x) / grid.info.resolution)])
            for x, y in ((2, 0), (0, 2), (-1, 0))
        ],
        "corridor": {each.key: float(each.value) for each in way.values} | {"basis": way.message},
        "frames": [scan.header.frame_id, pose.header.frame_id, pose.child_frame_id, depth.header.frame_id],
        "scan_age_s": (time.time_ns() - stamp(scan)) / 1e9,
        "ahead_m": scan.ranges[ahead],
        "behind_m": scan.ranges[0],
        "depth": [
            depth.encoding,
            info.k[0],
            float(np.nanmedian(metres[148:153, 150:170])),
            float(metres[0, 160]),
        ],
        "on_and_beside_body": [
            [
                int(np.isfinite(metres[175:195, left : left + 30]).sum()),
                int(((y > 175) & (x > left) & (x < left + 30)).sum()),
            ]
            for left in (275, 235)
        ],
        "ground_z_m": float(np.median(np.abs(cloud[cloud[:, 0] < 4, 2]))),
        "detection": [found.results[0].hypothesis.class_id, found.bbox.center.position.x, found.bbox.size_y],
        "detection_m": in_body(np.array([place.x, place.y, place.z])).tolist(),
    }


def until(scenes, condition):
    eventually(lambda: next(scenes) and condition(), 45)


def second_board():
    """Another pipeline takes its images and calibration from the first one's topics."""
    camera = {
        "source": f"ros2://{SPACE}/camera0",
        "mount": {"position_m": [0.3, 0, 0.5], "pitch_down_deg": 15},
    }
    with ks.Pipeline(ks.Config(cameras=[camera], stereo={"max_disparity": 96})) as pipeline:
        scenes, rig = iter(pipeline), pipeline.sources[0].rig
        seen["rig"] = [rig.focal_px, rig.baseline_m, *rig.size]
        for step, fault, wanted in (
            ("sees", "none", False),
            ("stalls", "camera stalled", True),
            ("resumes", "none", False),
        ):
            faults.now = fault
            eventually(
                lambda wanted=wanted: (
                    (scene := next(scenes))
                    and ("stalled" in scene.faults if wanted else scene.sectors.clear_m[36] > 2)
                ),
                45,
            )
            seen[step] = True


rclpy.init()
threading.Thread(target=listen).start()
with running([f"ros2://{SPACE}?frame=base_footprint"], faults, mask=BODY, expiry_ms=2000) as pipeline:
    scenes = iter(pipeline)
    until(scenes, lambda: all(len(heard[topic]) > 3 for topic in TOPICS if topic != "/diagnostics"))
    until(scenes, lambda: nav2.drives(0) and any(each.detections for each in heard["camera0/detections"]))
    seen |= describe()
    until(scenes, lambda: all(limits()[:2]) and not limits()[2])
    seen["going"] = limits()
    (output,) = pipeline.outputs
    seen["released"] = [output.take_release()]
    releasing.set()
    eventually(output.take_release)
    seen["released"] += [True, output.take_release()]
    faults.now = "camera covered"
    until(
        scenes, lambda: limits()[::2] == [0, "covered"] and np.isfinite(heard["fence"][-1].ranges).sum() == 10
    )
    seen["stopped"] = limits()
    until(scenes, lambda: not nav2.drives(0) and heard["/diagnostics"][-1].status[0].message == "covered")
    seen["level"] = heard["/diagnostics"][-1].status[0].level[0]
    faults.now = "none"
    with ThreadPoolExecutor() as pool:
        board = pool.submit(second_board)
        while not board.done():
            next(scenes)
    board.result()
    until(scenes, lambda: nav2.drives(0))
eventually(
    lambda: heard["/diagnostics"][-1].status[0].message == "exiting" and heard["obstacles"][-1].width == 360
)
eventually(lambda: max(heard["scan"][-1].ranges) < 0.1 and not nav2.drives(0))
eventually(lambda: set(heard["grid"][-1].data) == {-1} and heard["corridor"][-1].status[0].message == "none")
eventually(lambda: limits()[::2] == [0, "exiting"])
print(json.dumps(seen), flush=True)
