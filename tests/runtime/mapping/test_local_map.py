import math
from dataclasses import replace

import numpy as np
import pytest

from doubles import MS
from kerbsight_runtime import sim
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.motion.odometry import GroundPatch
from kerbsight_runtime.sim.trials import RIG, ROVER
from kerbsight_runtime.types.scene import AHEAD
from kerbsight_runtime.vehicle import Mount, VehicleState
from views import Mapper, read, rover_camera

LEVEL = [sim.ground()]
LOW_BOX = [*LEVEL, sim.box(1.55, 0, 0.1, 0.3, 0.1)]  # its face is at 1.5 m


class Drive:
    """Ten frames a second along x. With `tells`, the controller reports its speed."""

    def __init__(self, tells):
        self.mapper, self.tells, self.x, self.frame = Mapper(rover_camera()), tells, 0.0, 0

    def go(self, solids, step_m, frames):
        for _ in range(frames):
            self.x, self.frame = self.x + step_m, self.frame + 1
            self.seen = read(solids, sim.Pose((self.x, 0, 0)), seed=self.frame)
            state = VehicleState(0, 0, 0, (10 * step_m, 0, 0), 0) if self.tells else None
            self.last = self.mapper([self.seen.scan], self.frame * 100 * MS, state)
        return self.last.sectors


@pytest.mark.parametrize("tells", [True, False])
def test_a_low_box_under_the_view_is_held_until_the_vehicle_backs_off_and_sees_it_gone(tells):
    drive = Drive(tells)
    sectors = drive.go(LOW_BOX, 0.1, 10)
    assert drive.seen.sectors.clear_m[AHEAD] > 2
    assert sectors.range_m[AHEAD] == pytest.approx(0.5, abs=0.06)
    assert sectors.clear_m[AHEAD] <= sectors.range_m[AHEAD]
    assert drive.go(LOW_BOX, 0, 15).range_m[AHEAD] == pytest.approx(sectors.range_m[AHEAD], abs=0.005)
    drive.go(LEVEL, -0.1, 6)
    assert drive.go(LEVEL, 0, 4).clear_m[AHEAD - 3 : AHEAD + 4].min() > 2


@pytest.mark.parametrize("tells", [True, False])
def test_a_drop_under_the_view_is_held_with_its_height(tells):
    drive = Drive(tells)
    assert drive.go(sim.kerb(1.5, 0, -0.1), 0.08, 12).range_m[AHEAD] == pytest.approx(0.54, abs=0.1)
    assert np.median(drive.last.kerbs.height_m) == pytest.approx(-0.1, abs=0.03)


def test_while_the_motion_cannot_be_known_a_hazard_is_as_near_as_it_may_have_come():
    mapper = Mapper(rover_camera())
    for second, x in enumerate((0.2, 0.45, 1.0)):
        last = mapper([read(LOW_BOX, sim.Pose((x, 0, 0))).scan], second * 1000 * MS)
    assert last.sectors.range_m[AHEAD] <= 0.5 and last.way.free_m == 0
    assert last.way.ends_at == "out_of_view"


@pytest.mark.parametrize("tells", [True, False])
def test_a_passer_by_leaves_no_ghost(tells):
    drive = Drive(tells)
    for y in np.arange(-1, 1.3, 0.15):
        sectors = drive.go([*LEVEL, sim.pole(1.1, y, 0.25, 1.7)], 0, 1)
    assert (sectors.clear_m[AHEAD - 5 : AHEAD + 5] > 2).all()


def test_a_post_that_was_passed_is_beside_the_vehicle_and_then_forgotten():
    drive, solids = Drive(True), [*LEVEL, sim.pole(1.5, -0.55, 0.1, 1)]
    assert np.nanmin(drive.go(solids, 0.15, 10).range_m[AHEAD - 20 : AHEAD - 15]) == pytest.approx(
        0.5, abs=0.1
    )
    assert np.isnan(drive.go(solids, 0.25, 12).range_m[: AHEAD - 10]).all()


def test_a_blind_camera_keeps_the_hazards_and_frees_nothing():
    drive = Drive(True)
    drive.go(LOW_BOX, 0.1, 3)
    sectors = drive.mapper([rover_camera().blind("black")], 400 * MS).sectors
    assert sectors.range_m[AHEAD] == pytest.approx(1.1, abs=0.06)  # it has coasted on by 0.1 m
    assert not sectors.clear_m.any()


def test_cameras_merge_and_any_obstacle_wins():
    mount = Mount((0, 0.2, 0.5), math.radians(15), yaw_rad=math.pi / 2)
    side = ObstacleDetector(RIG, ROVER, mount)
    scans = [read(LEVEL).scan, read(LOW_BOX).scan, read(LEVEL, detector=side, mount=mount).scan]
    sectors = Mapper(rover_camera(), rover_camera(), side)(scans).sectors
    assert sectors.clear_m[AHEAD] <= sectors.range_m[AHEAD] < 1.6
    assert sectors.clear_m[AHEAD + 18] > 3
    sectors = Mapper(rover_camera(), side)([scans[0], side.blind("stalled")]).sectors
    assert (sectors.state[AHEAD + 18], sectors.in_view[AHEAD + 18]) == ("unknown", True)


@pytest.mark.parametrize(
    ("x", "y", "yaw"), [(0.01, 0, 0), (0.15, 0, 0), (-0.08, 0.02, 0.03), (0.05, 0, -0.08)]
)
@pytest.mark.parametrize("tile_m", [0.1, 0.4])
def test_the_ground_shows_how_the_vehicle_moved(x, y, yaw, tile_m):
    paving = [sim.ground(material=sim.Material((140, 140, 140), 0.1, (tile_m, tile_m), 0.01))]
    after = read(paving, sim.Pose((x, y, 0), yaw_rad=yaw), seed=1).scan.ray_scan
    motion = GroundPatch(read(paving).scan.ray_scan).motion_to(after.view, after.left)
    assert (motion.forward_m, motion.left_m, motion.yaw_rad) == pytest.approx((x, y, yaw), abs=0.006)


@pytest.mark.parametrize("tells", [True, False])
def test_the_ground_that_it_drove_on_is_free_behind(tells):
    drive = Drive(tells)
    drive.go(LEVEL, 0.1, 15)
    drive.go(LEVEL, -0.05, 4)
    assert drive.last.way.behind_m == pytest.approx(1.3, abs=0.15)


def test_a_frame_that_measured_nothing_frees_nothing():
    drive = Drive(tells=True)
    drive.go(LEVEL, 0.1, 5)
    seen = drive.seen.scan.ray_scan
    nothing = replace(seen.disparity, pixels=seen.disparity.pixels * np.float32("nan"))
    scan = rover_camera()(nothing, seen.left, seen.left)
    reading = drive.mapper([scan], 600 * MS, None)
    assert scan.faults == ("no_ground",) and not reading.sectors.clear_m.any() and reading.way.free_m == 0
