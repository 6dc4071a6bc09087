"""The board, its JetPack and its power mode."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kerbsight.doctor.result import CheckResult, Request
from kerbsight_runtime.base import board


def check(request: Request) -> Iterator[CheckResult]:
    if not board.is_jetson():
        yield CheckResult("board", "ok", f"{board.board_name()}, not a Jetson")
        return
    yield CheckResult("board", "ok", board.board_name())
    yield _jetpack()
    yield _power_mode()


def _jetpack() -> CheckResult:
    if (release := board.l4t_release()) is None:
        detail = "/etc/nv_tegra_release does not name it, as in some containers"
        return CheckResult("JetPack", "note", detail, "on the host: head -1 /etc/nv_tegra_release")
    detail = "{} (Jetson Linux {}.{}.{})".format(board.jetpack_of(release), *release)
    if release < board.OLDEST_L4T:
        return CheckResult("JetPack", "fail", detail, "flash JetPack 6 or newer with NVIDIA's SDK Manager")
    return CheckResult("JetPack", "ok", detail)


def _power_mode() -> CheckResult:
    modes, current = board.power_modes(), board.power_mode()
    if current is None:
        return CheckResult("power mode", "note", "unknown", "on the host: sudo nvpmodel -q")
    number, fastest = max(modes.items(), key=lambda mode: _rank(mode[1]))
    if _rank(current) >= _rank(fastest):
        return CheckResult("power mode", "ok", current)
    fix = f"if the power supply and cooling allow it: sudo nvpmodel -m {number}"
    return CheckResult("power mode", "note", f"{current}, and {fastest} is faster", fix)


def _rank(mode: str) -> tuple[bool, bool, int]:
    watts = re.search(r"(\d+)W", mode)
    return "MAXN" in mode, "SUPER" in mode, int(watts[1]) if watts else 0
