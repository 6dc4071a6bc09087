"""`realsense://`: a RealSense camera, through pyrealsense2. Not yet run on a camera."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.geometry import from_lens, from_pose, make_lens
from kerbsight_runtime.rig import NOMINAL_BASELINE_M, StereoRig
from kerbsight_runtime.sources.depth_camera import DepthCameraOptions, DepthCameraSource
from kerbsight_runtime.sources.live import DEFAULT_FPS
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.optics import Lens, Size, size_text

Stream = tuple[Any, int, Any]  # its kind, index and format

USUAL_SIZES = ((848, 480), (640, 480))  # the first that the camera has is the default
MILLIMETRE = 0.001
MAX_AGE_NS = 2 * NS_PER_S  # beyond it, the machine's calendar clock has been set since the frame was stamped


class RealSenseOptions(DepthCameraOptions):
    # The projector's dots help depth. In a pair's pictures they stand still, and so mislead visual odometry.
    emitter: bool | None = None


def library() -> Any:
    return require("pyrealsense2", "realsense")


def connected_devices() -> list[Any]:
    """Through a new context each time, since an old one can miss a camera that was plugged in again."""
    return list(library().context().query_devices())


class RealSenseSource(DepthCameraSource):
    def __init__(self, request: SourceRequest) -> None:
        self._options = options_of(request.address, RealSenseOptions)
        library()
        super().__init__(request, self._options)

    def open_camera(self, serial: str) -> RealSense:
        with _as_os_errors():
            return RealSense(self.name, serial, self._options)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """The library raises RuntimeError for all that goes wrong with a device."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(str(error)) from error


class RealSense:
    """One streaming camera."""

    def __init__(self, name: str, serial: str, wanted: RealSenseOptions) -> None:
        self._rs = rs = library()
        self._file = CalibrationFile(Path(name), "", None)
        self._name = name
        self._pair = wanted.stream == "pair"
        device = self._find(serial)
        self.serial: str = device.get_info(rs.camera_info.serial_number)
        fps = round(wanted.fps or DEFAULT_FPS)
        self._period_ms = 1000 / fps
        streams = self._streams(device, wanted.color)
        size = self._choose_size(device, streams, wanted.size, fps)
        profiles = [_profiles(device)[stream, size, fps] for stream in streams]
        lenses = [profile for _, profile in profiles]
        self.rig = self._pair_rig(size, *lenses) if self._pair else self._depth_rig(device, size, lenses)
        self._set_options(device, not self._pair if wanted.emitter is None else wanted.emitter)
        self._align = rs.align(rs.stream.color) if not self._pair and len(streams) == 2 else None
        self.mode: dict[str, object] = {
            "model": device.get_info(rs.camera_info.name),
            "serial": self.serial,
            "size": size,
            "fps": float(fps),
            "stream": "depth and colour" if self._align else wanted.stream,
        }
        self._syncer = rs.syncer()
        with ExitStack() as held:
            for at, sensor in enumerate(device.query_sensors()):
                if own := [profile for owner, profile in profiles if owner == at]:
                    sensor.open(own)
                    held.callback(sensor.close)
                    sensor.start(self._syncer)
                    held.callback(sensor.stop)
            self._held = held.pop_all()

    def read(self, timeout_s: float) -> Sequence[Capture] | None:
        with _as_os_errors():
            arrived, frames = self._syncer.try_wait_for_frames(round(timeout_s * 1000))
            if not arrived:
                return None
            if self._pair:
                parts = [frames.get_infrared_frame(index) for index in (1, 2)]
            else:
                parts = [frames.get_depth_frame(), *([frames.get_color_frame()] if self._align else [])]
            if not all(parts):  # one stream lost this frame
                return None
            captured_ns = self._captured_ns(parts[0])
        captures = [Capture(captured_ns, partial(_pixels, each)) for each in parts]
        if not self._pair:
            captures[0] = Capture(captured_ns, partial(self._depth, frames), depth=True)
        return captures

    def close(self) -> None:
        with suppress(RuntimeError):  # it has been unplugged
            self._held.close()

    def _find(self, serial: str) -> Any:
        key = self._rs.camera_info.serial_number
        devices = {each.get_info(key): each for each in connected_devices() if each.supports(key)}
        if not devices:
            raise OSError("no RealSense camera is found")
        if serial and serial not in devices:
            raise OSError(f"no RealSense camera has this serial number; there is {', '.join(devices)}")
        return devices[serial or min(devices)]

    def _streams(self, device: Any, colour: bool) -> list[Stream]:
        rs = self._rs
        if self._pair:
            return [(rs.stream.infrared, index, rs.format.y8) for index in (1, 2)]
        has_colour = any(stream[0] == rs.stream.color for stream, _, _ in _profiles(device))
        return [
            (rs.stream.depth, 0, rs.format.z16),
            *[(rs.stream.color, 0, rs.format.bgr8)] * (colour and has_colour),
        ]

    def _choose_size(self, device: Any, streams: list[Stream], size: Size | None, fps: int) -> Size:
        profiles = _profiles(device)
        offered = [{(each, rate) for kind, each, rate in profiles if kind == stream} for stream in streams]
        modes = sorted(set.intersection(*offered))
        if fitting := [each for each in ([size] if size else USUAL_SIZES) if (each, fps) in modes]:
            return fitting[0]
        listed = ", ".join(f"{size_text(each)} at {rate}" for each, rate in modes) or "none"
        raise InputError(
            f"{self._name}: has no such mode, only {listed}; set size and fps, or use a USB 3 port"
        )

    def _set_options(self, device: Any, emitter: bool) -> None:
        option = self._rs.option
        # With priority for the exposure, the rate would fall in poor light.
        values = {
            option.global_time_enabled: 1,
            option.auto_exposure_priority: 0,
            option.emitter_enabled: emitter,
        }
        for sensor in device.query_sensors():
            for key, value in values.items():
                if sensor.supports(key) and not sensor.is_option_read_only(key):
                    sensor.set_option(key, float(value))

    def _depth_rig(self, device: Any, size: Size, profiles: Sequence[Any]) -> StereoRig:
        own = self._lens(profiles[0])
        registered = self._lens(profiles[-1])
        key = self._rs.option.stereo_baseline
        stated_mm = next((each.get_option(key) for each in device.query_sensors() if each.supports(key)), 0)
        # A narrower lens magnifies the noise in pixels, so the baseline shrinks to keep it the same.
        baseline_m = (stated_mm * MILLIMETRE or NOMINAL_BASELINE_M) * own.focal_px[0] / registered.focal_px[0]
        return replace(from_lens(self._file, size, registered, baseline_m), depth=True)

    def _pair_rig(self, size: Size, left: Any, right: Any) -> StereoRig:
        pose = left.get_extrinsics_to(right)
        rotation = np.reshape(pose.rotation, (3, 3)).T  # stored by columns
        first, second = self._lens(left), self._lens(right)
        if first == second and not any(first.distortion) and np.allclose(rotation, np.eye(3), atol=1e-5):
            return from_lens(self._file, size, first, -pose.translation[0])
        return from_pose(self._file, size, first, second, rotation.ravel(), pose.translation)

    def _lens(self, profile: Any) -> Lens:
        lens = profile.get_intrinsics()
        model = "fisheye" if lens.model == self._rs.distortion.kannala_brandt4 else "pinhole"
        return make_lens(self._file, (lens.fx, lens.fy, lens.ppx, lens.ppy), lens.coeffs, model)

    def _captured_ns(self, frame: Any) -> int:
        """The middle of the exposure if the camera tells it, or else a period before the frame came."""
        rs = self._rs
        now_ns = time.monotonic_ns()
        domain = frame.get_frame_timestamp_domain()
        age_ns = time.time_ns() - round(frame.get_timestamp() * 1e6)
        if domain == rs.timestamp_domain.hardware_clock or not 0 <= age_ns <= MAX_AGE_NS:
            age_ns = 0
        elif domain == rs.timestamp_domain.global_time:
            # That is when the camera began to send the frame. These two are microseconds on its own clock.
            keys = (rs.frame_metadata_value.frame_timestamp, rs.frame_metadata_value.sensor_timestamp)
            sent_us, exposed_us = (
                (frame.get_frame_metadata(x) for x in keys)
                if all(map(frame.supports_frame_metadata, keys))
                else (0, 0)
            )
            return now_ns - age_ns - int(np.clip(1000 * (sent_us - exposed_us), 0, self._period_ms * 1e6))
        return now_ns - age_ns - round(self._period_ms * 1e6)

    def _depth(self, frames: Any) -> np.ndarray:
        with _as_os_errors():
            units_m = frames.get_depth_frame().get_units()
            steps = _pixels((self._align.process(frames) if self._align else frames).get_depth_frame())
        if np.isclose(units_m, MILLIMETRE):
            return steps
        return np.where(steps < np.iinfo(np.uint16).max, steps * np.float32(units_m), np.float32(0))


def _profiles(device: Any) -> dict[tuple[Stream, Size, int], tuple[int, Any]]:
    """By stream, size and rate: the number of the sensor that offers it, and its profile."""
    found = {}
    for at, sensor in enumerate(device.query_sensors()):
        for each in sensor.get_stream_profiles():
            if each.is_video_stream_profile():
                video = each.as_video_stream_profile()
                stream = video.stream_type(), video.stream_index(), video.format()
                found[stream, (video.width(), video.height()), video.fps()] = at, video
    return found


def _pixels(frame: Any) -> np.ndarray:
    """A copy, since the library has only a few buffers."""
    return np.array(frame.get_data())
