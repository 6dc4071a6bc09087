"""Where frames come from. A kind of source is made from a SourceRequest, and has a line in SOURCES."""

from __future__ import annotations

from pkgutil import resolve_name

from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.plugins import Registry
from kerbsight_runtime.sources.options import paths_of
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.protocols import Source

# By scheme. An address without one is a path.
SOURCES = {
    "sim": "kerbsight_runtime.sim.source:SimSource",
    "v4l2": "kerbsight_runtime.sources.v4l2:V4l2Source",
    "csi": "kerbsight_runtime.sources.csi:CsiSource",
    "rtsp": "kerbsight_runtime.sources.gstreamer:RtspSource",
    "rtsps": "kerbsight_runtime.sources.gstreamer:RtspSource",
    "gst": "kerbsight_runtime.sources.gstreamer:GstSource",
    "ros2": "kerbsight_runtime.sources.ros_topics:ros_source",
    "realsense": "kerbsight_runtime.sources.realsense:RealSenseSource",
    "oak": "kerbsight_runtime.sources.oak:OakSource",
}
FOLDER = "kerbsight_runtime.sources.folder:FolderSource"
BAG = "kerbsight_runtime.sources.bag:BagSource"
VIDEO = "kerbsight_runtime.sources.video:VideoSource"
PUSHED = "push"
REGISTRY = Registry("kerbsight.sources", SOURCES)


def is_path(address: str) -> bool:
    scheme = scheme_of(address)
    if scheme == PUSHED or "://" in address:
        return False
    return "/" in scheme or scheme not in REGISTRY  # a slash spares the search for entry points


def make_source(request: SourceRequest) -> Source:
    """Check the address and its calibration. Capture starts when the source is opened."""
    scheme = scheme_of(request.address)
    if scheme == PUSHED:
        raise InputError(f"{request.address}: only Python can push frames; give Pipeline a ks.PushedCamera")
    try:
        if is_path(request.address):
            kind = resolve_name(_kind_of_path(request.address))
        elif scheme in REGISTRY:
            kind = REGISTRY.load(scheme)
        else:
            raise InputError(f"{scheme}://: not a known kind of source (a path, {', '.join(REGISTRY)})")
        source: Source = kind(request)
    except OSError as error:
        raise InputError(f"{error.filename or request.name}: {error.strerror}") from error
    return source


def _kind_of_path(address: str) -> str:
    from kerbsight_runtime.sources.bag_files import is_bag

    path = paths_of(address)[0]
    if not path.exists():
        raise InputError(f"{path}: no such folder or file")
    if path.is_char_device():
        raise InputError(f"{path}: for a camera, write v4l2://{path}")
    if is_bag(path):
        return BAG
    return FOLDER if path.is_dir() else VIDEO
