"""A bounded table of appearance features, which the track pool and the base library both are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kerbsight_runtime import _gallery

ONE = 32767  # a feature is a vector of this length, in 16 bits
CACHE_LINE = 64  # bytes
_FACTS = np.dtype(
    [
        ("code", np.int64),
        ("kind", np.int32),
        ("count", np.int64),
        ("seen_ns", np.int64),
        ("place", np.float32, 4),  # see `places`
        ("placed_ns", np.int64),
        ("placed_by", np.int32),
    ],
    align=True,
)


def to_features(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    lengths = np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))
    return np.rint(vectors * (ONE / np.maximum(lengths, 1e-12))).astype(np.int16)


def cosine_distances(asked: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The cosine distance for every pair of two sets of features."""
    costs = np.empty((len(asked), len(kept)), np.float32)
    _gallery.costs(np.ascontiguousarray(asked), np.ascontiguousarray(kept), costs)
    return costs


def fused(kept: np.ndarray, new: np.ndarray, count: np.ndarray, memory: int) -> np.ndarray:
    """Row by row, the mean of all embeddings so far, in which a new one weighs at least 1 / `memory`."""
    share = (1 / np.minimum(count + 1, memory)).astype(np.float32)[:, None]
    return to_features(kept * (1 - share) + new * share)


class Gallery:
    """A table of features by code. Its rows are packed, so a row's number holds only until one is removed."""

    def __init__(self, capacity: int, length: int, memory: int) -> None:
        self.capacity = capacity
        self._memory = memory
        self.rows: dict[int, int] = {}  # by code
        self.kinds = Counter[int]()  # how many it has of each
        block = np.zeros(capacity * length + CACHE_LINE, np.int16)  # pages are taken as they are written
        start = -block.ctypes.data % CACHE_LINE // block.itemsize
        self._features = block[start : start + capacity * length].reshape(capacity, length)
        self._facts = np.zeros(capacity, _FACTS)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def features(self) -> np.ndarray:
        return self._features[: len(self.rows)]

    @property
    def facts(self) -> np.ndarray:
        return self._facts[: len(self.rows)]

    def rows_of(self, codes: Sequence[int]) -> np.ndarray:
        return np.array([self.rows[code] for code in codes], np.intp)

    def add(self, code: int, kind: int, feature: np.ndarray, seen_ns: int, count: int = 0) -> None:
        row = self.rows[code] = len(self.rows)
        self._features[row] = feature
        self._facts[row] = (code, kind, count, seen_ns, np.nan, 0, -1)
        self.kinds[kind] += 1

    def remove(self, code: int) -> None:
        """Drop a code. The freed row is overwritten, so that an erased feature does not linger."""
        if (row := self.rows.pop(code, None)) is None:
            return
        self.kinds[int(self._facts["kind"][row])] -= 1
        if row != (last := len(self.rows)):
            self._features[row] = self._features[last]
            self._facts[row] = self._facts[last]
            self.rows[int(self._facts["code"][row])] = row
        self._features[last] = 0
        self._facts[last] = 0

    def fuse(self, rows: np.ndarray, features: np.ndarray) -> None:
        self._features[rows] = fused(self._features[rows], features, self._facts["count"][rows], self._memory)
        self._facts["count"][rows] += 1

    def near(self, asked: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The rows whose cost to any of these features is below that feature's limit."""
        marks = np.zeros(len(self), bool)
        _gallery.near(
            np.ascontiguousarray(asked), self.features, np.ascontiguousarray(limits, np.float32), marks
        )
        return np.flatnonzero(marks)

    def oldest(self, count: int) -> list[int]:
        """The codes of those that have gone unseen for longest."""
        facts = self.facts
        return facts["code"][np.argsort(facts["seen_ns"], kind="stable")[:count]].tolist()
