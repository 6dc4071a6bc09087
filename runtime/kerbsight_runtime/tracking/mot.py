"""MOTChallenge's text files: detections in, tracks out."""

from __future__ import annotations

import configparser
import csv
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, atomic_path, read_text
from kerbsight_runtime.tracking.tracker import MAX_BOXES, Tracker, Tuning
from kerbsight_runtime.types.results import Detections

MAX_FILE_BYTES = 4 * 2**30
MAX_LINE_CHARACTERS = 2**20
MAX_FRAME = 10**8
MAX_PX = 10**5
MIN_FPS, MAX_FPS = 0.01, 1000.0
NO_SCORE = -1.0

_CHUNK_ROWS = 8192
_ROW_BYTES = 6 * 8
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

    def __getitem__(self, rows: slice | np.ndarray) -> Boxes:
        return Boxes(self.frames[rows], self.ids[rows], self.xywh[rows], self.scores[rows])

    @classmethod
    def of_table(cls, table: np.ndarray) -> Boxes:
        """From rows of frame, left, top, width, height and score."""
        return cls(table[:, 0].astype(np.int64), np.full(len(table), -1), table[:, 1:5], table[:, 5])

    @classmethod
    def joined(cls, parts: Iterable[Boxes]) -> Boxes:
        columns = ((x.frames, x.ids, x.xywh, x.scores) for x in (cls.of_table(np.empty((0, 6))), *parts))
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def by_frame(self) -> Iterator[Boxes]:
        return (self[start:stop] for start, stop in pairwise([*_run_starts(self.frames), len(self)]))


class DetectionFile:
    """A detection file that has been checked whole, and is then read frame by frame. Close it afterwards.

    Its rows may come in any order. They wait in a temporary file. Memory holds only where each run of rows
    with one frame lies there.
    """

    def __init__(self, path: PathLike) -> None:
        self.rows = 0
        runs = [np.empty((0, 3), np.int32)]  # frame, first row and count
        try:
            with ExitStack() as held:
                self._spool = held.enter_context(tempfile.TemporaryFile())
                for table in _tables(path):
                    starts = _run_starts(table[:, 0])
                    columns = table[starts, 0], self.rows + starts, np.diff(starts, append=len(table))
                    runs.append(np.column_stack(columns).astype(np.int32))
                    self._spool.write(table.tobytes())
                    self.rows += len(table)
                self._spool.flush()
                self._runs = np.concatenate(runs)
                self._runs = self._runs[self._runs[:, 0].argsort()]
                self._firsts = _run_starts(self._runs[:, 0])
                self._refuse_crowds(path)
                held.pop_all()
        except OSError as error:
            raise InputError(f"{path}: cannot keep its rows in a temporary file: {error.strerror}") from error

    @property
    def frames(self) -> int:
        """How many have rows."""
        return len(self._firsts)

    def by_frame(self) -> Iterator[Boxes]:
        """Each frame's rows, best first. Ids in the file are passed over."""
        for first, last in pairwise(chain(self._firsts, [len(self._runs)])):
            data = b"".join(
                os.pread(self._spool.fileno(), count * _ROW_BYTES, start * _ROW_BYTES)
                for _, start, count in self._runs[first:last].tolist()
            )
            table = np.frombuffer(data).reshape(-1, 6)
            yield Boxes.of_table(table[np.lexsort((*table.T[1:5], -table[:, 5]))])

    def close(self) -> None:
        self._spool.close()

    def _refuse_crowds(self, path: PathLike) -> None:
        counts = np.add.reduceat(self._runs[:, 2], self._firsts)
        if counts.max(initial=0) > MAX_BOXES:
            crowded = f"frame {self._runs[self._firsts[counts.argmax()], 0]} has {counts.max():,} boxes"
            raise InputError(f"{path}: {crowded}, which is over the limit of {MAX_BOXES:,}")


def read_detections(path: PathLike) -> Boxes:
    """A whole file, in memory."""
    with closing(DetectionFile(path)) as file:
        return Boxes.joined(file.by_frame())


def write_tracks(path: PathLike, parts: Iterable[Boxes]) -> None:
    line = "%d,%d,%.10g,%.10g,%.10g,%.10g,%.10g,-1,-1,-1\n"
    with atomic_path(path) as temporary, temporary.open("w") as file:
        for boxes in parts:
            table = np.column_stack([boxes.frames, boxes.ids, boxes.xywh, boxes.scores])
            file.write(line * len(table) % tuple(table.ravel().tolist()))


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


def frames_of(parts: Iterable[Boxes], fps: float) -> Iterator[tuple[int, int, Boxes, Detections]]:
    """Each frame's number, time, rows and detections. A frame without rows was dropped, and is not given.

    Only where none has rows for longer than a track is remembered was the view empty.
    """
    last = math.inf
    for own in parts:
        number = int(own.frames[0])
        emptied = number - last - 1 > Tuning.memory_s * fps
        for frame, boxes in [*[(number - 1, own[:0])] * emptied, (number, own)]:
            xyxy = np.hstack([boxes.xywh[:, :2], boxes.xywh[:, :2] + boxes.xywh[:, 2:]]).astype(np.float32)
            kinds, names = np.zeros(len(boxes), np.int64), ("object",) * len(boxes)
            detections = Detections(xyxy, boxes.scores.astype(np.float32), kinds, names)
            yield frame, round(frame * NS_PER_S / fps), boxes, detections
        last = number


def track_frames(
    parts: Iterable[Boxes], fps: float, tracker: Tracker, hidden: bool = True
) -> Iterator[Boxes]:
    """Each frame's detections, unchanged, by id. With `hidden`, also the predicted boxes, without a score."""
    for frame, time_ns, boxes, detections in frames_of(parts, fps):
        tracks = tracker(detections, time_ns)
        ids, xywh, scores = tracks.ids, boxes.xywh, boxes.scores
        if hidden and len(tracks.hidden_ids):
            corners = tracks.hidden_xyxy
            predicted = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).astype(float).round(2)
            ids, xywh = np.concatenate([ids, tracks.hidden_ids]), np.concatenate([xywh, predicted])
            scores = np.concatenate([scores, np.full(len(predicted), NO_SCORE)])
        order = ids.argsort()
        yield Boxes(np.full(len(ids), frame), ids[order], xywh[order], scores[order])


def track_boxes(boxes: Boxes, fps: float, tracker: Tracker, hidden: bool = True) -> Boxes:
    """The same for a whole sequence in memory."""
    return Boxes.joined(track_frames(boxes.by_frame(), fps, tracker, hidden))


def _run_starts(frames: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(frames, prepend=-1))


def _tables(path: PathLike) -> Iterator[np.ndarray]:
    rows = _rows(path)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        yield np.array(chunk)


def _lines(path: PathLike) -> Iterator[str]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise InputError(f"{path}: {size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
            while line := file.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"{path}: a line is over the limit of {len(line):,} characters")
                yield line
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def _rows(path: PathLike) -> Iterator[list[float]]:
    """Frame, left, top, width, height and score. Words may stand above the first row: titles and headings."""
    columns, words_at = 0, 0
    for number, line in enumerate(_lines(path), start=1):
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
