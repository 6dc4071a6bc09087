"""D1 on KITTI 2015 with the right view shifted, as it is and corrected: `python benchmarks/drift.py`."""

from __future__ import annotations

import os
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.images import image_size, list_images, read_pair
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher

KNOCKS = [(0, 0), (0.3, 0), (1, 0), (-2, 0), (3, 0), (-3, 0), (1, 0.2), (4, 0), (-12, 0)]  # pixels, degrees


def knocked(view: np.ndarray, down_px: float, roll_deg: float) -> np.ndarray:
    width, height = image_size(view)
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), roll_deg, 1) + np.array(
        [[0, 0, 0], [0, 0, down_px]]
    )
    return cv2.warpAffine(view, warp, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def main() -> None:
    cv2.setNumThreads(1)
    folder = Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015"
    rig, matcher = StereoRig.load(folder), StereoMatcher()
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
            raw, aligner = (left, knocked(right, down_px, roll_deg)), Aligner(rig)
            plain.append(d1(raw, truth))
            corrected.append(
                d1(aligner.correct_drift(raw, aligner(*raw)), truth)
            )  # from this one frame alone
            faults += aligner.alignment.excess_px is not None
        print(
            f"{down_px:5.1f} px, {roll_deg}°: D1 {np.mean(plain):5.2f}% as it is, "
            f"{np.mean(corrected):5.2f}% corrected; {faults} of {len(pairs)} are faults"
        )


if __name__ == "__main__":
    main()
