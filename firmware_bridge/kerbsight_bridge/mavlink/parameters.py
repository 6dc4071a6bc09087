"""The autopilot's parameters that make Kerbsight's stop unsafe, or turn avoidance off. They are only read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kerbsight_bridge.mavlink.distances import TOO_CLOSE_CM

Values = Mapping[str, float]
RELEASE = "release"  # among the values: 100 × major + minor
REACH = "reach"  # among the values: how far the cameras measure, in metres


@dataclass(frozen=True)
class Rule:
    name: str
    is_wrong: Callable[[float, Values], bool]
    effect: str
    wanted: str
    unsafe: bool = True  # else it only costs reaction time, or depends on what cannot be read


@dataclass(frozen=True)
class Complaint:
    rule: Rule
    value: float | None

    @property
    def text(self) -> str:
        value = "missing" if self.value is None else f"{self.value:g}"
        return f"{self.rule.name} is {value}: {self.rule.effect}"

    @property
    def fix(self) -> str:
        return f"set {self.rule.name} to {self.rule.wanted}"


def _set(value: float, _: Values) -> bool:
    return value != 0


def _beyond_reach(value: float, values: Values) -> bool:
    return value >= values.get(REACH, float("inf"))


def _wrong_position_mode(value: float, values: Values) -> bool:
    return RELEASE in values and (value == 4) != (values[RELEASE] >= 116)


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
        Rule(
            f"{prefix}_MAX",
            lambda value, values: 0 < value < values.get("AVOID_MARGIN", 0),
            "the stop reads as clear",
            "0",
        ),
        *(Rule(f"{prefix}_IGN_WID{zone}", _set, "that zone always reads as clear", "0") for zone in "1234"),
    ]


WATCHDOG = Rule(
    "KSW_ENABLE",
    lambda value, _: value == 0,
    "the vehicle drives on if this computer or the link dies",
    "1, after installing kerbsight_watchdog.lua (docs/ardupilot.md)",
)
RULES = {
    "ardupilot": [
        Rule("AVOID_ENABLE", lambda value, _: not int(value) & 2, "avoidance is off", "7"),
        Rule(
            "AVOID_MARGIN", lambda value, _: value < 0.6, "its boundary never comes this near", "0.6 or more"
        ),
        Rule("AVOID_MARGIN", _beyond_reach, "the cameras do not reach past it", "less than max_range_m"),
        Rule("AVOID_BEHAVE", lambda value, _: value != 1, "it slides sideways, into what is not seen", "1"),
        Rule("AVOID_BACKUP_SPD", _set, "it backs away, into what is not seen", "0"),
        Rule("AVOID_ALT_MIN", _set, "avoidance is off below that height", "0", unsafe=False),
        Rule("PRX_FILT", lambda value, _: 0 < value < 2, "its filter delays each stop", "2 or more"),
        Rule("PRX_IGN_GND", _set, "near the ground, distances may be dropped", "0", unsafe=False),
        *_sensor_rules("PRX1"),
        *_sensor_rules("PRX"),  # older releases
        WATCHDOG,
    ],
    "px4": [
        Rule("CP_DIST", lambda value, _: value <= 0, "collision prevention is off", "the distance to keep"),
        Rule("CP_DIST", _beyond_reach, "the cameras do not reach past it", "less than max_range_m"),
        Rule("CP_GO_NO_DATA", _set, "it flies where no camera looks", "0"),
        Rule("CP_DELAY", lambda value, _: value < 0.25, "it brakes too late", "0.4"),
        Rule(
            "MPC_POS_MODE",
            _wrong_position_mode,
            "this release has no collision prevention in that mode",
            "4 from release 1.16, and 3 before it",
        ),
    ],
}
# Each autopilot must have one name of each group.
REQUIRED: dict[str, list[tuple[str, ...]]] = {
    "ardupilot": [("AVOID_ENABLE",), ("PRX1_TYPE", "PRX_TYPE")],
    "px4": [("CP_DIST",)],
}


def names(kind: str) -> list[str]:
    return list(dict.fromkeys(rule.name for rule in RULES[kind]))


def complaints(kind: str, values: Values) -> list[Complaint]:
    """An autopilot does not answer for a name that it lacks, so ask this once it has had time to."""
    found = [
        Complaint(rule, values[rule.name])
        for rule in RULES[kind]
        if rule.name in values and rule.is_wrong(values[rule.name], values)
    ]
    for group in REQUIRED[kind]:
        if not any(name in values for name in group):
            effect = "it did not answer, or this firmware has no avoidance"
            found.append(Complaint(Rule(group[0], _set, effect, "its documented value"), None))
    if kind == "ardupilot" and WATCHDOG.name not in values:
        found.append(Complaint(WATCHDOG, None))
    return found
