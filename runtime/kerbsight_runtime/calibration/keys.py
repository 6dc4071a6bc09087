"""Sorts the keys of OpenCV and ROS files by what they hold and whose they are, however they are spelt."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kerbsight_runtime.calibration.file import CalibrationFile

_MATRIX = "(matrix|mat|mtx|vector|vec|params?|parameters)?"
# Matched against a key in lower case, without punctuation and without its camera.
ROLES = {
    "camera matrix": f"k|m|cm|(cam|camera)?(intrinsics?)?{_MATRIX}",
    "distortion": f"d|dc|kc|(cam|camera)?dist(ortion|ort)?s?(coeff?s?|coeffici?ents?|coe)?{_MATRIX}",
    "rotation": f"(s|stereo)?(r|om|rot|rotation){_MATRIX}(01|12|lr)?|rotationofcamera"
    f"|rect(ification|ify)?{_MATRIX}",
    "translation": f"(s|stereo)?(t|tra?ns|translation){_MATRIX}(01|12|lr)?|translationofcamera",
    "projection": f"(p|proj|projection){_MATRIX}",
    "size": "(image|img|frame)?(size|resolution)",
    "width": "(image|img|frame|cam|camera)?(size)?(width|cols)",
    "height": "(image|img|frame|cam|camera)?(size)?(height|rows)",
    "model": "(distortion|camera|lens)(model|type)|model",
    "fisheye": "(is|use)?fisheye(model)?",
}
# How a key or a file names its camera. What is left of the name is the groups `a` and `b`.
_CAMERAS = (
    r"(?P<a>.*)(?P<camera>left|right)(?P<b>.*)",
    r"(?P<a>.+)(?P<camera>[lr012])(?P<b>)",
    r"(?P<a>)(cam|camera)?(?P<camera>[lr012])(?P<b>.+)",
)
MAX_NESTING = 2


@dataclass
class Keys:
    """Values by role and camera. A camera is "l", "r" or a digit, or "" for the pair."""

    file: CalibrationFile
    found: dict[tuple[str, str], tuple[str, Any]] = field(default_factory=dict)

    def add(self, document: dict[Any, Any], camera: str = "") -> None:
        """`camera` owns the keys that name none."""
        for key, value in _flattened(document):
            if meaning := _meaning(key):
                at = (meaning[0], meaning[1] or camera)
                if meaning[0] != "model" and not _same(self.found.get(at, (key, value))[1], value):
                    raise self.file.error(
                        f"{key} and {self.found[at][0]} give different values for one {at[0]}; "
                        "name the files of one calibration"
                    )
                self.found.setdefault(at, (key, value))

    def cameras(self, role: str) -> list[str]:
        return sorted(camera for each, camera in self.found if each == role and camera)

    def has(self, role: str, camera: str = "") -> bool:
        return (role, camera) in self.found

    def numbers(self, role: str, camera: str, *counts: int) -> np.ndarray:
        whose = f" of camera {camera.upper()}" if camera else ""
        return self.file.array(*self.found.get((role, camera), (f"the {role}{whose}", None)), *counts)

    def word(self, role: str, camera: str) -> str:
        return str(self.found.get((role, camera), self.found.get((role, ""), ("", "")))[1]).lower()

    def sizes(self) -> list[np.ndarray]:
        owners = [camera for role, camera in self.found if role == "width"]
        sizes = [
            np.append(self.numbers("width", each, 1), self.numbers("height", each, 1)) for each in owners
        ]
        return sizes or [self.numbers(role, camera, 2) for role, camera in self.found if role == "size"]


def roles_in(text: str) -> set[str]:
    """What the keys of a YAML or JSON text hold, without parsing it."""
    keys = set(re.findall(r"""(?<![\w.])([\w.]{1,64})["']?[ \t]*:""", text))
    return {meaning[0] for meaning in map(_meaning, keys) if meaning}


def camera_of(file: CalibrationFile) -> str:
    """The camera that a file is named after, if any."""
    match = re.search(r"left|right|(?<=cam)[012]|(?<=camera)[012]|(?<=_)[lr]$", file.path.stem.lower())
    return match[0][0] if match else ""


def _same(one: Any, other: Any) -> bool:
    """Whether two values are equal, or are one matrix in two forms."""
    try:
        first, second = (
            np.ravel(x["data"] if isinstance(x, dict) else x).astype(float) for x in (one, other)
        )
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
    except (ValueError, TypeError, OverflowError):
        return bool(one == other)


def _flattened(document: dict[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict) and "data" not in value:
            if depth < MAX_NESTING:
                yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _meaning(key: str) -> tuple[str, str] | None:
    name = re.sub(r"[^a-z\d]", "", key.lower())[:64]
    readings = [(name, "")]
    for match in filter(None, (re.fullmatch(pattern, name) for pattern in _CAMERAS)):
        readings.append((match["a"] + match["b"], match["camera"][0]))
    for rest, camera in readings:
        for role, pattern in ROLES.items():
            if rest and re.fullmatch(pattern, rest):
                return role, "" if "ofcamera" in rest else camera
    return None
