"""Chooses the form of a scene's distances, by what is known of the autopilot that listens."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_bridge.mavlink import ardupilot, px4
from kerbsight_bridge.mavlink.address import MavlinkOptions
from kerbsight_bridge.mavlink.autopilot import Autopilot
from kerbsight_bridge.mavlink.distances import FACES, NO_DATA, TOO_CLOSE_CM, Distances, max_cm_of
from kerbsight_bridge.mavlink.speeds import Speeds, speeds_of
from kerbsight_runtime.mapping.ranges import means_stop
from kerbsight_runtime.types.scene import AHEAD, SECTOR_COUNT, Scene
from kerbsight_runtime.vehicle import Vehicle

FRONT = (0,)
FRONT_AND_REAR = (0, 4)


@dataclass(frozen=True, eq=False)
class Shaped:
    """One scene for one autopilot."""

    distances: Distances
    speeds: Speeds
    limit_mps: float  # ahead, as far as the messages tell it
    fenced: bool = False  # ArduPilot's own avoidance holds the vehicle to the speeds
    hidden_from_px4: bool = False


class Shaper:
    """`vehicle` is None until the pipeline gives it. The distances then follow the sectors alone."""

    def __init__(self, autopilot: Autopilot, options: MavlinkOptions) -> None:
        self.vehicle: Vehicle | None = None
        self._autopilot = autopilot
        self._options = options
        self._px4 = px4.Px4Distances()

    def __call__(self, scene: Scene, now_ns: int) -> Shaped:
        kind = self._autopilot.heard or self._autopilot.kind
        if kind is None:
            still = np.zeros(SECTOR_COUNT)
            ring = ardupilot.stop_ring(TOO_CLOSE_CM, max_cm_of(scene.sectors.max_range_m))
            return Shaped(ring, Speeds(still, still), 0.0, hidden_from_px4=True)
        return self._for_px4(scene, now_ns) if kind == "px4" else self._for_ardupilot(scene, now_ns)

    def _for_px4(self, scene: Scene, now_ns: int) -> Shaped:
        values = self._autopilot.values
        if self._options.margin_m:
            values = {"CP_DIST": self._options.margin_m} | values
        goes_blind = bool(values.get("CP_GO_NO_DATA"))
        speeds = speeds_of(scene, self.vehicle or Vehicle(), px4.brakes_of(values), goes_blind)
        distances = self._px4(scene, speeds, values, self._autopilot.stick, now_ns)
        stops = distances.cm[AHEAD] == NO_DATA or distances.cm[AHEAD] <= 100 * values.get("CP_DIST", 0) + 1
        return Shaped(distances, speeds, 0.0 if stops else float(speeds.limits[AHEAD]))

    def _for_ardupilot(self, scene: Scene, now_ns: int) -> Shaped:
        autopilot, vehicle = self._autopilot, self.vehicle or Vehicle()
        mode, script = autopilot.mode, autopilot.script
        rover = autopilot.firmware == "rover" if autopilot.firmware else vehicle.kind == "ground"
        values = autopilot.values
        if self._options.margin_m:
            values = {"AVOID_MARGIN": self._options.margin_m} | values
        speeds = speeds_of(scene, vehicle, ardupilot.brakes_of(values, rover), self._options.go_unseen)
        limit_mps = float(speeds.limits[AHEAD])
        navigating = bool(mode and (mode.navigates or (script and script.navigating)))
        avoidance = ardupilot.avoidance_of(values, rover, navigating)

        if mode and script and "AVOID_BACKUP_SPD" in values:
            planning = navigating and values.get("OA_TYPE", 0) > 0
            avoids = mode.avoids and (rover or not navigating) and not script.holding
            if avoids and not planning:
                distances = (
                    ardupilot.fences(speeds, avoidance, FRONT if navigating else FRONT_AND_REAR)
                    if rover
                    else self._copter_fences(scene, speeds, avoidance, now_ns)
                )
                limit_mps = 0.0 if ardupilot.stops_ahead(distances, avoidance) else limit_mps
                return self._armable(Shaped(distances, speeds, limit_mps, fenced=True))
            if mode.guarded or not avoids:
                return self._armable(Shaped(ardupilot.obstacles(scene, avoidance), speeds, limit_mps))

        # A Rover that turns towards a waypoint behind it would take a closed rear for a stop.
        close_unseen = not (self._options.go_unseen or navigating)
        distances = ardupilot.measured(scene, avoidance, self.vehicle, close_unseen)
        # PX4 would fly away from the ring, should the address name the wrong autopilot.
        hidden = autopilot.heard is None and means_stop(scene)
        limit_mps = 0.0 if ardupilot.stops_ahead(distances, avoidance) else limit_mps
        return self._armable(Shaped(distances, speeds, limit_mps, hidden_from_px4=hidden))

    def _copter_fences(
        self, scene: Scene, speeds: Speeds, avoidance: ardupilot.Avoidance, now_ns: int
    ) -> Distances:
        # Closed sides bend a Copter's path when it is slowed, so under way only the face before it counts.
        state = self._autopilot.motion.history.nearest(now_ns)
        forward, left, _ = state.velocity_mps if state and state.velocity_mps else (0.0, 0.0, 0.0)
        if math.hypot(forward, left) < ardupilot.UNDER_WAY_MPS:
            return ardupilot.all_fences(speeds, avoidance, scene.sectors.in_view)
        face = round(math.atan2(-left, forward) / (2 * math.pi) * len(FACES)) % len(FACES)
        return ardupilot.fences(speeds, avoidance, (face,))

    def _armable(self, shaped: Shaped) -> Shaped:
        """A low camera takes the pad for an obstacle, which would keep a Copter from arming."""
        if self._autopilot.firmware != "copter" or self._autopilot.armed:
            return shaped
        cm = np.maximum(shaped.distances.cm, ardupilot.ARMING_CM)
        return replace(shaped, distances=replace(shaped.distances, cm=cm))
