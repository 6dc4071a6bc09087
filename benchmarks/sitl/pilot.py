"""A pilot who gets a vehicle ready, and then keeps asking it to go on, whatever lies ahead."""

from __future__ import annotations

import math

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime import sim
from sitl.loop import ClosedLoop
from sitl.px4 import Px4
from sitl.simulator import Sticks

ALTITUDE_M = 2.0
BOOT_S = 45.0  # until ArduPilot uses its GPS
ROUTE_M = 60.0
SETTLE_S = 2.0  # for Kerbsight to hear the autopilot and read its parameters
OPEN_GROUND = sim.World([sim.ground()], sim.OVERCAST_SKY)


def get_ready(loop: ClosedLoop) -> None:
    """From the autopilot's boot until it is armed and, if it flies, hovers. Kerbsight runs from arming on."""
    simulator = loop.simulator
    simulator.sticks = Sticks(up=-1)
    px4 = isinstance(simulator, Px4)
    loop.exit()
    loop.run((10 if px4 else BOOT_S) - simulator.now_s)
    loop.lay(OPEN_GROUND)
    loop.start()
    choose(loop, "POSITION" if px4 else "LOITER" if simulator.flies else "HOLD", tries=30)
    loop.insist("arm", simulator.arm, lambda: simulator.armed, tries=30)
    if simulator.flies:
        loop.run(1.5)
        simulator.sticks = Sticks(up=0.5)
        if not loop.run(20, lambda: -simulator.truth.position_m[2] > ALTITUDE_M - 0.3):
            raise simulator.failure("the autopilot did not take off")
    simulator.sticks = Sticks()
    loop.run(2)


def choose(loop: ClosedLoop, mode: str, tries: int = 5) -> None:
    simulator = loop.simulator
    loop.insist(f"enter {mode}", lambda: simulator.set_mode(mode), lambda: simulator.mode == mode, tries)


def begin(loop: ClosedLoop, world: sim.World, options: str = "") -> None:
    """Bring the vehicle to rest, and start Kerbsight before a new world."""
    simulator = loop.simulator
    loop.pilot = lambda: None
    simulator.sticks = Sticks()
    loop.exit()
    choose(loop, simulator.rest_mode)
    loop.run(10, lambda: simulator.truth.speed_mps < 0.05)
    if not isinstance(simulator, Px4):  # a change of mode makes the script forget the last run
        simulator.set_mode("LOITER" if simulator.flies else "MANUAL")
        loop.run(0.3)
        simulator.set_mode(simulator.rest_mode)
    loop.run(0.7)
    simulator.texts.clear()
    loop.lay(world)
    loop.start(options)
    loop.run(SETTLE_S)


def go(loop: ClosedLoop, mode: str, bearing_rad: float = 0.0, speed_mps: float | None = None) -> None:
    """Head this far left of the world's x axis. GUIDED is by velocity, and GUIDED_POSITION to a point."""
    simulator = loop.simulator
    speed_mps = speed_mps or loop.vehicle.max_speed_mps
    x, y = math.cos(bearing_rad), math.sin(bearing_rad)
    if mode == "AUTO":
        fly_mission(loop, [(ROUTE_M * x, ROUTE_M * y)])
        return
    choose(loop, mode.removesuffix("_POSITION"))
    if mode == "GUIDED_POSITION":
        simulator.go_by(*loop.compass(ROUTE_M * x, ROUTE_M * y))
    elif mode == "GUIDED":
        loop.pilot = lambda: simulator.fly_at(*loop.compass(speed_mps * x, speed_mps * y))
    elif mode in ("POSHOLD", "ALT_HOLD"):  # the stick sets a lean, so the pilot keeps the speed

        def lean() -> None:
            push = float(np.clip(0.15 + 0.3 * (speed_mps - simulator.truth.speed_mps), 0.08, 0.4))
            simulator.sticks = Sticks(push * x, -push * y)

        loop.pilot = lean
    else:
        simulator.sticks = Sticks(x, -y * simulator.flies)


def fly_mission(loop: ClosedLoop, points_m: list[tuple[float, float]]) -> None:
    simulator, waypoints = loop.simulator, [loop.waypoint(*point) for point in points_m]
    loop.insist(
        "take the mission",
        lambda: simulator.load_mission(waypoints, loop.vehicle.max_speed_mps),
        lambda: "MISSION_ACK" in simulator.latest,
    )
    simulator.command(mavlink.MAV_CMD_DO_SET_MISSION_CURRENT, 1)
    simulator.set_mode("AUTO")  # the script may leave it again at once
    loop.run(0.2)
