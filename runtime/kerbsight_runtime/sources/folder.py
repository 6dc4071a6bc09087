"""A KITTI-style folder: one folder of images for each view, a calibration, and perhaps times.txt."""

from __future__ import annotations

import re
import statistics
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from kerbsight_runtime.calibration import load_rig
from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.files import read_text
from kerbsight_runtime.images import image_size, list_images, read_pair
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.sources.request import SourceRequest

LAYOUTS = (("image_0", "image_1"), ("image_2", "image_3"), ("left", "right"))
DEFAULT_PERIOD_NS = NS_PER_S // 10
MAX_PERIOD_NS = 10 * NS_PER_S


class FolderSource(Playback):
    def __init__(self, request: SourceRequest) -> None:
        folder = Path(request.address)
        self.name, self.mount = request.address, request.mount
        self._pairs = _list_pairs(folder)
        offsets = _read_offsets(folder / "times.txt", len(self._pairs))
        super().__init__(offsets)
        self.period_ns = statistics.median_low([b - a for a, b in pairwise(offsets)] or [DEFAULT_PERIOD_NS])
        if self.period_ns > MAX_PERIOD_NS:
            raise InputError(
                f"{folder / 'times.txt'}: frames are over 10 s apart; its times must be in seconds"
            )
        size = image_size(read_pair(*self._pairs[0])[0])
        self.rig = load_rig(request.calibration or folder, size, self._pairs[0][0].parent)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        left, right = read_pair(*self._pairs[index])
        if image_size(left) != self.rig.size:
            sizes = "{}x{}, differs from the calibration's {}x{}".format(*image_size(left), *self.rig.size)
            raise InputError(f"{self._pairs[index][0]}: its size, {sizes}")
        return left, right


def _list_pairs(folder: Path) -> list[tuple[Path, Path]]:
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder of frames' if folder.exists() else 'no such folder'}")
    layout = next((names for names in LAYOUTS if any((folder / name).is_dir() for name in names)), None)
    if layout is None:
        raise InputError(f"{folder}: holds no frames; expected {', or '.join(map(' and '.join, LAYOUTS))}")
    views = [{file.name: file for file in list_images(folder / name)} for name in layout]
    names = sorted(views[0].keys() | views[1].keys(), key=_in_counting_order)
    if not names:
        raise InputError(f"{folder / layout[0]}: holds no images")
    for side, subfolder, files in zip(("left", "right"), layout, views, strict=True):
        if missing := [name for name in names if name not in files]:
            raise InputError(f"{folder / subfolder / missing[0]}: this {side} frame is missing")
    return [(views[0][name], views[1][name]) for name in names]


def _in_counting_order(name: str) -> str:
    """So that 2.png comes before 10.png."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(24), name)


def _read_offsets(path: Path, count: int) -> list[int]:
    if not path.exists():
        return [index * DEFAULT_PERIOD_NS for index in range(count)]
    times_ns: list[int] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (word := line.partition("#")[0].strip()):
            continue
        if not re.fullmatch(r"[+-]?\d{1,24}(\.\d{0,24})?([eE][+-]?\d\d?)?", word):
            raise InputError(f"{path}: line {number}: expected a time in seconds, not {word!r:.40}")
        times_ns.append(int(Decimal(word) * NS_PER_S))
        if len(times_ns) > 1 and times_ns[-1] <= times_ns[-2]:
            raise InputError(f"{path}: line {number}: the time does not rise")
    if len(times_ns) < count:
        raise InputError(f"{path}: {len(times_ns)} times for {count} frames")
    return [time_ns - times_ns[0] for time_ns in times_ns[:count]]
