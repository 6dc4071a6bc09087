"""A Jetson's JPEG decoder and scaler, for a USB camera's MJPEG. Not yet run on a Jetson."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_bgr
from kerbsight_runtime.sources.gst_device import HEAD, GstDevice
from kerbsight_runtime.sources.gstreamer import CONVERTER, hardware_conversion
from kerbsight_runtime.sources.libgst import gst, has_element
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pixels import check_whole, decode_compressed
from kerbsight_runtime.types.optics import Size

DECODER = "nvv4l2decoder mjpeg=true"
FIRST_TIMEOUT_S = 3.0
TIMEOUT_S = 0.25
# How far the picture may be from the CPU's, on average. The two scale and convert a little differently.
MAX_DIFFERENCE_GREY = 3
MAX_DIFFERENCE_SHARE = 0.3  # of the picture's own standard deviation, on top


def has_hardware_jpeg() -> bool:
    try:
        return is_jetson() and has_element(DECODER.split()[0]) and has_element(CONVERTER)
    except InputError:  # there is no GStreamer
        return False


class HardwareJpeg:
    """A decoder of one JPEG at a time. OSError means that it held one back, or gave a wrong picture."""

    def __init__(self, first: bytes, reduction: int) -> None:
        expected = to_bgr(decode_compressed(first, reduction))
        size: Size = image_size(decode_compressed(first))
        description = (
            f"appsrc name={HEAD} is-live=true do-timestamp=true format=time "
            f"! {DECODER} ! {hardware_conversion('BGRx', size, reduction)}"
        )
        caps = "image/jpeg,width={},height={},framerate=0/1".format(*size)
        self._device = GstDevice(DECODER, description, LiveOptions(), {"caps": caps}, reduction=reduction)
        try:
            given = self(first, FIRST_TIMEOUT_S)
            allowed = MAX_DIFFERENCE_GREY + MAX_DIFFERENCE_SHARE * expected.std()
            if given.shape != expected.shape or cv2.absdiff(given, expected).mean() > allowed:
                raise OSError("its picture differs from the CPU's")
        except BaseException:
            self.close()
            raise

    def __call__(self, jpeg: bytes, timeout_s: float | None = None) -> np.ndarray:
        timeout_s = timeout_s or TIMEOUT_S
        check_whole(jpeg)
        buffer = gst().buffer_new_allocate(None, len(jpeg), None)
        gst().buffer_fill(buffer, 0, jpeg, len(jpeg))
        gst().app_src_push_buffer(self._device.head, buffer)
        if (capture := self._device.read(timeout_s)) is None:
            raise OSError(f"it gave no picture in {timeout_s:g} s")
        return capture.decode()

    def close(self) -> None:
        self._device.close()
