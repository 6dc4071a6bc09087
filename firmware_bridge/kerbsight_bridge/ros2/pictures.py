"""Each camera's topics. They are large, so they go from a thread of their own, and only the newest."""

from __future__ import annotations

import logging
import threading
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerbsight_bridge.ros2 import messages
from kerbsight_bridge.ros2.topics import Topics
from kerbsight_runtime.base.ros import ros
from kerbsight_runtime.calibration.ros import camera_infos
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.types.scene import Objects, Scene, View
from kerbsight_runtime.vehicle import Mount

CLOUD_STEP_PX = 4
CLOSE_TIMEOUT_S = 1.0
IMAGE, INFO = "sensor_msgs/Image", "sensor_msgs/CameraInfo"


class Pictures:
    def __init__(self, topics: Topics, body_frame: str, prefix: str) -> None:
        self._topics, self._body_frame, self._prefix = topics, body_frame, prefix
        self._scene: Scene | None = None
        self._wanted, self._closing = threading.Event(), False
        self._said: set[str] = set()
        self._thread = threading.Thread(target=self._work, name="ros2 pictures", daemon=True)
        self._thread.start()

    def show(self, scene: Scene) -> None:
        self._scene = scene
        self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _work(self) -> None:
        while self._wanted.wait() and not self._closing:
            self._wanted.clear()
            scene, self._scene = self._scene, None
            for view in scene.views if scene else ():
                try:
                    if scene and view.rig and view.pose:
                        self._publish(view, view.rig, view.pose, scene.objects)
                except Exception as error:
                    if str(error) not in self._said:
                        self._said.add(str(error))
                        logging.getLogger("kerbsight").warning("ros2: camera%d: %s", view.camera, error)

    def _publish(self, view: View, rig: StereoRig, pose: Mount, objects: Objects) -> None:
        offer, name, frame = self._topics.offer, f"camera{view.camera}", view.frame
        stamp_ns, optical = self._topics.stamp_ns(frame.captured_ns), f"{self._prefix}_{name}_optical"
        head, body = messages.header(stamp_ns, optical), messages.header(stamp_ns, self._body_frame)
        offer("/tf", "tf2_msgs/TFMessage", partial(messages.transform, body, optical, pose))
        infos = camera_infos(replace(rig, optics=None))
        images = (frame.left if frame.pictured else None, frame.right)
        for side, pixels, info in zip(("left", "right"), images, infos, strict=True):
            if pixels is None:
                continue
            offer(f"{name}/{side}/image_rect", IMAGE, partial(messages.image, head, pixels))
            if not rig.single:  # a single camera's rig is only nominal
                offer(f"{name}/{side}/camera_info", INFO, partial(messages.camera_info, head, info))
        if disparity := view.disparity:
            offer(f"{name}/depth/image_rect", IMAGE, lambda: messages.image(head, _depth_m(disparity, rig)))
            offer(f"{name}/depth/camera_info", INFO, partial(messages.camera_info, head, infos[0]))
            offer(
                f"{name}/points",
                "sensor_msgs/PointCloud2",
                lambda: messages.cloud(head, _points_m(disparity, rig)),
            )
        # Last, so that a missing vision_msgs costs nothing else.
        found = partial(self._detections, objects, view.camera, head, pose)
        offer(f"{name}/detections", "vision_msgs/Detection2DArray", found)

    def _detections(self, objects: Objects, camera: int, head: Any, pose: Mount) -> Any:
        """Each is stamped with its own frame's time, which may be earlier than the array's."""
        places_m = (objects.position_m - pose.position_m) @ pose.optical_to_body
        detections = []
        for index in np.flatnonzero(objects.cameras == camera).tolist():
            own = messages.header(self._topics.stamp_ns(int(objects.captured_ns[index])), head.frame_id)
            detections.append(messages.detection(own, objects, index, places_m[index]))
        return ros("vision_msgs.msg").Detection2DArray(header=head, detections=detections)


def _depth_m(disparity: Disparity, rig: StereoRig) -> np.ndarray:
    return np.where(disparity.valid, rig.depth_m(disparity.pixels), np.nan).astype(np.float32)


def _points_m(disparity: Disparity, rig: StereoRig) -> np.ndarray:
    y, x = (CLOUD_STEP_PX * each for each in np.nonzero(disparity.valid[::CLOUD_STEP_PX, ::CLOUD_STEP_PX]))
    points = rig.points_m(x, y, disparity.pixels[y, x])
    return points[np.isfinite(points).all(1)]
