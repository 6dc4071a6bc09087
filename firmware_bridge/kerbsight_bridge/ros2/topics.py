"""The publishers of one node, each made on first use, and its one subscription."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.ros import Node, ros

POLL_S = 0.1
LAST_WORD_NS = 500_000_000
LINGER_S = 0.3  # a best-effort reader acknowledges nothing, and drops what it has of a writer that leaves


class Topics:
    """Reliable, which reaches both kinds of reader. Each keeps only its newest message, so none blocks."""

    def __init__(self, namespace: str, clock: Clock) -> None:
        self._node, self._clock = Node("kerbsight", namespace), clock
        self._publishers: dict[str, Any] = {}
        self._closing = threading.Event()
        self._listener = threading.Thread(target=self._spin, name="ros2 listener", daemon=True)

    def stamp_ns(self, time_ns: int) -> int:
        """A time on the run's clock as ROS time, whatever the wall clock has done since."""
        return max(self._node.now_ns() - (self._clock.now_ns() - time_ns), 0)

    def publisher(self, topic: str, kind: str) -> Any:
        if topic not in self._publishers:
            self._publishers[topic] = self._node.node.create_publisher(_type_of(kind), topic, 1)
        return self._publishers[topic]

    def offer(self, topic: str, kind: str, make: Callable[[], Any]) -> None:
        """The message is made only if someone listens."""
        publisher = self.publisher(topic, kind)
        if publisher.get_subscription_count():
            publisher.publish(make())

    def listen(self, topic: str, kind: str, hear: Callable[[Any], None]) -> None:
        """`hear` is called on a thread of its own. What was published before this moment does not come."""
        self._node.node.create_subscription(_type_of(kind), topic, hear, 1)
        self._listener.start()

    def close(self, last_words: tuple[str, ...]) -> None:
        self._closing.set()
        last_words = tuple(topic for topic in last_words if topic in self._publishers)
        patience = ros("rclpy.duration").Duration(nanoseconds=LAST_WORD_NS)
        for topic in last_words:
            self._publishers[topic].wait_for_all_acked(patience)
        if any(self._publishers[topic].get_subscription_count() for topic in last_words):
            time.sleep(LINGER_S)
        if self._listener.is_alive():
            self._listener.join()
        self._node.close()

    def _spin(self) -> None:
        while not self._closing.is_set():
            self._node.spin_once(POLL_S)


def _type_of(kind: str) -> Any:
    package, name = kind.split("/")
    return getattr(ros(f"{package}.msg"), name)
