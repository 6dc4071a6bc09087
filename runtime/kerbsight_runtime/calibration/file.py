"""What every calibration reader starts from."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.rig import StereoRig

MAX_BASELINE_M = 5.0
MIN_BASELINE_M = 0.002


@dataclass(frozen=True)
class CalibrationFile:
    path: Path
    text: str
    size: tuple[int, int] | None  # of the frames, where they are known
    left_folder: Path | None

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

    def rig(
        self,
        focal_px: float,
        baseline_m: float,
        size: tuple[int, int],
        centre_px: tuple[float, float],
        doffs_px: float,
    ) -> StereoRig:
        if not MIN_BASELINE_M <= baseline_m <= MAX_BASELINE_M:
            raise self.error(
                f"the baseline is {baseline_m:g} m, outside {MIN_BASELINE_M:g} to {MAX_BASELINE_M:g} m; "
                "check its unit and the order of the cameras"
            )
        try:
            return StereoRig(focal_px, baseline_m, size, centre_px, doffs_px)
        except InputError as error:
            raise self.error(str(error)) from error


def values_of(key: str, text: str) -> list[str]:
    return re.findall(
        rf"^[ \t]*{key}[ \t]*[:=]([^#\n]*)", "\n".join(text.splitlines()), re.MULTILINE | re.IGNORECASE
    )
