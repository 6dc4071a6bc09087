"""The camera's rotation between two frames that a detector worked on, which may be several cycles apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.motion.flow import Thumbnail, estimate_rotation, estimate_warp
from kerbsight_runtime.motion.heading import Heading
from kerbsight_runtime.types.results import Disparity


@dataclass(frozen=True, eq=False)
class Keyframe:
    """One frame with the vehicle's heading at its capture."""

    heading: Heading
    view: Projection
    disparity: Disparity | None
    image: np.ndarray
    xyxy: np.ndarray  # the boxes of what may move by itself

    @cached_property
    def thumbnail(self) -> Thumbnail:
        return Thumbnail(self.image, self.xyxy)

    def motion_since(self, before: Keyframe) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The rotation of the body axes, and the homography by which it moved the pixels.

        A camera without depth may have no true focal length, so it gets only a homography, from its images.
        """
        if before.disparity is None:
            return None, estimate_warp(before.thumbnail, self.thumbnail)
        turn = self.heading.rotation_since(before.heading)
        if turn is None:
            turn = estimate_rotation(
                before.thumbnail, self.thumbnail, before.disparity, before.view, self.view
            )
        return turn, None if turn is None else self.view.ray_to_pixel @ turn @ before.view.pixel_to_ray
