"""Serial ports and their permissions, CAN interfaces, and the autopilot's parameters and attitude."""

from __future__ import annotations

import grp
import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from kerbsight.config import Config
from kerbsight.doctor.result import CheckResult, Request
from kerbsight_bridge.links.can_bus import CanLink
from kerbsight_bridge.links.serial_port import SerialLink
from kerbsight_bridge.mavlink import parameters, problems
from kerbsight_bridge.mavlink.address import parse
from kerbsight_bridge.mavlink.autopilot import Autopilot
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.errors import InputError

PORT_PATTERNS = ("ttyTHS*", "ttyUSB*", "ttyACM*", "ttyAMA*")
HEARTBEAT_TIMEOUT_S, READ_TIMEOUT_S = 3.0, 15.0
INTERFACE_UP = 1


def check(request: Request) -> Iterator[CheckResult]:
    for path in sorted(path for pattern in PORT_PATTERNS for path in Path("/dev").glob(pattern)):
        found = _port(path)
        yield CheckResult(found.check, "note", found.detail, found.fix) if found.state == "fail" else found
    if request.config is None:
        return
    for address in request.config.outputs:
        try:
            yield from _output(address, request.config)
        except InputError as error:
            yield CheckResult(address, "fail", str(error).removeprefix(f"{address}: "))


def _output(address: str, config: Config) -> Iterator[CheckResult]:
    """A microcontroller's port is not opened, since that would reset an Arduino."""
    link = getattr(make_output(address), "link", None)
    if isinstance(link, SerialLink):
        yield (port := _port(link.path))
        if port.state == "fail":
            return
    if isinstance(link, CanLink) and link.interface == "socketcan":
        yield _interface(link)
    if scheme_of(address).startswith("mavlink+"):
        yield from _autopilot(address, config)


def _port(path: Path) -> CheckResult:
    if not path.exists():
        return CheckResult(str(path), "fail", "no such device", "check the cable, and ls /dev/serial/by-id")
    if not os.access(path, os.R_OK | os.W_OK):
        group_id = path.stat().st_gid
        group = next((each.gr_name for each in grp.getgrall() if each.gr_gid == group_id), "root")
        fix = f"sudo usermod -aG {group} $USER, then log in again"
        if group in ("root", "tty"):  # a login console has it
            fix = f"sudo systemctl disable --now nvgetty serial-getty@{path.resolve().name}, then reboot"
        return CheckResult(str(path), "fail", "this user may not read and write it", fix)
    for name in Path("/dev/serial/by-id").glob("*"):
        if name.resolve() == path:
            return CheckResult(
                str(path), "note", "its number can change when it is plugged in again", f"use {name}"
            )
    return CheckResult(str(path), "ok", "readable and writable")


def _interface(link: CanLink) -> CheckResult:
    flags = Path("/sys/class/net", link.channel, "flags")
    if not flags.exists():
        return CheckResult(link.channel, "fail", "no such CAN interface", "ip link show type can")
    if int(flags.read_text(), 16) & INTERFACE_UP:
        return CheckResult(link.channel, "ok", "up")
    fix = f"sudo ip link set {link.channel} up type can bitrate {link.bits_per_s} restart-ms 100"
    return CheckResult(link.channel, "fail", "down", fix)


def _autopilot(address: str, config: Config) -> Iterator[CheckResult]:
    link, options = parse(address)
    autopilot = Autopilot(link, options)
    cause = _listen(autopilot)
    if autopilot.heard is None or autopilot.firmware is None:
        fix = f"{problems.WIRING}: docs/ardupilot.md or docs/px4.md"
        yield CheckResult(address, "fail", f"{cause}, so its parameters were not read", fix)
        return
    vehicle = config.vehicle.build()
    setup = parameters.Setup(autopilot.values, vehicle, config.max_range_m or math.inf, options.go_unseen)
    complaints, of_link = parameters.complaints(autopilot.firmware, setup), problems.of_link(autopilot)
    verdict = "" if complaints or of_link else "; its avoidance parameters are sound"
    yield CheckResult(address, "ok", f"{autopilot.heard}, system {autopilot.system}{verdict}")
    for problem in of_link:
        yield CheckResult(address, "fail", problem.cause, problem.remedy)
    for each in complaints:
        yield CheckResult(autopilot.heard, "fail" if each.rule.unsafe else "note", each.text, each.fix)
    for problem in (slow := problems.of_attitude(autopilot)):  # a ground vehicle can track the ground instead
        yield CheckResult(
            "attitude", "fail" if vehicle.kind == "drone" else "note", problem.cause, problem.remedy
        )
    if not slow and autopilot.attitude_hz is not None:
        yield CheckResult("attitude", "ok", f"{autopilot.attitude_hz:.0f} times a second")


def _listen(autopilot: Autopilot) -> str:
    """Sends heartbeats and questions, and no distances. Gives the likely cause, should nothing be heard."""
    cause, start = "no heartbeat from PX4 or ArduPilot", time.monotonic()
    with closing(autopilot.link):
        autopilot.open(MonotonicClock())
        while not autopilot.settled or autopilot.attitude_hz is None:
            if time.monotonic() - start > (READ_TIMEOUT_S if autopilot.heard else HEARTBEAT_TIMEOUT_S):
                break
            with suppress(OSError):
                autopilot.send(autopilot.chores())
            time.sleep(0.02)
        return autopilot.link.failure or cause
