"""What watching a camera costs, and how often it is right: `python benchmarks/health.py`."""

from __future__ import annotations

import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.images import image_size, read_pair
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import courses, trials
from kerbsight_runtime.sources.listing import list_frames

SEQUENCES = {
    "KITTI odometry": "sequences/kitti-odometry-00",
    "KITTI raw": "field/kitti-raw/drive0001",
    "EuRoC": "sequences/euroc",
}
FRAMES = 400
FIRST_SEED, SEEDS = 3000, 4  # of each rendered course
COVERS = {"dark": 35, "bright": 220, "grey": 120, "blurred": None}
SIDES = ("top", "bottom", "left", "right")
YAWS_DEG = (0.3, 0.5, 1.0)


def watch(rig: StereoRig, pairs: list[Pair]) -> np.ndarray:
    """The milliseconds of each frame for rectification, faults and drift. The pairs may come round again."""
    aligner, times = Aligner(rig), []
    health = aligner.health(sees_ground=True)
    for raw in pairs:
        marks = [time.thread_time()]
        pair = aligner(*raw)
        marks.append(time.thread_time())
        faults = health(*pair, raw)
        marks.append(time.thread_time())
        aligner.correct_drift(raw, pair)
        times.append(np.diff([*marks, time.thread_time()]) * 1000)
        assert not faults, faults
    return np.array(times)


def covered(view: np.ndarray, side: str, grey: int | None, share: float) -> np.ndarray:
    """The view with a share of it under an even grey or, for None, blurred by a thirtieth of its width."""
    rows, columns = (round(share * size) for size in view.shape[:2])
    part = {
        "top": np.s_[:rows],
        "bottom": np.s_[-rows:],
        "left": np.s_[:, :columns],
        "right": np.s_[:, -columns:],
    }[side]
    window = (view.shape[1] // 30,) * 2
    under = cv2.blur(cv2.blur(view, window), window)[part] if grey is None else grey
    spoilt = view.copy()
    spoilt[part] = np.clip(under + np.random.default_rng(0).normal(0, 2, view[part].shape), 0, 255)
    return spoilt


def faults_of(rig: StereoRig, pair: Pair, correct_drift: bool = True) -> tuple[str, ...]:
    """Those of a run's first frame."""
    return FrontEnd(rig, correct_drift=correct_drift, sees_ground=True)(*pair)[1]


def spoilt_pairs(rig: StereoRig, pair: Pair) -> Iterator[tuple[str, bool]]:
    """Each kind of damage, and whether it was named."""
    left, right = pair
    yield "swapped", faults_of(rig, (right, left)) == ("swapped",)
    for (name, grey), side, share in itertools.product(COVERS.items(), SIDES, (1 / 2, 1 / 3)):
        for views in ((covered(left, side, grey, share), right), (left, covered(right, side, grey, share))):
            found = faults_of(rig, views, correct_drift=False)
            yield f"{share:.0%} {name}", found in (("partly_covered",), ("covered",))
    for yaw_deg in YAWS_DEG:
        turn = cv2.Rodrigues(np.radians([0.0, yaw_deg, 0.0]))[0]
        warp = rig.raw.left.matrix @ turn @ np.linalg.inv(rig.raw.left.matrix)
        turned = cv2.warpPerspective(right, warp, rig.size, borderMode=cv2.BORDER_REPLICATE)
        yield f"{yaw_deg}° of yaw", faults_of(rig, (left, turned)) == ("negative_disparity",)


def score(name: str, rig: StereoRig, pairs: list[Pair], every: int = 1) -> None:
    alarms = Counter(fault for pair in pairs for fault in faults_of(rig, pair))
    print(f"{name}: {alarms.total()} false alarms in {len(pairs)} {dict(alarms) or ''}")
    results = Counter(result for pair in pairs[::every] for result in spoilt_pairs(rig, pair))
    for damage in dict.fromkeys(damage for damage, _ in results):
        named = results[damage, True]
        print(f"  {damage:<14} {named} of {named + results[damage, False]} named")


def main() -> None:
    cv2.setNumThreads(1)
    logging.disable(logging.WARNING)
    data = Path(os.environ["KERBSIGHT_DATA"])
    for name, path in SEQUENCES.items():
        pairs = [read_pair(*files) for files in list_frames(data / path)]
        rectify, views, drift = watch(StereoRig.load(data / path), (pairs * FRAMES)[:FRAMES]).mean(axis=0)
        print(
            f"{name:<15} {views + drift:.2f} ms a frame (faults {views:.2f}, drift {drift:.2f}), "
            f"rectification {rectify:.2f} ms"
        )
    pairs = [read_pair(*files) for files in list_frames(data / "kitti2015-check")]
    width, height = size = min(image_size(left) for left, _ in pairs)  # they differ by a few pixels
    pairs = [(left[:height, :width], right[:height, :width]) for left, right in pairs]
    score("KITTI 2015", replace(StereoRig.load(data / "kitti2015"), size=size), pairs)
    shots = (
        family(seed).render(travelled_m, 0.5)
        for family in courses.COURSES.values()
        for seed, travelled_m in enumerate(np.linspace(0, 2.3, SEEDS).tolist(), FIRST_SEED)
    )
    score("Rendered courses", trials.RIG, [(shot.left, shot.right) for shot in shots], every=SEEDS + 1)


if __name__ == "__main__":
    main()
