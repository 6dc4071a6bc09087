"""Small models of how each receiver reads the bytes, for a vehicle that wants to go straight ahead.

The autopilots' show what benchmarks/autopilots.py shows of the real ones. Nav2's follows its source, which
was not run. The microcontroller's is the real C library.
"""

from __future__ import annotations

import json
import math
import statistics
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from dronecan import transport
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from bridge_rig.c_receiver import CReceiver, Vehicle
from bridge_rig.fake_autopilot import SOUND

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
                step_deg = message.increment_f or message.increment
                angles = (message.angle_offset + step_deg * np.arange(72)) % 360
                self.take(angles, np.array(message.distances), message, now_ns)


class Px4(MavlinkReceiver):
    """Collision prevention. It scales the stick's push, and brakes only for a reading."""

    after_stop = after_silence = "0.5 s"
    BRAKING_GAIN = 1.8  # MPC_XY_VEL_P_ACC

    def __init__(self, values=SOUND["px4"]) -> None:
        super().__init__()
        self.values = values
        self._m, self._heard_ns = np.zeros(72), np.full(72, -math.inf)  # clockwise from ahead

    def take(self, angles: np.ndarray, cm: np.ndarray, message, now_ns: int) -> None:
        if message.increment_f <= 0 and message.increment == 0:
            return
        bins, known = (angles // 5).astype(int), cm != 65535  # else the old value is kept
        self._m[bins[known]], self._heard_ns[bins[known]] = cm[known] / 100, now_ns
        self.words.append((now_ns, cm[angles == 0][0] == 65535 or not self.drives(now_ns)))

    def push(self, now_ns: int) -> float:
        """What is left of a stick that is pushed forward. Inside CP_DIST it is negative."""
        ranges_m = self.fresh_m(now_ns)
        if math.isinf(ranges_m[0]):
            return float(self.values["CP_GO_NO_DATA"] and np.isfinite(ranges_m).any())
        nearest = int(ranges_m.argmin())
        onward = math.cos(math.radians(5 * nearest))
        if onward <= 0:
            return 1.0
        across = (nearest + (18 if nearest > 36 else -18)) % 72
        return onward**2 * self._scale(ranges_m[nearest]) + (1 - onward**2) * self._scale(ranges_m[across])

    def braking_mps2(self, speed_mps: float, now_ns: int) -> float:
        """Along the way ahead, for the reading in any direction that asks for the most."""
        values, onward = self.values, np.cos(np.radians(5 * np.arange(72))).clip(0)
        room_m = self.fresh_m(now_ns) - values["CP_DIST"] - speed_mps * onward * values["CP_DELAY"]
        excess_mps = (speed_mps * onward - np.sqrt(2 * values["MPC_ACC_HOR"] * room_m.clip(0))).clip(0)
        return float(self.BRAKING_GAIN * (excess_mps * onward)[excess_mps.argmax()])

    def drives(self, now_ns: int) -> bool:
        return self.push(now_ns) > 0.001

    def fresh_m(self, now_ns: int) -> np.ndarray:
        return np.where(now_ns - self._heard_ns < 500 * MS, self._m, math.inf)

    def _scale(self, range_m: float) -> float:
        keep_m = self.values["CP_DIST"]
        full_m = max(keep_m, self.values["MPC_VEL_MANUAL"] / self.values["MPC_XY_P"])
        return min((range_m - keep_m) / full_m, 1) ** 2 if range_m > keep_m else range_m - keep_m


class Boundary:
    """ArduPilot's eight faces, and the fence that it draws through them. Its filter is left out."""

    after_stop = "at once, with PRX_FILT 0"
    after_silence = "never; at most 0.55 s with the Lua script"
    HALF_FACE_RAD = math.pi / 8
    margin_m = 2.0
    watchdog = True

    def __init__(self) -> None:
        super().__init__()
        self.faces: dict[int, tuple[float, int]] = {}
        self.heard_ns = -math.inf

    @staticmethod
    def face(angle_deg: float) -> int:
        return int((angle_deg + 22.5) % 360 // 45)

    def room_m(self, now_ns: int, face: int = 0) -> float:
        """To the margin. Each corner of the fence is as near as the nearer of its two faces."""
        fresh = {each: m for each, (m, seen_ns) in self.faces.items() if now_ns - seen_ns < 1000 * MS}
        before, own, after = (fresh.get((face + step) % 8, math.inf) for step in (-1, 0, 1))
        corners_m = [max(m, 0.6) for m in (min(before, own), min(own, after)) if m < math.inf]
        if not corners_m:
            return math.inf
        return statistics.harmonic_mean(corners_m) * math.cos(self.HALF_FACE_RAD) - self.margin_m

    def blocked(self, now_ns: int) -> bool:
        return self.room_m(now_ns) <= 0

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
    """The collision monitor, with the zones that docs/nav2.md gives it."""

    after_silence = "source_timeout, here 0.3 s"

    def __init__(self) -> None:
        super().__init__()
        page = (Path(__file__).parents[2] / "docs/nav2.md").read_text()
        block = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])
        self._stop = block["collision_monitor"]["ros__parameters"]["stop"]

    def stops(self, scans, speed_mps: float = 1.0) -> bool:
        zones = (self._stop[name] for name in self._stop["velocity_polygons"])
        zone = next(each for each in zones if each["linear_min"] <= speed_mps <= each["linear_max"])
        corners, inside = np.array(json.loads(zone["points"])), 0
        for scan in scans:
            ranges = np.array(scan.ranges)
            kept = (ranges >= scan.range_min) & (ranges <= scan.range_max)
            angles = scan.angle_min + scan.angle_increment * np.flatnonzero(kept)
            points = ranges[kept, None] * np.column_stack([np.cos(angles), np.sin(angles)])
            inside += ((points >= corners.min(0)) & (points <= corners.max(0))).all(1).sum()
        return inside >= self._stop["min_points"]

    def take(self, scan, now_ns: int) -> None:
        self.words.append((now_ns, self.stops([scan])))

    def drives(self, now_ns: int) -> bool:
        return bool(self.words) and not self.words[-1][1] and now_ns - self.words[-1][0] < 300 * MS
