"""Pairs from a drive that has no labels. The matcher's valid pixels stand in for the truth."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from kerbsight_models.stereo_data.pair import MAX_KEPT_PIXELS, Pair
from kerbsight_models.training.recipe import Share
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.calibration import Hints, rig_from_document
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.models.preset import Record
from kerbsight_runtime.recording.format import Setup
from kerbsight_runtime.recording.replay import RecordedCamera, Replay, read_setup
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import is_path, make_source
from kerbsight_runtime.sources.folder import FolderSource
from kerbsight_runtime.sources.options import ImageSize, paths_of
from kerbsight_runtime.sources.playback import Stream
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import Views
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.frame import Frame

MIN_VALID_SHARE = 0.1  # of a frame's pixels; with fewer, the matcher's chance matches are too large a part
T = TypeVar("T")
Decoder = Callable[[], Views]


class Drive(Record):
    """A stereo folder, video, bag or recording. Keys that a camera in robot.yaml has mean the same here."""

    source: Annotated[str, Field(min_length=1)]
    calibration: Path | None = None
    baseline_m: float | None = None
    resized_from: ImageSize | None = None
    rectified: bool = False
    scale: Annotated[float, Field(ge=0.1, le=2)] = 1
    camera: NonNegativeInt = 0  # of a recording that has several
    part: tuple[Share, Share] = (0, 1)  # from and to, as shares of the frames
    max_disparity: Annotated[int, Field(ge=16, le=1024)] = 192  # the matcher's

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _stored_and_not_empty(self) -> Drive:
        if not is_path(self.source):
            raise ValueError(f"{scheme_of(self.source)} is not a file; record it with kerbsight run --record")
        if self.part[0] >= self.part[1]:
            raise ValueError("part must end after it begins, such as [0, 0.9]")
        return self

    def labelled_pairs(self, data: Path, limit: int | None, progress: Progress) -> list[Pair]:
        """Evenly spread frames, rectified and matched. Those with a fault are left out."""
        address = _address_under(data, self.source)
        rig, frames = self._open(address, data)
        if rig.single or rig.depth:
            raise InputError(f"{address}: has a single view, and learning disparity takes two")
        rig = rig.scaled(self.scale)
        pixels = max(width * height for width, height in (rig.size, rig.raw.size))
        kept = _thinned(frames, max(2, MAX_KEPT_PIXELS // pixels))
        chosen = kept[int(self.part[0] * len(kept)) : int(self.part[1] * len(kept))]
        if not chosen:
            raise InputError(f"{address}: has too few frames ({len(kept)}) for the part {list(self.part)}")
        return self._label(address, rig, evenly_spread(chosen, limit), progress)

    def _open(self, address: str, data: Path) -> tuple[StereoRig, Iterable[Decoder]]:
        calibration = self.calibration and data / self.calibration.expanduser()
        hints = Hints(self.baseline_m, self.resized_from, self.rectified)
        request = SourceRequest(address, calibration, hints=hints)
        path = paths_of(address)[0]
        setup = read_setup(path) if path.suffix.lower() == ".mcap" and path.is_file() else None
        if self.camera >= (len(setup.cameras) if setup else 1):
            raise InputError(f"{address}: has no camera {self.camera}; they count from 0")
        if setup:
            rig = rig_from_document(path, setup.cameras[self.camera].rig)
            rig = request.rig(rig.raw.size, not rig.single) if calibration else rig
            return rig, _recorded_frames(path, setup, self.camera)
        source = make_source(request)
        if isinstance(source, FolderSource):
            return source.rig, [partial(source.load, index) for index in range(len(source.files))]
        assert isinstance(source, Stream)
        return source.rig, (partial(_decoded_views, decode) for _, decode in source.frames())

    def _label(self, address: str, rig: StereoRig, frames: list[Decoder], progress: Progress) -> list[Pair]:
        front_end = FrontEnd(rig, self.max_disparity, backend="cpu")
        matcher = StereoMatcher(self.max_disparity, smoothing="learned", backend="cpu")
        pairs: list[Pair] = []
        left_out: Counter[str] = Counter()
        for decode in tracked(frames, "Labelling the drive", progress):
            first, second = decode()
            assert second is not None
            (left, right), faults = front_end(first, second)
            if faults:
                left_out[faults[0]] += 1
                continue
            matched = matcher(left, right)
            valid = matched.valid if front_end.unseen is None else matched.valid & ~front_end.unseen
            if valid.mean() < MIN_VALID_SHARE:
                left_out["hardly matched"] += 1
                continue
            disparity = np.where(valid, matched.pixels, np.float32(np.nan))
            pairs.append(Pair(to_bgr(left), to_bgr(right), disparity, valid))
        causes = ", ".join(f"{count} {cause}" for cause, count in left_out.most_common())
        if not pairs:
            raise InputError(f"{address}: has no frame to learn from: {causes}")
        if left_out:
            logging.getLogger("kerbsight").warning("%s: frames left out: %s", address, causes)
        return pairs


def evenly_spread(items: Sequence[T], limit: int | None) -> list[T]:
    count = min(limit or len(items), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _thinned(items: Iterable[T], most: int) -> list[T]:
    """Every item, or every second, fourth and so on: at most `most`, from a stream of unknown length."""
    kept: list[T] = []
    every = 1
    for index, item in enumerate(items):
        if index % every == 0:
            kept.append(item)
        if len(kept) > most:
            del kept[1::2]
            every *= 2
    return kept


def _address_under(data: Path, address: str) -> str:
    """The address with each of its relative paths started at `data`."""
    paths, mark, options = address.partition("?")
    return "|".join(str(data / Path(each).expanduser()) for each in paths.split("|")) + mark + options


def _recorded_frames(path: Path, setup: Setup, camera: int) -> Iterator[Decoder]:
    cameras = [
        RecordedCamera(str(path), each.period_ns, rig_from_document(path, each.rig), each.mount, False)
        for each in setup.cameras
    ]
    for cycle in Replay(path, setup, cameras).cycles(SimulatedClock()):
        if frame := cycle.cameras[camera].frame:
            yield partial(_views, frame)


def _decoded_views(decode: Callable[[], Frame]) -> Views:
    return _views(decode())


def _views(frame: Frame) -> Views:
    return frame.left, frame.right
