"""The publishers of one node, each made on first use."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.ros import Node, ros

LAST_WORD_NS = 500_000_000
LINGER_S = 0.3  # a best-effort reader acknowledges nothing, and drops what it has of a writer that leaves


class Topics:
    """Reliable, which reaches both kinds of reader. Each keeps only its newest message, so none blocks."""

    def __init__(self, namespace: str, clock: Clock) -> None:
        self._node, self._clock = Node("kerbsight", namespace), clock
        self._publishers: dict[str, Any] = {}

    def stamp_ns(self, time_ns: int) -> int:
        """A time on the run's clock as ROS time, whatever the wall clock has done since."""
        return max(self._node.now_ns() - (self._clock.now_ns() - time_ns), 0)

    def publisher(self, topic: str, kind: str) -> Any:
        if topic not in self._publishers:
            package, name = kind.split("/")
            self._publishers[topic] = self._node.node.create_publisher(
                getattr(ros(f"{package}.msg"), name), topic, 1
            )
        return self._publishers[topic]

    def offer(self, topic: str, kind: str, make: Callable[[], Any]) -> None:
        """The message is made only if someone listens."""
        publisher = self.publisher(topic, kind)
        if publisher.get_subscription_count():
            publisher.publish(make())

    def close(self, last_words: tuple[str, ...]) -> None:
        patience = ros("rclpy.duration").Duration(nanoseconds=LAST_WORD_NS)
        for topic in last_words:
            self._publishers[topic].wait_for_all_acked(patience)
        if any(self._publishers[topic].get_subscription_count() for topic in last_words):
            time.sleep(LINGER_S)
        self._node.close()
