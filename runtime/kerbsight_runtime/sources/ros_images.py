"""What ROS's conventions say about image topics, live or in a bag."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.calibration import rig_from_camera_infos
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.optics import Size

COMPRESSED = re.compile(r"/compressed(Depth)?$")


def info_topic(image_topic: str) -> str:
    return COMPRESSED.sub("", image_topic).rpartition("/")[0] + "/camera_info"


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec)


def is_registered(depth: Any, colour: Any) -> bool:
    """Depth that is registered to an image is stamped with that image's frame."""
    return bool(depth.header.frame_id.strip("/") == colour.header.frame_id.strip("/"))


def check_registered(name: object, depth: Any, colour: Any) -> None:
    if not is_registered(depth, colour):
        raise InputError(
            f"{name}: the depth is in the frame {depth.header.frame_id!r:.80} and the image in "
            f"{colour.header.frame_id!r:.80}; name depth that is aligned to the image, or leave color out"
        )


def named_rectified(topics: Sequence[str]) -> bool:
    return all(re.search("rect(?!ion)|registered", topic) for topic in topics)


def rig_of_topics(
    origin: PathLike, request: SourceRequest, topics: Sequence[str], infos: Sequence[Any], size: Size
) -> StereoRig:
    """From the camera_info of a pair's two topics, or of one depth topic."""
    hints = replace(request.hints, rectified=request.hints.rectified or named_rectified(topics))
    return rig_from_camera_infos(origin, infos, size, hints)


def fitted_to_topics(rig: StereoRig, request: SourceRequest, topics: Sequence[str]) -> StereoRig:
    """A calibration file's rig, for topics whose names may say that they are rectified."""
    if not (rig.optics and named_rectified(topics)) or request.hints.rectified:
        return rig
    if rig.standard and rig.size == rig.raw.size:
        return replace(rig, optics=None)
    raise InputError(
        f"{topics[0]}: is named as rectified, but the calibration is for raw frames; "
        "pass --rectified or set rectified: true"
    )
