"""A Jetson's power, temperatures and clocks, from tegrastats or from sysfs, and whether it throttles."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerbsight_runtime.base import board

WHOLE_BOARD = ("VDD_IN", "POM_5V_IN", "VIN")
INNER_RAILS = ("VDDQ",)  # an AGX Orin's memory is fed from a rail that is counted already
OFFLINE_C = -40  # a sensor that is off reads -256
CAPS = ("cpufreq", "devfreq", "thermal-cpufreq", "thermal-devfreq")  # cooling devices that cut a clock
BUSY_PERCENT, SLOWED, SLOW_READINGS = 90, 0.9, 3


@dataclass(frozen=True)
class Clock:
    mhz: float
    load_percent: float | None = None


@dataclass
class Reading:
    rails_w: dict[str, float] = field(default_factory=dict)
    temperatures_c: dict[str, float] = field(default_factory=dict)
    clocks: dict[str, Clock] = field(default_factory=dict)  # the busiest core's, the GPU's, the memory's
    caps: tuple[str, ...] = ()  # the clocks that are held down for heat
    over_currents: int = 0  # since boot

    @property
    def power_w(self) -> float | None:
        """An AGX Orin has no rail for the whole board."""
        parts = [watts for name, watts in self.rails_w.items() if not name.startswith(INNER_RAILS)]
        whole = [self.rails_w[name] for name in WHOLE_BOARD if name in self.rails_w]
        return whole[0] if whole else sum(parts) if parts else None


def parse_tegrastats(line: str) -> Reading:
    rails = re.findall(r"\b([A-Z]\w*) (\d+)(?:mW)?(?:/\d+(?:mW)?)+(?!\S)", line)
    zones = {name.lower(): float(x) for name, x in re.findall(r"\b(\w+)@(-?\d+(?:\.\d+)?)C\b", line)}
    reading = Reading({name: int(mw) / 1000 for name, mw in rails if name != "NC"}, _working(zones))
    if cores := re.findall(r"(\d+)%@(\d+)", "".join(re.findall(r"\bCPU \[(.*?)\]", line))):
        load, mhz = max((int(load), int(mhz)) for load, mhz in cores)
        reading.clocks["cpu"] = Clock(mhz, load)
    for name, key in (("gpu", "GR3D_FREQ"), ("memory", "EMC_FREQ")):
        if found := re.search(key + r" (?:(\d+)%)?@\[?(\d+)", line):
            reading.clocks[name] = Clock(int(found[2]), int(found[1]) if found[1] else None)
    return reading


class Sysfs:
    """Finds the files once. Any of them may fail to read at any time."""

    def __init__(self) -> None:
        labels = _named("sys/bus/i2c/devices/*/hwmon/hwmon*/in*_label")
        self._rails = {
            name: [path.with_name(f"{kind}{path.name[2:-6]}_input") for kind in ("in", "curr")]
            for name, path in labels
            if name != "NC" and "sum" not in name.lower()
        }
        self._zones = {
            re.sub("[-_]therm(al)?$", "", name.lower()): path.with_name("temp")
            for name, path in _named("sys/devices/virtual/thermal/thermal_zone*/type")
        }
        coolers = _named("sys/devices/virtual/thermal/cooling_device*/type")
        self._caps = {name: path.with_name("cur_state") for name, path in coolers if name.startswith(CAPS)}
        self._events = sorted(board.ROOT.glob("sys/class/hwmon/hwmon*/oc*_event_cnt"))
        self._cores = sorted(board.ROOT.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))
        devices = sorted(board.ROOT.glob("sys/class/devfreq/*"))
        self._gpus = [path for path in devices if re.search("gpu|ga10b|gv11b", path.name)][:1]

    @property
    def tells_throttling(self) -> bool:
        return bool(self._caps or self._events)

    def read(self) -> Reading:
        pairs = {name: [*map(_number, paths)] for name, paths in self._rails.items()}
        zones = {name: x / 1000 for name, path in self._zones.items() if (x := _number(path)) is not None}
        rails = {name: mv * ma / 1e6 for name, (mv, ma) in pairs.items() if mv is not None and ma is not None}
        reading = Reading(rails, _working(zones))
        if khz := max((_number(path) or 0 for path in self._cores), default=0):
            reading.clocks["cpu"] = Clock(khz / 1000)
        return self.completed(reading)

    def completed(self, reading: Reading) -> Reading:
        """With what tegrastats does not say: throttling and, unless root runs it, the GPU's clock."""
        for path in self._gpus:
            if "gpu" not in reading.clocks and (hz := _number(path / "cur_freq")):
                per_mille = _number(path / "device/load")
                reading.clocks["gpu"] = Clock(hz / 1e6, None if per_mille is None else per_mille / 10)
        reading.caps = tuple(name for name, path in self._caps.items() if _number(path))
        reading.over_currents = sum(_number(path) or 0 for path in self._events)
        return reading


def throttling(readings: Sequence[Reading]) -> list[str]:
    """The signs of it. A governor lowers an idle unit's clock, and only a limit lowers a busy one's."""
    signs = [f"{name} was capped for heat" for name in sorted({x for each in readings for x in each.caps})]
    if readings and (events := readings[-1].over_currents - readings[0].over_currents) > 0:
        signs.append(f"{events} over-current events")
    for unit in ("cpu", "gpu"):
        highest, slow = 0.0, 0
        for clock in (each.clocks[unit] for each in readings if unit in each.clocks):
            busy = (clock.load_percent or 0) >= BUSY_PERCENT
            highest = max(highest, clock.mhz * busy)
            slow = slow + 1 if busy and clock.mhz < SLOWED * highest else 0
            if slow == SLOW_READINGS:
                signs.append(f"the busy {unit.upper()} fell from {highest:.0f} to {clock.mhz:.0f} MHz")
                break
    return signs


def _working(zones: dict[str, float]) -> dict[str, float]:
    """The power chip's zone has no sensor, and always says 100."""
    return {name: x for name, x in zones.items() if x > OFFLINE_C and not name.startswith("pmic")}


def _named(pattern: str) -> list[tuple[str, Path]]:
    return [(board.system_text(path), path) for path in sorted(board.ROOT.glob(pattern))]


def _number(path: Path) -> int | None:
    text = board.system_text(path)
    return int(text) if re.fullmatch(r"-?\d+", text) else None
