"""`ros2://NAMESPACE`: live image or depth topics, with their camera_info as the calibration."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import count, pairwise
from typing import Any

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.ros import Node, ros, ros_name
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import ros_images
from kerbsight_runtime.sources.live import POLL_S, START_TIMEOUT_S, LiveSource, check_mode
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import WAITING, Capture, await_partner
from kerbsight_runtime.sources.pixels import decode_depth_message, decode_message
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.frame import Layout

MAX_AHEAD_NS, MAX_BEHIND_NS = 20_000_000, 2 * NS_PER_S  # of a stamp, from this machine's clock
RATE_SAMPLES = 4
_numbers = count()


class TopicOptions(LiveOptions):
    left: str | None = None  # or the only image
    right: str | None = None
    image: str = "image_rect"  # the topic under NAMESPACE/left and NAMESPACE/right
    depth: str | None = None
    color: str | None = None  # the image that the depth is registered to


def ros_source(request: SourceRequest) -> LiveSource:
    options = options_of(request.address, TopicOptions)
    namespace = request.address.partition("?")[0].partition(":")[2].strip("/")
    views = options.left or options.right
    if options.depth and not views:
        named = [options.depth, options.color]
    elif options.left and not (options.depth or options.color):
        named = [options.left, options.right]
    elif namespace and not (views or options.color):
        named = [f"left/{options.image}", f"right/{options.image}"]
    else:
        raise InputError(
            f"{request.name}: name the camera, as in ros2:///stereo, ros2://?left=A&right=B or "
            "ros2://?depth=A&color=B"
        )
    topics = [ros_name(x if x.startswith("/") else f"{namespace}/{x}", request.name) for x in named if x]
    ros("rclpy")
    return (RosDepthSource if options.depth else RosSource)(request, topics, options)


class RosSource(LiveSource):
    """One or two image topics."""

    def __init__(self, request: SourceRequest, topics: Sequence[str], options: TopicOptions) -> None:
        self._options = options
        super().__init__(request, topics, options)

    def find_rig(self, request: SourceRequest, options: LiveOptions) -> StereoRig:
        if len(self.devices) == 2 and not (request.calibration or request.calibrating):
            return _published_rig(request, self.devices, options)
        return ros_images.fitted_to_topics(super().find_rig(request, options), request, self.devices)

    def connect(self, device: str) -> Topic:
        return Topic(device, self._options)


class RosDepthSource(LiveSource):
    """A depth topic, and any image topic that it is registered to."""

    def __init__(self, request: SourceRequest, topics: Sequence[str], options: TopicOptions) -> None:
        self._options = options
        self._colour_topic = topics[1] if len(topics) == 2 else None
        super().__init__(request, topics[:1], options)

    def find_layout(self, request: SourceRequest, options: LiveOptions, devices: int) -> Layout:
        return "mono"

    def find_rig(self, request: SourceRequest, options: LiveOptions) -> StereoRig:
        if request.calibration or request.calibrating:
            return request.depth_rig(options.size)
        return _published_rig(request, self.devices, options)

    def connect(self, device: str) -> Topic:
        return Topic(device, self._options, depth=True, colour_topic=self._colour_topic)


class Topic:
    """One subscription as a device. Depth waits briefly for its colour image, and goes on without it."""

    def __init__(
        self, topic: str, options: LiveOptions, depth: bool = False, colour_topic: str | None = None
    ) -> None:
        self.mode: dict[str, object] = {"topic": topic}
        self._topic = topic
        self._options = options
        self._depth = depth
        self._node = _node()
        self._newest: deque[Any] = deque(maxlen=1)
        self._stamps: list[int] = []
        self._period_ns = 0
        self._colour: Any = None  # the last such message
        self._colours: deque[Capture] = deque(maxlen=WAITING)
        _subscribe(self._node, _kind_of(topic), topic, self._newest.append)
        if colour_topic:
            _subscribe(self._node, _kind_of(colour_topic), colour_topic, self._hear_colour)

    def read(self, timeout_s: float) -> Sequence[Capture] | None:
        if not self._newest:
            self._node.spin_once(timeout_s)
        if not self._newest:
            return None
        message = self._newest.pop()
        capture = self._capture(message, self._depth)
        if not (self._period_ns or self._learn_mode(ros_images.stamp_ns(message), capture)):
            return None
        if self._colour is None:
            return [capture]
        ros_images.check_registered(self._topic, message, self._colour)
        colour = await_partner(self._colours, capture, self._period_ns, self._node.spin_once)
        return [capture, colour] if colour else [capture]

    def _hear_colour(self, message: Any) -> None:
        self._colour = message
        self._colours.append(self._capture(message, depth=False))

    def _capture(self, message: Any, depth: bool) -> Capture:
        age_ns = self._node.now_ns() - ros_images.stamp_ns(message)
        if not -MAX_AHEAD_NS <= age_ns <= MAX_BEHIND_NS:
            raise OSError(
                f"its stamps are {abs(age_ns) / NS_PER_S:.1f} s {'old' if age_ns > 0 else 'ahead'}; "
                "synchronise the machines' clocks, or give the bag itself as the source"
            )
        decode = partial(decode_depth_message if depth else decode_message, message)
        return Capture(
            time.monotonic_ns() - max(age_ns, 0), decode, depth=depth, stamp_ns=ros_images.stamp_ns(message)
        )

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
        self.mode["fps"] = fps = float(self._options.fps or round(NS_PER_S / min(steps), 1))
        self._period_ns = round(NS_PER_S / fps)
        return True


def _node() -> Node:
    return Node(f"kerbsight_camera_{os.getpid()}_{next(_numbers)}")


def _kind_of(topic: str) -> str:
    return "CompressedImage" if ros_images.COMPRESSED.search(topic) else "Image"


def _subscribe(node: Node, kind: str, topic: str, hear: Callable[[Any], None]) -> None:
    """Best effort, which any publisher serves, and which never waits for a lost image."""
    qos = ros("rclpy.qos")
    profile = qos.QoSProfile(depth=1, reliability=qos.ReliabilityPolicy.BEST_EFFORT)
    message_type = getattr(ros("sensor_msgs.msg"), kind)
    # rclpy inspects the callback's signature, which a built-in method lacks.
    node.node.create_subscription(message_type, topic, lambda message: hear(message), profile)


def _published_rig(request: SourceRequest, topics: Sequence[str], options: LiveOptions) -> StereoRig:
    infos = _camera_infos([ros_images.info_topic(topic) for topic in topics], request.name)
    size = options.size or (infos[0].width, infos[0].height)
    return ros_images.rig_of_topics(topics[0], request, topics, infos, size)


def _camera_infos(topics: list[str], name: str) -> list[Any]:
    heard: list[deque[Any]] = [deque(maxlen=1) for _ in topics]
    with closing(_node()) as node:
        for topic, newest in zip(topics, heard, strict=True):
            _subscribe(node, "CameraInfo", topic, newest.append)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not all(heard) and time.monotonic() < deadline:
            node.spin_once(POLL_S)
    if not all(heard):
        raise KerbsightError(
            f"{name}: nothing came on {' and '.join(topics)} in {START_TIMEOUT_S:g} s; "
            "start the camera's node, or name a calibration with --calib"
        )
    return [each[0] for each in heard]
