"""What a user says about one camera."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.calibration import Hints, load_depth, load_rig, load_single
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.frame import Layout
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.vehicle import Mount, Vehicle


@dataclass(frozen=True)
class SourceRequest:
    """One camera's address and settings, from which a source is made."""

    address: str = field(repr=False)
    calibration: Path | None = None  # None: the source finds its own
    mount: Mount | None = None
    vehicle: Vehicle = field(default_factory=Vehicle)
    hints: Hints = field(default_factory=Hints)
    calibrating: bool = False  # the frames are wanted in order to make a calibration
    scale: float = 1.0  # at which the loop will use a stereo pair's views

    @property
    def name(self) -> str:
        return without_passwords(self.address)

    def layout(self, given: Layout | None, devices: int) -> Layout:
        if devices > 2 or (devices == 2 and given):
            raise InputError(f"{self.name}: stereo is two devices, or one device with a layout")
        if devices == 1 and given is None and (self.calibration or self.calibrating):
            raise InputError(
                f"{self.name}: say how it holds the views: add ?layout=side-by-side, top-bottom or mono"
            )
        return given or "mono"

    def rig(
        self,
        size: Size | None,
        stereo: bool = True,
        default: Path | None = None,
        left_folder: Path | None = None,
    ) -> StereoRig:
        """For views of this size. `default` is where the source keeps a calibration of its own."""
        if self.calibration and not (stereo or self.calibrating):
            return load_single(self.calibration, size, self.hints)
        if self.calibrating or not stereo:
            return StereoRig.single_camera(size)
        if (path := self.calibration or default) is None:
            raise InputError(
                f"{self.name}: stereo needs a calibration; name one with --calib, "
                "or make one with kerbsight calibrate"
            )
        return load_rig(path, size, left_folder, self.hints)

    def depth_rig(self, size: Size | None, default: Path | None = None) -> StereoRig:
        """The same for depth images."""
        if self.calibrating:
            raise InputError(f"{self.name}: gives depth, and a stereo calibration needs two views")
        if (path := self.calibration or default) is None:
            raise InputError(f"{self.name}: depth needs its camera's lens; name a calibration with --calib")
        return load_depth(path, size, self.hints)
