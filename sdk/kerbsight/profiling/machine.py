"""The board and the software that a profile ran on, and what its sensors said."""

from __future__ import annotations

import platform
import re
import statistics
import sys
from collections import defaultdict
from contextlib import suppress
from importlib import metadata

from kerbsight.profiling.records import Machine, Sensors
from kerbsight_runtime.base import board
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.profiling.monitor import Monitor
from kerbsight_runtime.profiling.sensors import throttling

LIBRARIES = {"numpy": "numpy", "opencv": "cv2"} | {
    x: x for x in ("onnxruntime", "openvino", "tensorrt", "torch")
}


def describe_machine(on_gpu: bool) -> Machine:
    versions = {"python": platform.python_version(), "linux": platform.release()}
    with suppress(metadata.PackageNotFoundError):  # a source tree has no version
        versions = {"kerbsight": metadata.version("kerbsight")} | versions
    for name, module in LIBRARIES.items():
        if version := getattr(sys.modules.get(module), "__version__", None):
            versions[name] = str(version)
    if release := board.l4t_release():
        versions |= {"jetpack": board.jetpack_of(release), "l4t": ".".join(map(str, release))}
    gpu = the_gpu().info if on_gpu else None
    if gpu:
        versions["cuda"] = f"{gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
    cpu = re.search(r"^model name\s*:\s*(.+)", board.system_text("proc/cpuinfo"), re.M)
    return Machine(
        board=board.board_name(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=board.usable_cores(),
        gpu=gpu.name if gpu else None,
        power_mode=board.power_mode(),
        versions=versions,
    )


def summarise_sensors(monitor: Monitor, start_ns: int, end_ns: int, frames: int) -> Sensors | None:
    """None where there are no sensors, or the run was too short for a reading."""
    timed = [((ns - start_ns) / 1e6, each) for ns, each in monitor.readings if start_ns <= ns <= end_ns]
    if not timed or monitor.sysfs is None:
        return None
    series: dict[str, list[tuple[float, float]]] = defaultdict(list)
    rails, zones, clocks = (defaultdict[str, list[float]](list) for _ in range(3))
    for ms, reading in timed:
        speeds = {name: clock.mhz for name, clock in reading.clocks.items()}
        for kept, values in ((rails, reading.rails_w), (zones, reading.temperatures_c), (clocks, speeds)):
            for name, value in values.items():
                kept[name].append(value)
        hottest_c = max(reading.temperatures_c.values(), default=None)
        now = {"power_w": reading.power_w, "hottest_c": hottest_c}
        for name, figure in (now | {f"{unit}_mhz": mhz for unit, mhz in speeds.items()}).items():
            if figure is not None:
                series[name].append((round(ms, 1), round(figure, 3)))
    watts = [each for _, each in series.get("power_w", ())]
    before = [each for ns, each in monitor.readings if ns < start_ns][-1:]  # for the counters' start
    signs = throttling([*before, *(each for _, each in timed)])
    loads = any(clock.load_percent is not None for _, each in timed for clock in each.clocks.values())
    return Sensors(
        source=" and ".join(sorted(monitor.sources)),
        power_w=round(statistics.fmean(watts), 3) if watts else None,
        peak_power_w=max(watts, default=None),
        joules_per_frame=statistics.fmean(watts) * (end_ns - start_ns) / 1e9 / frames if watts else None,
        rails_w={name: round(statistics.fmean(each), 3) for name, each in rails.items()},
        peak_temperatures_c={name: max(each) for name, each in zones.items()},
        clocks_mhz={name: (min(each), max(each)) for name, each in clocks.items()},
        throttled=bool(signs) if loads or monitor.sysfs.tells_throttling else None,
        signs=signs,
        series=series,
    )
