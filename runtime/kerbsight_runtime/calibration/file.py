"""What every calibration reader starts from."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration.containers import calibration_text
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Optics, Size, size_text

MAX_BASELINE_M = 5.0
MIN_BASELINE_M = 0.002
MAX_SIDE_PX = 16384
MAX_NUMBER = 1e12
MAX_OFF_CENTRE = 0.1  # of the image's side
MAX_OFF_DIAGONALLY = 0.075  # on both axes at once, as after a resize
MAX_OFF_NAMED = 0.2  # where the user names the size: undistorted and cropped views lie this far off
COUNTERPARTS = (("left", "right"), ("intrinsic", "extrinsic"), ("cam0", "cam1"))
ASK_FOR_BASELINE = "measure between the lenses and pass --baseline-m or set baseline_m"


class UnknownSize(InputError):
    """The calibration can be read only once the size of the frames is known."""


@dataclass(frozen=True)
class Hints:
    """What only the user can know of a calibration."""

    baseline_m: float | None = None
    resized_from: Size | None = None
    rectified: bool = False

    def __post_init__(self) -> None:
        if self.baseline_m is not None and not MIN_BASELINE_M <= self.baseline_m <= MAX_BASELINE_M:
            limits = f"{MIN_BASELINE_M:g} to {MAX_BASELINE_M:g}"
            raise InputError(f"a baseline is in metres, from {limits}, not {self.baseline_m:g}")


@dataclass(frozen=True)
class CalibrationFile:
    path: Path
    text: str
    size: Size | None  # of the calibrated mode that the frames are in, where it is known
    left_folder: Path | None = None
    hints: Hints = field(default_factory=Hints)
    others: tuple[Path, ...] = ()  # the rest of the folder that the user named
    notes: list[str] = field(default_factory=list)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}")

    def numbers(self, key: str, count: int) -> list[float]:
        """The numbers on the line `key: ...` or `key=...`."""
        lines = values_of(key, self.text)
        if len(lines) != 1:
            raise self.error(f"{key} is {'given twice' if lines else 'missing'}")
        try:
            numbers = [float(word) for word in re.findall(r"[^\s;\[\]]+", lines[0])]
        except ValueError:
            numbers = []
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            wanted = "one number" if count == 1 else f"{count} numbers with spaces between"
            raise self.error(f"{key} needs {wanted}, not {lines[0].strip()!r:.60}")
        return numbers

    def array(self, key: str, value: object, *counts: int) -> np.ndarray:
        """A list, a list of rows, or a matrix with `data`, as one row of numbers."""
        value = value.get("data") if isinstance(value, dict) else value
        if value is None:
            raise self.error(f"{key} is missing")
        try:
            numbers = np.array(value.split() if isinstance(value, str) else value, np.float64).ravel()
        except (ValueError, TypeError, OverflowError):
            numbers = np.array([np.nan])
        if len(numbers) not in counts or not (np.abs(numbers) < MAX_NUMBER).all():
            wanted = "one number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
            raise self.error(f"{key} needs {wanted}, not {value!r:.60}")
        return numbers

    def number(self, section: object, key: str, default: float | None = None) -> float:
        """One number in a section of a document."""
        return float(self.array(key, section.get(key, default) if isinstance(section, dict) else None, 1)[0])

    def parts(self) -> list[CalibrationFile]:
        """This file and the others of its calibration: those of its folder, or those named after it."""
        paths = self.others or [each for each in _counterparts(self.path) if each.is_file()]
        return [self, *map(self.other, paths)]

    def other(self, path: Path) -> CalibrationFile:
        """Another file of the same calibration."""
        return replace(self, path=path, text=calibration_text(path))

    def mode_among(self, sizes: Sequence[Size]) -> Size:
        """The frames' size, for a file with a section for each of these."""
        listed = ", ".join(map(size_text, sizes)) or "no known mode"
        size = self.size or (sizes[0] if len(sizes) == 1 else None)
        if size is None:
            raise UnknownSize(f"{self.path}: has several image sizes ({listed}); pass size=(width, height)")
        if size not in sizes:
            raise self.error(
                f"has no section for {size_text(size)} images, only {listed}; if they are a plain resize of "
                "one of these, pass --resized-from WxH or set resized_from"
            )
        return size

    def size_for(self, centre_px: Sequence[float]) -> Size:
        """The frames' size for a file that states none, if its principal point agrees."""
        if self.size is None:
            raise UnknownSize(f"{self.path}: states no image size; pass size=(width, height)")
        x, y = (at / side - 0.5 for at, side in zip(centre_px, self.size, strict=True))
        least, most = sorted((abs(x), abs(y)))
        doubtful = most > MAX_OFF_CENTRE or (x * y > 0 and least > MAX_OFF_DIAGONALLY)
        if most > MAX_OFF_NAMED if self.hints.resized_from else doubtful:
            raise self.error(
                f"its principal point ({centre_px[0]:.0f}, {centre_px[1]:.0f}) is far from the middle of "
                f"{size_text(self.size)} images; were they resized or cropped? For a plain resize, pass "
                "--resized-from WxH or set resized_from"
            )
        return self.size

    def rig(
        self,
        focal_px: float,
        baseline_m: float,
        size: Size,
        centre_px: tuple[float, float],
        doffs_px: float,
        optics: Optics | None = None,
    ) -> StereoRig:
        """A negative baseline means that the cameras are stored right, then left."""
        length_m = self.hints.baseline_m or abs(baseline_m)
        if not MIN_BASELINE_M <= length_m <= MAX_BASELINE_M:
            raise self.error(
                f"the baseline is {length_m:g} m, outside {MIN_BASELINE_M:g} to {MAX_BASELINE_M:g} m; "
                f"check its unit, or {ASK_FOR_BASELINE}"
            )
        if max(*size, *(optics.size if optics else ())) > MAX_SIDE_PX:
            raise self.error(f"its image size is over the limit of {MAX_SIDE_PX} pixels a side")
        if baseline_m < 0:
            centre_px, doffs_px = (centre_px[0] + doffs_px, centre_px[1]), 0 - doffs_px
            optics = optics and Optics(optics.size, optics.right, optics.left)
            self.notes.append("its first camera is the right one")
        x, y = map(float, centre_px)
        try:
            rig = StereoRig(float(focal_px), float(length_m), size, (x, y), float(doffs_px), optics)
            return replace(rig, right_first=bool(baseline_m < 0), notes=tuple(self.notes))
        except InputError as error:
            raise self.error(str(error)) from error


def _counterparts(path: Path) -> Iterator[Path]:
    path = path.absolute()
    for one, other in (*COUNTERPARTS, *(pair[::-1] for pair in COUNTERPARTS)):
        for spell in (str.lower, str.capitalize, str.upper):
            if spell(one) in path.name:
                yield path.with_name(path.name.replace(spell(one), spell(other)))
            elif spell(one) == path.parent.name:
                yield path.parent.with_name(spell(other)) / path.name


def has_key(key: str, text: str) -> bool:
    """Whether YAML or JSON has this key at any depth. `key` is a regular expression."""
    return bool(re.search(rf"""(?<![\w.]){key}["']?[ \t]*:""", text))


def values_of(key: str, text: str) -> list[str]:
    return re.findall(
        rf"^[ \t]*{key}[ \t]*[:=]([^#\n]*)", "\n".join(text.splitlines()), re.MULTILINE | re.IGNORECASE
    )
