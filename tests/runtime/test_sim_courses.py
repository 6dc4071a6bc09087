import numpy as np
import pytest

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.courses import COURSES, FREE_ROUTES, HAZARDS, person_crossing, person_leaving
from kerbsight_runtime.sim.trials import ROVER

STEP_M = 0.01


def first_touch_m(world, reach_m):
    """Sweeps the bumper, as points, through every solid, and feels for ground under it."""
    along = np.arange(0, reach_m, STEP_M)
    heights = [-ROVER.max_step_m, *np.arange(ROVER.max_step_m, ROVER.height_m, 0.025)]
    points = np.stack(np.meshgrid(along + 0.4, np.linspace(-0.3, 0.3, 41), heights, indexing="ij"), -1)
    filled = np.zeros(points.shape[:3], bool)
    for solid in world.solids:
        corners = np.array(solid.footprint_m)
        if corners[:, 1].min() < 0.31 and corners[:, 1].max() > -0.31:
            rows = (along + 0.41 > corners[:, 0].min()) & (along + 0.39 < corners[:, 0].max())
            filled[rows] |= (points[rows] @ solid.planes[:, :3].T <= solid.planes[:, 3] + 1e-9).all(-1)
    touched = filled[..., 1:].any((1, 2)) | ~filled[..., 0].all(1)
    return along[touched][0] if touched.any() else None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", HAZARDS)
def test_the_gap_is_where_the_bumper_first_meets_a_solid_or_loses_the_ground(name, seed):
    course = HAZARDS[name](seed, 0.5)
    assert course.gap_m == pytest.approx(0.5, abs=0.06)
    assert first_touch_m(course.world_at(), 0.7) == pytest.approx(course.gap_m, abs=2 * STEP_M)
    assert course.touches(course.gap_m + 0.001)
    assert not course.touches(course.gap_m - 0.001)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FREE_ROUTES)
def test_a_free_route_is_free(name, seed):
    course = FREE_ROUTES[name](seed, 0.5)
    assert course.gap_m is None
    assert first_touch_m(course.world_at(), 4) is None


@pytest.mark.parametrize("name", COURSES)
def test_a_seed_gives_one_course_with_ground_all_round(name):
    assert COURSES[name](3) == COURSES[name](3) != COURSES[name](4)
    shot = COURSES[name](3).render(2.0, rig=StereoRig.ideal((64, 40), 1.5, 0.12))
    assert (shot.ids[16:] >= 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_a_person_crosses_in_time_for_the_vehicle_to_stop(seed):
    course = person_crossing(seed, 4.0)
    blocked_s = [time_s for time_s in np.arange(-1, 5, 0.05) if course.gap_at(time_s) is not None]
    assert 0.4 < blocked_s[-1] - blocked_s[0] < 1.6
    assert 4.0 - 1.5 * blocked_s[0] >= ROVER.stopping_distance_m(1.5, 0.3)
    middle_s = np.median(blocked_s)
    assert [course.touches(x_m, middle_s) for x_m in (3.9, 4.5, 5.4)] == [False, True, False]


def test_a_person_stands_and_then_leaves():
    course = person_leaving(0, 1.0)
    assert course.world_at(0) == course.world_at(3)
    assert course.gap_at(3) == pytest.approx(first_touch_m(course.world_at(3), 1.2), abs=2 * STEP_M)
    assert course.gap_at(3) == pytest.approx(1.0)
    assert course.gap_at(8) is None
