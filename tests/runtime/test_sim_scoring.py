"""The scene benchmark must pass a perfect reading and fail a wrong one."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import Pose, World, box, ground, render
from kerbsight_runtime.sim.trials import FAMILIES
from kerbsight_runtime.sim.truth import sector_ranges_m
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, Kerbs, Sectors

IN_VIEW = np.abs(BEARINGS_RAD) < 0.6


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    return importlib.import_module("scene")


def reading_of(trial, stretch=1.0, height_error_m=0.0):
    ranges = [sector_ranges_m(trial.world.solids[h.solid], trial.pose) for h in trial.hazards]
    range_m = np.min([np.full(72, np.inf), *ranges], 0) * stretch
    hit = range_m < 12
    sectors = Sectors(
        np.where(hit, "obstacle", "clear"),
        np.where(hit, range_m, np.nan),
        np.minimum(range_m, 12),
        IN_VIEW,
        12,
    )
    where = (
        np.column_stack([np.cos(BEARINGS_RAD), np.sin(BEARINGS_RAD), np.zeros(72)])[hit] * range_m[hit, None]
    )
    height = trial.hazards[0].height_m + height_error_m if trial.hazards else 0
    return SimpleNamespace(sectors=sectors, kerbs=Kerbs(where, np.full(len(where), height)), faults=[()])


def failed(bench, family, seed, scan):
    trial = FAMILIES[family](seed)
    outcomes = list(bench.SCORERS[family](trial, trial.render(), scan(trial)))
    assert outcomes
    return {o.figure for o in outcomes if o.hit != bench.FIGURES[o.figure].wanted}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(5))
def test_the_truth_itself_passes(bench, family, seed):
    assert failed(bench, family, seed, reading_of) == set()


@pytest.mark.parametrize(
    ("family", "error", "figures"),
    [
        ("obstacles", {"stretch": 1.08}, {"obstacle_found", "obstacle_overrun"}),
        ("obstacles", {"stretch": 0.85}, {"obstacle_found"}),
        ("walls", {"stretch": 100}, {"wall_clear", "wall_overrun"}),
        ("steps", {"height_error_m": 0.04}, {"step_found"}),
        ("steps", {"stretch": 100}, {"step_found", "step_blocked", "step_overrun"}),
        ("flight_hazards", {"stretch": 100}, {"flight_found", "flight_overrun"}),
    ],
)
def test_a_wrong_reading_fails(bench, family, error, figures):
    assert failed(bench, family, 0, lambda trial: reading_of(trial, **error)) == figures


@pytest.mark.parametrize(("family", "figure"), [("free", "false_stop"), ("flight_free", "flight_blocked")])
def test_knowing_nothing_is_a_false_stop(bench, family, figure):
    blind = Sectors.unknown(IN_VIEW, 12)
    reading = SimpleNamespace(sectors=blind, kerbs=Kerbs(), faults=[()])
    assert failed(bench, family, 0, lambda trial: reading) == {figure}


def test_kitti_truth_finds_a_car_on_a_road_that_is_not_level(bench):
    rig, car = StereoRig.ideal((620, 188), 1.4, 0.54), box(14, 0, 4, 1.8, 1.5)
    shot = render(World([ground(), car]), rig, bench.kitti.MOUNT, Pose(roll_rad=0.02, pitch_down_rad=0.025))
    true_m = bench.kitti.true_ranges_m(bench.kitti.Pair("car", rig, shot.left, shot.right, shot.disparity))
    assert np.flatnonzero(np.isfinite(true_m)).tolist() == [AHEAD - 1, AHEAD, AHEAD + 1]
    assert true_m[AHEAD] == pytest.approx(12, rel=0.01)
