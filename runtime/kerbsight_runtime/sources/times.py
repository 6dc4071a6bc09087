"""When each frame of a folder was taken, from the files that data sets keep beside their images."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text

SEPARATOR = r"\s*[,;\t]\s*|\s+"


@dataclass(frozen=True)
class FrameTimes:
    """The times of a folder's frames, on the folder's own clock."""

    times_ns: list[int]
    start_ns: int = 0  # of the recording, whose first frames may have been deleted


def stated_times(folder: Path, files: Sequence[Path]) -> FrameTimes | None:
    """`files` has one image of each frame."""
    camera = files[0].parent.parent if files[0].parent.name == "data" else None
    if camera and (camera / "timestamps.txt").exists():
        return _by_line(camera / "timestamps.txt", _date_ns, files)
    if (folder / "times.txt").exists():
        return _by_line(folder / "times.txt", _seconds_ns, files)
    if camera and (camera / "data.csv").exists():
        return _by_name(camera / "data.csv", files)
    if all(re.fullmatch(r"[1-9]\d{17,18}", file.stem) for file in files):  # EuRoC's names are nanoseconds
        return FrameTimes([int(file.stem) for file in files], int(files[0].stem))
    return None


def even_times(files: Sequence[Path], period_ns: int) -> FrameTimes:
    """At a steady rate. KITTI numbers its frames without a gap, so there a gap is deleted frames."""
    kitti = re.search(r"(^|/)image_0?\d(/data)?$", files[0].parent.as_posix())
    numbers = _numbers_of(files) if kitti and all(file.stem.isdecimal() for file in files) else None
    return FrameTimes([number * period_ns for number in numbers or range(len(files))])


def _by_line(path: Path, parse: Callable[[str], int], files: Sequence[Path]) -> FrameTimes:
    """One line for each frame or, where frames were deleted, for each frame's number."""
    times_ns = _read_times(path, parse)
    if len(times_ns) == len(files):
        return FrameTimes(times_ns, times_ns[0])
    if len(times_ns) < len(files):
        raise InputError(f"{path}: {len(times_ns)} times for {len(files)} frames")
    numbers = _numbers_of(files)
    if numbers is None or numbers[-1] >= len(times_ns):
        raise InputError(
            f"{path}: {len(times_ns)} times for {len(files)} frames, whose names do not count its lines "
            "from 0; delete the lines of the frames that are gone"
        )
    return FrameTimes([times_ns[number] for number in numbers], times_ns[0])


def _numbers_of(files: Sequence[Path]) -> list[int] | None:
    """The number that each name counts, if they rise."""
    runs = [re.findall(r"\d{1,18}", file.stem) for file in files]
    columns = ([int(digits) for digits in column] for column in zip(*runs, strict=False))
    return next((each for each in columns if all(a < b for a, b in pairwise(each))), None)


def _by_name(path: Path, files: Sequence[Path]) -> FrameTimes:
    """EuRoC's data.csv: nanoseconds, and the image's name."""
    listed: dict[str, int] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        stamp, name, *_ = *re.split(SEPARATOR, line.replace('"', "").strip(), maxsplit=2), "", ""
        if (
            not stamp or stamp.startswith("#") or not (listed or stamp[0].isdecimal())
        ):  # the header, or a title
            continue
        if not (re.fullmatch(r"\d{1,19}", stamp) and name):
            raise InputError(
                f"{path}: line {number}: expected whole nanoseconds and a file's name, not {line!r:.60}"
            )
        listed[Path(name).stem] = int(stamp)
    if unlisted := [file for file in files if file.stem not in listed]:
        raise InputError(f"{path}: has no time for {unlisted[0].name}")
    for before, after in pairwise(files):
        if listed[after.stem] <= listed[before.stem]:
            raise InputError(f"{path}: the time does not rise from {before.name} to {after.name}")
    return FrameTimes([listed[file.stem] for file in files], min(listed.values()))


def _read_times(path: Path, parse: Callable[[str], int]) -> list[int]:
    times_ns: list[int] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (word := line.partition("#")[0].strip()):
            continue
        try:
            times_ns.append(parse(word))
        except ValueError as error:
            raise InputError(f"{path}: line {number}: expected {error}, not {word!r:.40}") from error
        if len(times_ns) > 1 and times_ns[-1] <= times_ns[-2]:
            raise InputError(f"{path}: line {number}: the time does not rise")
    return times_ns


def _seconds_ns(word: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,24}(\.\d{0,24})?([eE][+-]?\d\d?)?", word):
        raise ValueError("a time in seconds")
    return int(Decimal(word) * NS_PER_S)


def _date_ns(word: str) -> int:
    try:
        if re.fullmatch(r"2\d{3}-\d\d-\d\d[ T][\d:.]+", word):
            return int(np.datetime64(word, "ns").astype(np.int64))
    except ValueError:
        pass
    raise ValueError("a time such as 2011-09-26 13:02:25.964389445")
