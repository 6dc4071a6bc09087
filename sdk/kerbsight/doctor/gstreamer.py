"""GStreamer, and the plugins that RTSP and CSI cameras need."""

from __future__ import annotations

from collections.abc import Iterator

from kerbsight.doctor.result import CheckResult, Request
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources.libgst import INSTALL, gst, has_element

USERS = {"gst", "rtsp", "rtsps", "csi"}
# What it is for, the elements of which one is enough, the schemes that need it, and the fix.
PLUGINS = (
    ("colour conversion", ("videoconvert",), USERS, INSTALL),
    ("RTSP", ("rtspsrc",), {"rtsp", "rtsps"}, INSTALL),
    ("H.264 decoding", ("nvv4l2decoder", "avdec_h264", "openh264dec"), set[str](), INSTALL),
    ("CSI cameras", ("nvarguscamerasrc",), {"csi"}, "on a Jetson: sudo apt install nvidia-l4t-gstreamer"),
)


def check(request: Request) -> Iterator[CheckResult]:
    used = {scheme_of(camera.source) for camera in request.config.cameras} if request.config else set()
    try:
        yield CheckResult("GStreamer", "ok", gst().version_string().decode())
    except InputError:
        detail = "not installed; gst:, rtsp:// and csi:// sources need it"
        yield CheckResult("GStreamer", "fail" if used & USERS else "note", detail, INSTALL)
        return
    for purpose, elements, schemes, fix in PLUGINS:
        if found := next(filter(has_element, elements), None):
            yield CheckResult(purpose, "ok", found)
        else:
            yield CheckResult(
                purpose, "fail" if used & schemes else "note", f"no {' or '.join(elements)}", fix
            )
