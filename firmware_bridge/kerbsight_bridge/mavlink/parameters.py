"""The autopilot's parameters that make Kerbsight's stop unsafe, or turn avoidance off. They are only read."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kerbsight_bridge.mavlink.address import Kind
from kerbsight_bridge.mavlink.ardupilot import FAR_CM, deceleration_mps2
from kerbsight_bridge.mavlink.distances import TOO_CLOSE_CM
from kerbsight_bridge.mavlink.modes import Firmware
from kerbsight_runtime.vehicle import Vehicle

RELEASE = "release"  # among the values: 100 × major + minor
SCRIPT = "KSW_RESUME"  # a parameter that 0.1.0's script lacks
SLACK = 1.001  # parameters are single precision


@dataclass(frozen=True)
class Setup:
    """What a parameter is judged against."""

    values: Mapping[str, float]
    vehicle: Vehicle = field(default_factory=Vehicle)
    reach_m: float = math.inf  # how far the cameras measure
    go_unseen: bool = False

    @property
    def scripted(self) -> bool:
        """Whether the script is there to hold the vehicle to the speed limit."""
        return SCRIPT in self.values and self.values.get("KSW_ENABLE") != 0

    @property
    def least_margin_m(self) -> float:
        return max(self.vehicle.length_m / 2 + self.vehicle.margin_m, 0.6)


@dataclass(frozen=True)
class Rule:
    name: str
    is_wrong: Callable[[float, Setup], bool]
    effect: str
    wanted: str | Callable[[Setup], str]
    unsafe: bool = True  # else it only costs reaction time, or depends on what cannot be read


@dataclass(frozen=True)
class Complaint:
    rule: Rule
    value: float | None
    setup: Setup

    @property
    def text(self) -> str:
        value = "missing" if self.value is None else f"{self.value:g}"
        return f"{self.rule.name} is {value}: {self.rule.effect}"

    @property
    def fix(self) -> str:
        wanted = self.rule.wanted
        return f"set {self.rule.name} to {wanted if isinstance(wanted, str) else wanted(self.setup)}"


def _set(value: float, _: Setup) -> bool:
    return value != 0


def _beyond_reach(value: float, setup: Setup) -> bool:
    return value >= setup.reach_m


def _wrong_position_mode(value: float, setup: Setup) -> bool:
    return RELEASE in setup.values and (value == 4) != (setup.values[RELEASE] >= 116)


def _full_throttle_mps(value: float, setup: Setup) -> float:
    """Where SPEED_MAX is 0, Rover works it out from its cruise."""
    return value or 100 * setup.values.get("CRUISE_SPEED", 0) / max(
        setup.values.get("CRUISE_THROTTLE", 100), 5
    )


def _speed_rule(
    name: str, per_mps: int = 1, read: Callable[[float, Setup], float] | None = None, held: bool = True
) -> Rule:
    """`held` is whether the script, where it runs, holds this speed down."""

    def too_fast(value: float, setup: Setup) -> bool:
        speed_mps = read(value, setup) if read else value / per_mps
        return speed_mps > SLACK * setup.vehicle.max_speed_mps and not (held and setup.scripted)

    effect = "it can go faster than vehicle.max_speed_mps"
    return Rule(name, too_fast, effect, lambda setup: f"{per_mps * setup.vehicle.max_speed_mps:g}")


def _sensor_rules(prefix: str) -> list[Rule]:
    return [
        Rule(f"{prefix}_TYPE", lambda value, _: value != 2, "Kerbsight's distances are ignored", "2"),
        Rule(f"{prefix}_ORIENT", _set, "left and right are swapped", "0"),
        Rule(f"{prefix}_YAW_CORR", _set, "obstacles are turned away from where they are", "0"),
        Rule(
            f"{prefix}_MIN",
            lambda value, _: 100 * value > TOO_CLOSE_CM,
            "the nearest obstacles read as clear",
            "0",
        ),
        Rule(f"{prefix}_MAX", lambda value, _: 0 < 100 * value < FAR_CM, "farther readings are dropped", "0"),
        *(Rule(f"{prefix}_IGN_WID{zone}", _set, "that zone always reads as clear", "0") for zone in "1234"),
    ]


INSTALL = "1, after installing this release's kerbsight_watchdog.lua (docs/ardupilot.md)"
WATCHDOG = Rule(
    "KSW_ENABLE",
    lambda value, _: value == 0,
    "the vehicle drives on if this computer or the link dies",
    INSTALL,
)
OLD_WATCHDOG = Rule(
    "KSW_ENABLE",
    lambda value, setup: value != 0 and SCRIPT not in setup.values,
    "the script is an earlier release's, which hears no stop and no speed limit",
    INSTALL,
)
# The distances depend on the first of each, so it is read first.
ARDUPILOT = [
    Rule("AVOID_MARGIN", _beyond_reach, "the cameras do not reach past it", "less than max_range_m"),
    Rule(
        "AVOID_MARGIN",
        lambda value, setup: SLACK * value < (0.6 if setup.scripted else setup.least_margin_m),
        "it stops too near, since it counts from the vehicle's centre",
        lambda setup: f"{setup.least_margin_m:g} or more",
    ),
    Rule("AVOID_BACKUP_SPD", _set, "it backs away, into what is not seen", "0"),
    Rule("AVOID_ACCEL_MAX", _set, "avoidance sets in slowly, and lets it lurch at a hazard", "0"),
    Rule("AVOID_ENABLE", lambda value, _: not int(value) & 2, "avoidance is off", "7"),
    Rule("AVOID_BEHAVE", lambda value, _: value != 1, "it slides sideways, into what is not seen", "1"),
    Rule("PRX_FILT", lambda value, _: 0 < value < 2, "its filter delays each stop", "0"),
    Rule("MIS_RESTART", _set, "a mission that the script has stopped does not go on by itself", "0", False),
    WATCHDOG,
    OLD_WATCHDOG,
    *_sensor_rules("PRX1"),
    *_sensor_rules("PRX"),  # older releases
]
RULES: dict[Firmware, list[Rule]] = {
    "rover": [
        *ARDUPILOT,
        Rule(
            "ATC_DECEL_MAX",
            lambda _, setup: SLACK * deceleration_mps2(setup.values) < setup.vehicle.braking_mps2,
            "it brakes more gently than vehicle.braking_mps2",
            lambda setup: f"{setup.vehicle.braking_mps2:g} or more",
        ),
        Rule("ATC_BRAKE", lambda value, _: value == 0, "it only coasts to a stop", "1", unsafe=False),
        _speed_rule("WP_SPEED"),
        _speed_rule("SPEED_MAX", read=_full_throttle_mps),
    ],
    "copter": [
        *ARDUPILOT,
        Rule("AVOID_ALT_MIN", _set, "avoidance is off below that height", "0", unsafe=False),
        Rule("PRX_IGN_GND", _set, "near the ground, distances may be dropped", "0", unsafe=False),
        _speed_rule("LOIT_SPEED", 100),
        _speed_rule("WPNAV_SPEED", 100, held=False),  # a leg sets out for it before the script can act
    ],
    "px4": [
        Rule("CP_DIST", lambda value, _: value <= 0, "collision prevention is off", "the distance to keep"),
        Rule("CP_DIST", _beyond_reach, "the cameras do not reach past it", "less than max_range_m"),
        Rule(
            "CP_GO_NO_DATA",
            lambda value, setup: value != 0 and not setup.go_unseen,
            "it flies where no camera looks",
            "0, or add go_unseen=true to the address",
        ),
        Rule("CP_DELAY", lambda value, _: value < 0.25, "it brakes too late", "0.4"),
        Rule("CP_GUIDE_ANG", _set, "it steers aside, into what is not seen", "0"),
        Rule(
            "MPC_POS_MODE",
            _wrong_position_mode,
            "this release has no collision prevention in that mode",
            "4 from release 1.16, and 3 before it",
        ),
        _speed_rule("MPC_VEL_MANUAL"),
        Rule("MPC_JERK_MAX", lambda value, _: value < 15, "each stop sets in late", "30", unsafe=False),
        Rule(
            "MPC_ACC_HOR",
            lambda value, setup: SLACK * value < setup.vehicle.braking_mps2,
            "if this computer or the link dies, it coasts further than vehicle.braking_mps2 allows for",
            lambda setup: f"{setup.vehicle.braking_mps2:g} or more",
        ),
    ],
    "other": [],
}
# What the distances and the rules also need.
ALSO_READ: dict[Firmware, tuple[str, ...]] = {
    "rover": (SCRIPT, "OA_TYPE", "ATC_ACCEL_MAX", "PSC_POS_P", "CRUISE_SPEED", "CRUISE_THROTTLE"),
    "copter": (SCRIPT, "OA_TYPE", "PSC_POSXY_P"),
    "px4": ("MPC_XY_P", RELEASE),
    "other": (),
}
# Each autopilot must have one name of each group.
REQUIRED: dict[Kind, list[tuple[str, ...]]] = {
    "ardupilot": [("AVOID_ENABLE",), ("PRX1_TYPE", "PRX_TYPE")],
    "px4": [("CP_DIST",)],
}


def names(firmware: Firmware) -> list[str]:
    ruled = [rule.name for rule in RULES[firmware]]
    return list(dict.fromkeys([*ruled[:3], *ALSO_READ[firmware], *ruled]))


def complaints(firmware: Firmware, setup: Setup) -> list[Complaint]:
    """An autopilot does not answer for a name that it lacks, so ask this once it has had time to."""
    if firmware == "other":
        return []
    values = setup.values
    found = [
        Complaint(rule, values[rule.name], setup)
        for rule in RULES[firmware]
        if rule.name in values and rule.is_wrong(values[rule.name], setup)
    ]
    for group in REQUIRED["px4" if firmware == "px4" else "ardupilot"]:
        if not any(name in values for name in group):
            effect = "it did not answer, or this firmware has no avoidance"
            found.append(Complaint(Rule(group[0], _set, effect, "its documented value"), None, setup))
    if firmware != "px4" and WATCHDOG.name not in values:
        found.append(Complaint(WATCHDOG, None, setup))
    return found
