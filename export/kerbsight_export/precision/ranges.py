"""Estimators of the magnitude at which INT8 clips.

Each takes a tensor's statistics, a gain for each channel that is applied before quantising, and each
channel's weight in the next layer. It gives one limit, in units after the gain.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kerbsight_export.precision.statistics import BINS, CENTRES, EDGES, Statistics

LEVELS = 127
CLIPPED_SHARE = 1e-5


def _pooled(stats: Statistics, gain: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """One histogram of all channels after their gains."""
    bins = np.clip(np.arange(BINS) + np.round(8 * np.log2(gain)).astype(int)[:, None], 0, BINS - 1)
    return np.bincount(bins.ravel(), (stats.counts * importance[:, None]).ravel(), BINS)


def min_max(stats: Statistics, gain: np.ndarray, importance: np.ndarray) -> float:
    return float((stats.peak * gain).max())


def percentile(stats: Statistics, gain: np.ndarray, importance: np.ndarray) -> float:
    below = np.cumsum(_pooled(stats, gain, np.ones_like(gain)))
    return min(
        EDGES[np.searchsorted(below, below[-1] * (1 - CLIPPED_SHARE)) + 1], min_max(stats, gain, importance)
    )


def mse(stats: Statistics, gain: np.ndarray, importance: np.ndarray) -> float:
    """The limit at which clipping and rounding together put the least squared error into the next layer."""
    limits = min_max(stats, gain, importance) * 2 ** -np.arange(0, 4, 0.125)
    return float(limits[np.argmin(squared_error(stats, gain, importance, limits))])


def squared_error(
    stats: Statistics, gain: np.ndarray, importance: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    limits = limits[:, None]
    rounding = np.minimum(CENTRES**2, (limits / LEVELS) ** 2 / 12)
    errors = np.where(limits < CENTRES, (CENTRES - limits) ** 2 + rounding, rounding)
    return errors @ _pooled(stats, gain, importance / gain**2)


ESTIMATORS: dict[str, Callable[[Statistics, np.ndarray, np.ndarray], float]] = {
    "MSE": mse,
    "percentile": percentile,
    "min-max": min_max,
}
