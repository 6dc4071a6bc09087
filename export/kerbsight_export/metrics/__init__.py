"""Metrics, in points from 0 to 100.

A metric keeps a small record of each image. Its score takes a weight for each record, which is all that a
bootstrap needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np


class Metric(Protocol):
    name: str
    higher_is_better: bool

    def observe(self, result: Any, truth: Any) -> Any:
        """One image's record."""

    def score(self, records: Sequence[Any], weights: np.ndarray) -> np.ndarray:
        """A score for each row of weights; NaN where the row holds nothing to score."""

    def details(self, records: Sequence[Any]) -> dict[str, Any]:
        """The figures that go with the score."""


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def mean_of_known(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of what is not NaN."""
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))
