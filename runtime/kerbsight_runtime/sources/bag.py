"""ROS 2 image topics in an MCAP file, with their camera_info as the calibration."""

from __future__ import annotations

import itertools
import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.calibration import rig_from_camera_infos
from kerbsight_runtime.sources.mcap_reader import Entry, read_entries, read_topics
from kerbsight_runtime.sources.options import PairOptions, path_options, paths_of
from kerbsight_runtime.sources.pairing import Capture, Pairer
from kerbsight_runtime.sources.pixels import decode_message
from kerbsight_runtime.sources.playback import Stream
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import Views, to_views
from kerbsight_runtime.types.optics import Size

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
SIDES = (("left", "right"), ("cam0", "cam1"), ("infra1", "infra2"), ("fisheye1", "fisheye2"))
SAMPLED = 8  # images of each view that settle the rate
MAX_SAMPLED = 200  # in the search for camera_info


class BagOptions(PairOptions):
    left: str | None = None  # or the only image, with a layout
    right: str | None = None


class BagSource(Stream):
    def __init__(self, request: SourceRequest) -> None:
        self.name, self.mount = request.address, request.mount
        path, self._options = paths_of(request.address)[0], path_options(request.address, BagOptions)
        # A recording that rosbag2 split has files that end in _0, _1 and so on.
        self._paths = sorted(path.glob("*.mcap"), key=lambda each: (len(each.name), each.name)) or [path]
        types = read_topics(self._paths[0])
        self._topics = _choose_topics(
            path, [name for name in types if types[name] in IMAGE_TYPES], self._options
        )
        self._layout = request.layout(self._options.layout, len(self._topics))
        info_topics = [_info_topic(topic, types) for topic in self._topics]
        sample = self._sample([*self._topics, *filter(None, info_topics)])
        if not all(sample[topic] for topic in self._topics):
            raise InputError(f"{path}: has no images on {' and '.join(self._topics)} at the same time")
        stamps = [_stamp_ns(entry) for entry in sample[self._topics[0]]]
        steps = [after - before for before, after in itertools.pairwise(stamps) if after > before]
        self.period_ns = statistics.median_low(steps or [NS_PER_S // 10])
        self._size: Size | None = None
        left, right = self._views([_capture(sample[topic][0]) for topic in self._topics])
        self._size = image_size(left)
        infos = [sample[topic][0].message for topic in info_topics if topic and sample[topic]]
        rectified = all(re.search("rect(?!ion)", topic) for topic in self._topics)
        if len(infos) == 2 and not request.calibration and not request.calibrating:
            hints = replace(request.hints, rectified=request.hints.rectified or rectified)
            self.rig = rig_from_camera_infos(path, infos, self._size, hints)
            return
        self.rig = request.rig(self._size, right is not None)
        if rectified and self.rig.optics and not request.hints.rectified:
            raise InputError(
                f"{path}: {self._topics[0]} is named as rectified, but the calibration is for raw frames; "
                "pass --rectified or set rectified: true"
            )

    def frames(self) -> Generator[tuple[int, tuple[int, Callable[[], Views]]], None, None]:
        pairer, index, last_ns, complaint = Pairer(self._options.max_skew_ms, self.period_ns), 0, None, None
        for entry in self._entries(self._topics):
            capture = _capture(entry)
            paired = len(self._topics) == 2
            captures = pairer.add(self._topics.index(entry.topic), capture) if paired else (capture,)
            complaint = pairer.complaint or complaint
            if captures:
                time_ns = min(each.captured_ns for each in captures)
                if last_ns is None or time_ns > last_ns:  # the rest leave a gap in the count
                    last_ns = time_ns
                    yield time_ns, (index + pairer.skewed, partial(self._views, captures))
                index += 1
        if index == 0:
            raise InputError(f"{self.name}: {complaint or 'no left and right image have the same stamp'}")
        if complaint:
            logging.getLogger("kerbsight").warning(
                "%s: %d pairs dropped: %s", self.name, pairer.skewed, complaint
            )

    def _entries(self, topics: Sequence[str]) -> Generator[Entry, None, None]:
        for path in self._paths:
            yield from (entry for entry in read_entries(path) if entry.topic in topics)

    def _sample(self, topics: Sequence[str]) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = defaultdict(list)
        with closing(self._entries(topics)) as entries:
            for entry in itertools.islice(entries, MAX_SAMPLED):
                found[entry.topic] = [*found[entry.topic], entry][:SAMPLED]
                if all(found[topic] for topic in topics) and len(found[topics[0]]) == SAMPLED:
                    break
        return found

    def _views(self, captures: Sequence[Capture]) -> Views:
        try:
            images: list[np.ndarray] = [each.decode() for each in captures]
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        return to_views(images, self._layout, self.name, self._size)


def _capture(entry: Entry) -> Capture:
    return Capture(_stamp_ns(entry), lambda: decode_message(entry.message))


def _stamp_ns(entry: Entry) -> int:
    stamp: Any = entry.message.header.stamp
    return int(stamp.sec * NS_PER_S + stamp.nanosec) or entry.logged_ns


def _choose_topics(path: Path, images: list[str], options: BagOptions) -> list[str]:
    listed = ", ".join(images) or "none"
    if named := [topic for topic in (options.left, options.right) if topic]:
        if missing := [topic for topic in named if topic not in images]:
            raise InputError(f"{path}: has no image topic {missing[0]}; it has {listed}")
        return named
    pairs = [
        [topic, topic.replace(left, right)]
        for topic in images
        for left, right in SIDES
        if left in topic and topic.replace(left, right) in images and "depth" not in topic
    ]
    if len(pairs) == 1 or len(images) == 1:
        return pairs[0] if pairs else images
    raise InputError(f"{path}: its image topics are {listed}; choose with ?left=TOPIC&right=TOPIC")


def _info_topic(image_topic: str, types: dict[str, str]) -> str | None:
    topic = image_topic.removesuffix("/compressed").rpartition("/")[0] + "/camera_info"
    return topic if types.get(topic) == INFO_TYPE else None
