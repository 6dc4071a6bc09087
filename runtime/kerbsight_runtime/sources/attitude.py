"""A drone's roll and pitch from a CSV file, for frames that were stored without them."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text
from kerbsight_runtime.vehicle import VehicleState

MAX_BYTES = 256 * 2**20  # hours at an IMU's rate
MAX_TILT_RAD = {"roll": math.pi, "pitch_down": math.pi / 2}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}
MIN_CALENDAR_S = 1e9  # a later time counts from 1970
HEADER = "t_s,roll_rad,pitch_down_rad"


def attitude_file(folder: Path) -> Path | None:
    """attitude.csv in a folder of frames, or NAME.attitude.csv beside the folder NAME."""
    paths = (
        folder / "attitude.csv",
        Path(f"{folder.resolve()}.attitude.csv"),
        Path(f"{folder}.attitude.csv"),
    )
    return next((path for path in paths if path.is_file()), None)


class AttitudeLog:
    """An attitude file's rows. `start_ns` is when the recording began, on the clock of its frames."""

    def __init__(self, path: Path, start_ns: int) -> None:
        rows = _read_rows(path)
        self._times_ns = np.rint(rows[:, 0] * NS_PER_S).astype(np.int64)
        self._times_ns += 0 if rows[0, 0] > MIN_CALENDAR_S else start_ns
        self._angles_rad = rows[:, 1:]

    def state_at(self, time_ns: int) -> VehicleState:
        """The nearest row."""
        first = max(int(self._times_ns.searchsorted(time_ns)) - 1, 0)
        row = first + int(np.abs(self._times_ns[first : first + 2] - time_ns).argmin())
        roll_rad, pitch_down_rad = self._angles_rad[row].tolist()
        return VehicleState(int(self._times_ns[row]), roll_rad, pitch_down_rad)


def _read_rows(path: Path) -> np.ndarray:
    """Seconds, and roll and pitch in radians."""
    lines = list(enumerate(read_text(path, MAX_BYTES).replace('"', "").lower().splitlines(), 1))
    header = next((at for at, (_, line) in enumerate(lines) if re.search(r"\bt_s\b", line)), None)
    if header is None:
        raise InputError(f"{path}: needs the header {HEADER}")
    separator = next((each for each in ";\t|," if each in lines[header][1]), None)
    names = [name.strip("# ") for name in lines[header][1].split(separator)]
    columns = [
        _column(path, names, "t", {"s": 1.0}),
        *(_column(path, names, x, RADIANS) for x in MAX_TILT_RAD),
    ]
    rows: list[list[float]] = []
    for number, line in lines[header + 1 :]:
        cells = [cell.strip().replace(",", ".") for cell in line.split(separator)]
        if not any(cells) or re.match(
            r"\s*#(?!n/a|\w+[!?]|div/0)", line
        ):  # a spreadsheet's error is no comment
            continue
        try:
            row = [float(cells[at]) * factor for at, factor in columns]
        except (ValueError, IndexError):
            row = [math.nan]
        if not all(abs(each) < 9e9 for each in row) or any(cells[len(names) :]):
            raise InputError(
                f"{path}: line {number}: expected a number for each of {HEADER}, not {line!r:.60}"
            )
        if any(abs(angle) > limit for angle, limit in zip(row[1:], MAX_TILT_RAD.values(), strict=True)):
            raise InputError(
                f"{path}: line {number}: no such angle; for degrees, end the columns' names in _deg"
            )
        if rows and row[0] < rows[-1][0]:
            raise InputError(f"{path}: line {number}: the time does not rise")
        rows.append(row)
    if not rows:
        raise InputError(f"{path}: has no rows")
    return np.array(rows)


def _column(path: Path, names: list[str], quantity: str, units: dict[str, float]) -> tuple[int, float]:
    """Where a quantity stands, and the factor for its unit."""
    for unit, factor in units.items():
        if f"{quantity}_{unit}" in names:
            return names.index(f"{quantity}_{unit}"), factor
    raise InputError(f"{path}: has no column {' or '.join(f'{quantity}_{unit}' for unit in units)}")
