"""Asks an autopilot for the messages that Kerbsight needs, and measures how often they come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime.base.clock import NS_PER_S

ATTITUDE = mavlink.MAVLINK_MSG_ID_ATTITUDE
WINDOW_NS = 2 * NS_PER_S
FAST_BAUD = 230_400
FAST_HZ = 40  # the most that Rover's 50 Hz loop grants
SLOW_HZ = 20
LEAST_HZ = 10


class Streams:
    """One connection's requests. A ground station's few a second are too slow, so the first always go."""

    def __init__(self, bits_per_s: int | None, sticks: bool) -> None:
        self.attitude_hz: float | None = None  # over the last whole window
        self._wanted_hz = FAST_HZ if (bits_per_s or FAST_BAUD) >= FAST_BAUD else SLOW_HZ
        self._sticks = sticks
        self._counts: Counter[int] = Counter()
        self._since_ns: int | None = None

    def hear(self, message: Any) -> None:
        self._counts[message.get_msgId()] += 1
        answered = (
            message.get_type() == "COMMAND_ACK" and message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
        )
        if answered and message.result == mavlink.MAV_RESULT_DENIED and self._wanted_hz > LEAST_HZ:
            self._wanted_hz //= 2
            self._since_ns = None

    def requests(self, now_ns: int) -> Iterator[tuple[int, int]]:
        """The id and rate of each message that is to be asked for now."""
        since_ns, counts = self._since_ns, self._counts
        if since_ns is not None and now_ns - since_ns < WINDOW_NS:
            return
        self._since_ns, self._counts = now_ns, Counter()
        rates_hz = {
            ATTITUDE: self._wanted_hz,
            mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED: self._wanted_hz // 2,
        }
        if self._sticks:
            rates_hz[mavlink.MAVLINK_MSG_ID_MANUAL_CONTROL] = self._wanted_hz // 2
        if since_ns is None:
            yield from rates_hz.items()
            return
        window_s = (now_ns - since_ns) / NS_PER_S
        self.attitude_hz = counts[ATTITUDE] / window_s
        yield from (each for each in rates_hz.items() if counts[each[0]] / window_s < each[1] / 2)
