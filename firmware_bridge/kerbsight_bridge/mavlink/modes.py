"""Each autopilot's modes, and what can stop the vehicle in them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pymavlink.dialects.v20 import ardupilotmega as mavlink

Firmware = Literal["rover", "copter", "px4", "other"]

ROVERS = {mavlink.MAV_TYPE_GROUND_ROVER, mavlink.MAV_TYPE_SURFACE_BOAT}
COPTERS = {
    mavlink.MAV_TYPE_QUADROTOR,
    mavlink.MAV_TYPE_COAXIAL,
    mavlink.MAV_TYPE_HELICOPTER,
    mavlink.MAV_TYPE_HEXAROTOR,
    mavlink.MAV_TYPE_OCTOROTOR,
    mavlink.MAV_TYPE_TRICOPTER,
    mavlink.MAV_TYPE_DODECAROTOR,
    mavlink.MAV_TYPE_DECAROTOR,
}


@dataclass(frozen=True)
class Mode:
    name: str
    avoids: bool = False  # the autopilot's own avoidance acts on the distances
    guarded: bool = False  # the script stops the vehicle
    navigates: bool = False  # it always makes for a position
    still: bool = False  # the vehicle does not travel


MODES: dict[Firmware, dict[int, Mode]] = {
    "rover": {
        0: Mode("Manual"),
        1: Mode("Acro", avoids=True, guarded=True),
        3: Mode("Steering", avoids=True, guarded=True),
        4: Mode("Hold", still=True),
        5: Mode("Loiter", avoids=True, guarded=True),
        6: Mode("Follow", avoids=True, guarded=True),
        7: Mode("Simple", avoids=True, guarded=True),
        8: Mode("Dock", avoids=True, guarded=True),
        9: Mode("Circle", avoids=True, guarded=True, navigates=True),
        10: Mode("Auto", avoids=True, guarded=True, navigates=True),
        11: Mode("RTL", avoids=True, navigates=True),
        12: Mode("SmartRTL", avoids=True, navigates=True),
        15: Mode("Guided", avoids=True, guarded=True),
        16: Mode("Initialising", still=True),
    },
    "copter": {
        0: Mode("Stabilize"),
        1: Mode("Acro"),
        2: Mode("AltHold"),
        3: Mode("Auto", guarded=True, navigates=True),
        4: Mode("Guided", avoids=True, guarded=True),
        5: Mode("Loiter", avoids=True, guarded=True),
        6: Mode("RTL", navigates=True),
        7: Mode("Circle"),
        9: Mode("Land"),
        16: Mode("PosHold", guarded=True),
        17: Mode("Brake", still=True),
        21: Mode("SmartRTL", navigates=True),
        23: Mode("Follow", avoids=True, guarded=True),
        24: Mode("ZigZag"),
    },
    # By the main mode, and the sub-mode above it.
    "px4": {
        0x001: Mode("Manual"),
        0x002: Mode("Altitude"),
        0x003: Mode("Position", avoids=True),
        0x103: Mode("Orbit"),
        0x203: Mode("Position Slow", avoids=True),
        0x204: Mode("Takeoff", still=True),
        0x304: Mode("Hold", still=True),
        0x404: Mode("Mission"),
        0x504: Mode("Return"),
        0x604: Mode("Land"),
        0x005: Mode("Acro"),
        0x006: Mode("Offboard"),
        0x007: Mode("Stabilized"),
    },
    "other": {},
}


def firmware_of(autopilot: int, vehicle_type: int) -> Firmware:
    if autopilot == mavlink.MAV_AUTOPILOT_PX4:
        return "px4" if vehicle_type in COPTERS else "other"
    return "rover" if vehicle_type in ROVERS else "copter" if vehicle_type in COPTERS else "other"


def mode_of(firmware: Firmware, custom_mode: int) -> Mode:
    number = custom_mode >> 16 if firmware == "px4" else custom_mode
    return MODES[firmware].get(number) or Mode(f"Mode {number}")
