import math

import numpy as np
import pytest

from doubles import MS, Mapper
from kerbsight_runtime import sim
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.motion.odometry import visual_odometry
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.types.scene import AHEAD
from kerbsight_runtime.vehicle import Mount, VehicleState
from views import scan

LEVEL = [sim.ground()]
LOW_BOX = [*LEVEL, sim.box(1.55, 0, 0.1, 0.3, 0.1)]  # its face is at 1.5 m


class Drive:
    """Ten frames a second along x. With `tells`, the controller reports its speed."""

    def __init__(self, tells):
        self.fusion, self.tells, self.x, self.frame = Mapper(ROVER), tells, 0.0, 0

    def go(self, solids, step_m, frames):
        for _ in range(frames):
            self.x, self.frame = self.x + step_m, self.frame + 1
            self.seen = scan(solids, sim.Pose((self.x, 0, 0)), seed=self.frame)
            state = VehicleState(0, 0, 0, (10 * step_m, 0, 0), 0) if self.tells else None
            sectors, self.kerbs = self.fusion([self.seen], self.frame * 100 * MS, state)
        return sectors


@pytest.mark.parametrize("tells", [True, False])
def test_a_low_box_under_the_view_is_held_until_the_vehicle_backs_off_and_sees_it_gone(tells):
    drive = Drive(tells)
    sectors = drive.go(LOW_BOX, 0.1, 10)
    assert drive.seen.sectors.clear_m[AHEAD] > 2
    assert sectors.range_m[AHEAD] == pytest.approx(0.5, abs=0.06)
    assert sectors.clear_m[AHEAD] <= sectors.range_m[AHEAD]
    assert drive.go(LOW_BOX, 0, 15).range_m[AHEAD] == pytest.approx(sectors.range_m[AHEAD], abs=0.005)
    assert drive.go(LEVEL, -0.1, 6).clear_m[AHEAD - 3 : AHEAD + 4].min() > 2


@pytest.mark.parametrize("tells", [True, False])
def test_a_drop_under_the_view_is_held_with_its_height(tells):
    drive = Drive(tells)
    assert drive.go(sim.kerb(1.5, 0, -0.1), 0.08, 12).range_m[AHEAD] == pytest.approx(0.54, abs=0.1)
    assert np.median(drive.kerbs.height_m) == pytest.approx(-0.1, abs=0.03)


def test_a_hazard_is_held_where_it_was_when_the_motion_cannot_be_known():
    fusion = Mapper(ROVER)
    for second, x in enumerate((0.2, 0.45, 1.0)):
        sectors, _ = fusion([scan(LOW_BOX, sim.Pose((x, 0, 0)))], second * 1000 * MS)
    assert sectors.range_m[AHEAD] == pytest.approx(1.05, abs=0.06)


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
    assert np.isnan(drive.go(solids, 0.25, 10).range_m[: AHEAD - 10]).all()


def test_a_blind_camera_keeps_the_hazards_and_frees_nothing():
    drive = Drive(True)
    drive.go(LOW_BOX, 0.1, 3)
    sectors, _ = drive.fusion([ObstacleDetector(RIG, ROVER, ROVER_MOUNT).blind("black")], 400 * MS)
    assert sectors.range_m[AHEAD] == pytest.approx(1.2, abs=0.06)
    assert not sectors.clear_m.any()


def test_cameras_merge_and_any_obstacle_wins():
    mount = Mount((0, 0.2, 0.5), math.radians(15), yaw_rad=math.pi / 2)
    side = ObstacleDetector(RIG, ROVER, mount)
    scans = [scan(LEVEL), scan(LOW_BOX), scan(LEVEL, obstacle_detector=side, mount=mount)]
    sectors, _ = Mapper(ROVER)(scans, 0)
    assert sectors.clear_m[AHEAD] <= sectors.range_m[AHEAD] < 1.6
    assert sectors.clear_m[AHEAD + 18] > 3
    sectors, _ = Mapper(ROVER)([scans[0], side.blind("stalled")], 0)
    assert (sectors.state[AHEAD + 18], sectors.in_view[AHEAD + 18]) == ("unknown", True)


@pytest.mark.parametrize(
    ("x", "y", "yaw"), [(0.01, 0, 0), (0.15, 0, 0), (-0.08, 0.02, 0.03), (0.05, 0, -0.08)]
)
@pytest.mark.parametrize("tile_m", [0.1, 0.4])
def test_the_ground_shows_how_the_vehicle_moved(x, y, yaw, tile_m):
    paving = [sim.ground(material=sim.Material((140, 140, 140), 0.1, (tile_m, tile_m), 0.01))]
    motion = visual_odometry(
        scan(paving).ray_scan, scan(paving, sim.Pose((x, y, 0), yaw_rad=yaw), seed=1).ray_scan
    )
    assert (motion.forward_m, motion.left_m, motion.yaw_rad) == pytest.approx((x, y, yaw), abs=0.006)
