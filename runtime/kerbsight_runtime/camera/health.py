"""Names what is wrong with a pair of views, so that a dead camera never reads as an empty street."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.images import packed, to_grey
from kerbsight_runtime.camera.cover import MAX_HIDDEN_SHARE, body_cells, hidden_share
from kerbsight_runtime.camera.repeats import RepeatWatch
from kerbsight_runtime.types import faults
from kerbsight_runtime.types.faults import Fault

Pair = tuple[np.ndarray, np.ndarray]

BANDS = 24  # thin strips, spread over the height, in which the views are compared
MAX_BAND_WIDTH = 640
MATCH_SIGMAS = 7.0  # a correlation that unrelated bands do not reach
CLEAR_LEAD = 1.5  # of the evidence for forward shifts over backward ones, to look no further
MATCH_LEAD = 2.0  # to show that both views have detail
SURE_LEAD = 3.0  # of either over the other, to settle it
MIN_BACKWARD_SHARE = 0.03  # of a thumbnail's pixels
DETAIL_SIZE = (160, 96)
DETAIL_STEPS = (28, 48)  # grey levels of curvature in a thumbnail, for a quiet sensor and a noisy one
MIN_DETAIL_SHARE = 0.002
BLACK_LEVEL, WHITE_LEVEL, CLIPPED_LEVEL = 25, 230, 250
MAX_COPY_DIFFERENCE = 6  # grey levels, on average


class ViewHealth:
    """One camera's health check. `sees_ground` rules out a scene that is too far away to show disparity."""

    def __init__(
        self,
        sees_ground: bool,
        other_way: Callable[[Pair], Pair] | None = None,
        body: np.ndarray | None = None,
    ) -> None:
        """`other_way` rectifies a raw pair's bands as if its views were swapped: through each other's lens
        models, swapped views hardly match at all. `body` masks the vehicle in the left view."""
        self._sees_ground = sees_ground
        self._other_way = other_way
        self._repeats = RepeatWatch(), RepeatWatch()
        self._body = None if body is None else body_cells(body)
        self._swapped = False
        self._frames = 0

    def __call__(
        self, left: np.ndarray, right: np.ndarray | None, raw: Pair | None = None, live: bool = False
    ) -> tuple[Fault, ...]:
        """The views' faults. `raw` is the pair before rectification, which would hide a copy.

        Views that are not `live` may come round again, as a looped file's do.
        """
        views: tuple[np.ndarray, ...] = raw or ((left,) if right is None else (left, right))
        repeats = [watch(view, live) for watch, view in zip(self._repeats, views, strict=False)]
        frozen = any(repeats)
        if any(map(self._burnt, views)):
            return (faults.BLOWN_OUT,)
        if right is None:
            return _blank(views) or ((faults.FROZEN,) if frozen else ())
        identical = _same(*views)
        correlation = _correlate(left, right)
        forward, backward = _evidence(correlation)
        # Views that match each other show something, however faint. The others must show detail.
        matched = not identical and (correlation.max() > MATCH_SIGMAS or forward > MATCH_LEAD * backward)
        if not matched and (blank := _blank(views)):
            return blank
        if identical or (
            self._sees_ground
            and _one_picture(views, correlation if views[1] is right and views[0] is left else None)
        ):
            return (faults.IDENTICAL,)
        if frozen:
            return (faults.FROZEN,)
        # Cables do not swap back by themselves, so the verdict stands until the views say otherwise.
        plain = forward > CLEAR_LEAD * backward
        self._frames += 1
        doubtful = self._frames == 1 or (self._frames % 3 == 0 and forward < SURE_LEAD * backward)
        if raw and self._other_way and (self._swapped or doubtful):
            other = forward_evidence(*self._other_way(raw))
            self._swapped |= other > SURE_LEAD * max(forward, backward)
            plain &= forward * (1 if self._swapped else SURE_LEAD) > other
        if plain:
            self._swapped = False
        elif not self._swapped:
            self._swapped = backward > SURE_LEAD * forward or _blocks_match_backward(left, right)
        if self._swapped:
            return (faults.SWAPPED,)
        return (faults.PARTLY_COVERED,) if hidden_share(left, right, self._body) > MAX_HIDDEN_SHARE else ()

    def _burnt(self, view: np.ndarray) -> bool:
        """Whether a view is clipped. A white sky is normal, so with ground in view only that counts."""
        sample = view[len(view) // 2 :: 32, ::32] if self._sees_ground else view[::48, ::32]
        share = np.count_nonzero(sample >= CLIPPED_LEVEL) / sample.size
        return bool(share > (0.8 if self._sees_ground else 0.95))


def forward_evidence(left: np.ndarray, right: np.ndarray) -> float:
    """How well a rectified pair matches at positive disparity."""
    return _evidence(_correlate(left, right))[0]


def _blank(views: tuple[np.ndarray, ...]) -> tuple[Fault, ...]:
    levels = [view[::8, ::8].mean() for view in views if _lacks_detail(view)]
    if not levels:
        return ()
    return (
        faults.BLACK
        if min(levels) < BLACK_LEVEL
        else faults.BLOWN_OUT
        if max(levels) > WHITE_LEVEL
        else faults.COVERED,
    )


def _one_picture(views: tuple[np.ndarray, ...], correlation: np.ndarray | None) -> bool:
    """Whether both views are one picture, perhaps compressed twice: every band matches with no shift."""
    if correlation is None:
        rows = views[0][32::64], views[1][32::64]
        if rows[0].size and cv2.norm(*rows, cv2.NORM_L1) > MAX_COPY_DIFFERENCE * rows[0].size:
            return False
        correlation = _correlate(*views)
    shifts = correlation.argmax(axis=1)[correlation.max(axis=1) > MATCH_SIGMAS]
    return len(shifts) >= BANDS // 2 and not shifts.any()


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two images are equal, which a working sensor's noise rules out. One row settles most cases."""
    return one[len(one) // 2].tobytes() == other[len(other) // 2].tobytes() and np.array_equal(one, other)


def _correlate(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each band, how well each disparity fits, in standard deviations. Negative ones are at the end."""
    product = cv2.mulSpectrums(_band_spectra(left), _band_spectra(right), cv2.DFT_ROWS, conjB=True)
    correlation = cv2.idft(product, flags=cv2.DFT_ROWS | cv2.DFT_REAL_OUTPUT)
    spread = np.sqrt(np.einsum("ij,ij->i", correlation, correlation) / correlation.shape[1])
    return correlation / (spread[:, None] + 1e-6)


@cache
def band_rows(height: int) -> np.ndarray:
    """The two rows of each band. An image of these rows alone has the same bands."""
    tops = (np.arange(BANDS) + 0.5) * height / BANDS - 1
    return np.clip(tops[:, None] + (0, 1), 0, height - 1).astype(np.int32)


def _band_spectra(view: np.ndarray) -> np.ndarray:
    """Fine horizontal detail, clipped so that no single edge decides."""
    bands = np.empty((BANDS, cv2.getOptimalDFTSize(min(max(view.shape[1], 64), MAX_BAND_WIDTH))), np.float32)
    _views.bands(packed(view), band_rows(len(view)), bands)
    return cv2.dft(bands, flags=cv2.DFT_ROWS)


def _evidence(correlation: np.ndarray) -> tuple[float, float]:
    """The evidence for positive and for negative disparity. Cubing lets a few true matches outweigh noise."""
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
    width, height = DETAIL_SIZE
    needed = MIN_DETAIL_SHARE * (width - 2) * (height - 2)
    band = view[len(view) // 3 : len(view) // 2]  # which mostly settles it, in a sixth of the time
    if len(band) and np.count_nonzero(_curvature(band, (width, height // 6)) > DETAIL_STEPS[1]) >= needed:
        return False
    curvature = _curvature(view, DETAIL_SIZE)
    return bool(np.count_nonzero(curvature > np.clip(5 * curvature.mean(), *DETAIL_STEPS)) < needed)


def _curvature(view: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.abs(cv2.Laplacian(_thumbnail(view, size), cv2.CV_16S)[1:-1, 1:-1])


def _thumbnail(view: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    sampled = to_grey(cv2.resize(view, (2 * size[0], 2 * size[1])))
    return cv2.resize(sampled, size, interpolation=cv2.INTER_AREA)
