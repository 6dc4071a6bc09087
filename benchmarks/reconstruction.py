"""How near `kerbsight depth` puts points to the true surface: `python benchmarks/reconstruction.py`."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence

import numpy as np

from kerbsight.tools.depth import PairMatcher
from kerbsight_runtime import sim
from kerbsight_runtime.reconstruction.fusion import CloudFusion
from kerbsight_runtime.reconstruction.surface import cloud_of, mesh_of
from kerbsight_runtime.sim import trials
from kerbsight_runtime.sim.trials import RIG, ROVER_MOUNT
from kerbsight_runtime.sim.world import GROUND_KINDS
from kerbsight_runtime.stereo.matcher import StereoMatcher

SAMPLED = 20_000  # points of each surface
STEP_M = 0.15


def camera_pose(pose: sim.Pose) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3], matrix[:3, :3] = sim.camera_in_world(ROVER_MOUNT, pose)
    return matrix


def measure(world: sim.World, points_m: np.ndarray, poses: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of range, distance to the true surface, and whether that surface is ground.

    The range is from the nearest camera that faces the point.
    """
    points_m = points_m[np.random.default_rng(0).permutation(len(points_m))[:SAMPLED]]
    outside = np.array([(points_m @ x.planes[:, :3].T - x.planes[:, 3]).max(1) for x in world.solids])
    is_ground = np.array([solid.kind in GROUND_KINDS for solid in world.solids])[outside.argmin(0)]
    ranges = np.full(len(points_m), np.inf)
    for pose in poses:
        seen = (points_m - pose[:3, 3]) @ pose[:3, :3]
        faces = (np.abs(seen[:, :2]) * RIG.focal_px <= seen[:, 2:] * np.divide(RIG.size, 2)).all(1)
        ranges[faces] = np.minimum(ranges, np.linalg.norm(seen, axis=1))[faces]
    return np.column_stack([ranges, np.abs(outside.min(0)), is_ground])


def shares(rows: np.ndarray) -> dict[str, tuple[float, int]]:
    """The share of points within the limit, and their number."""
    range_m, error_m, is_ground = rows.T
    bands = {
        "3 cm to 2 m": (range_m <= 2, 0.03),
        "2% from 2 to 5 m": ((range_m > 2) & (range_m <= 5), 0.02 * range_m),
    }
    return {
        f"{name}, {band}": (float(good.mean()), len(good))
        for name, kind in (("ground", is_ground == 1), ("objects", is_ground == 0))
        for band, (inside, limit_m) in bands.items()
        if len(good := (error_m <= limit_m)[kind & inside])
    }


def one_view(trial: trials.Trial) -> list[np.ndarray]:
    """Rows for the cloud and for the mesh."""
    shot, pose = trial.render(), camera_pose(trial.pose)
    view = PairMatcher(StereoMatcher(), RIG)(shot.left, shot.right)
    surfaces = (make(view.left, view.trimmed(), RIG) for make in (cloud_of, mesh_of))
    return [measure(trial.world, x.points_m @ pose[:3, :3].T + pose[:3, 3], [pose]) for x in surfaces]


def drive(world: sim.World, frames: int, step_m: float = STEP_M) -> tuple[np.ndarray, float]:
    """Rows for the fused cloud of a weaving drive, and the fusion's CPU seconds a frame."""
    match, fusion, poses, seconds = PairMatcher(StereoMatcher(), RIG), CloudFusion(RIG), [], 0.0
    for index in range(frames):
        pose = sim.Pose((index * step_m, 0.1 * np.sin(index / 3), 0), yaw_rad=0.1 * np.cos(index / 3))
        shot = sim.render(world, RIG, ROVER_MOUNT, pose, seed=index)
        view, start = match(shot.left, shot.right), time.thread_time()
        poses.append(camera_pose(pose))
        fusion.add(view.left, view.trimmed(), poses[-1])
        seconds += time.thread_time() - start
    return measure(world, fusion.cloud().points_m, poses), seconds / frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    first = parser.parse_args().first_seed
    clouds, meshes = zip(*(one_view(trials.obstacles(first + seed)) for seed in range(24)), strict=True)
    routes = [(sim.pavement(first), 20, STEP_M), (sim.pavement(first + 1), 12, -STEP_M)]
    routes += [(trials.obstacles(first + seed).world, 6, -STEP_M) for seed in range(2)]
    routes += [(trials.obstacles(first + seed).world, 6, 0.1) for seed in range(2, 4)]
    fused, seconds = zip(*(drive(*route) for route in routes), strict=True)
    for name, rows in (("cloud", clouds), ("mesh", meshes), ("fused", fused)):
        for band, (share, count) in shares(np.vstack(rows)).items():
            print(f"{name:6} {band:26} {share:6.1%} of {count}")
    print(f"fusion takes {1000 * np.mean(seconds):.0f} ms a frame")


if __name__ == "__main__":
    main()
