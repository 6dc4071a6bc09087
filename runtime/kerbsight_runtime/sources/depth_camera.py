"""What RealSense and OAK cameras share: each gives its depth or its pair, and brings its own calibration."""

from __future__ import annotations

import time
from abc import abstractmethod
from contextlib import closing
from dataclasses import replace
from typing import Literal, Protocol

from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.live import MAX_BACKOFF_S, START_TIMEOUT_S, Device, LiveSource
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.frame import Layout

MAX_FOCAL_CHANGE = 0.02  # between two connections; a camera that adjusts itself moves less


class DepthCameraOptions(LiveOptions):
    stream: Literal["depth", "pair"] = "depth"
    color: bool = True  # register the depth to the colour image, whose view is often narrower


class CalibratedDevice(Device, Protocol):
    rig: StereoRig
    serial: str


class DepthCameraSource(LiveSource):
    """`SCHEME://` is the first such camera that is found, and `SCHEME://SERIAL` a certain one."""

    def __init__(self, request: SourceRequest, options: DepthCameraOptions) -> None:
        if options.layout:
            raise InputError(f"{request.name}: has no layout; for its two views, write stream=pair")
        if request.calibrating:
            options.stream = "pair"
        self._serial = request.address.partition("?")[0].partition(":")[2].strip("/")
        self._own_rig: StereoRig | None = None
        super().__init__(request, [request.name], options)
        if self.view_size and not options.size:
            options.size = self.view_size

    @abstractmethod
    def open_camera(self, serial: str) -> CalibratedDevice:
        """Any camera, if `serial` is empty."""

    def connect(self, device: str) -> CalibratedDevice:
        camera = self.open_camera(self._serial)
        self._serial = self._serial or camera.serial  # another camera has another calibration and mount
        rig = self._own_rig
        if rig and abs(camera.rig.focal_px / rig.focal_px - 1) > MAX_FOCAL_CHANGE:
            camera.close()
            raise InputError(f"{self.name}: came back with another calibration")
        return camera

    def find_layout(self, request: SourceRequest, options: LiveOptions, devices: int) -> Layout:
        return "mono"

    def find_rig(self, request: SourceRequest, options: LiveOptions) -> StereoRig:
        if request.calibration or request.calibrating:
            pair = isinstance(options, DepthCameraOptions) and options.stream == "pair"
            return request.rig(options.size) if pair else request.depth_rig(options.size)
        deadline = time.monotonic() + START_TIMEOUT_S
        while True:
            try:
                with closing(self.connect(self.name)) as camera:
                    rig = camera.rig
                break
            except OSError as error:
                if time.monotonic() + MAX_BACKOFF_S > deadline:
                    raise KerbsightError(
                        f"{self.name}: {error}; its calibration is read from it, so plug it in, "
                        "or name a calibration with --calib to start without it"
                    ) from None
                time.sleep(MAX_BACKOFF_S)
        self._own_rig = rig
        return replace(rig, baseline_m=request.hints.baseline_m or rig.baseline_m)
