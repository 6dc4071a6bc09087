"""Percentiles that the samples can carry, and the noise in them. Infinity stands for "never"."""

from __future__ import annotations

import math

import numpy as np

# With fewer samples, there is more than a 5% chance that all of them lie below the true percentile.
NEEDED = {percent: math.ceil(math.log(0.05) / math.log(percent / 100)) for percent in (50, 95, 99)}
BLOCKS, RESAMPLES = 8, 200
ERRORS = 3  # standard errors that a difference must exceed
MIN_NOISE = 0.03  # of the figure; two processes differ by more than one process can show of itself


def rank(percent: int, count: int) -> int:
    """How many of the samples are at or below the percentile."""
    return -(-percent * count // 100)


def percentile(samples: np.ndarray, percent: int) -> float | None:
    """The nearest rank, which is a value that was measured. None if there are too few."""
    return _nearest_rank(samples, percent) if len(samples) >= NEEDED[percent] else None


def noise(first: np.ndarray, second: np.ndarray, percent: int) -> float:
    """How far two runs' percentiles may lie apart by chance."""
    error = math.hypot(_standard_error(first, percent), _standard_error(second, percent))
    return max(ERRORS * error, MIN_NOISE * _nearest_rank(first, percent))


def _nearest_rank(samples: np.ndarray, percent: int) -> float:
    index = rank(percent, len(samples)) - 1
    return float(np.partition(samples, index)[index])


def _standard_error(samples: np.ndarray, percent: int) -> float:
    """Slow frames come in spells, so whole stretches are resampled."""
    count = len(samples)
    starts = np.random.default_rng(0).integers(count, size=(RESAMPLES, BLOCKS, 1))
    stretch = np.arange(-(-count // BLOCKS))
    figures = [_nearest_rank(samples[(each + stretch).ravel()[:count] % count], percent) for each in starts]
    return float(np.std(figures)) if np.isfinite(figures).all() else math.inf
