"""The decoder for stereo networks.

A network answers everywhere, also where nothing can be measured. So a pixel is valid only where the two
images themselves confirm the answer.
"""

from __future__ import annotations

import math

import cv2
import numpy as np
from pydantic import PositiveInt

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.images import to_grey
from kerbsight_runtime.models.decoders.registry import DecodeContext, decoder, expect
from kerbsight_runtime.models.decoders.resample import to_image
from kerbsight_runtime.results import Disparity

WINDOW = (9, 9)
MIN_CORRELATION = 0.6
RIVAL_PX = 3  # the answer must fit better than one this far to either side
MIN_LEAD = 0.05
NOISE_VARIANCE = 2.0  # grey levels squared; keeps blank regions from correlating


@decoder("disparity", "stereo")
def disparity(
    outputs: list[np.ndarray],
    context: DecodeContext,
    *,
    scale: float = 1,
    channels_last: bool = False,
    max_disparity: PositiveInt = 192,
    min_confidence: float = 0.4,
) -> Disparity:
    """The first channel times `scale` is disparity in the network's pixels. A second output is confidence."""
    plane, *rest = (_first_plane(output, channels_last, context) for output in outputs)
    placement = context.placement
    to_pixels = placement.image[0] / placement.resized[0]
    pixels = to_image(plane, placement) * np.float32(scale * to_pixels)
    if (pixels[::8, ::8] < -1).mean() > 0.9:
        raise InputError("the disparity is negative nearly everywhere; change the sign of options.scale")
    limit = math.ceil(max_disparity * to_pixels)
    valid = (pixels >= 0) & (pixels < limit)
    pixels = np.maximum(pixels, 0)
    confirmed, correlation = confirm(to_grey(context.images[0]), to_grey(context.images[1]), pixels)
    valid &= confirmed
    if rest:
        valid &= to_image(rest[0], placement) >= min_confidence
    return Disparity(pixels, valid, (np.clip(correlation, 0, 1) * valid * 255).astype(np.uint8), limit)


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


def confirm(left: np.ndarray, right: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the right image, moved by the disparity, matches the left and would not at a rival disparity."""
    height, width = pixels.shape
    columns = np.arange(width, dtype=np.float32) - pixels
    rows = np.repeat(np.arange(height, dtype=np.float32)[:, None], width, axis=1)
    first = _detail(left)
    second = cv2.remap(_detail(right), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT)
    first_norm, second_norm = (1 / np.sqrt(cv2.blur(x * x, WINDOW) + NOISE_VARIANCE) for x in (first, second))

    def correlation(shift: int) -> np.ndarray:
        moved, norm = np.roll(second, shift, axis=1), np.roll(second_norm, shift, axis=1)
        return cv2.blur(first * moved, WINDOW) * first_norm * norm

    fit = correlation(0)
    rival = np.maximum(correlation(RIVAL_PX), correlation(-RIVAL_PX))
    return (fit >= MIN_CORRELATION) & (fit >= rival + MIN_LEAD) & (columns >= 0), fit


def _detail(grey: np.ndarray) -> np.ndarray:
    """Only what changes along a row says anything about disparity."""
    image = grey.astype(np.float32)
    return image - cv2.blur(image, (WINDOW[0], 1))
