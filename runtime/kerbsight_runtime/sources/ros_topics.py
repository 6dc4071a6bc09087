"""`ros2://NAMESPACE`: live image topics, with their camera_info as the calibration."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.ros import Node, ros, ros_name
from kerbsight_runtime.calibration import rig_from_camera_infos
from kerbsight_runtime.sources.live import POLL_S, START_TIMEOUT_S, LiveSource, check_mode
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.pixels import decode_message
from kerbsight_runtime.sources.request import SourceRequest

MAX_AHEAD_NS, MAX_BEHIND_NS = 20_000_000, 2 * NS_PER_S  # of a stamp, from this machine's clock
RATE_SAMPLES = 4
_numbers = count()


class TopicOptions(LiveOptions):
    left: str | None = None  # or the only image
    right: str | None = None
    image: str = "image_rect"  # the topic under NAMESPACE/left and NAMESPACE/right


class RosSource(LiveSource):
    def __init__(self, request: SourceRequest) -> None:
        self._options = options = options_of(request.address, TopicOptions)
        namespace = request.address.partition("?")[0].partition(":")[2].strip("/")
        if not options.left and (options.right or not namespace):
            raise InputError(
                f"{request.name}: name the camera, as in ros2:///stereo or ros2://?left=A&right=B"
            )
        named = (
            [options.left, options.right]
            if options.left
            else [f"left/{options.image}", f"right/{options.image}"]
        )
        topics = [
            ros_name(each if each.startswith("/") else f"{namespace}/{each}", request.name)
            for each in named
            if each
        ]
        ros("rclpy")
        rectified = request.hints.rectified or all(re.search("rect(?!ion)", topic) for topic in topics)
        from_topics = len(topics) == 2 and not request.calibration and not request.calibrating
        super().__init__(replace(request, calibrating=True) if from_topics else request, topics, options)
        if from_topics:
            infos = _camera_infos(topics, request.name)
            size = options.size or (infos[0].width, infos[0].height)
            hints = replace(request.hints, rectified=rectified)
            self.rig = rig_from_camera_infos(Path(topics[0]), infos, size, hints)
            self.view_size = self.rig.raw.size
        elif rectified and self.rig.optics and not request.hints.rectified:
            raise InputError(
                f"{topics[0]}: is named as rectified, but the calibration is for raw frames; "
                "pass --rectified or set rectified: true"
            )

    def connect(self, device: str) -> Topic:
        return Topic(device, self._options)


class Topic:
    def __init__(self, topic: str, options: LiveOptions) -> None:
        self.mode: dict[str, object] = {"topic": topic}
        self._topic, self._options, self._node = topic, options, _node()
        self._newest: deque[Any] = deque(maxlen=1)
        self._stamps: list[int] = []
        kind = "CompressedImage" if topic.endswith("/compressed") else "Image"
        _subscribe(self._node, kind, topic, self._newest)

    def read(self, timeout_s: float) -> Capture | None:
        self._node.spin_once(timeout_s)
        if not self._newest:
            return None
        message = self._newest.pop()
        stamp_ns = message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec
        age_ns = self._node.now_ns() - stamp_ns
        if not -MAX_AHEAD_NS <= age_ns <= MAX_BEHIND_NS:
            raise OSError(
                f"its stamps are {abs(age_ns) / NS_PER_S:.1f} s {'old' if age_ns > 0 else 'ahead'}; "
                "synchronise the machines' clocks, or give a bag's .mcap file as the source"
            )
        capture = Capture(time.monotonic_ns() - max(age_ns, 0), lambda: decode_message(message))
        return capture if "fps" in self.mode or self._learn_mode(stamp_ns, capture) else None

    def close(self) -> None:
        self._node.close()

    def _learn_mode(self, stamp_ns: int, capture: Capture) -> bool:
        """A topic does not state its rate. The shortest step counts, since images can be lost."""
        self._stamps = [*self._stamps, stamp_ns][-RATE_SAMPLES:]
        steps = [after - before for before, after in pairwise(self._stamps) if after > before]
        if len(steps) < RATE_SAMPLES - 1:
            return False
        if self._options.size:
            check_mode(self._topic, self._options, capture.decode().shape[1::-1], None)
        self.mode["fps"] = float(self._options.fps or round(NS_PER_S / min(steps), 1))
        return True


def _node() -> Node:
    return Node(f"kerbsight_camera_{os.getpid()}_{next(_numbers)}")


def _subscribe(node: Node, kind: str, topic: str, newest: deque[Any]) -> None:
    """Best effort, which any publisher serves, and which never waits for a lost image."""
    qos = ros("rclpy.qos")
    profile = qos.QoSProfile(depth=1, reliability=qos.ReliabilityPolicy.BEST_EFFORT)
    message_type = getattr(ros("sensor_msgs.msg"), kind)
    # rclpy inspects the callback's signature, which a built-in method lacks.
    node.node.create_subscription(message_type, topic, lambda message: newest.append(message), profile)


def _camera_infos(image_topics: list[str], name: str) -> list[Any]:
    topics = [each.removesuffix("/compressed").rpartition("/")[0] + "/camera_info" for each in image_topics]
    heard: list[deque[Any]] = [deque(maxlen=1) for _ in topics]
    with closing(_node()) as node:
        for topic, newest in zip(topics, heard, strict=True):
            _subscribe(node, "CameraInfo", topic, newest)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not all(heard) and time.monotonic() < deadline:
            node.spin_once(POLL_S)
    if not all(heard):
        raise KerbsightError(
            f"{name}: nothing came on {' and '.join(topics)} in {START_TIMEOUT_S:g} s; "
            "start the camera's node, or name a calibration with --calib"
        )
    return [each[0] for each in heard]
