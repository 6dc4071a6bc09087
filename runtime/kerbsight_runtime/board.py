"""Which Jetson this is, if any."""

from __future__ import annotations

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


def is_jetson() -> bool:
    """True in a container on a Jetson too."""
    return "tegra" in platform.release()


def system_text(path: str) -> str:
    """A small file of the system's, or nothing where it is absent."""
    try:
        return (ROOT / path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def board_name() -> str:
    return system_text("proc/device-tree/model") or ("Jetson" if is_jetson() else platform.machine())


def l4t_release() -> tuple[int, int, int] | None:
    found = re.search(r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", system_text("etc/nv_tegra_release"))
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def jetpack_of(release: tuple[int, int, int]) -> str:
    return next(name for first, name in JETPACKS.items() if release >= first)
