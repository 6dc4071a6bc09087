"""From a detector's boxes to the scene's objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np

from kerbsight_runtime.frame import Frame
from kerbsight_runtime.images import image_size
from kerbsight_runtime.loop.camera import Sighting
from kerbsight_runtime.results import Detections
from kerbsight_runtime.scene.types import Objects


def find_objects(detector: Callable[[Frame], Detections], sighting: Sighting, frame: Frame) -> Objects:
    """Boxes are placed with the depth of their own frame, however long the detector takes."""
    found = detector(frame)
    if sighting.camera.feet:
        position_m = sighting.camera.feet.positions_m(found.xyxy, image_size(frame.left))
    elif sighting.disparity is None:
        position_m = np.full((len(found), 3), np.nan, np.float32)
    else:
        position_m = sighting.camera.surveyor.locate(found.xyxy, sighting.disparity, sighting.survey)
    return Objects(
        found.xyxy,
        found.scores,
        found.class_names,
        position_m,
        track_ids=np.full(len(found), -1, np.int64),
        cameras=np.full(len(found), sighting.camera.index, np.int64),
        captured_ns=np.full(len(found), frame.captured_ns, np.int64),
        velocity_mps=np.full((len(found), 3), np.nan, np.float32),
        time_to_collision_s=np.full(len(found), np.nan, np.float32),
        identities=np.full(len(found), -1, np.int64),
    )


def join_objects(parts: Sequence[Objects]) -> Objects:
    if len(parts) <= 1:
        return parts[0] if parts else Objects()
    arrays = [field.name for field in fields(Objects) if field.name != "class_names"]
    return Objects(
        class_names=tuple(name for part in parts for name in part.class_names),
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays},
    )
