import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerbsight_runtime import sim
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD
from kerbsight_runtime.vehicle import Mount
from views import MATCHER, exact, first_reading, read

PATH = slice(AHEAD - 2, AHEAD + 3)
LEVEL = [sim.ground()]


def rover(mount=ROVER_MOUNT, mask=None, **sizes):
    return ObstacleDetector(RIG, replace(ROVER, **sizes), mount, mask=mask)


def test_open_ground_is_clear_in_view_and_unknown_elsewhere():
    sectors = read(LEVEL).sectors
    assert np.degrees(BEARINGS_RAD[sectors.in_view][[0, -1]]).round().tolist() == [-35, 30]
    assert (sectors.state[PATH] == "clear").all()
    assert (sectors.clear_m[sectors.in_view] > 4).all()
    assert not sectors.clear_m[~sectors.in_view].any()
    assert (sectors.state[np.abs(BEARINGS_RAD) > 1] == "unknown").all()


@pytest.mark.parametrize(("bearing_deg", "range_m"), [(0, 1.0), (20, 2.9), (-25, 4.8)])
def test_a_post_is_at_its_bearing_and_range_from_the_body_origin(bearing_deg, range_m):
    x, y = (
        (range_m + 0.05) * np.cos(np.radians(bearing_deg)),
        (range_m + 0.05) * np.sin(np.radians(bearing_deg)),
    )
    sectors, at = read([*LEVEL, sim.pole(x, y, 0.1, 0.25)]).sectors, AHEAD + bearing_deg // 5
    assert sectors.state[at] == "obstacle"
    assert sectors.range_m[at] == pytest.approx(range_m, rel=0.05)
    assert 0.85 * range_m < sectors.clear_m[at] <= sectors.range_m[at]


@settings(max_examples=15)
@given(st.floats(0.4, 0.65), st.floats(7, 23), st.floats(-8, 8), st.booleans())
def test_the_true_pose_is_found_from_a_wrong_mount_or_none(height_m, pitch_deg, roll_deg, with_prior):
    true = Mount((0.3, 0, height_m), math.radians(pitch_deg), math.radians(roll_deg))
    shot = sim.render(sim.World([*LEVEL, sim.wall(3, 0)]), RIG, true, sim.Pose())
    result = first_reading(rover(ROVER_MOUNT if with_prior else None), exact(shot), shot.left)
    assert result.pose.position_m[2] == pytest.approx(height_m, abs=0.003)
    assert (result.pose.pitch_down_rad, result.pose.roll_rad) == pytest.approx(
        (true.pitch_down_rad, true.roll_rad), abs=0.003
    )
    assert result.sectors.range_m[AHEAD] == pytest.approx(3 if with_prior else 2.7, rel=0.02)


def test_a_sideways_camera_fills_the_sectors_that_it_faces():
    mount = Mount((0, 0.2, 0.5), math.radians(15), yaw_rad=math.pi / 2)
    sectors = read([*LEVEL, sim.wall(0, 2, yaw_rad=math.pi / 2)], detector=rover(mount), mount=mount).sectors
    assert sectors.range_m[AHEAD + 18] == pytest.approx(2, rel=0.04)
    assert sectors.state[AHEAD] == "unknown"


def test_a_rear_camera_works_across_the_ends_of_the_array():
    mount = Mount((-0.3, 0, 0.5), math.radians(15), yaw_rad=math.pi)
    sectors = read([*LEVEL, sim.wall(-2, 0, yaw_rad=math.pi)], detector=rover(mount), mount=mount).sectors
    assert sectors.clear_m[[71, 0, 1]] == pytest.approx(2, rel=0.04)


def test_principal_points_that_differ_enter_the_range():
    detector = ObstacleDetector(replace(RIG, doffs_px=4), ROVER, ROVER_MOUNT)
    assert read([*LEVEL, sim.wall(3, 0)], detector=detector).sectors.range_m[AHEAD] == pytest.approx(
        3, rel=0.04
    )


@pytest.mark.parametrize("slope_deg", [-7, 7])
def test_a_ramp_is_no_obstacle(slope_deg):
    result = read(sim.ramp(1.2, 0, math.radians(slope_deg), 3))
    assert (result.sectors.clear_m[PATH] > 2).all()


@pytest.mark.parametrize("height_m", [0.08, 0.15, -0.08, -0.15])
def test_a_kerb_or_drop_blocks_and_has_its_height(height_m):
    result = read(sim.kerb(2, 0, height_m))
    assert result.sectors.range_m[PATH] == pytest.approx(2, rel=0.07)
    assert len(result.kerbs) > 8
    assert np.median(result.kerbs.height_m) == pytest.approx(height_m, abs=0.02)
    assert result.kerbs.position_m[0, [0, 2]] == pytest.approx((2, 0), abs=0.15)


@pytest.mark.parametrize("height_m", [0.12, -0.12])
@pytest.mark.parametrize(("edge_m", "seed"), [(0.85, 0), (0.85, 1), (0.85, 3), (0.95, 0)])
def test_close_to_a_kerb_the_vehicles_own_side_is_the_ground(edge_m, seed, height_m):
    result = read(sim.kerb(edge_m, 0, height_m), seed=seed)
    nearest = Projection(RIG, ROVER_MOUNT).pixels(np.array([0.8, 0, 0]))
    assert result.scan.ray_scan.view.points_m(*nearest)[2] == pytest.approx(0, abs=0.02)
    assert result.sectors.range_m[AHEAD] == pytest.approx(edge_m, abs=0.06)


@pytest.mark.parametrize("beyond", [sim.stairs_down(2, 0), sim.kerb(2, 0, -15)], ids=["stairs", "cliff"])
def test_ground_that_falls_out_of_sight_is_an_obstacle(beyond):
    assert read(beyond).sectors.range_m[PATH] == pytest.approx(1.95, abs=0.15)


def test_the_vehicles_step_and_height_decide_what_blocks_it():
    kerb, beam = sim.kerb(1.5, 0, 0.09), [*LEVEL, sim.box(2.2, 0, 0.4, 4, 0.4, z=0.8)]
    assert (
        read(kerb).sectors.clear_m[AHEAD]
        < 1.6
        < 3
        < read(kerb, detector=rover(max_step_m=0.15)).sectors.clear_m[AHEAD]
    )
    assert read(beam).sectors.clear_m[AHEAD] > 3
    assert read(beam, detector=rover(height_m=1.1)).sectors.range_m[AHEAD] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(("range_m", "height_m"), [(1, 0.3), (1, 3), (3, 0.3), (5.9, 3)])
def test_a_blank_wall_is_never_clear(range_m, height_m):
    sectors = read([*LEVEL, sim.wall(range_m, 0, height=height_m, material=sim.blank())]).sectors
    assert (sectors.state[PATH] == "obstacle").all()
    assert (sectors.clear_m[PATH] < 1.05 * range_m).all()


def test_the_way_ends_before_a_far_blank_wall_that_is_too_low_to_tell_from_paint():
    assert (
        read([*LEVEL, sim.wall(4, 0, height=0.2, material=sim.blank())]).sectors.clear_m[PATH] < 4.2
    ).all()


def test_an_obstacle_before_the_first_ground_in_view_ends_the_way_at_its_range():
    sectors = read([*LEVEL, sim.pole(0.75, 0, 0.1, 1)]).sectors
    assert sectors.clear_m[AHEAD] == pytest.approx(0.7, abs=0.03)


def test_something_too_near_to_match_is_an_obstacle():
    sectors = read([*LEVEL, sim.box(0.56, -0.06, 0.04, 0.12, 1, material=sim.solids.PAVING)]).sectors
    assert np.nanmin(sectors.range_m[AHEAD - 3 : AHEAD]) < 0.7
    assert not sectors.clear_m[AHEAD - 3 : AHEAD].any()


@pytest.mark.parametrize("range_m", [0.5, 0.7])
def test_with_no_ground_in_view_a_wall_is_placed_from_the_mount(range_m):
    result = read([*LEVEL, sim.wall(range_m, 0)])
    assert result.faults == ("no_ground",) and result.way.free_m <= range_m - 0.4
    assert (result.sectors.state[PATH] == "obstacle").all()
    assert result.sectors.range_m[AHEAD] == pytest.approx(
        max(range_m, 0.6), abs=0.05
    )  # 0.6 is too near to match


@pytest.mark.parametrize("solids", [[sim.ground(material=sim.blank())], [sim.ground(-2)]])
def test_without_credible_ground_nothing_is_known(solids):
    result = read(solids)
    assert result.faults == ("no_ground",)
    assert (result.sectors.state == "unknown").all()


def test_filled_pixels_are_no_evidence():
    shot = sim.render(sim.World(LEVEL), RIG, ROVER_MOUNT, sim.Pose())
    disparity = exact(shot)
    disparity.valid[:250] = False  # all that is more than 1.5 m away
    assert 1.2 < first_reading(rover(), disparity, shot.left).sectors.clear_m[PATH].max() < 1.6


def test_a_masked_bumper_is_no_obstacle():
    solids = [*LEVEL, sim.box(0.55, 0, 0.3, 0.6, 0.25)]
    shot = sim.render(sim.World(solids), RIG, ROVER_MOUNT, sim.Pose())
    mask = np.zeros((400, 640), bool)
    mask[np.nonzero(shot.ids == 1)[0].min() - 10 :] = True
    assert read(solids).sectors.clear_m[AHEAD] < 1
    assert (read(solids, detector=rover(mask=mask)).sectors.clear_m[PATH] > 3).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -5, 0, 1e9])
def test_nonsense_disparity_frees_nothing(value):
    shot = sim.render(sim.World(LEVEL), RIG, ROVER_MOUNT, sim.Pose())
    pixels = shot.disparity.copy()
    pixels[:250] = value
    disparity = Disparity(pixels, np.ones_like(shot.visible), shot.visible.view(np.uint8), 128)
    assert first_reading(rover(), disparity, shot.left).sectors.clear_m.max() < 2


def test_a_box_is_placed_on_its_object_and_not_on_what_is_behind():
    shot = sim.render(
        sim.World([*LEVEL, sim.wall(6, 0), sim.box(3.2, 1, 0.4, 0.5, 1)]), RIG, ROVER_MOUNT, sim.Pose()
    )
    y, x = np.nonzero(shot.ids == 2)
    boxes = np.float32([[x.min() - 20, y.min(), x.max() + 20, y.max()], [-90, -90, -9, -9], [np.nan] * 4])
    detector, disparity = rover(), MATCHER(shot.left, shot.right)
    positions = detector.locate(boxes, disparity, detector(disparity, shot.left, shot.right))
    assert positions[0] == pytest.approx((3, 0.95, 0.5), abs=0.1)
    assert np.isnan(positions[1:]).all()


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="does not see the ground"):
        rover(replace(ROVER_MOUNT, pitch_down_rad=-1))
    with pytest.raises(InputError, match="the mask is 3x2"):
        rover(mask=np.zeros((2, 3), bool))
    image = np.zeros((20, 30), np.uint8)
    with pytest.raises(InputError, match="the frame is 30x20"):
        rover()(MATCHER(image, image), image, image)
