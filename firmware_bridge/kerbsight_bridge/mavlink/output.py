"""OBSTACLE_DISTANCE for each scene, and a heartbeat each second."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pymavlink.dialects.v20 import common as mavlink

from kerbsight_bridge.mavlink.distances import MIN_CM, for_ardupilot, for_px4
from kerbsight_bridge.mavlink.udp import UdpLink
from kerbsight_runtime.addresses import options_of, scheme_of
from kerbsight_runtime.clock import NS_PER_S, Clock
from kerbsight_runtime.scene.types import SECTOR_COUNT, Scene

LINKS = {"mavlink+udp": UdpLink}
INCREMENT_DEG = 360 // SECTOR_COUNT


class MavlinkOptions(BaseModel, extra="forbid"):
    autopilot: Annotated[Literal["px4", "ardupilot"] | None, BeforeValidator(str.lower)] = None
    system: int = Field(1, ge=1, le=255)  # the vehicle's own system id
    margin_m: float = Field(2.0, ge=0.2, le=100)  # ArduPilot's AVOID_MARGIN

    @model_validator(mode="after")
    def _needs_autopilot(self) -> MavlinkOptions:
        if self.autopilot is None:
            raise ValueError("add ?autopilot=px4 or ?autopilot=ardupilot: they need different words for stop")
        return self


class MavlinkOutput:
    controller = True

    def __init__(self, address: str) -> None:
        self._link = LINKS[scheme_of(address)](address)
        self._options = options_of(address, MavlinkOptions)
        self._sender = mavlink.MAVLink(
            self._link, self._options.system, mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE
        )
        self.name, self.local = address, self._link.local

    def open(self, clock: Clock) -> None:
        self._clock, self._heartbeat_due_ns = clock, clock.now_ns()
        self._link.open()

    def send(self, scene: Scene) -> None:
        px4 = self._options.autopilot == "px4"
        distances = for_px4(scene) if px4 else for_ardupilot(scene, self._options.margin_m)
        self._sender.obstacle_distance_send(
            time_usec=scene.captured_ns // 1000,
            sensor_type=mavlink.MAV_DISTANCE_SENSOR_UNKNOWN,
            distances=distances.cm.tolist(),
            increment=INCREMENT_DEG,
            min_distance=MIN_CM,
            max_distance=distances.max_cm,
            increment_f=INCREMENT_DEG,
            angle_offset=-180,
            frame=mavlink.MAV_FRAME_BODY_FRD,
        )
        if (overdue_ns := self._clock.now_ns() - self._heartbeat_due_ns) >= 0:
            self._heartbeat_due_ns += (overdue_ns // NS_PER_S + 1) * NS_PER_S
            self._sender.heartbeat_send(
                mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
                mavlink.MAV_AUTOPILOT_INVALID,
                0,
                0,
                mavlink.MAV_STATE_ACTIVE,
            )

    def close(self) -> None:
        self._link.close()
