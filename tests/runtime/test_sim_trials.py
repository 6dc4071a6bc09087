import math

import numpy as np
import pytest

from kerbsight_runtime import sim
from kerbsight_runtime.sim.trials import FAMILIES, RIG, flight_hazards, obstacles, walls
from kerbsight_runtime.sim.truth import sector_of, sector_ranges_m, seen_points_m
from kerbsight_runtime.types.scene import AHEAD


def test_a_wall_is_nearest_at_the_inner_border_of_each_sector():
    ranges = sector_ranges_m(sim.wall(5, 3, yaw_rad=math.pi / 2), sim.Pose((5, 1, 0), yaw_rad=math.pi / 2))
    assert ranges[AHEAD] == pytest.approx(2)
    assert ranges[AHEAD + 6] == pytest.approx(2 / math.cos(math.radians(27.5)))
    assert np.isinf(ranges[:18]).all()


def test_a_pole_between_two_borders_is_in_its_sector():
    ranges = sector_ranges_m(sim.pole(0, 4, 0.1, 1), sim.Pose())
    assert np.flatnonzero(np.isfinite(ranges)).tolist() == [AHEAD + 18]
    assert ranges.min() == pytest.approx(3.95)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", [obstacles, flight_hazards])
def test_rendered_hazards_lie_where_their_footprints_say(family, seed):
    trial = family(seed)
    shot = trial.render()
    for hazard in trial.hazards:
        points = seen_points_m(shot, RIG, trial.mount, trial.pose, hazard.solid)
        exact = sector_ranges_m(trial.world.solids[hazard.solid], trial.pose)
        seen = np.hypot(points[:, 0], points[:, 1])
        assert (seen > exact[sector_of(points)] - 1e-3).all()
        assert seen.min() == pytest.approx(exact.min(), rel=0.02)


def test_obstacles_have_the_sizes_that_must_be_found_and_share_no_sector():
    for trial in map(obstacles, range(60)):
        solids = [trial.world.solids[hazard.solid] for hazard in trial.hazards]
        ranges = np.array([sector_ranges_m(solid, trial.pose) for solid in solids])
        assert np.isfinite(ranges).sum(0).max() == 1
        for solid, nearest in zip(solids, ranges.min(1), strict=True):
            assert solid.top_m >= 0.2
            assert nearest <= 5.01
            assert np.ptp(solid.footprint_m, axis=0).min() > (0.0499 if nearest < 3.01 else 0.0999)


def test_a_too_near_wall_is_past_the_search_range():
    trial = walls(2)
    assert trial.label == "too near"
    assert np.median(trial.render().disparity) > 128


@pytest.mark.parametrize("family", FAMILIES.values())
def test_a_seed_gives_one_trial(family):
    assert family(3) == family(3)
    assert family(3).world != family(4).world
