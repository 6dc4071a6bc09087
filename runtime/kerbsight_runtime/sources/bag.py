"""A ROS bag's image or depth topics, with their camera_info as the calibration."""

from __future__ import annotations

import itertools
import logging
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.sources import ros_images
from kerbsight_runtime.sources.bag_files import Bag
from kerbsight_runtime.sources.mcap_reader import Entry
from kerbsight_runtime.sources.options import PairOptions, path_options, paths_of
from kerbsight_runtime.sources.pairing import WAITING, Capture, Pairer, partner_among
from kerbsight_runtime.sources.pixels import decode_depth_message, decode_message, holds_depth
from kerbsight_runtime.sources.playback import Stream
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import to_frame
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.optics import Size

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
SIDES = (("left", "right"), ("cam0", "cam1"), ("infra1", "infra2"), ("fisheye1", "fisheye2"), ("_0", "_1"))
SAMPLED = 8  # images of each view that settle the rate
MAX_SAMPLED = 200  # in the search for camera_info

Numbered = tuple[int, Sequence[Capture]]  # a frame's index and images


class BagOptions(PairOptions):
    left: str | None = None  # or the only image, with a layout
    right: str | None = None
    depth: str | None = None
    color: str | None = None  # the image that the depth is registered to


class BagSource(Stream):
    def __init__(self, request: SourceRequest) -> None:
        self.name = request.address
        self.mount = request.mount
        self._path = paths_of(request.address)[0]
        self._options = path_options(request.address, BagOptions)
        self._bag = Bag(self._path)
        types = self._bag.types()
        self._topics, self._has_depth = self._choose_topics([x for x in types if types[x] in IMAGE_TYPES])
        self._layout = "mono" if self._has_depth else request.layout(self._options.layout, len(self._topics))
        measuring = self._topics[:1] if self._has_depth else self._topics
        info_topics = [x for x in map(ros_images.info_topic, measuring) if types.get(x) == INFO_TYPE]
        sample = self._sample([*self._topics, *info_topics], SAMPLED)
        if not all(sample[topic] for topic in self._topics):
            raise InputError(f"{self._path}: has no images on {' and '.join(self._topics)} at the same time")
        if self._has_depth and len(self._topics) == 2:
            ros_images.check_registered(self._path, *(sample[topic][0].message for topic in self._topics))
        stamps = [self._capture(entry).captured_ns for entry in sample[self._topics[0]]]
        steps = [after - before for before, after in itertools.pairwise(stamps) if after > before]
        self.period_ns = statistics.median_low(steps or [NS_PER_S // 10])

        self._size: Size | None = None
        first = self._frame(0, [self._capture(sample[topic][0]) for topic in self._topics])
        self._size = image_size(first.left)
        infos = [sample[topic][0].message for topic in info_topics if sample[topic]]
        if len(infos) == (1 if self._has_depth else 2) and not (request.calibration or request.calibrating):
            self.rig = ros_images.rig_of_topics(self._path, request, measuring, infos, self._size)
        elif self._has_depth:
            self.rig = request.depth_rig(self._size)
        else:
            rig = request.rig(self._size, first.right is not None)
            self.rig = ros_images.fitted_to_topics(rig, request, self._topics)

    def frames(self) -> Generator[tuple[int, Callable[[], Frame]], None, None]:
        last_ns = None
        with closing(self._bag.entries(self._topics)) as entries:
            for index, captures in (self._with_colour if self._has_depth else self._paired)(entries):
                time_ns = captures[0].captured_ns if self._has_depth else min(x.captured_ns for x in captures)
                if last_ns is None or time_ns > last_ns:  # the rest leave a gap in the count
                    last_ns = time_ns
                    yield time_ns, partial(self._frame, index, captures)

    def _paired(self, entries: Iterator[Entry]) -> Iterator[Numbered]:
        pairer = Pairer(self._options.max_skew_ms, self.period_ns)
        count = 0
        complaint = None
        for entry in entries:
            capture = self._capture(entry)
            paired = len(self._topics) == 2
            captures = pairer.add(self._topics.index(entry.topic), capture) if paired else (capture,)
            complaint = pairer.complaint or complaint
            if captures:
                yield count + pairer.skewed, captures
                count += 1
        if count == 0:
            raise InputError(f"{self.name}: {complaint or 'no left and right image have the same stamp'}")
        if complaint:
            logging.getLogger("kerbsight").warning(
                "%s: %d pairs dropped: %s", self.name, pairer.skewed, complaint
            )

    def _with_colour(self, entries: Iterator[Entry]) -> Iterator[Numbered]:
        """Every depth image. Each is held back for a few more, since its colour image may be stored later."""
        depths: deque[Capture] = deque()
        colours: deque[Capture] = deque(maxlen=4 * WAITING)
        numbers = itertools.count()

        def oldest() -> Numbered:
            depth = depths.popleft()
            colour = partner_among(colours, depth, self.period_ns)
            return next(numbers), [depth, colour] if colour else [depth]

        for capture in map(self._capture, entries):
            (depths if capture.depth else colours).append(capture)
            if len(depths) > WAITING // 2:
                yield oldest()
        while depths:
            yield oldest()

    def _choose_topics(self, images: list[str]) -> tuple[list[str], bool]:
        """A pair, one image, or a depth image and any colour image; and whether it is the last."""
        options = self._options
        listed = ", ".join(images) or "none"
        views = [topic for topic in (options.left, options.right) if topic]
        if missing := [x for x in (*views, options.depth, options.color) if x and x not in images]:
            raise InputError(f"{self._path}: has no image topic {missing[0]}; it has {listed}")
        if views and (options.depth or options.color):
            raise InputError(f"{self._path}: choose left and right, or depth and color, but not both")
        if views:
            return views, False
        pairs = [
            [topic, topic.replace(left, right)]
            for topic in images
            for left, right in SIDES
            if left in topic and topic.replace(left, right) in images and "depth" not in topic
        ]
        if len(pairs) == 1 and not (options.depth or options.color):
            return pairs[0], False
        if depth := self._depth_topics(images):
            return depth, True
        if len(images) == 1:
            return images, False
        raise InputError(
            f"{self._path}: its image topics are {listed}; "
            "choose with ?left=TOPIC&right=TOPIC or ?depth=TOPIC&color=TOPIC"
        )

    def _depth_topics(self, images: list[str]) -> list[str] | None:
        """The one depth topic that has a registered image, or else the only one."""
        options = self._options
        if options.depth and options.color:
            return [options.depth, options.color]
        firsts = {topic: entries[0].message for topic, entries in self._sample(images, 1).items() if entries}
        depths = [x for x in firsts if (x == options.depth if options.depth else holds_depth(firsts[x]))]
        colours = [x for x in firsts if x not in depths and not holds_depth(firsts[x])]
        # Of one camera's topics, the rectified colour one fits best.
        colours.sort(key=lambda topic: ("rect" not in topic, "color" not in topic))
        registered = {
            depth: colour
            for depth in depths
            for colour in reversed(colours)
            if ros_images.is_registered(firsts[depth], firsts[colour]) and options.color in (None, colour)
        }
        if len(registered) == 1:
            return [*registered.popitem()]
        return [*depths, *filter(None, [options.color])] if len(depths) == 1 else None

    def _sample(self, topics: Sequence[str], count: int) -> dict[str, list[Entry]]:
        """The first messages: `count` of the first topic, and at least one of each."""
        found: dict[str, list[Entry]] = defaultdict(list)
        with closing(self._bag.entries(topics)) as entries:
            for entry in itertools.islice(entries, MAX_SAMPLED if topics else 0):
                found[entry.topic] = [*found[entry.topic], entry][:count]
                if all(found[topic] for topic in topics) and len(found[topics[0]]) == count:
                    break
        return found

    def _capture(self, entry: Entry) -> Capture:
        depth = self._has_depth and entry.topic == self._topics[0]
        decode = partial(decode_depth_message if depth else decode_message, entry.message)
        return Capture(ros_images.stamp_ns(entry.message) or entry.logged_ns, decode, depth=depth)

    def _frame(self, index: int, captures: Sequence[Capture]) -> Frame:
        try:
            return to_frame(
                captures, index, self._layout, self.name, self._size, triggered=self._options.triggered
            )
        except InputError as error:
            raise InputError(f"{self.name}: {str(error).removeprefix(f'{self.name}: ')}") from error
