"""Small models of how each receiver reads the bytes, for a vehicle that wants to go straight ahead.

Those of the autopilots and of Nav2 follow their source; none of the three was run. The microcontroller's
is the real C library.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator

import numpy as np
from dronecan import transport
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from bridge_rig.c_receiver import CReceiver, Vehicle

MS = 1_000_000


class Receiver:
    after_stop, after_silence = "at once", ""  # its own delays

    def __init__(self) -> None:
        self.words: list[tuple[int, bool]] = []  # when each came, and whether it was a stop

    def feed(self, data: bytes, now_ns: int) -> None:
        raise NotImplementedError

    def drives(self, now_ns: int) -> bool:
        raise NotImplementedError


class MavlinkReceiver(Receiver):
    def __init__(self) -> None:
        super().__init__()
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True

    def feed(self, data: bytes, now_ns: int) -> None:
        for message in self._parser.parse_buffer(data) or ():
            if message.get_type() == "OBSTACLE_DISTANCE":
                angles = (message.angle_offset + message.increment_f * np.arange(72)) % 360
                self.take(angles, np.array(message.distances), message, now_ns)


class Px4(MavlinkReceiver):
    after_stop = after_silence = "0.5 s"
    CP_DIST_CM = 150

    def __init__(self) -> None:
        super().__init__()
        self._ahead_cm, self._heard_ns = 0, -math.inf

    def take(self, angles: np.ndarray, cm: np.ndarray, message, now_ns: int) -> None:
        ahead_cm = cm[angles == 0][0]
        if ahead_cm != 65535:  # else the old value is kept
            self._ahead_cm, self._heard_ns = ahead_cm, now_ns
        self.words.append((now_ns, ahead_cm == 65535 or ahead_cm <= self.CP_DIST_CM))

    def drives(self, now_ns: int) -> bool:
        return now_ns - self._heard_ns < 500 * MS and self._ahead_cm > self.CP_DIST_CM


class Boundary:
    """ArduPilot's eight faces. One without a reading is free. Its filter is left out."""

    after_stop = "PRX_FILT's lag: 0.08 s at 2 Hz, 0.64 s by default"
    after_silence = "never; 0.55 s with the Lua watchdog"
    MARGIN_M = 2.0
    watchdog = True

    def __init__(self) -> None:
        super().__init__()
        self.faces: dict[int, tuple[float, int]] = {}
        self.heard_ns = -math.inf

    @staticmethod
    def face(angle_deg: float) -> int:
        return int((angle_deg + 22.5) % 360 // 45)

    def blocked(self, now_ns: int) -> bool:
        range_m, seen_ns = self.faces.get(0, (math.inf, now_ns))
        return range_m <= self.MARGIN_M and now_ns - seen_ns < 1000 * MS

    def drives(self, now_ns: int) -> bool:
        return not self.blocked(now_ns) and not (self.watchdog and now_ns - self.heard_ns > 550 * MS)


class ArduPilot(Boundary, MavlinkReceiver):
    def take(self, angles: np.ndarray, cm: np.ndarray, message, now_ns: int) -> None:
        faces, last = {}, None
        for angle, each in zip(angles.tolist(), cm.tolist(), strict=True):
            if message.min_distance <= each <= message.max_distance and each not in (0, 65535):
                face = self.face(angle)  # one that is met a second time starts afresh
                faces[face] = min(faces[face], (each / 100, now_ns)) if face == last else (each / 100, now_ns)
                last = face
        self.faces, self.heard_ns = faces, now_ns
        self.words.append((now_ns, self.blocked(now_ns)))


class Slcan:
    """CAN frames as a serial adapter gets them."""

    _rest = b""

    def frames(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        *lines, self._rest = (self._rest + data).split(b"\r")
        for line in lines:
            if digits := {b"t": 3, b"T": 8}.get(line[:1]):
                try:
                    yield int(line[1 : 1 + digits], 16), bytes.fromhex(line[2 + digits :].decode())
                except ValueError:  # cut short by a full link
                    continue


def dronecan_transfers(frames, waiting: list) -> Iterator[transport.Transfer]:
    """As the `dronecan` package decodes them."""
    for identifier, data in frames:
        frame = transport.Frame(identifier, data)
        waiting[:] = [frame] if frame.start_of_transfer else [*waiting, frame]
        if frame.end_of_transfer:
            transfer = transport.Transfer()
            try:
                transfer.from_frames(waiting)
            except transport.TransferError:
                continue
            yield transfer


class ArduPilotDroneCan(Boundary, Slcan, Receiver):
    def __init__(self) -> None:
        super().__init__()
        self._waiting: list = []

    def feed(self, data: bytes, now_ns: int) -> None:
        for transfer in dronecan_transfers(self.frames(data), self._waiting):
            reading = transfer.payload
            if transfer.data_type_id == 21910 and reading.reading_type == reading.READING_TYPE_GOOD:
                if reading.distance:
                    self.faces[self.face(reading.yaw)] = reading.distance, now_ns
                self.heard_ns = now_ns
                self.words.append((now_ns, self.blocked(now_ns)))


class Firmware(Receiver):
    after_silence = "the scene's expiry and 50 ms"
    VEHICLE = Vehicle(400, 350, 500, 1500, 200)

    def __init__(self) -> None:
        super().__init__()
        self.c, self._lock = CReceiver(), threading.Lock()

    def feed(self, data: bytes, now_ns: int) -> None:
        with self._lock:
            if self.take(data, now_ns // MS):
                self.words.append((now_ns, self.c.call("free_mm", self.VEHICLE, now_ms=now_ns // MS) == 0))

    def take(self, data: bytes, now_ms: int) -> int:
        return self.c.feed(data, now_ms)

    def drives(self, now_ns: int) -> bool:
        with self._lock:
            now_ns = max(now_ns, self.words[-1][0]) if self.words else now_ns
            return self.c.call("speed_limit_mmps", self.VEHICLE, now_ms=now_ns // MS) > 0


class FirmwareOnCan(Slcan, Firmware):
    def take(self, data: bytes, now_ms: int) -> int:
        return sum(self.c.feed_can(*frame, now_ms) for frame in self.frames(data) if len(frame[1]) == 8)


class Nav2(Receiver):
    """The collision monitor, with a stop zone 0.6 m ahead and 0.4 m to each side."""

    after_silence = "source_timeout, here 0.3 s"
    MIN_POINTS = 4

    def take(self, scan, now_ns: int) -> None:
        ranges = np.array(scan.ranges)
        kept = (ranges >= scan.range_min) & (ranges <= scan.range_max)
        points = ranges[kept] * np.exp(1j * (scan.angle_min + scan.angle_increment * np.flatnonzero(kept)))
        inside = (points.real >= 0) & (points.real <= 0.6) & (abs(points.imag) <= 0.4)
        self.words.append((now_ns, inside.sum() >= self.MIN_POINTS))

    def drives(self, now_ns: int) -> bool:
        return bool(self.words) and not self.words[-1][1] and now_ns - self.words[-1][0] < 300 * MS
