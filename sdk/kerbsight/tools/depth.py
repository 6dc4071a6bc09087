"""Depth outside the vehicle's loop: of one pair, or of a stored sequence with known poses."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.reconstruction.fusion import CloudFusion
from kerbsight_runtime.reconstruction.poses import read_poses
from kerbsight_runtime.reconstruction.rims import trim_rims
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.folder import FolderSource
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import EndOfSource, Source
from kerbsight_runtime.types.results import Disparity

if TYPE_CHECKING:
    from kerbsight_runtime.models.model import Model


@dataclass(frozen=True, eq=False)
class MatchedPair:
    """A rectified pair with its disparity and its faults."""

    left: np.ndarray  # rectified
    right: np.ndarray
    disparity: Disparity
    faults: tuple[Fault, ...]
    match_ms: float

    def trimmed(self) -> Disparity:
        """The disparity that clouds and meshes are made from."""
        return trim_rims(self.left, self.right, self.disparity)


class PairMatcher:
    """Rectifies, checks and matches the pairs of one camera. Without a rig they must come rectified."""

    def __init__(
        self, matcher: StereoMatcher | Model, rig: StereoRig | None, max_disparity: int = 128
    ) -> None:
        self._matcher = matcher
        backend = "cpu" if matcher.backend == "cpu" else "auto"
        self._front_end = FrontEnd(rig, max_disparity, backend=backend)

    def __call__(self, left: np.ndarray, right: np.ndarray, frame: Frame | None = None) -> MatchedPair:
        views, faults = self._front_end(left, right, frame=frame)
        start = time.perf_counter()
        disparity = self._matcher(*views)
        match_ms = (time.perf_counter() - start) * 1000
        if (unseen := self._front_end.unseen) is not None:
            disparity = replace(disparity, valid=disparity.valid & ~unseen)
        return MatchedPair(*views, self._front_end.trusted(disparity), faults, match_ms)


def fuse_sequence(
    source: Source, poses_file: PathLike, match: PairMatcher, fusion: CloudFusion, progress: Progress = silent
) -> dict[str, Any]:
    """Add each sound frame to the fusion, and count the frames and their faults."""
    poses = read_poses(poses_file)
    count = 0
    faults = Counter[str]()

    def mismatch(frames: object) -> InputError:
        return InputError(f"{poses_file}: {len(poses)} poses for {frames} frames; each frame needs one line")

    if source.rig.single or source.rig.depth:
        raise InputError(f"{source.name}: has one view, and matching needs two")
    if isinstance(source, FolderSource) and len(source.files) != len(poses):
        raise mismatch(len(source.files))
    with closing(source):
        for count, frame in enumerate(_frames(source), 1):
            if count > len(poses):
                raise mismatch("more")
            assert frame.right is not None
            pair = match(frame.left, frame.right, frame)
            faults.update(pair.faults[:1])
            if not pair.faults:
                fusion.add(pair.left, pair.trimmed(), poses[count - 1])
            progress("Fusing", count, len(poses))
    if count < len(poses):
        raise mismatch(count)
    if faults.total() == count:
        raise KerbsightError(f"{source.name}: no frame is sound; they look {', '.join(faults)}")
    return {"frames": count, "skipped": dict(faults)}


def _frames(source: Source) -> Iterator[Frame]:
    """Every frame of a stored source. On a simulated clock it drops none."""
    source.open(clock := SimulatedClock())
    while True:
        try:
            if frame := source.read(clock.now_ns()):
                yield frame
        except EndOfSource:
            return
