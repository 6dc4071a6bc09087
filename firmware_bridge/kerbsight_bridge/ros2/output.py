"""`ros2://NAMESPACE`: a scan and a cloud that stop Nav2, diagnostics, and each camera's pictures."""

from __future__ import annotations

from pydantic import BaseModel, Field

from kerbsight_bridge.ros2 import messages, scan
from kerbsight_bridge.ros2.pictures import Pictures
from kerbsight_bridge.ros2.topics import Topics
from kerbsight_runtime.addresses import options_of
from kerbsight_runtime.clock import NS_PER_S, Clock
from kerbsight_runtime.ros import ros, ros_name, stays_on_this_machine
from kerbsight_runtime.scene.types import Scene

SCAN, OBSTACLES = ("scan", "sensor_msgs/LaserScan"), ("obstacles", "sensor_msgs/PointCloud2")
DIAGNOSTICS = ("/diagnostics", "diagnostic_msgs/DiagnosticArray")


class RosOptions(BaseModel, extra="forbid"):
    frame: str = Field(default="base_link", pattern=r"^[A-Za-z][\w/]*$", max_length=200)  # of the body origin


class RosOutput:
    controller = True

    def __init__(self, address: str) -> None:
        self._options = options_of(address, RosOptions)
        namespace = address.partition("?")[0].partition(":")[2].strip("/")
        self._namespace = ros_name(namespace or "kerbsight", address)
        for module in ("rclpy", "sensor_msgs.msg", "diagnostic_msgs.msg"):
            ros(module)
        self.name, self.local = address, stays_on_this_machine()
        self._reported: tuple[str, ...] | None = None
        self._report_due_ns = 0

    def open(self, clock: Clock) -> None:
        self._clock, self._topics = clock, Topics(self._namespace, clock)
        self._scans, _, self._reports = (
            self._topics.publisher(*each) for each in (SCAN, OBSTACLES, DIAGNOSTICS)
        )
        self._pictures = Pictures(self._topics, self._options.frame, self._namespace[1:].replace("/", "_"))

    def send(self, scene: Scene) -> None:
        head = messages.header(self._topics.stamp_ns(scene.captured_ns), self._options.frame)
        ranges_m = scan.ranges_m(scene)
        self._scans.publish(messages.laser_scan(head, ranges_m, scene.sectors.max_range_m))
        self._topics.offer(*OBSTACLES, lambda: messages.cloud(head, scan.points_m(ranges_m)))
        now_ns = self._clock.now_ns()
        if scene.faults != self._reported or now_ns >= self._report_due_ns:
            self._reported, self._report_due_ns = scene.faults, now_ns + NS_PER_S
            self._reports.publish(
                messages.diagnostics(head, self._namespace[1:], scene, now_ns - scene.captured_ns)
            )

    def show(self, scene: Scene) -> None:
        self._pictures.show(scene)

    def close(self) -> None:
        self._pictures.close()
        self._topics.close(last_words=(SCAN[0], OBSTACLES[0]))
