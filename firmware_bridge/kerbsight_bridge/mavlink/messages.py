"""The three messages that carry distances."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_bridge.mavlink.distances import CLOCKWISE, FACES, INCREMENT_DEG, MIN_CM, NO_DATA, Distances

SENSOR = mavlink.MAV_DISTANCE_SENSOR_UNKNOWN
# The most bytes that each takes for one scene.
RING_BYTES, BEAMS_BYTES, POINTS_BYTES = 179, 34 * len(FACES), 40 * len(FACES)


def ring(distances: Distances, captured_ns: int, hidden_from_px4: bool = False) -> Any:
    """ArduPilot also takes the elements counter-clockwise. PX4 drops such a message, and hears silence."""
    cm = distances.cm[CLOCKWISE] if hidden_from_px4 else distances.cm
    return mavlink.MAVLink_obstacle_distance_message(
        time_usec=captured_ns // 1000,
        sensor_type=SENSOR,
        distances=cm.tolist(),
        increment=0 if hidden_from_px4 else INCREMENT_DEG,
        min_distance=MIN_CM,
        max_distance=distances.max_cm,
        increment_f=-INCREMENT_DEG if hidden_from_px4 else INCREMENT_DEG,
        angle_offset=-180,
        frame=mavlink.MAV_FRAME_BODY_FRD,
    )


def beams(distances: Distances, captured_ns: int, whole_face: bool) -> Iterator[Any]:
    """DISTANCE_SENSOR, with the nearest distance in each 45°. It has no word for unknown but silence.

    PX4 applies a beam to the directions that it covers, so there it is narrow, and needs those measured.
    """
    for face, (_, cm) in enumerate(distances.nearest()):
        if cm != NO_DATA and (whole_face or NO_DATA not in distances.cm[FACES[face, 3:6]]):
            yield mavlink.MAVLink_distance_sensor_message(
                _boot_ms(captured_ns),
                MIN_CM,
                distances.max_cm,
                cm,
                SENSOR,
                id=face,
                orientation=face,
                covariance=255,
                horizontal_fov=math.radians(INCREMENT_DEG),
                vertical_fov=math.radians(INCREMENT_DEG),
            )


def points(distances: Distances, captured_ns: int) -> Iterator[Any]:
    """OBSTACLE_DISTANCE_3D, with the nearest obstacle in each 45°."""
    for bearing_deg, cm in distances.nearest():
        if cm <= distances.max_cm:
            # Rounding must not carry it past the maximum, where it would be dropped.
            bearing, range_m = math.radians(bearing_deg), cm / 100 - 0.001
            yield mavlink.MAVLink_obstacle_distance_3d_message(
                _boot_ms(captured_ns),
                SENSOR,
                mavlink.MAV_FRAME_BODY_FRD,
                obstacle_id=65535,
                x=range_m * math.cos(bearing),
                y=range_m * math.sin(bearing),
                z=0.0,
                min_distance=MIN_CM / 100,
                max_distance=distances.max_cm / 100,
            )


def _boot_ms(time_ns: int) -> int:
    return time_ns // 1_000_000 % 2**32
