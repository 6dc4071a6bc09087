"""Whether a camera stands where it stood, from the near things in its view."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.motion.odometry import GroundView

BLOCKS = (16, 10)
BLOCK_PX = 10  # of the small image
NEAR_SHARE = 0.02  # of the focal length: at this disparity, a step of one baseline moves a block by its size
MIN_CORRELATION = 0.85
MIN_SHARE = 0.4  # of the near blocks; someone may be standing before the others
MIN_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The fine detail of a view in blocks, each of length 1, or 0 where nothing near was measured."""

    blocks: np.ndarray

    @classmethod
    def of(cls, seen: GroundView) -> Fingerprint:
        across, down = BLOCKS
        size = across * BLOCK_PX, down * BLOCK_PX
        double = to_grey(cv2.resize(seen.left, (2 * size[0], 2 * size[1]))).astype(np.float32)
        small = cv2.resize(double, size, interpolation=cv2.INTER_AREA)
        detail = small - cv2.blur(small, (5, 5))
        blocks = detail.reshape(down, BLOCK_PX, across, BLOCK_PX).swapaxes(1, 2).reshape(across * down, -1)

        def middles(image: np.ndarray) -> np.ndarray:
            return cv2.resize(image, BLOCKS, interpolation=cv2.INTER_NEAREST_EXACT).ravel()

        near = middles(seen.disparity.pixels) > NEAR_SHARE * seen.view.rig.focal_px
        near &= middles(seen.disparity.valid.view(np.uint8)) > 0
        return cls(blocks * (near / (np.linalg.norm(blocks, axis=1) + 1e-6))[:, None].astype(np.float32))

    def matches(self, other: Fingerprint) -> bool:
        same = np.count_nonzero(np.einsum("ij,ij->i", self.blocks, other.blocks) > MIN_CORRELATION)
        return bool(same >= max(MIN_BLOCKS, MIN_SHARE * np.count_nonzero(self.blocks.any(1))))
