"""MOTChallenge's text files: detections in, tracks out."""

from __future__ import annotations

import configparser
import csv
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text, write_bytes
from kerbsight_runtime.tracking.tracker import MAX_BOXES, Tracker, Tuning
from kerbsight_runtime.types.results import Detections

MAX_FILE_BYTES = 256 * 2**20
MAX_FRAME = 10**8
MAX_PX = 10**5
MIN_FPS, MAX_FPS = 0.01, 1000.0
NO_SCORE = -1.0

_COLUMNS = "frame, id, left, top, width, height and score"
_HEADINGS = ("frame", "id", "left|x", "top|y", "width|w", "height|h")


@dataclass(frozen=True, eq=False)
class Boxes:
    """A file's rows, by frame."""

    frames: np.ndarray  # int64 N
    ids: np.ndarray  # int64 N
    xywh: np.ndarray  # float64 Nx4
    scores: np.ndarray  # float64 N

    def __len__(self) -> int:
        return len(self.frames)


def read_detections(path: PathLike) -> Boxes:
    """Rows may come in any order, and each frame's are put best first. Ids in the file are passed over."""
    table = np.fromiter((value for row in _rows(path) for value in row), float).reshape(-1, 6)
    table = table[np.lexsort((*table.T[1:5], -table[:, 5], table[:, 0]))]
    frames, counts = np.unique(table[:, 0], return_counts=True)
    if counts.max(initial=0) > MAX_BOXES:
        crowded = f"frame {frames[counts.argmax()]:.0f} has {counts.max():,} boxes"
        raise InputError(f"{path}: {crowded}, which is over the limit of {MAX_BOXES:,}")
    return Boxes(table[:, 0].astype(np.int64), np.full(len(table), -1), table[:, 1:5], table[:, 5])


def write_tracks(path: PathLike, boxes: Boxes) -> None:
    rows = zip(
        boxes.frames.tolist(), boxes.ids.tolist(), boxes.xywh.tolist(), boxes.scores.tolist(), strict=True
    )
    line = "{},{},{:.10g},{:.10g},{:.10g},{:.10g},{:.10g},-1,-1,-1\n".format
    write_bytes(path, "".join(line(frame, id_, *xywh, score) for frame, id_, xywh, score in rows).encode())


def find_seqinfo(detections: PathLike) -> Path | None:
    """Beside the file's folder, as in SEQUENCE/det/det.txt. Failing that, beside the file itself."""
    folder = Path(os.path.abspath(detections)).parent  # noqa: PTH100 (a linked file stays in its sequence)
    for each in (folder.parent, folder):
        if found := sorted(each.glob("[sS][eE][qQ][iI][nN][fF][oO].[iI][nN][iI]")):
            return found[-1]
    return None


def read_fps(seqinfo: PathLike) -> float:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string("\n".join(map(str.strip, read_text(seqinfo).splitlines())), str(seqinfo))
    except configparser.Error as error:
        raise InputError(f"{seqinfo}: not an INI file: {error.message:.300}") from error
    sections = [parser[name] for name in parser.sections() if name.strip().lower() == "sequence"]
    text = next((each["framerate"] for each in sections if "framerate" in each), None)
    if text is None:
        raise InputError(f"{seqinfo}: has no frameRate under [Sequence]; add it, or pass --fps")
    fps = _number(text.strip("\"'").replace(",", "."))
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"{seqinfo}: frameRate is {text!r:.40}, not a number from {MIN_FPS} to {MAX_FPS:g}")
    return fps


def frames_of(boxes: Boxes, fps: float) -> Iterator[tuple[int, int, slice, Detections]]:
    """Each frame's number, time, rows and detections. A frame without rows was dropped, and is not given.

    Only where none has rows for longer than a track is remembered was the view empty.
    """
    xyxy = np.hstack([boxes.xywh[:, :2], boxes.xywh[:, :2] + boxes.xywh[:, 2:]]).astype(np.float32)
    scores, kinds = boxes.scores.astype(np.float32), np.zeros(len(boxes), np.int64)
    frames, starts, counts = np.unique(boxes.frames, return_index=True, return_counts=True)
    emptied = np.flatnonzero(np.diff(frames) - 1 > Tuning.memory_s * fps) + 1
    frames = np.insert(frames, emptied, frames[emptied] - 1)
    starts, counts = np.insert(starts, emptied, starts[emptied]), np.insert(counts, emptied, 0)
    for frame, start, count in zip(frames.tolist(), starts.tolist(), counts.tolist(), strict=True):
        rows = slice(start, start + count)
        detections = Detections(xyxy[rows], scores[rows], kinds[rows], ("object",) * count)
        yield frame, round(frame * NS_PER_S / fps), rows, detections


def track_boxes(
    boxes: Boxes,
    fps: float,
    tracker: Tracker,
    hidden: bool = True,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Boxes:
    """Every detection, unchanged, with its id. With `hidden`, also the predicted boxes, without a score."""
    ids, predicted = np.empty(len(boxes), np.int64), []
    for frame, time_ns, rows, detections in frames_of(boxes, fps):
        tracks = tracker(detections, time_ns)
        ids[rows] = tracks.ids
        if hidden and len(tracks.hidden_ids):
            predicted.append((np.full(len(tracks.hidden_ids), frame), tracks.hidden_ids, tracks.hidden_xyxy))
        progress("Tracking", rows.stop, len(boxes))
    frames, xywh, scores = boxes.frames, boxes.xywh, boxes.scores
    if predicted:
        more_frames, more_ids, corners = map(np.concatenate, zip(*predicted, strict=True))
        corners[:, 2:] -= corners[:, :2]
        frames, ids = np.concatenate([frames, more_frames]), np.concatenate([ids, more_ids])
        xywh = np.vstack([xywh, corners.astype(float).round(2)])
        scores = np.concatenate([scores, np.full(len(more_ids), NO_SCORE)])
    order = np.lexsort((ids, frames))
    return Boxes(frames[order], ids[order], xywh[order], scores[order])


def _rows(path: PathLike) -> Iterator[list[float]]:
    """Frame, left, top, width, height and score. Words may stand above the first row: titles and headings."""
    columns, words_at = 0, 0
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).splitlines(), start=1):
        try:
            if not (cells := _cells(line)):
                continue
            if not columns and math.isnan(_number(cells[0])) and sum(map(_is_number, cells)) < 4:
                _check_headings(cells)
                words_at = words_at or number
                continue
            row = _row(cells)
            # A line that was cut short, or has a decimal comma, differs from the others.
            count = 7 if set(cells[7:]) == {"-1"} else len(cells)
            if count != (columns := columns or count):
                raise ValueError(f"has {len(cells)} columns, unlike the lines above it")
            yield row
        except (ValueError, csv.Error) as error:
            raise InputError(f"{path}: line {number}: {error}") from error
    if words_at and not columns:
        raise InputError(f"{path}: line {words_at}: expected rows of {_COLUMNS}, and found none")


def _cells(line: str) -> list[str]:
    """Where semicolons or tabs part the cells, a comma within one is a decimal mark."""
    line = f" {line}".partition(" #")[0].strip()
    if ";" in line or ("\t" in line and not re.search(r",\s", line)):
        cells = [cell.replace(",", ".") for cell in re.split("[;\t]", line)]
    elif '"' in line and "," in line:
        cells = next(csv.reader([line], skipinitialspace=True))
    else:
        cells = line.split(",") if "," in line else line.split()
    cells = [cell.strip().strip('"') for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _check_headings(cells: list[str]) -> None:
    """A table with other columns, such as two corners, would be misread without a word."""
    if len(cells) < len(_HEADINGS):
        return
    for cell, heading in zip(cells, _HEADINGS, strict=False):
        if not re.search(rf"(?<![a-z])({heading})|({heading})$", cell.lower()):
            raise ValueError(f"the columns must be {_COLUMNS}, but one is headed {cell!r:.40}")


def _row(cells: list[str]) -> list[float]:
    if not 6 <= len(cells) <= 10 and not (len(cells) > 10 and cells[7:10] == ["-1"] * 3):
        raise ValueError(f"expected {_COLUMNS}, then at most three more, but found {len(cells)} columns")
    used = [cells[0], *cells[2:7]]
    row = [*map(_number, used), 1.0][:6]
    for cell, value in zip(used, row, strict=False):
        if not math.isfinite(value):
            raise ValueError(f"{cell!r:.40} is not a number")
    if not row[0].is_integer() or not 0 <= row[0] <= MAX_FRAME:
        raise ValueError(f"the frame must be a whole number from 0 to {MAX_FRAME:,}, not {cells[0]:.40}")
    if min(row[3:5]) < 0 or max(map(abs, row[1:5])) > MAX_PX:
        raise ValueError(
            f"a box needs a width and height of 0 or more, and must lie within {MAX_PX:,} pixels"
        )
    return row


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _is_number(text: str) -> bool:
    return not math.isnan(_number(text))
