"""From a segmenter's masks and the cameras' sightings to the scene's grid and corridor."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.camera import Camera, Sighting
from kerbsight_runtime.loop.model_stage import Finding
from kerbsight_runtime.rectify import NO_DRIFT, Rectifier
from kerbsight_runtime.results import Segmentation
from kerbsight_runtime.scene.fusion import Fusion
from kerbsight_runtime.scene.layout import Layout
from kerbsight_runtime.scene.overlay import Overlay, lay_flat, lay_on_ground
from kerbsight_runtime.scene.projection import Projection
from kerbsight_runtime.scene.types import Basis, Corridor, Grid
from kerbsight_runtime.scene.ways import Look, Wayfinder

MAX_NAMES_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Masked:
    mask: Segmentation
    overlay: Overlay | None  # None where there is no ground to lay it on


def walkable_classes(
    model: str, classes: Sequence[str], preset: Sequence[str], wanted: Sequence[str | int] | None
) -> frozenset[str]:
    """Every class that the user names must exist. Of the preset's, one is enough."""
    names = frozenset(str(name).strip().lower() for name in (preset if wanted is None else wanted))
    known = {word for name in classes for word in _words(name)} or set(filter(str.isdecimal, names))
    if (wanted is None and not names & known) or (wanted and names - known):
        problem = (
            f"has no class {min(names - known)!r}" if wanted else "does not say which classes are walkable"
        )
        listed = ", ".join(classes[:MAX_NAMES_SHOWN]) + ", ..." * (len(classes) > MAX_NAMES_SHOWN)
        raise InputError(
            f"{model}: {problem}; name them with --walkable or segmenter.walkable, "
            f"from {listed or 'its class ids'}"
        )
    return names & known


def walkable_pixels(mask: Segmentation, classes: Set[str]) -> np.ndarray:
    return np.array([bool(_words(name) & classes) for name in mask.class_names]).take(mask.labels)


def _words(name: str) -> set[str]:
    """Some data sets give a class several names, as in "sidewalk, pavement"."""
    return {word.strip().lower() for word in (name, *re.split("[,;]", name))}


class Ways:
    """`segment` is the segmenter's job, on its thread. The call itself is on the obstacle path."""

    def __init__(self, fusion: Fusion) -> None:
        self._walkable: frozenset[str] = frozenset()  # empty where no mask has a say
        self._wayfinder = Wayfinder(fusion) if fusion.vehicle.kind == "ground" else None
        self._single: set[int] = set()  # the cameras that have turned out to give one view
        self._lenses: dict[int, Rectifier | None] = {}

    def drive_on(
        self, model: str, classes: Sequence[str], preset: Sequence[str], wanted: Sequence[str | int] | None
    ) -> None:
        """Give the segmenter's masks a say. A drone has no corridor, so it needs no walkable class."""
        if self._wayfinder:
            self._walkable = walkable_classes(model, classes, preset, wanted)

    def segment(self, segmenter: Callable[[Frame], Segmentation], sighting: Sighting, frame: Frame) -> Masked:
        """A mask is laid on the ground of its own frame, however long the segmenter takes."""
        mask, surveyor, overlay = segmenter(frame), sighting.camera.surveyor, None
        if not self._walkable:
            return Masked(mask, None)
        walkable = walkable_pixels(mask, self._walkable)
        layout = Layout.around(surveyor.in_view, surveyor.max_range_m)
        if sighting.survey.sight:
            overlay = lay_on_ground(walkable, surveyor.body, sighting.survey.sight, layout)
        elif frame.right is None and (lens := self._lens(sighting.camera)):
            straight = lens.right(walkable.view(np.uint8), NO_DRIFT) > 0
            overlay = lay_flat(
                straight, surveyor.body, Projection(surveyor.rig, sighting.survey.pose), layout
            )
        return Masked(mask, overlay)

    def __call__(
        self, sightings: Sequence[Sighting], masks: Sequence[Finding[Masked]], captured_ns: int
    ) -> tuple[Grid, Corridor] | tuple[None, None]:
        if self._wayfinder is None:
            return None, None
        by_camera, looks = {mask.camera: mask for mask in masks}, []
        for each in sightings:
            index, frame = each.camera.index, each.frame
            if frame and frame.right is None:
                self._single.add(index)
            mask = by_camera.get(index) if each.sound else None
            laid = (mask.result.overlay, mask.captured_ns) if mask else ()
            looks.append(Look(each.survey, frame.captured_ns if frame else captured_ns, *laid))
        # The basis follows from the set-up alone. A model or a camera that fails never changes it.
        masked = Basis.FLAT_GROUND if len(self._single) == len(sightings) else Basis.MASK_AND_DEPTH
        return self._wayfinder(looks, masked if self._walkable else Basis.DEPTH)

    def _lens(self, camera: Camera) -> Rectifier | None:
        """None for a single camera whose lens or mount is not known."""
        if camera.index not in self._lenses:
            known = camera.source.rig.optics and camera.surveyor.mount
            self._lenses[camera.index] = Rectifier(camera.surveyor.rig, "cpu") if known else None
            if not known:
                logging.getLogger("kerbsight").warning(
                    "%s: a single camera gives a corridor only with a calibration and a mount",
                    camera.source.name,
                )
        return self._lenses[camera.index]
