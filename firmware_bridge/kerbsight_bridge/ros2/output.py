"""`ros2://NAMESPACE`: a scan and a cloud that stop Nav2, the grid, diagnostics and the cameras' pictures."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from kerbsight_bridge.ros2 import messages
from kerbsight_bridge.ros2.pictures import Pictures
from kerbsight_bridge.ros2.topics import Topics
from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.base.ros import ros, ros_name, stays_on_this_machine
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.types.scene import Basis, Grid, Scene

SCAN, OBSTACLES = ("scan", "sensor_msgs/LaserScan"), ("obstacles", "sensor_msgs/PointCloud2")
DIAGNOSTICS = ("/diagnostics", "diagnostic_msgs/DiagnosticArray")
CORRIDOR, OCCUPANCY = ("corridor", DIAGNOSTICS[1]), "nav_msgs/OccupancyGrid"


class RosOptions(BaseModel, extra="forbid"):
    frame: str = Field(default="base_link", pattern=r"^[A-Za-z][\w/]*$", max_length=200)  # of the body origin


class RosOutput:
    controller = True

    def __init__(self, address: str) -> None:
        self._options = options_of(address, RosOptions)
        namespace = address.partition("?")[0].partition(":")[2].strip("/")
        self._namespace = ros_name(namespace or "kerbsight", address)
        for module in ("rclpy", "sensor_msgs.msg", "nav_msgs.msg", "diagnostic_msgs.msg"):
            ros(module)
        self.name, self.local = address, stays_on_this_machine()
        self._reported: tuple[str, ...] | None = None
        self._report_due_ns = 0
        self._grid: Grid | None = None

    def open(self, clock: Clock) -> None:
        self._clock, self._topics = clock, Topics(self._namespace, clock)
        self._scans, _, self._reports = (
            self._topics.publisher(*each) for each in (SCAN, OBSTACLES, DIAGNOSTICS)
        )
        self._pictures = Pictures(self._topics, self._options.frame, self._namespace[1:].replace("/", "_"))

    def send(self, scene: Scene) -> None:
        head = messages.header(self._topics.stamp_ns(scene.captured_ns), self._options.frame)
        ranges_m = laser_scan.ranges_m(scene)
        self._scans.publish(messages.scan(head, ranges_m, scene.sectors.max_range_m))
        self._topics.offer(*OBSTACLES, lambda: messages.cloud(head, laser_scan.points_m(ranges_m)))
        now_ns = self._clock.now_ns()
        if scene.faults != self._reported or now_ns >= self._report_due_ns:
            self._reported, self._report_due_ns = scene.faults, now_ns + NS_PER_S
            self._reports.publish(
                messages.diagnostics(head, self._namespace[1:], scene, now_ns - scene.captured_ns)
            )
        self._send_ways(head, scene)

    def show(self, scene: Scene) -> None:
        self._pictures.show(scene)

    def close(self) -> None:
        self._pictures.close()
        self._topics.close(last_words=(SCAN[0], OBSTACLES[0]))

    def _send_ways(self, head: Any, scene: Scene) -> None:
        """A map outlives its message, so a scene without a grid wipes the last one."""
        self._topics.offer(*CORRIDOR, partial(messages.corridor, head, self._namespace[1:], scene.corridor))
        self._grid = scene.grid or (self._grid and replace(self._grid, cells=np.zeros_like(self._grid.cells)))
        if self._grid:
            # An OccupancyGrid cannot say that it was not measured, so such a one has a topic of its own.
            topic = "flat_grid" if self._grid.basis == Basis.FLAT_GROUND else "grid"
            self._topics.offer(topic, OCCUPANCY, partial(messages.occupancy_grid, head, self._grid))
