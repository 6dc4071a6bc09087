"""`oak://`: a Luxonis OAK camera, through depthai 3. Not yet run on a camera."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.calibration import depthai as eeprom
from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.geometry import from_lens, make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.depth_camera import DepthCameraOptions, DepthCameraSource
from kerbsight_runtime.sources.live import DEFAULT_FPS, START_TIMEOUT_S, check_mode
from kerbsight_runtime.sources.pairing import WAITING, Capture, await_partner
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.optics import Size

DEPTH_SIZE = (640, 400)
PAIR_WIDTH_PX = 640  # by default
TOGETHER_NS = 100_000  # two sensors that share a trigger are stamped within this
# depthai otherwise reports its use and its crashes to Luxonis. Whoever wants that can set these.
PRIVATE = {"DEPTHAI_TELEMETRY": "0", "DEPTHAI_DISABLE_FEEDBACK": "1"}


def library() -> Any:
    for name, value in PRIVATE.items():
        os.environ.setdefault(name, value)
    dai = require("depthai", "oak")
    if int(dai.__version__.partition(".")[0]) < 3:
        raise InputError(
            f"depthai {dai.__version__} is too old: in the Kerbsight checkout, run pip install '.[oak]'"
        )
    return dai


class OakSource(DepthCameraSource):
    def __init__(self, request: SourceRequest) -> None:
        self._options = options_of(request.address, DepthCameraOptions)
        library()
        super().__init__(request, self._options)

    def open_camera(self, serial: str) -> Oak:
        with _as_os_errors():
            return Oak(self.name, serial, self._options)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, library().MessageQueue.QueueException) as error:
        raise OSError(str(error)) from error


class Oak:
    """One streaming camera, with two queues: depth and its image, or left and right."""

    def __init__(self, name: str, serial: str, wanted: DepthCameraOptions) -> None:
        self._dai = dai = library()
        self._pair = wanted.stream == "pair"
        self._fps = float(wanted.fps or DEFAULT_FPS)
        self._seconds: deque[Capture] = deque(maxlen=WAITING)
        with ExitStack() as held:
            device = dai.Device(dai.DeviceInfo(serial)) if serial else dai.Device()
            held.callback(device.close)
            self.serial: str = device.getDeviceId()
            calibration = device.readCalibration2()
            file = CalibrationFile(Path(name), json.dumps(calibration.eepromToJson()), None)
            calibrated = eeprom.read(file)
            full = calibrated.raw.size
            binned = (PAIR_WIDTH_PX, round(full[1] * PAIR_WIDTH_PX / full[0]))
            size = wanted.size or (binned if self._pair else DEPTH_SIZE)
            if self._pair and size[0] * full[1] != size[1] * full[0]:
                raise InputError(
                    f"{name}: its pair is calibrated for {full[0]}x{full[1]}; choose a size of that shape"
                )

            self._pipeline = dai.Pipeline(device)
            sockets = [dai.CameraBoardSocket(each) for each in eeprom.pair_sockets(file)]
            pair = [self._camera(socket, size if self._pair else binned) for socket in sockets]
            colour = wanted.color and dai.CameraBoardSocket.CAM_A in set(device.getConnectedCameras()) - set(
                sockets
            )
            outputs = pair if self._pair else self._link_depth(device, pair, size, colour)
            self._first, self._second = (
                each.createOutputQueue(maxSize=1, blocking=False) for each in outputs
            )
            self._pipeline.start()
            held.callback(self._pipeline.stop)
            if (first := self._first.get(timedelta(seconds=START_TIMEOUT_S))) is None:
                raise OSError(f"no frame for {START_TIMEOUT_S:g} s")
            given = first.getWidth(), first.getHeight()
            check_mode(name, wanted, given, None)
            pair_rig = eeprom.read(replace(file, size=size if self._pair else binned))
            self.rig = pair_rig if self._pair else _depth_rig(file, first, pair_rig)
            self._held = held.pop_all()
        stream = "depth and colour" if colour and not self._pair else wanted.stream
        self.mode: dict[str, object] = {
            "serial": self.serial,
            "size": given,
            "fps": self._fps,
            "stream": stream,
        }

    def read(self, timeout_s: float) -> Sequence[Capture] | None:
        with _as_os_errors():
            if (message := self._first.get(timedelta(seconds=timeout_s))) is None:
                return None
            first = self._capture(message, depth=not self._pair)
            second = await_partner(self._seconds, first, round(NS_PER_S / self._fps), self._receive_second)
        if second is None:
            return None if self._pair else [first]
        return [
            first,
            replace(second, stamp_ns=first.stamp_ns) if abs(second.after(first)) < TOGETHER_NS else second,
        ]

    def close(self) -> None:
        with suppress(RuntimeError):  # it has been unplugged
            self._held.close()

    def _camera(self, socket: Any, size: Size, **options: Any) -> Any:
        camera = self._pipeline.create(self._dai.node.Camera).build(socket)
        return camera.requestOutput(size, fps=self._fps, **options)

    def _link_depth(self, device: Any, pair: Sequence[Any], size: Size, colour: bool) -> list[Any]:
        """The outputs for depth, and for the image that it is registered to."""
        dai = self._dai
        stereo = self._pipeline.create(dai.node.StereoDepth)
        stereo.setDefaultProfilePreset(dai.node.StereoDepth.PresetMode.FAST_ACCURACY)
        stereo.setLeftRightCheck(True)
        stereo.setSubpixel(True)
        stereo.setExtendedDisparity(True)
        stereo.setRectifyEdgeFillColor(0)
        stereo.enableDistortionCorrection(True)
        # Only measured depth is evidence, and these fill holes from neighbours or from earlier frames.
        filters = stereo.initialConfig.postProcessing
        for each in (filters.spatialFilter, filters.temporalFilter, filters.holeFilling):
            each.enable = False
        filters.decimationFilter.decimationFactor = 1
        pair[0].link(stereo.left)
        pair[1].link(stereo.right)
        if not colour:
            stereo.setDepthAlign(dai.StereoDepthConfig.AlgorithmControl.DepthAlign.RECTIFIED_LEFT)
            return [stereo.depth, stereo.rectifiedLeft]
        image = self._camera(dai.CameraBoardSocket.CAM_A, size, enableUndistortion=True)
        if device.getPlatform() != dai.Platform.RVC4:
            image.link(stereo.inputAlignTo)
            return [stereo.depth, image]
        align = self._pipeline.create(dai.node.ImageAlign)
        stereo.depth.link(align.input)
        image.link(align.inputAlignTo)
        return [align.outputAligned, image]

    def _receive_second(self, timeout_s: float) -> None:
        if (message := self._second.get(timedelta(seconds=timeout_s))) is not None:
            self._seconds.append(self._capture(message, depth=False))

    def _capture(self, message: Any, depth: bool) -> Capture:
        """The library puts the camera's times on the machine's monotonic clock."""
        captured_ns = min(_nanoseconds(message.getTimestamp()), time.monotonic_ns())
        stamp_ns = _nanoseconds(message.getTimestampDevice())
        return Capture(
            captured_ns, lambda: message.getCvFrame().copy(), depth=depth, error_ns=0, stamp_ns=stamp_ns
        )


def _depth_rig(file: CalibrationFile, depth: Any, pair: StereoRig) -> StereoRig:
    """A depth frame carries the lens that it is registered to, which has been undistorted."""
    lens = make_lens(
        file, [x for row in depth.getTransformation().getIntrinsicMatrix() for x in row], (), "pinhole"
    )
    # The baseline that keeps the noise in pixels as the pair measured it.
    baseline_m = pair.baseline_m * pair.focal_px / lens.focal_px[0]
    return replace(from_lens(file, (depth.getWidth(), depth.getHeight()), lens, baseline_m), depth=True)


def _nanoseconds(time: timedelta) -> int:
    return time // timedelta(microseconds=1) * 1000
