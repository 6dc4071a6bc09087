import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import with_noise
from kerbsight_runtime import sim
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.sim.trials import DRONE, DRONE_MOUNT, RIG
from kerbsight_runtime.sim.truth import sector_ranges_m
from kerbsight_runtime.types.scene import AHEAD
from kerbsight_runtime.vehicle import Mount, VehicleState, levelled, rotation
from views import MATCHER, first_reading, read

PATH = slice(AHEAD - 4, AHEAD + 5)
ANGLES = st.floats(-0.7, 0.7)


def fly(*solids, roll=0.0, pitch=0.0, altitude=10, sky=sim.OVERCAST_SKY, mask=None):
    return read(
        [sim.ground(material=sim.solids.ASPHALT), *solids],
        sim.Pose((0, 0, altitude), math.radians(roll), math.radians(pitch)),
        detector=ObstacleDetector(RIG, DRONE, DRONE_MOUNT, mask=mask),
        mount=DRONE_MOUNT,
        state=VehicleState(0, math.radians(roll), math.radians(pitch)),
        sky=sky,
    ).sectors


@pytest.mark.parametrize("sky", [sim.OVERCAST_SKY, sim.CLEAR_SKY, sim.CLOUDY_SKY])
@pytest.mark.parametrize(("roll", "pitch", "altitude"), [(0, 25, 2), (2, 0, 30), (-18, -15, 10)])
def test_open_air_is_clear(sky, roll, pitch, altitude):
    sectors = fly(roll=roll, pitch=pitch, altitude=altitude, sky=sky)
    assert (sectors.state[PATH] == "clear").all()
    assert sectors.clear_m[PATH] == pytest.approx(sectors.max_range_m)


def test_a_pole_has_its_level_bearing_and_range_under_tilt():
    sectors = fly(sim.pole(3.8, 1.383, 0.1, 20), roll=15, pitch=-15)
    assert sectors.range_m[AHEAD + 4] == pytest.approx(4, rel=0.05)
    assert sectors.state[AHEAD] == "clear"


def test_only_the_band_around_the_flight_level_blocks():
    assert fly(sim.wall(3, 0, height=9)).state[AHEAD] == "clear"
    assert fly(sim.wall(3, 0, height=9.9)).range_m[AHEAD] == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("colour", [(240, 240, 240), (235, 180, 130), (30, 30, 30)])
@pytest.mark.parametrize(("altitude", "top"), [(2, 9), (10, 10), (30, 31)])
def test_a_blank_wall_is_not_sky(colour, altitude, top):
    sectors = fly(sim.wall(4.5, 0, height=top, material=sim.blank(colour)), altitude=altitude, pitch=10)
    assert not (sectors.state[PATH] == "clear").any()


@pytest.mark.parametrize("colour", [(20, 20, 20), (105, 110, 108)])
@pytest.mark.parametrize("width", [1.5, 2.5, 4])
def test_a_blank_tower_does_not_take_the_range_of_its_background(colour, width):
    sectors = fly(sim.wall(4.3, 0, width, 40, material=sim.blank(colour)), altitude=5, sky=sim.CLOUDY_SKY)
    assert (sectors.clear_m[AHEAD - 1 : AHEAD + 2] < 4.5).all()


def test_the_far_edge_of_a_blank_wall_does_not_free_the_way_to_it():
    wall = sim.wall(3, 0, 2.5, 20, math.radians(50), material=sim.blank())
    assert (fly(wall).clear_m <= 1.05 * sector_ranges_m(wall, sim.Pose())).all()


@pytest.mark.parametrize("level", [5, 240])
def test_a_covered_lens_is_not_sky(level):
    left, right = (with_noise(np.full((400, 640, 3), level), seed) for seed in (0, 1))
    result = first_reading(
        ObstacleDetector(RIG, DRONE), MATCHER(left, right), left, right, VehicleState(0, 0, 0)
    )
    assert (result.sectors.state == "unknown").all()


def test_a_wall_too_near_to_match_is_an_obstacle():
    sectors = fly(sim.wall(0.3, 0, height=20, material=sim.solids.ASPHALT))
    assert (sectors.range_m[PATH] < 0.45).all()
    assert not sectors.clear_m.any()


def test_a_masked_propeller_is_no_obstacle():
    blade, mask = sim.box(0.5, 0, 0.05, 0.3, 0.03, z=10.16), np.zeros((400, 640), bool)
    mask[:110] = True
    assert fly(blade).range_m[AHEAD] < 0.6
    assert (fly(blade, mask=mask).state[PATH] == "clear").all()


@pytest.mark.parametrize("state", [None, VehicleState(0), VehicleState(0, math.nan, 0)])
def test_without_attitude_nothing_is_known(state):
    result = read([sim.ground(-9)], detector=ObstacleDetector(RIG, DRONE), mount=Mount(), state=state)
    assert result.faults == ("no_attitude",)
    assert (result.sectors.state == "unknown").all()


@given(ANGLES, ANGLES, ANGLES, ANGLES, st.floats(-3, 3))
def test_levelling_composes_the_two_rotations(roll, pitch, mount_roll, mount_pitch, mount_yaw):
    mount = Mount((0.1, 0.2, 0.3), mount_pitch, mount_roll, mount_yaw)
    expected = rotation(roll, pitch, 0) @ mount.optical_to_body
    assert levelled(mount, roll, pitch).optical_to_body == pytest.approx(expected, abs=1e-9)
