"""Where a stereo pair itself confirms a disparity that came from elsewhere.

A network answers everywhere, also on a blank wall or a covered lens, and it smooths thin things away.
"""

from __future__ import annotations

import cv2
import numpy as np

WINDOW = (9, 9)
MIN_CORRELATION = 0.65
NOISE_VARIANCE = 1.0  # grey levels squared; keeps blank regions from correlating
RIVAL_PX = 2  # the answer must fit better than one this far to either side
MIN_LEAD = 0.03
CORE = (3, 5)  # width and height of the part of the window that must hold texture itself, and must fit too
MIN_CORE_SHARE = 0.04  # of the window's texture
MIN_CORE_CORRELATION = 0.3
MIN_PATCH_PX = 200  # smooth noise agrees by chance in patches smaller than this


def confirm(left: np.ndarray, right: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From grey views and a float32 disparity: where it is confirmed, and how well the views correlate."""
    first, second = _detail(left), to_left_view(_detail(right), pixels)
    energies = [cv2.blur(x * x, WINDOW) + NOISE_VARIANCE for x in (first, second)]
    first_norm, second_norm = (1 / np.sqrt(energy) for energy in energies)

    def correlation(shift: int) -> np.ndarray:
        moved, norm = np.roll(second, shift, axis=1), np.roll(second_norm, shift, axis=1)
        return cv2.blur(first * moved, WINDOW) * first_norm * norm

    fit, rival = correlation(0), np.maximum(correlation(RIVAL_PX), correlation(-RIVAL_PX))
    confirmed = (fit >= MIN_CORRELATION) & (fit >= rival + MIN_LEAD) & (pixels <= np.arange(pixels.shape[1]))
    confirmed &= _core_fits(first * first_norm, second * second_norm)
    return without_specks(confirmed, MIN_PATCH_PX), fit


def to_left_view(right: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The right view moved by the disparity, and 0 where that points outside it."""
    height, width = pixels.shape
    columns = np.arange(width, dtype=np.float32) - pixels
    rows = np.repeat(np.arange(height, dtype=np.float32)[:, None], width, axis=1)
    return cv2.remap(right, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT)


def _detail(grey: np.ndarray) -> np.ndarray:
    """Only what changes along a row says anything about disparity."""
    image = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0.6)
    return image - cv2.blur(image, (WINDOW[0], 1))


def _core_fits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Texture beside a pixel must not vouch for it. The views come scaled to their windows' texture."""
    energy = cv2.blur(first * first + second * second, CORE) / 2
    return (energy >= MIN_CORE_SHARE) & (cv2.blur(first * second, CORE) >= MIN_CORE_CORRELATION * energy)


def without_specks(mask: np.ndarray, least_px: int, seeds: np.ndarray | None = None) -> np.ndarray:
    """The mask's patches of at least this area that, if there is a mask of `seeds`, hold one of those."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    patches, kept = np.asarray(labels, np.int32), stats[:, cv2.CC_STAT_AREA] >= least_px
    if seeds is not None:
        kept &= np.bincount(patches[seeds], minlength=len(kept)) > 0
    return mask & kept[patches]
