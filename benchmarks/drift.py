"""How well, and how soon, a knock to the right view is corrected: `python benchmarks/drift.py`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.images import image_size, list_images, read_pair
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import IDEAL_SENSOR, courses, trials
from kerbsight_runtime.sources.listing import list_frames
from kerbsight_runtime.stereo.matcher import StereoMatcher

KNOCKS = [(0, 0), (0.3, 0), (1, 0), (-2, 0), (3, 0), (-3, 0), (1, 0.2), (4, 0), (-12, 0)]  # pixels, degrees
SETTLING_KNOCKS = [(0.3, 0), (-0.5, 0), (1, 0), (-3, 0), (0, 0.2), (1, 0.2)]
BEFORE, AFTER = 4, 4  # frames around a knock
FIRST_SEED = 3000


def knocked(view: np.ndarray, down_px: float, roll_deg: float) -> np.ndarray:
    width, height = image_size(view)
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), roll_deg, 1) + np.array(
        [[0, 0, 0], [0, 0, down_px]]
    )
    return cv2.warpAffine(
        view, warp, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
    )


def corrections(rig: StereoRig, pairs: list[Pair]) -> np.ndarray:
    """Each frame's correction at the view's centre, and halfway to its right and left side."""
    aligner, found = Aligner(rig), []
    for raw in pairs:
        aligner.correct_drift(raw, aligner(*raw))
        found.append(aligner.alignment.drift)
    return np.array(found) @ np.array([[1, 1, 1], [0, 0.5, -0.5], [0, 0, 0]])


def settling(name: str, rig: StereoRig, clips: list[list[Pair]]) -> None:
    """Errors against the same clip without the knock. An overshoot is an error in the knock's direction."""
    print(f"{name}, {len(clips)} clips: mean and worst error in px")
    bases = [corrections(rig, clip) for clip in clips]
    for down_px, roll_deg in SETTLING_KNOCKS:
        knock = down_px - np.radians(roll_deg) * rig.size[0] / 4 * np.array([0, 1, -1])
        starts, drives = [], []
        for clip, base in zip(clips, bases, strict=True):
            moved = [(left, knocked(right, down_px, roll_deg)) for left, right in clip]
            starts.append(corrections(rig, moved[:1])[0] - base[0] - knock)
            drives.append((corrections(rig, clip[:BEFORE] + moved[BEFORE:]) - base - knock)[BEFORE:])
        first, second = np.abs(starts).max(axis=1), np.abs(drives)[:, 1].max(axis=1)
        overshoot = np.maximum(np.array(drives) * np.sign(knock), 0).max(axis=(1, 2))
        print(
            f"{down_px:5.1f} px, {roll_deg}°: first frame {first.mean():.2f}, {first.max():.2f}; "
            f"second frame after a knock {second.mean():.2f}, {second.max():.2f}; "
            f"overshoot {overshoot.mean():.2f}, {overshoot.max():.2f}"
        )


def rendered_clips() -> list[list[Pair]]:
    clips = []
    for seed, family in enumerate(courses.COURSES.values(), FIRST_SEED):
        course = family(seed)
        course = replace(course, trial=replace(course.trial, sensor=replace(IDEAL_SENSOR, noise_grey=2)))
        shots = [course.render(0.1 * index, 0.1 * index, seed=index) for index in range(BEFORE + AFTER)]
        clips.append([(shot.left, shot.right) for shot in shots])
    return clips


def accuracy(rig: StereoRig, folder: Path) -> None:
    """D1 as it is, and corrected from each pair alone."""
    matcher = StereoMatcher()
    files = list_images(folder / "image_2")
    pairs = [read_pair(file, folder / "image_3" / file.name) for file in files]
    truths = [
        cv2.imread(str(folder / "disp_noc_0" / file.name), cv2.IMREAD_UNCHANGED) / 256 for file in files
    ]

    def d1(pair: tuple[np.ndarray, np.ndarray], truth: np.ndarray) -> float:
        error = np.abs(matcher(*pair).pixels - truth)
        return 100 * float(np.mean((error > np.maximum(3, 0.05 * truth))[truth > 0]))

    for down_px, roll_deg in KNOCKS:
        plain, corrected, faults = [], [], 0
        for (left, right), truth in zip(pairs, truths, strict=True):
            raw, aligner = (
                (left, knocked(right, down_px, roll_deg)),
                Aligner(replace(rig, size=image_size(left))),
            )
            plain.append(d1(raw, truth))
            corrected.append(
                d1(aligner.correct_drift(raw, aligner(*raw)), truth)
            )  # from this one frame alone
            faults += aligner.alignment.excess_px is not None
        print(
            f"{down_px:5.1f} px, {roll_deg}°: D1 {np.mean(plain):5.2f}% as it is, "
            f"{np.mean(corrected):5.2f}% corrected; {faults} of {len(pairs)} are faults"
        )


def main() -> None:
    cv2.setNumThreads(1)
    data = Path(os.environ["KERBSIGHT_DATA"])
    accuracy(StereoRig.load(data / "kitti2015"), data / "kitti2015-check")
    settling("Rendered", trials.RIG, rendered_clips())
    flight = data / "field/euroc-flight/keyframes"
    rig = StereoRig.load(flight)
    pairs = [rig.rectify(*read_pair(*files)) for files in list_frames(flight)]
    length = BEFORE + AFTER
    clips = [pairs[start : start + length] for start in range(0, len(pairs) - length + 1, AFTER)]
    settling("EuRoC flight", replace(rig, optics=None), clips)


if __name__ == "__main__":
    main()
