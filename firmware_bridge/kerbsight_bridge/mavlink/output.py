"""Distances for each scene in the autopilot's own terms, and faults as texts for the pilot."""

from __future__ import annotations

import logging
import textwrap
from collections import deque
from collections.abc import Iterator
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_bridge.links.output import LinkOutput
from kerbsight_bridge.mavlink import messages, parameters
from kerbsight_bridge.mavlink.address import parse
from kerbsight_bridge.mavlink.autopilot import LOST_NS, Autopilot
from kerbsight_bridge.mavlink.distances import Distances, for_ardupilot, for_either, for_px4
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.mapping.ranges import means_stop
from kerbsight_runtime.types import faults
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import VehicleState

TEXT_PERIOD_NS = NS_PER_S // 2
TEXT_CHARACTERS = 50


class MavlinkOutput(LinkOutput[bytes]):
    def __init__(self, address: str) -> None:
        link, self._options = parse(address)
        super().__init__(address, link)
        self._autopilot = Autopilot(self.link, self._options)
        self._told: tuple[str, ...] = ()  # the faults that the pilot last heard of
        self._complaints: dict[str, str] = {}  # in short and in full
        self._untold: deque[str] = deque(maxlen=32)

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._opened_ns = self._text_due_ns = self._review_due_ns = clock.now_ns()
        self._autopilot.open(clock)

    def send(self, scene: Scene) -> None:
        self._autopilot.send(self._messages(scene))

    def state_at(self, time_ns: int) -> VehicleState | None:
        return self._autopilot.motion.history.nearest(time_ns)

    def _messages(self, scene: Scene) -> Iterator[Any]:
        distances, ardupilot = self._distances(scene), self._autopilot.kind == "ardupilot"
        yield messages.ring(distances, scene.captured_ns)
        if self._options.distance_sensor:
            yield from messages.beams(distances, scene.captured_ns, whole_face=ardupilot)
        if self._options.obstacle_3d and ardupilot:
            yield from messages.points(distances, scene.captured_ns)
        yield from self._autopilot.chores(streams=True)
        now_ns = self._clock.now_ns()
        if now_ns >= self._review_due_ns:
            self._review_due_ns = now_ns + TEXT_PERIOD_NS
            self._review(scene, now_ns)
        yield from self._text(scene, now_ns)

    def _distances(self, scene: Scene) -> Distances:
        kind, values = self._autopilot.kind, self._autopilot.values
        if kind is None or self._autopilot.heard not in (None, kind):
            return for_either(scene)
        if kind == "ardupilot":
            margin_m = values.get("AVOID_MARGIN", self._options.margin_m)
            return for_ardupilot(scene, margin_m, backs_away=values.get("AVOID_BACKUP_SPD", 0) > 0)
        return for_px4(scene, max(values.get("CP_DIST", 0), 0), goes_blind=bool(values.get("CP_GO_NO_DATA")))

    def _review(self, scene: Scene, now_ns: int) -> None:
        """Say once, here and to the pilot, each thing that is wrong with the autopilot's set-up."""
        autopilot, found = self._autopilot, {}
        if autopilot.kind is None and now_ns - self._opened_ns >= LOST_NS:
            found["no heartbeat, so stop"] = (
                "no heartbeat from PX4 or ArduPilot, so only stop is sent; on a one-way link, add ?autopilot="
            )
        if autopilot.heard and autopilot.heard != autopilot.kind:
            found[f"set for {autopilot.kind}, not this"] = (
                f"the autopilot is {autopilot.heard}, not {autopilot.kind}, so only stop is sent"
            )
        if autopilot.heard and autopilot.settled:
            values = autopilot.values | {parameters.REACH: scene.sectors.max_range_m}
            for each in parameters.complaints(autopilot.heard, values):
                found[f"check {each.rule.name}"] = f"{each.text}; {each.fix}"
        for short, full in found.items():
            if self._complaints.get(short) != full:
                logging.getLogger("kerbsight").warning("%s: %s", self.name, full)
                self._untold.append(short)
        self._complaints = found

    def _text(self, scene: Scene, now_ns: int) -> Iterator[Any]:
        """At most two a second, so that a flickering fault does not flood the ground station."""
        changed = scene.faults != self._told
        if now_ns < self._text_due_ns and not (changed and faults.EXITING in scene.faults):
            return
        if changed:
            self._told, text = scene.faults, ", ".join(scene.faults) or "faults cleared"
            severity = mavlink.MAV_SEVERITY_CRITICAL if means_stop(scene) else mavlink.MAV_SEVERITY_WARNING
            severity = mavlink.MAV_SEVERITY_INFO if scene.faults in ((), (faults.STARTING,)) else severity
        elif self._untold:
            text, severity = self._untold.popleft(), mavlink.MAV_SEVERITY_WARNING
        else:
            return
        self._text_due_ns = now_ns + TEXT_PERIOD_NS
        short = textwrap.shorten(f"Kerbsight: {text}", TEXT_CHARACTERS, placeholder="...")
        yield mavlink.MAVLink_statustext_message(severity, short.encode("ascii", "replace"))
