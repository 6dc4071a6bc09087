"""Which cameras this machine has, and which modes each offers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerbsight_runtime.sources import videodev as v
from kerbsight_runtime.types.optics import Size, size_text

DEVICES = Path("/dev")
MAX_ENTRIES = 256


@dataclass(frozen=True)
class Mode:
    format: str
    size: Size
    rates: tuple[float, ...]
    stepwise: bool = False  # smaller sizes can be had too

    def __str__(self) -> str:
        rates = f" at {', '.join(f'{rate:.4g}' for rate in self.rates)} frames/s" if self.rates else ""
        return f"{self.format} {'up to ' * self.stepwise}{size_text(self.size)}{rates}"


@dataclass(frozen=True)
class CameraInfo:
    card: str
    driver: str
    modes: list[Mode]


def device_paths() -> list[Path]:
    return sorted(DEVICES.glob("video[0-9]*"), key=lambda path: (len(path.name), path.name))


def captures_video(capability: v.v4l2_capability) -> bool:
    """A USB camera has a second node, for metadata."""
    needed = v.V4L2_CAP_VIDEO_CAPTURE | v.V4L2_CAP_STREAMING
    return bool((capability.device_caps or capability.capabilities) & needed == needed)


def describe(path: Path) -> CameraInfo | None:
    """None for a node that gives no video."""
    with closing(v.Node(str(path))) as node:
        capability = node.ioctl(v.VIDIOC_QUERYCAP, v.v4l2_capability())
        if not captures_video(capability):
            return None
        card, driver = (text.decode(errors="replace") for text in (capability.card, capability.driver))
        return CameraInfo(card, driver, list(list_modes(node)))


def csi_modes() -> list[Mode]:
    """The modes of a Jetson's sensors, if they are all alike. Argus numbers them in an order of its own."""
    found = []
    for path in device_paths():
        with suppress(OSError):
            if (camera := describe(path)) and camera.driver.startswith("tegra"):
                found.append(camera.modes)
    return found[0] if found and all(each == found[0] for each in found) else []


def list_modes(node: v.Node) -> Iterator[Mode]:
    for kind in _entries(node, v.VIDIOC_ENUM_FMT, v.v4l2_fmtdesc, type=v.V4L2_BUF_TYPE_VIDEO_CAPTURE):
        code = kind.pixelformat
        for entry in _entries(node, v.VIDIOC_ENUM_FRAMESIZES, v.v4l2_frmsizeenum, pixel_format=code):
            stepwise = entry.type != v.V4L2_FRMSIZE_TYPE_DISCRETE
            width, height = (entry.sizes[1], entry.sizes[4]) if stepwise else entry.sizes[:2]
            intervals = _entries(
                node,
                v.VIDIOC_ENUM_FRAMEINTERVALS,
                v.v4l2_frmivalenum,
                pixel_format=code,
                width=width,
                height=height,
            )
            rates = tuple(each.denominator / each.numerator for each in intervals if each.numerator)
            yield Mode(v.fourcc_name(code), (width, height), rates, stepwise)


def _entries(node: v.Node, request: int, structure: Any, **fields: int) -> Iterator[Any]:
    with suppress(OSError):  # the end of a list is an error
        for index in range(MAX_ENTRIES):
            yield node.ioctl(request, structure(index=index, **fields))
