"""Where may the vehicle drive? Joins the cameras' surveys and masks into one grid and its corridor."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.scene.corridor import CorridorFollower
from kerbsight_runtime.scene.fusion import Fusion
from kerbsight_runtime.scene.grid import Canvas
from kerbsight_runtime.scene.layout import Layout
from kerbsight_runtime.scene.memory import TOP_SPEED_MPS
from kerbsight_runtime.scene.odometry import Motion
from kerbsight_runtime.scene.overlay import NO_OVERLAY, Overlay
from kerbsight_runtime.scene.survey import Survey
from kerbsight_runtime.scene.types import Basis, Corridor, Grid

MAX_MASK_AGE_NS = 3 * NS_PER_S  # beyond it, the sum of the vehicle's motions says too little
MAX_STEPS = 4096


@dataclass(frozen=True, eq=False)
class Look:
    """One camera's part in a scene."""

    survey: Survey
    captured_ns: int
    overlay: Overlay | None = None
    overlay_ns: int = 0  # the capture of the frame that the mask is of


@dataclass(frozen=True)
class _Step:
    """From one scene to the next."""

    ends_ns: list[int]  # by camera
    motion: Motion | None
    elapsed_s: float


class Wayfinder:
    """One for each ground vehicle. Call it after its Fusion, for each scene."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion, self._follower = fusion, CorridorFollower()
        self._layout: Layout | None = None
        self._trail: deque[_Step] = deque(maxlen=MAX_STEPS)

    def __call__(self, looks: Sequence[Look], basis: Basis) -> tuple[Grid, Corridor] | tuple[None, None]:
        fusion, flat = self._fusion, basis == Basis.FLAT_GROUND
        late = any(look.overlay and look.overlay_ns < look.captured_ns for look in looks)
        step = _Step([look.captured_ns for look in looks], fusion.motion(track=late), fusion.elapsed_s)
        self._trail.append(step)
        while abs(step.ends_ns[0] - self._trail[0].ends_ns[0]) > 2 * MAX_MASK_AGE_NS:
            self._trail.popleft()

        working = [bool(look.overlay if flat else look.survey.sight) for look in looks]
        if self._layout is None:
            max_range_m = max(look.survey.sectors.max_range_m for look in looks)
            self._layout = Layout.around(_in_view(looks), max_range_m, fusion.vehicle.width_m)
        canvas = Canvas(self._layout, basis, fusion.vehicle.width_m)
        for camera, look in enumerate(looks):
            if flat and look.overlay:
                canvas.add_flat(self._carried(camera, look))
            elif look.survey.sight:
                canvas.add_measured(
                    look.survey.sight, None if basis == Basis.DEPTH else self._carried(camera, look)
                )
        if not all(working):
            canvas.add_blind(_in_view(looks) & ~_in_view(compress(looks, working)))
        canvas.add_held(fusion.held)

        corridor = self._follower(canvas.grid, *canvas.finish(), step.motion, step.elapsed_s)
        return (canvas.grid, corridor) if any(working) else (None, None)

    def _carried(self, camera: int, look: Look) -> Overlay:
        """The mask as it lies now. Where there is none, nothing is walkable."""
        if look.overlay is None or look.captured_ns - look.overlay_ns > MAX_MASK_AGE_NS:
            return NO_OVERLAY
        motion, doubt_m = Motion(), 0.0
        for step in reversed(self._trail):
            if step.ends_ns[camera] <= look.overlay_ns:
                break
            if step.motion:
                motion = step.motion.then(motion)
            else:
                doubt_m += TOP_SPEED_MPS * abs(step.elapsed_s)
        return look.overlay.after(motion, doubt_m)


def _in_view(looks: Iterable[Look]) -> np.ndarray:
    return np.any([look.survey.sectors.in_view for look in looks], axis=0)
