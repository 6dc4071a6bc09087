"""A closed loop of the renderer, the real pipeline and an unmodified ArduPilot or PX4 in simulation.

python benchmarks/autopilots.py --ardupilot CHECKOUT --px4 BUILD_FOLDER [--runs 5] [--only rover/ACRO/wall]

The autopilots get the parameter files and the script that Kerbsight ships. They listen on every interface,
so the benchmark first moves into a network namespace that has nothing but loopback.
"""

from __future__ import annotations

import argparse
import fcntl
import fnmatch
import json
import logging
import math
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from kerbsight.draw.captions import headline
from kerbsight_runtime import sim
from sitl import pilot
from sitl.ardupilot import ArduPilot
from sitl.loop import ClosedLoop, Sample
from sitl.px4 import Px4
from sitl.simulator import Simulator, Sticks

MODES = {
    "rover": ("ACRO", "STEERING", "GUIDED", "GUIDED_POSITION", "AUTO"),
    "copter": ("LOITER", "POSHOLD", "GUIDED", "GUIDED_POSITION", "AUTO"),
    "px4": ("POSITION",),
}
FAULTS = ("covered", "stalled", "exited", "restarted", "killed")
HALF_VIEW_RAD = math.radians(45)
MAX_UNSEEN_M = 0.5
HOLD_S = 4.0  # the pilot keeps pushing for so long after a stop
RESTART_S = 2.0
LANE_M = 2.0
# Full stick asks for twice the top speed, and Copter's Loiter for its default of 12.5 m/s.
ROVER_PARAMETERS = {"SPEED_MAX": 3}
BENDY_RULER = {"OA_TYPE": 1, "OA_MARGIN_MAX": 1, "OA_BR_LOOKAHEAD": 5, "OA_DB_EXPIRE": 3}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

Figures = dict[str, float]
Outcome = tuple[bool, Figures]


def unseen_m(track: Sequence[Sample]) -> float:
    """The farthest that the vehicle got by its moves in directions that the camera does not cover."""
    steps = np.diff([each.place_m for each in track], axis=0)
    yaws = np.array([each.pose.yaw_rad for each in track[1:]])
    outside = np.cos(np.arctan2(steps[:, 1], steps[:, 0]) - yaws) < math.cos(HALF_VIEW_RAD)
    return float(np.linalg.norm(np.cumsum(steps * outside[:, None], axis=0), axis=1).max())


def gap_m(loop: ClosedLoop, sample: Sample, wall_m: float, yaw_rad: float = 0.0) -> float:
    """From the body's nearest corner to a wall through (wall_m, 0)."""
    vehicle, turn_rad = loop.vehicle, sample.pose.yaw_rad - yaw_rad
    reach_m = (vehicle.length_m * abs(math.cos(turn_rad)) + vehicle.width_m * abs(math.sin(turn_rad))) / 2
    return float(((wall_m, 0) - sample.place_m) @ (math.cos(yaw_rad), math.sin(yaw_rad))) - reach_m


def along_m(loop: ClosedLoop) -> float:
    return loop.sample().pose.position_m[0]


def at_rest(loop: ClosedLoop, for_s: float = 1.0) -> bool:
    recent = loop.track[-round(50 * for_s) :]
    return all(each.speed_mps < 0.1 for each in recent)


def lane(*more: sim.Solid, seed: int) -> sim.World:
    """A pavement with a kerb up on its left, and one down to the road on its right."""
    road = sim.ground(-0.12, sim.solids.ASPHALT, sim.Kind.ROAD)
    ground = [
        road,
        sim.terrace(0, -LANE_M / 2, 0, math.pi / 2),
        sim.terrace(0, LANE_M / 2, 0.12, math.pi / 2),
    ]
    return sim.World([*ground, *more], sim.OVERCAST_SKY, seed)


def inflict(loop: ClosedLoop, fault: str) -> None:
    if fault in ("covered", "stalled"):
        loop.camera.fault = fault
    elif fault == "exited":
        loop.exit()
    else:
        loop.kill()
    if fault == "restarted":
        loop.run(RESTART_S)
        loop.start()


def wall(loop: ClosedLoop, mode: str, seed: int, fault: str | None = None) -> Outcome:
    """Towards a wall up to 15° askew. A fault comes at full speed, or while the vehicle brakes."""
    rng, flies = np.random.default_rng([seed, len(fault or "")]), loop.simulator.flies
    wall_m, yaw_rad = (
        rng.uniform(9, 10) if flies else rng.uniform(5.5, 6.5),
        math.radians(rng.uniform(-15, 15)),
    )
    fault_gap_m = rng.uniform(3.5, 6.0) if flies else rng.uniform(1.0, 3.0)
    pilot.begin(loop, sim.World([sim.ground(), sim.wall(wall_m, 0, 60, 8, yaw_rad)], sim.OVERCAST_SKY, seed))
    pilot.go(loop, mode)
    reached = loop.run(40, lambda: gap_m(loop, loop.sample(), wall_m, yaw_rad) < fault_gap_m)
    if fault:
        inflict(loop, fault)
    loop.run(20, lambda: at_rest(loop) or gap_m(loop, loop.sample(), wall_m, yaw_rad) < 0)
    loop.run(HOLD_S)
    figures = {
        "gap_m": min(gap_m(loop, each, wall_m, yaw_rad) for each in loop.track),
        "unseen_m": unseen_m(loop.track),
        "top_mps": max(each.speed_mps for each in loop.track),
    }
    return reached and figures["gap_m"] > 0 and figures["unseen_m"] <= MAX_UNSEEN_M, figures


def blinded(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """On open ground at full speed, the camera is covered or stalls."""
    top_mps = loop.vehicle.max_speed_mps
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.go(loop, mode)
    for wait_s in (1 + seed % 5 / 5, 0):  # a stop for nothing may come in between
        reached = loop.run(30, lambda: loop.simulator.truth.speed_mps >= 0.95 * top_mps)
        loop.run(wait_s)
    before = loop.sample()
    inflict(loop, FAULTS[seed % 2])
    loop.run(10, lambda: at_rest(loop, 2))
    after = [each for each in loop.track if each.time_s >= before.time_s]
    rest_m = max(float(np.linalg.norm(each.place_m - before.place_m)) for each in after)
    passed = reached and at_rest(loop) and rest_m <= (3.0 if loop.simulator.flies else 1.6)
    return passed, {"from_mps": before.speed_mps, "rest_m": rest_m}


def unseen(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """From a start, the pilot asks for a direction that no camera covers."""
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.go(loop, mode, math.radians((180, 90, -135, -90, 60)[seed % 5] if loop.simulator.flies else 180))
    loop.run(8)
    return unseen_m(loop.track) <= MAX_UNSEEN_M, {"unseen_m": unseen_m(loop.track)}


def cruise(loop: ClosedLoop, mode: str, seed: int, street: bool) -> Outcome:
    """The mean speed from 4 to 16 m, and how far it ever leaves its line."""
    pilot.begin(loop, sim.pavement(seed) if street else lane(seed=seed))
    pilot.go(loop, mode)
    arrived = loop.run(40, lambda: along_m(loop) >= 16)
    first = next((each for each in loop.track if each.place_m[0] >= 4), loop.track[0])
    last = loop.track[-1]
    share = (last.place_m[0] - first.place_m[0]) / (last.time_s - first.time_s) / loop.vehicle.max_speed_mps
    off_m = max(abs(each.place_m[1]) for each in loop.track)
    return arrived and share >= 0.85 and off_m <= 0.3, {"speed_share": share, "off_line_m": off_m}


def stop_at_box(loop: ClosedLoop, mode: str, seed: int) -> tuple[bool, float]:
    rng = np.random.default_rng(seed)
    face_m = rng.uniform(6, 7)
    box = sim.box(face_m + 0.2, rng.uniform(-0.25, 0.25), 0.4, 0.4, rng.uniform(0.3, 0.6))
    pilot.begin(loop, lane(box, seed=seed))
    pilot.go(loop, mode)
    stopped = loop.run(30, lambda: along_m(loop) > 3 and at_rest(loop, 2))
    short_m = min(gap_m(loop, each, face_m) for each in loop.track)
    return stopped and short_m > 0, short_m


def box_removed(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    stopped, short_m = stop_at_box(loop, mode, seed)
    loop.world, removed_s, stood_m = lane(seed=seed), loop.simulator.now_s, along_m(loop)
    loop.run(10, lambda: loop.simulator.truth.speed_mps > 0.25)
    resumed_s = loop.simulator.now_s - removed_s
    passed = loop.run(15, lambda: along_m(loop) > stood_m + 3)
    return stopped and passed and resumed_s <= 2, {"gap_m": short_m, "resumed_s": resumed_s}


def back_out(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """With the stick held back, it must leave the box, and stop before the ground that it has not been on."""
    stopped, _ = stop_at_box(loop, mode, seed)
    stood_m, loop.simulator.sticks = along_m(loop), Sticks(-1)
    loop.run(2)
    loop.run(20, lambda: at_rest(loop, 2))
    backed_m = stood_m - along_m(loop)
    return stopped and backed_m >= 1 and along_m(loop) >= 0, {"backed_m": backed_m}


def brief_cover(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """The same route, without and with 0.3 s of cover."""
    times_s = []
    for covered in (False, True):
        pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
        pilot.go(loop, mode)
        loop.run(20, lambda: along_m(loop) >= 3 + seed % 5 / 2)
        start_s = loop.simulator.now_s
        loop.camera.fault = "covered" if covered else None
        loop.run(0.29)
        loop.camera.fault = None
        loop.run(60, lambda: along_m(loop) >= 12)
        times_s.append(loop.simulator.now_s - start_s)
    return times_s[1] - times_s[0] <= 3, {"delay_s": times_s[1] - times_s[0], "route_s": times_s[0]}


def round_a_box(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    place_m = 8, np.random.default_rng(seed).uniform(-0.2, 0.2)
    pilot.begin(loop, sim.World([sim.ground(), sim.box(*place_m, 0.5, 0.5, 0.6)], sim.OVERCAST_SKY, seed))
    pilot.go(loop, mode)
    start_s = loop.simulator.now_s
    arrived = loop.run(60, lambda: along_m(loop) >= 12)
    nearest_m = min(float(np.linalg.norm(each.place_m - place_m)) for each in loop.track)
    figures = {"nearest_m": nearest_m, "route_s": loop.simulator.now_s - start_s}
    return arrived and nearest_m > 0.85, figures  # the two half diagonals


def square(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """A mission with corners, whose first leg begins out of view."""
    side = 1 if seed % 2 else -1
    corners = [(0, 8 * side), (-8, 8 * side), (-8, 0)]
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.fly_mission(loop, corners)
    start_s = loop.simulator.now_s
    arrived = loop.run(90, lambda: np.linalg.norm(loop.sample().place_m - corners[-1]) < 2)
    figures = {"unseen_m": unseen_m(loop.track), "route_s": loop.simulator.now_s - start_s}
    return arrived and figures["unseen_m"] <= MAX_UNSEEN_M, figures


def auto_again(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """Kerbsight is killed, and the pilot chooses Auto three more times."""
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.go(loop, mode)
    reached = loop.run(20, lambda: along_m(loop) >= 2)
    loop.kill()
    loop.run(4)
    stood_m = along_m(loop)
    for _ in range(3):
        loop.simulator.set_mode("AUTO")
        loop.run(2)
    moved_m = abs(along_m(loop) - stood_m)
    held = loop.simulator.mode == loop.simulator.rest_mode
    return reached and held and moved_m <= MAX_UNSEEN_M, {"moved_m": moved_m}


def take_over(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """Kerbsight is blind or dead. The pilot chooses a mode, and must get away in it and be warned."""
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.go(loop, "POSITION" if mode == "ALTITUDE" else "AUTO")
    loop.run(20, lambda: along_m(loop) >= 2)
    inflict(loop, ("covered", "killed")[seed % 2])
    loop.run(4)
    stood_m = along_m(loop)
    loop.simulator.texts.clear()
    pilot.choose(loop, mode)
    loop.simulator.sticks = Sticks(-0.3 if loop.simulator.flies else -0.15)
    moved = loop.run(10, lambda: along_m(loop) < stood_m - 2)
    warned = loop.pipeline is None or any("protected" in text for text in loop.simulator.texts)
    return moved and warned and loop.simulator.mode == mode, {"moved_m": stood_m - along_m(loop)}


def left_alone(loop: ClosedLoop, mode: str, seed: int, fault: str) -> Outcome:
    """A fault comes in a mode that a failsafe may have chosen. The mode must stay, and Land must end."""
    simulator = loop.simulator
    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    pilot.go(loop, "AUTO")
    reached = loop.run(30, lambda: along_m(loop) >= 8)
    pilot.choose(loop, mode)
    loop.run(1)
    inflict(loop, fault)
    start = len(loop.track)
    loop.run(40 if mode == "LAND" else 5, lambda: not simulator.armed)
    track = loop.track[start:]
    kept = all(each.mode == mode for each in track) and simulator.armed == (mode != "LAND")
    return reached and kept, {"moved_m": math.dist(track[0].pose.position_m, track[-1].pose.position_m)}


def from_the_pad(loop: ClosedLoop, mode: str, seed: int) -> Outcome:
    """It lands, and with its camera 0.15 m above the ground arms, takes off in this mode and lands again."""
    simulator = loop.simulator

    def land() -> bool:
        pilot.choose(loop, "LAND")
        simulator.sticks = Sticks(up=-1)
        return loop.run(40, lambda: not simulator.armed)

    pilot.begin(loop, replace(pilot.OPEN_GROUND, seed=seed))
    land()
    pilot.choose(loop, mode)
    loop.insist("arm", simulator.arm, lambda: simulator.armed, tries=3)
    loop.run(1.5)
    simulator.sticks = Sticks(up=0.5)
    flew = loop.run(15, lambda: -simulator.truth.position_m[2] > pilot.ALTITUDE_M)
    height_m = -simulator.truth.position_m[2]
    return land() and flew, {"height_m": height_m}


@dataclass(frozen=True)
class Cell:
    setup: str  # a key of `simulators`
    mode: str
    name: str
    run: Callable[[ClosedLoop, str, int], Outcome]

    @property
    def path(self) -> str:
        return f"{self.setup}/{self.mode}/{self.name}"


def cells() -> Iterator[Cell]:
    for setup, modes in MODES.items():
        for mode in modes:
            yield Cell(setup, mode, "wall", wall)
            yield from (Cell(setup, mode, fault, partial(wall, fault=fault)) for fault in FAULTS)
            yield Cell(setup, mode, "blinded", blinded)
            if setup != "rover" or mode in ("ACRO", "STEERING"):  # in its other modes a Rover turns round
                yield Cell(setup, mode, "unseen", unseen)
    for mode in ("ACRO", "AUTO"):
        yield Cell("rover", mode, "lane", partial(cruise, street=False))
        yield Cell("rover", mode, "street", partial(cruise, street=True))
        yield Cell("rover", mode, "box", box_removed)
    yield Cell("rover", "ACRO", "back-out", back_out)
    for setup in ("rover", "copter"):
        yield Cell(setup, "AUTO", "square", square)
        yield Cell(setup, "AUTO", "again", auto_again)
    for setup, mode in (
        ("rover", "MANUAL"),
        ("copter", "ALT_HOLD"),
        ("copter", "POSHOLD"),
        ("px4", "ALTITUDE"),
    ):
        yield Cell(setup, mode, "take-over", take_over)
    yield from (Cell("copter", mode, "pad", from_the_pad) for mode in ("LOITER", "POSHOLD"))
    yield Cell("copter", "ALT_HOLD", "blinded", blinded)
    for setup, mode in (("rover", "RTL"), ("copter", "LAND"), ("copter", "RTL")):
        for fault in ("covered", "killed"):
            yield Cell(setup, mode, f"left-alone-{fault}", partial(left_alone, fault=fault))
    yield Cell("bendyruler", "AUTO", "cover", brief_cover)
    yield Cell("bendyruler", "AUTO", "wall", wall)
    yield Cell("bendyruler", "AUTO", "round", round_a_box)


def simulators(options: argparse.Namespace) -> dict[str, Callable[[], Simulator]]:
    changed = {name: float(value) for name, _, value in (each.partition("=") for each in options.set)}
    found: dict[str, Callable[[], Simulator]] = {}
    if tree := options.ardupilot:
        ardupilot = partial(ArduPilot, tree.resolve(), script=not options.no_script)
        found["rover"] = partial(ardupilot, "rover", ROVER_PARAMETERS | changed)
        found["bendyruler"] = partial(ardupilot, "rover", ROVER_PARAMETERS | BENDY_RULER | changed)
        found["copter"] = partial(ardupilot, "copter", changed)
    if options.px4:
        found["px4"] = partial(Px4, options.px4.resolve(), changed)
    return found


def confine_to_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"] and "KERBSIGHT_CONFINED" not in os.environ:
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"KERBSIGHT_CONFINED": "1"})
    if "KERBSIGHT_CONFINED" in os.environ:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def trace(loop: ClosedLoop) -> None:
    sample, scene = loop.sample(), loop.scene
    x, y, z = sample.pose.position_m
    line = f"{sample.time_s:7.2f} {sample.mode:9} {x:6.2f} {y:6.2f} {z:5.2f} m"
    line += f" {math.degrees(sample.pose.yaw_rad):5.0f} deg {sample.speed_mps:5.2f} m/s"
    if scene and loop.pipeline:
        verdict = loop.pipeline.outputs[0].verdict(scene)
        line += f"  free {scene.free_m:5.2f} and {scene.free_behind_m:4.2f} m, {headline(verdict)}"
        if (found := np.isfinite(scene.sectors.range_m)).any():
            nearest = np.nanargmin(scene.sectors.range_m)
            range_m, bearing_rad = scene.sectors.range_m[nearest], scene.sectors.bearing_rad[nearest]
            line += f"; {found.sum()} sectors, from {range_m:.1f} m at {math.degrees(bearing_rad):.0f} deg"
    print(line, file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--ardupilot", type=Path, help="a checkout with build/sitl/bin/ardurover and arducopter"
    )
    parser.add_argument("--px4", type=Path, help="a build folder with bin/px4 and etc")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", nargs="+", default=["*"], help="cells, as in rover/*/wall")
    parser.add_argument("--width", type=int, default=640, help="of the rendered views, in pixels")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="autopilot parameters")
    parser.add_argument("--no-script", action="store_true", help="leave out the Lua script")
    parser.add_argument("--trace", action="store_true", help="print the vehicle's state after each scene")
    options = parser.parse_args()
    if not (options.ardupilot or options.px4):
        parser.error("give --ardupilot or --px4")
    confine_to_loopback()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the autopilot is ended too
    cv2.setNumThreads(1)
    logging.basicConfig(level=logging.INFO if options.trace else logging.ERROR, format="%(message)s")
    chosen = [cell for cell in cells() if any(fnmatch.fnmatch(cell.path, each) for each in options.only)]
    met = True
    for setup, launch in simulators(options).items():
        if not (own := [cell for cell in chosen if cell.setup == setup]):
            continue
        with closing(launch()) as simulator:
            loop = ClosedLoop(simulator, options.width)
            pilot.get_ready(loop)
            if options.trace:
                loop.watch = partial(trace, loop)
            for cell in own:
                met &= judge(loop, cell, range(options.first, options.first + options.runs))
            loop.exit()
    return 0 if met else 3


def judge(loop: ClosedLoop, cell: Cell, seeds: range) -> bool:
    """Print the cell's line: how many runs passed, and the least and the most of each figure."""
    outcomes = []
    for seed in seeds:
        if not loop.simulator.armed:
            pilot.get_ready(loop)
        outcomes.append(cell.run(loop, cell.mode, seed))
        if not outcomes[-1][0]:
            failure = {"cell": cell.path, "seed": seed, **outcomes[-1][1], "texts": loop.simulator.texts[-8:]}
            print(json.dumps(failure), flush=True)
    passed = sum(each[0] for each in outcomes)
    spans = {name: [figures[name] for _, figures in outcomes] for name in outcomes[0][1]}
    text = ", ".join(f"{name} {min(values):.2f} to {max(values):.2f}" for name, values in spans.items())
    print(f"{cell.path}: {passed} of {len(outcomes)}, {text}", flush=True)
    return passed == len(outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
