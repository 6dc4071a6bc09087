"""What `kerbsight calibrate` reads and writes."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import yaml

from kerbsight_runtime.base.clock import NS_PER_S, MonotonicClock, SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, write_image
from kerbsight_runtime.calibration import native, ros
from kerbsight_runtime.calibration.board import Board, BoardView
from kerbsight_runtime.calibration.solve import Solution
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.folder import FolderSource
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.types.protocols import Capturing, EndOfSource, Source

Progress = Callable[[str, int, int], None]
Pair = tuple[np.ndarray, np.ndarray]

MAX_PAIRS = 1000
STILL_PX = 1.5  # between one look and the next
NEW_SHARE = 0.04  # of the image's width, by which a view must differ from all that are kept


@dataclass
class Found:
    sample: Pair  # the first pair that shows the board
    views: list[BoardView] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        return image_size(self.sample[0])


def collect(address: str, board: Board, wanted: int, keep_in: Path, progress: Progress) -> Found:
    """Every pair of a folder; from a camera or video, the still views that are new, saved in `keep_in`."""
    request = SourceRequest(address, calibrating=True)
    source = make_source(request)
    if isinstance(source, FolderSource):
        return _from_folder(source, board, progress)
    if keep_in.exists():
        raise InputError(f"{keep_in}: holds an earlier calibration's views; calibrate from it, or move it")
    return _from_stream(source, board, wanted, keep_in, progress)


def _from_folder(source: FolderSource, board: Board, progress: Progress) -> Found:
    if len(source.files) > MAX_PAIRS:
        raise InputError(f"{source.name}: {len(source.files)} pairs are over the limit of {MAX_PAIRS}")
    found = None
    rejected = {}
    for index, files in enumerate(source.files):
        progress("Finding the board", index, len(source.files))
        try:
            pair = _pair(source.name, *source.load(index))
        except InputError as error:
            rejected[files[0].name] = str(error)
            continue
        view = board.find(files[0].name, *pair)
        if isinstance(view, str):
            rejected[files[0].name] = view
        else:
            found = found or Found(pair, rejected=rejected)
            found.views.append(view)
    return found or _nothing(source.name)


def _from_stream(source: Source, board: Board, wanted: int, keep_in: Path, progress: Progress) -> Found:
    clock = MonotonicClock() if isinstance(source, Capturing) else SimulatedClock()
    found: Found | None = None
    before: BoardView | str = ""
    logging.getLogger("kerbsight").warning("hold the board still in each new pose; Ctrl-C ends early")
    source.open(clock)
    with closing(source), suppress(EndOfSource, KeyboardInterrupt):
        while (count := len(found.views) if found else 0) < wanted:
            progress("Views taken", count, wanted)
            if (frame := source.read(clock.now_ns() + NS_PER_S)) is None:
                continue
            pair = _pair(source.name, frame.left, frame.right)
            view = board.find(f"{count:03}.png", *pair)
            if (
                isinstance(view, BoardView)
                and isinstance(before, BoardView)
                and _moved_px(view, before) < STILL_PX
            ):
                found = found or Found(pair)
                if all(_moved_px(view, other) > NEW_SHARE * found.size[0] for other in found.views):
                    found.views.append(view)
                    for side, image in zip(("left", "right"), pair, strict=True):
                        write_image(keep_in / side / view.name, image)
            before = view
    return found or _nothing(source.name)


def _pair(name: str, left: np.ndarray, right: np.ndarray | None) -> Pair:
    if right is None:
        raise InputError(f"{name}: gives one view, and a stereo calibration needs two")
    return left, right


def _nothing(name: str) -> NoReturn:
    raise InputError(
        f"{name}: no pair shows the board in both views; --board counts a chessboard's inner corners, "
        "so 10 by 7 squares are 9x6"
    )


def _moved_px(one: BoardView, other: BoardView) -> float:
    """The mean distance between the corners that both have."""
    mine, theirs = np.nonzero((one.board_m[:, None] == other.board_m).all(axis=2))
    return (
        float(np.linalg.norm(one.pixels[0][mine] - other.pixels[0][theirs], axis=1).mean())
        if len(mine)
        else np.inf
    )


def rig_files(path: Path, rig: StereoRig) -> dict[Path, bytes]:
    return {path: _yaml(native.to_document(rig))}


def ros_files(folder: Path, rig: StereoRig) -> dict[Path, bytes]:
    return {folder / f"{name}.yaml": _yaml(values) for name, values in ros.to_documents(rig).items()}


def _yaml(values: dict[str, Any]) -> bytes:
    return yaml.safe_dump(values, default_flow_style=None, sort_keys=False).encode()


def report(solution: Solution, rejected: dict[str, str], files: list[Path]) -> dict[str, Any]:
    rig = solution.rig
    names = [view.name for view in solution.views]
    return {
        "version": 1,
        "views": len(names),
        "rms_px": solution.rms_px,
        "coverage": solution.coverage,
        "vertical_rms_px": float(np.sqrt(np.mean(solution.vertical_px**2))),
        "vertical_max_px": float(np.abs(solution.vertical_px).max()),
        "baseline_m": rig.baseline_m,
        "focal_px": rig.focal_px,
        "size": rig.size,
        "errors_px": dict(zip(names, solution.errors_px, strict=True)),
        "rejected": rejected | solution.rejected,
        "notes": list(rig.notes),
        "files": [str(file) for file in files],
    }
