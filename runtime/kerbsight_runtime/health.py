"""Names what is wrong with a pair of views, so that a dead camera never reads as an empty street."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from kerbsight_runtime.images import to_grey

Pair = tuple[np.ndarray, np.ndarray]

BANDS = 24  # thin strips, spread over the height, in which the views are compared
MAX_BAND_WIDTH = 640
MATCH_SIGMAS = 7.0  # a correlation that unrelated bands do not reach
CLEAR_LEAD = 1.5  # of the evidence for forward shifts over backward ones, to look no further
SURE_LEAD = 3.0  # of either over the other, to settle it
MIN_BACKWARD_SHARE = 0.03  # of a thumbnail's pixels
DETAIL_STEPS = (28, 48)  # grey levels of curvature in a thumbnail, for a quiet sensor and a noisy one
MIN_DETAIL_SHARE = 0.002
BLACK_LEVEL, WHITE_LEVEL = 25, 230
MAX_COPY_DIFFERENCE = 6  # grey levels, on average


class ViewHealth:
    """One for each camera. `sees_ground` rules out a scene that is all too far away to show disparity."""

    def __init__(self, sees_ground: bool, other_way: Callable[[Pair], Pair] | None = None) -> None:
        """`other_way` rectifies a raw pair as if its views were swapped. Through each other's lens models,
        swapped views do not match at all."""
        self._sees_ground, self._other_way = sees_ground, other_way
        self._previous: tuple[np.ndarray, ...] = ()
        self._swapped = False

    def __call__(
        self, left: np.ndarray, right: np.ndarray | None, raw: Pair | None = None
    ) -> tuple[str, ...]:
        """`raw` is the pair before it was rectified, which would hide a copy."""
        views: tuple[np.ndarray, ...] = raw or ((left,) if right is None else (left, right))
        previous, self._previous = self._previous, views
        frozen = any(_same(view, earlier) for view, earlier in zip(views, previous, strict=False))
        if right is None:
            return _blank(views) or (("frozen",) if frozen else ())
        identical = _same(*views)
        correlation = _correlate(left, right)
        forward, backward = _evidence(correlation)
        # Views that match each other show something, however faint. The others must show detail.
        matched = not identical and (correlation.max() > MATCH_SIGMAS or forward > SURE_LEAD * backward)
        if not matched and (blank := _blank(views)):
            return blank
        if identical or (
            self._sees_ground
            and _one_picture(views, correlation if views[1] is right and views[0] is left else None)
        ):
            return ("identical",)
        if frozen:
            return ("frozen",)
        # Cables do not swap back by themselves, so the verdict stands until the views say otherwise.
        plain = forward > CLEAR_LEAD * backward
        if raw and self._other_way and (self._swapped or not plain):
            other = forward_evidence(*self._other_way(raw))
            self._swapped |= other > CLEAR_LEAD * max(forward, backward)
            plain &= forward > other
        if plain:
            self._swapped = False
        elif not self._swapped:
            self._swapped = backward > SURE_LEAD * forward or _blocks_match_backward(left, right)
        return ("swapped",) if self._swapped else ()


def forward_evidence(left: np.ndarray, right: np.ndarray) -> float:
    """How well a rectified pair matches at positive disparity."""
    return _evidence(_correlate(left, right))[0]


def _blank(views: tuple[np.ndarray, ...]) -> tuple[str, ...]:
    levels = [view[::8, ::8].mean() for view in views if _lacks_detail(view)]
    if not levels:
        return ()
    return (
        "black" if min(levels) < BLACK_LEVEL else "blown_out" if max(levels) > WHITE_LEVEL else "covered",
    )


def _one_picture(views: tuple[np.ndarray, ...], correlation: np.ndarray | None) -> bool:
    """One picture that was compressed twice, say: it matches itself with no shift, in every band."""
    if correlation is None:
        rows = views[0][::32], views[1][::32]
        if cv2.norm(*rows, cv2.NORM_L1) > MAX_COPY_DIFFERENCE * rows[0].size:
            return False
        correlation = _correlate(*views)
    shifts = correlation.argmax(axis=1)[correlation.max(axis=1) > MATCH_SIGMAS]
    return len(shifts) >= BANDS // 2 and not shifts.any()


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """A working sensor's noise never repeats. A few rows settle nearly every case."""
    return np.array_equal(one[::32], other[::32]) and np.array_equal(one, other)


def _correlate(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each band, how well each disparity fits, in standard deviations. Negative ones are at the end."""
    product = cv2.mulSpectrums(_band_spectra(left), _band_spectra(right), cv2.DFT_ROWS, conjB=True)
    correlation = cv2.idft(product, flags=cv2.DFT_ROWS | cv2.DFT_REAL_OUTPUT)
    spread = np.sqrt(np.einsum("ij,ij->i", correlation, correlation) / correlation.shape[1])
    return correlation / (spread[:, None] + 1e-6)


def _band_spectra(view: np.ndarray) -> np.ndarray:
    """Fine horizontal detail, clipped so that no single edge decides. A band is the mean of two rows."""
    height, width = view.shape[:2]
    tops = ((np.arange(BANDS) + 0.5) * height / BANDS).astype(int)
    rows = np.minimum(tops[:, None] + (0, 1), height - 1).ravel()
    size = (cv2.getOptimalDFTSize(min(max(width, 64), MAX_BAND_WIDTH)), BANDS)
    bands = cv2.resize(to_grey(view[rows]), size).astype(np.float32)
    return cv2.dft(np.clip(bands - cv2.blur(bands, (7, 1)), -4, 4), flags=cv2.DFT_ROWS)


def _evidence(correlation: np.ndarray) -> tuple[float, float]:
    """For positive and for negative disparity. Cubes let a few true matches outweigh chance in the rest."""
    reach = correlation.shape[1] // 5
    forward, backward = correlation[:, 1:reach].max(axis=1), correlation[:, -reach:-1].max(axis=1)
    return float(np.sum(forward**3)), float(np.sum(backward**3))


def _blocks_match_backward(left: np.ndarray, right: np.ndarray) -> bool:
    """The slower test, for scenes such as foliage, where no band has one main disparity."""
    matcher = cv2.StereoBM.create(numDisparities=32, blockSize=9)
    matcher.setMinDisparity(-16)
    matcher.setUniquenessRatio(30)
    matcher.setTextureThreshold(40)
    disparity = matcher.compute(_thumbnail(left, (192, 64)), _thumbnail(right, (192, 64))) / 16
    forward, backward = np.mean(disparity > 0.25), np.mean((disparity < -0.25) & (disparity > -16))
    return bool(backward > max(MIN_BACKWARD_SHARE, SURE_LEAD * forward))


def _lacks_detail(view: np.ndarray) -> bool:
    curvature = np.abs(cv2.Laplacian(_thumbnail(view, (160, 96)), cv2.CV_16S)[1:-1, 1:-1])
    step = np.clip(5 * curvature.mean(), *DETAIL_STEPS)
    return bool(np.mean(curvature > step) < MIN_DETAIL_SHARE)


def _thumbnail(view: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    sampled = to_grey(cv2.resize(view, (2 * size[0], 2 * size[1])))
    return cv2.resize(sampled, size, interpolation=cv2.INTER_AREA)
