"""`ros2://NAMESPACE`: a scan and a cloud that stop Nav2, the speed limit, the grid and the pictures."""

from __future__ import annotations

import importlib.util
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from kerbsight_bridge.release import ReleaseLatch
from kerbsight_bridge.ros2 import messages
from kerbsight_bridge.ros2.pictures import Pictures
from kerbsight_bridge.ros2.topics import Topics
from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.base.ros import ros, ros_name, stays_on_this_machine
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.types.scene import Basis, Grid, Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle

SCAN, OBSTACLES = ("scan", "sensor_msgs/LaserScan"), ("obstacles", "sensor_msgs/PointCloud2")
DIAGNOSTICS = ("/diagnostics", "diagnostic_msgs/DiagnosticArray")
CORRIDOR, OCCUPANCY = ("corridor", DIAGNOSTICS[1]), "nav_msgs/OccupancyGrid"
NUMBER, WORD = "std_msgs/Float32", "std_msgs/String"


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
        self._has_nav2 = importlib.util.find_spec("nav2_msgs") is not None
        self._vehicle = Vehicle()
        self._release = ReleaseLatch()
        self._reported: object = None  # the faults and the reason in the last diagnostics
        self._report_due_ns = 0
        self._grid: Grid | None = None

    def fit(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle

    def open(self, clock: Clock) -> None:
        self._clock, self._topics = clock, Topics(self._namespace, clock)
        self._scans, _, self._reports = (
            self._topics.publisher(*each) for each in (SCAN, OBSTACLES, DIAGNOSTICS)
        )
        self._topics.listen("release", "std_msgs/Empty", lambda _: self._release.ask(clock.now_ns()))
        self._pictures = Pictures(self._topics, self._options.frame, self._namespace[1:].replace("/", "_"))

    def send(self, scene: Scene) -> None:
        head = messages.header(self._topics.stamp_ns(scene.captured_ns), self._options.frame)
        ranges_m = laser_scan.ranges_m(scene)
        self._scans.publish(messages.scan(head, ranges_m, scene.sectors.max_range_m))
        self._topics.offer(*OBSTACLES, lambda: messages.cloud(head, laser_scan.points_m(ranges_m)))
        verdict, now_ns = self.verdict(scene), self._clock.now_ns()
        self._send_limit(head, scene, verdict)
        if (scene.faults, verdict.reason) != self._reported or now_ns >= self._report_due_ns:
            self._reported, self._report_due_ns = (scene.faults, verdict.reason), now_ns + NS_PER_S
            self._reports.publish(
                messages.diagnostics(head, self._namespace[1:], scene, verdict, now_ns - scene.captured_ns)
            )
        self._send_ways(head, scene)

    def verdict(self, scene: Scene) -> Verdict:
        return laser_scan.verdict_with(scene, self._vehicle)

    def take_release(self) -> bool:
        return self._release.take()

    def show(self, scene: Scene) -> None:
        self._pictures.show(scene)

    def close(self) -> None:
        self._pictures.close()
        self._topics.close(last_words=(SCAN[0], OBSTACLES[0], "fence", "speed_limit", "stop_reason"))

    def _send_limit(self, head: Any, scene: Scene, verdict: Verdict) -> None:
        offer, limit_mps = self._topics.offer, verdict.speed_limit_mps
        fence_m = partial(laser_scan.fence_m, scene, self._vehicle)
        offer("fence", SCAN[1], lambda: messages.scan(head, fence_m(), scene.sectors.max_range_m))
        offer("speed_limit", NUMBER, partial(messages.number, limit_mps))
        offer("stop_reason", WORD, partial(messages.word, None if limit_mps else verdict.reason))
        offer("free_behind", NUMBER, partial(messages.number, scene.free_behind_m))
        if self._has_nav2:
            offer(
                "nav2_speed_limit",
                "nav2_msgs/SpeedLimit",
                partial(messages.nav2_speed_limit, head, limit_mps),
            )

    def _send_ways(self, head: Any, scene: Scene) -> None:
        """A map outlives its message, so a scene without a grid wipes the last one."""
        self._topics.offer(*CORRIDOR, partial(messages.corridor, head, self._namespace[1:], scene.corridor))
        self._grid = scene.grid or (self._grid and replace(self._grid, cells=np.zeros_like(self._grid.cells)))
        if self._grid:
            # An OccupancyGrid cannot say that it was not measured, so such a one has a topic of its own.
            topic = "flat_grid" if self._grid.basis == Basis.FLAT_GROUND else "grid"
            self._topics.offer(topic, OCCUPANCY, partial(messages.occupancy_grid, head, self._grid))
