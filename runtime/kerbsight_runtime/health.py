"""Names what is wrong with a pair of views, so that a dead camera never reads as an empty street."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.images import to_grey

BANDS = 24  # thin strips, spread over the height, in which the views are compared
BAND_ROWS = 2
MAX_BAND_WIDTH = 1280
MIN_MATCH_SIGMAS = 7.0  # a band's best correlation, against what unrelated bands reach
MIN_LEAD = 1.5  # of the best shift over the best on the other side of zero, which repeating paving denies
MIN_VOTES = 3
DETAIL_STEP = 28  # grey levels of curvature in a thumbnail: above sensor noise and a blurred cover
MIN_DETAIL_SHARE = 0.002
BLACK_LEVEL = 25


class ViewHealth:
    """One for each camera. `sees_ground` rules out a scene that is all too far away to show disparity."""

    def __init__(self, sees_ground: bool) -> None:
        self._sees_ground = sees_ground
        self._previous: tuple[np.ndarray, np.ndarray] | None = None
        self._swapped = False

    def __call__(self, left: np.ndarray, right: np.ndarray) -> tuple[str, ...]:
        previous, self._previous = self._previous, (left, right)
        identical = _same(left, right)
        shifts = np.empty(0) if identical else _band_shifts(left, right)
        # Views that match each other show something, however faint. The others must show detail.
        if len(shifts) == 0 and (blank := [view for view in (left, right) if _lacks_detail(view)]):
            return ("black" if min(view[::8, ::8].mean() for view in blank) < BLACK_LEVEL else "covered",)
        if identical or (self._sees_ground and len(shifts) >= BANDS // 2 and not shifts.any()):
            return ("identical",)
        if previous and (_same(left, previous[0]) or _same(right, previous[1])):
            return ("frozen",)
        # Cables do not swap back by themselves, so the verdict stands until the views say otherwise.
        forward, backward = np.count_nonzero(shifts > 0), np.count_nonzero(shifts < -1)
        if backward >= MIN_VOTES and backward > 2 * forward:
            self._swapped = True
        elif forward > backward:
            self._swapped = False
        return ("swapped",) if self._swapped else ()


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """A working sensor's noise never repeats. A few rows settle nearly every case."""
    return np.array_equal(one[::32], other[::32]) and np.array_equal(one, other)


def _lacks_detail(view: np.ndarray) -> bool:
    thumbnail = cv2.resize(to_grey(cv2.resize(view, (320, 192))), (160, 96), interpolation=cv2.INTER_AREA)
    curvature = cv2.Laplacian(thumbnail, cv2.CV_16S)[1:-1, 1:-1]
    return float(np.mean(np.abs(curvature) > DETAIL_STEP)) < MIN_DETAIL_SHARE


def _band_shifts(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The main disparity of each band that matches. A backward shift without a clear lead reads as -1."""
    spectra = [_band_spectra(view) for view in (left, right)]
    product = cv2.mulSpectrums(spectra[0], spectra[1], cv2.DFT_ROWS, conjB=True)
    correlation = cv2.idft(product, flags=cv2.DFT_ROWS | cv2.DFT_REAL_OUTPUT)
    length = correlation.shape[1]
    forward, backward = correlation[:, : length // 2].max(axis=1), correlation[:, length // 2 :].max(axis=1)
    spread = np.sqrt(np.einsum("ij,ij->i", correlation, correlation) / length)
    best = correlation.argmax(axis=1)
    shifts = np.where(best < length // 2, best, best - length)
    undecided = (backward < MIN_LEAD * forward) & (shifts < -1)
    matched = np.maximum(forward, backward) > MIN_MATCH_SIGMAS * spread
    return np.where(undecided, -1, shifts)[matched]


def _band_spectra(view: np.ndarray) -> np.ndarray:
    """Fine horizontal detail, clipped so that no single edge decides, as one spectrum for each band."""
    height, width = view.shape[:2]
    tops = (np.arange(BANDS) + 0.5) * height / BANDS
    rows = np.minimum(tops.astype(int)[:, None] + np.arange(BAND_ROWS), height - 1).ravel()
    size = (cv2.getOptimalDFTSize(min(width, MAX_BAND_WIDTH)), BANDS)
    bands = cv2.resize(to_grey(view[rows]), (min(width, MAX_BAND_WIDTH), BANDS)).astype(np.float32)
    detail = np.zeros(size[::-1], np.float32)
    detail[:, : bands.shape[1]] = np.clip(bands - cv2.blur(bands, (7, 1)), -4, 4)
    return cv2.dft(detail, flags=cv2.DFT_ROWS)
