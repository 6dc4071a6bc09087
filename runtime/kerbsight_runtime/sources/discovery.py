"""Finds the stereo and depth cameras that are plugged in, without starting any or asking the network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import realsense, v4l2_modes
from kerbsight_runtime.sources.v4l2_modes import CameraInfo

USB_DEVICES = Path("/sys/bus/usb/devices")
OAK_VENDOR = "03e7"  # Movidius, whose processor every OAK has
SIDE_BY_SIDE_ASPECT = 2.4  # two 4:3 views are wider than this, and one 21:9 view is not
REALSENSE = "RealSense"  # in the name of each of its V4L2 nodes


@dataclass(frozen=True)
class FoundCamera:
    """A camera, and the address that opens it."""

    model: str
    address: str


def find_cameras() -> list[FoundCamera]:
    """Those that bring their own calibration come first."""
    nodes = _v4l2_nodes()
    others = {path: info for path, info in nodes.items() if REALSENSE not in info.card}
    realsenses = list(_realsenses())
    if not realsenses and len(others) < len(nodes):  # its library is missing, which opening it will say
        realsenses = [FoundCamera(REALSENSE, "realsense://")]
    return [*realsenses, *_oaks(), *_pairs(others)]


def _realsenses() -> Iterator[FoundCamera]:
    with suppress(InputError, RuntimeError):
        info = realsense.library().camera_info
        for device in realsense.connected_devices():
            if device.supports(info.serial_number):
                yield FoundCamera(
                    device.get_info(info.name), f"realsense://{device.get_info(info.serial_number)}"
                )


def _oaks() -> list[FoundCamera]:
    """By the USB vendor, since depthai's own search broadcasts on the network."""
    for vendor in USB_DEVICES.glob("*/idVendor"):
        with suppress(OSError):
            if vendor.read_text().strip() == OAK_VENDOR:
                return [FoundCamera("OAK", "oak://")]
    return []


def _v4l2_nodes() -> dict[Path, CameraInfo]:
    nodes = {}
    for path in v4l2_modes.device_paths():
        with suppress(OSError):
            if info := v4l2_modes.describe(path):
                nodes[path] = info
    return nodes


def _pairs(nodes: dict[Path, CameraInfo]) -> Iterator[FoundCamera]:
    """A device whose image is wide enough for two views, or just two devices of one model."""
    singles = defaultdict(list)
    for path, info in nodes.items():
        if info.driver.startswith("tegra"):
            singles["CSI"].append(path)
        elif any(mode.size[0] > SIDE_BY_SIDE_ASPECT * mode.size[1] for mode in info.modes):
            yield FoundCamera(info.card, f"v4l2://{_lasting_name(path)}?layout=side-by-side")
        else:
            singles[info.card].append(path)
    for model, paths in singles.items():
        if len(paths) == 2:
            address = "csi://0,1" if model == "CSI" else f"v4l2://{','.join(map(_lasting_name, paths))}"
            yield FoundCamera(f"two {model} cameras", address)


def _lasting_name(path: Path) -> str:
    """The name by USB port, since a device's number can change when it is plugged in again."""
    links = sorted(v4l2_modes.DEVICES.glob("v4l/by-path/*"))
    return str(next((link for link in links if link.resolve() == path.resolve()), path))
