"""The decoder for stereo networks.

A network answers everywhere, also where nothing can be measured. So a pixel is valid only where the two
images themselves confirm the answer.
"""

from __future__ import annotations

import math

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.models.decoders.resample import to_image
from kerbsight_runtime.stereo.confirm import confirm
from kerbsight_runtime.types.results import NOISE_UNIT_PX, Disparity

# The check passes answers up to about a pixel off. Errors spread evenly over that have this deviation.
CONFIRMED_NOISE_PX = 0.58


@decoder("disparity", "stereo")
def disparity(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    scale: float = 1,
    channels_last: bool = False,
    max_disparity: PositiveInt = 192,
    min_confidence: float = 0.4,
    noise_px: PositiveFloat = CONFIRMED_NOISE_PX,
) -> Disparity:
    """The first channel times `scale` is disparity in the network's pixels. A second output is confidence.

    `noise_px` is the standard deviation of a valid disparity, in the image's pixels.
    """
    plane, *rest = (_first_plane(output, channels_last, context) for output in outputs)
    placement = context.placement
    to_pixels = placement.image[0] / placement.resized[0]
    pixels = to_image(plane, placement) * np.float32(scale * to_pixels)
    if (pixels[::8, ::8] < -1).mean() > 0.9:
        raise InputError("the disparity is negative nearly everywhere; change the sign of options.scale")
    limit = math.ceil(max_disparity * to_pixels)
    valid = (pixels >= 0) & (pixels < limit)
    np.maximum(pixels, 0, out=pixels)
    left, right = map(to_grey, context.images)
    confirmed, correlation = confirm(left, right, pixels, surfaces=True)
    valid &= confirmed
    if rest:
        valid &= to_image(rest[0], placement) >= min_confidence
    noise = np.full(pixels.shape, min(math.ceil(noise_px / NOISE_UNIT_PX), 255), np.uint8)
    return Disparity(pixels, valid, correlation * valid, limit, noise)


def _first_plane(output: np.ndarray, channels_last: bool, context: DecodeContext) -> np.ndarray:
    width, height = context.placement.network
    if output.ndim == 3:
        expect([output], (1, height, width))
        return output[0].astype(np.float32, copy=False)
    expect([output], (1, height, width, "channels") if channels_last else (1, "channels", height, width))
    if output.size > 2 * height * width:
        raise InputError(
            f"it reads one or two channels of disparity, but the model gives {list(output.shape)}"
        )
    return np.ascontiguousarray(output[0, ..., 0] if channels_last else output[0, 0], np.float32)
