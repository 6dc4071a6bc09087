"""How many cores this machine lends, and which Jetson it is, if any."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

ROOT = Path("/")
# The first Jetson Linux (L4T) release of each JetPack.
JETPACKS = {
    (39, 2, 0): "7.2",
    (38, 4, 0): "7.1",
    (38, 0, 0): "7.0",
    (36, 4, 3): "6.2",
    (36, 4, 0): "6.1",
    (36, 0, 0): "6.0",
    (34, 0, 0): "5",
    (0, 0, 0): "4 or older",
}
OLDEST_L4T = (36, 0, 0)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_jetson() -> bool:
    """Whether this is a Jetson, or a container on one."""
    return "tegra" in platform.release()


def system_text(path: str | Path) -> str:
    """A small file of the system's, or nothing where it is absent."""
    try:
        return (ROOT / path).read_text(errors="replace").strip("\0\n ")
    except (OSError, TypeError):  # the latter is how a sensor's EAGAIN reaches a text file's reader
        return ""


def board_name() -> str:
    return system_text("proc/device-tree/model") or ("Jetson" if is_jetson() else platform.machine())


def power_modes() -> dict[str, str]:
    """Names by number, from nvpmodel's own files, which anyone may read."""
    pattern = r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)"
    return dict(re.findall(pattern, system_text("etc/nvpmodel.conf"), re.M))


def power_mode() -> str | None:
    status = re.search(r"pmode:(\d+)", system_text("var/lib/nvpmodel/status"))
    return power_modes().get(str(int(status[1]))) if status else None


def l4t_release() -> tuple[int, int, int] | None:
    found = re.search(r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", system_text("etc/nv_tegra_release"))
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def jetpack_of(release: tuple[int, int, int]) -> str:
    return next(name for first, name in JETPACKS.items() if release >= first)
