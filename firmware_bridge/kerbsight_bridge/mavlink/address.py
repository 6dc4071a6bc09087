"""`mavlink+udp://HOST:PORT`, `mavlink+tcp://HOST:PORT` and `mavlink+serial://DEVICE`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from kerbsight_bridge.links.link import Link
from kerbsight_bridge.links.network import TcpLink, UdpLink
from kerbsight_bridge.links.serial_port import BITS_PER_BYTE, SerialLink
from kerbsight_bridge.mavlink.messages import BEAMS_BYTES, POINTS_BYTES, RING_BYTES
from kerbsight_bridge.mavlink.script import LIMITS_BYTES
from kerbsight_runtime.base.addresses import options_of, scheme_of

Kind = Literal["px4", "ardupilot"]
OTHER_BYTES_PER_S = 200  # heartbeat, time sync and status texts


class MavlinkOptions(BaseModel, extra="forbid"):
    autopilot: Annotated[Kind | None, BeforeValidator(str.lower)] = None
    system: int | None = Field(default=None, ge=1, le=255)  # the vehicle's own system id
    margin_m: float | None = Field(default=None, ge=0.2, le=100)  # until AVOID_MARGIN or CP_DIST is read
    go_unseen: bool = False  # the vehicle may move where no camera looks
    distance_sensor: bool = False
    obstacle_3d: bool = False


class UdpOptions(MavlinkOptions):
    local_port: int = Field(default=0, ge=1, le=65535)


class SerialOptions(MavlinkOptions):
    baud: int = Field(default=921600, ge=50, le=12_000_000)


def parse(address: str) -> tuple[Link[bytes], MavlinkOptions]:
    if scheme_of(address) == "mavlink+tcp":
        return TcpLink(address), options_of(address, MavlinkOptions)
    if scheme_of(address) == "mavlink+udp":
        udp = options_of(address, UdpOptions)
        return UdpLink(address, udp.local_port), udp
    options = options_of(address, SerialOptions)
    link = SerialLink(address, options.baud)
    size = RING_BYTES + options.distance_sensor * BEAMS_BYTES + options.obstacle_3d * POINTS_BYTES
    size += LIMITS_BYTES * (options.autopilot != "px4")
    link.require(BITS_PER_BYTE * size, BITS_PER_BYTE * OTHER_BYTES_PER_S, "baud")
    return link, options
