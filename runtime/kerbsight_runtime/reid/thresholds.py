"""Thresholds for the embedder in use, from pairs of embeddings that are known to be alike or different."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.models.agreement import box_overlaps
from kerbsight_runtime.models.metadata import Thresholds
from kerbsight_runtime.reid.embeddings import MAX_OVERLAP, TRACK_MEMORY, Embeddings
from kerbsight_runtime.reid.gallery import cosine_distances, fused
from kerbsight_runtime.reid.kinds import kind_of

PAPER = Thresholds(match=0.4, new=0.65)
FALSE_MATCHES = 0.01  # the share of different pairs below `match`
FALSE_NEWS = 0.05  # the share of same pairs above `new`
FALSE_DOUBTS = 0.05  # the most different pairs below `new`, or no stranger in a crowd would ever be new
SMALL_CROWD = 2  # among more candidates than this, the thresholds tighten so that the risk stays the same
MIN_GAP_NS, MAX_GAP_NS = 450_000_000, 10 * NS_PER_S  # of a same pair: neighbouring frames are too easy
MIN_PAIRS, MIN_TRACKS, MAX_PAIRS = 20, 3, 1_000_000

_z = NormalDist().inv_cdf


@lru_cache(maxsize=4096)
def tightening(spread: float, candidates: int) -> float:
    """The factor on both thresholds, by a log-normal tail of the cost between different objects."""
    risk = FALSE_MATCHES * SMALL_CROWD / max(candidates, SMALL_CROWD)
    return math.exp(spread * (_z(risk) - _z(FALSE_MATCHES)))


def stranger_cost(thresholds: Thresholds) -> float:
    """The cost that is usual between different objects."""
    return max(thresholds.new, thresholds.match * math.exp(-thresholds.spread * _z(FALSE_MATCHES)))


@dataclass
class Pairs:
    """One kind's costs."""

    same: list[float] = field(default_factory=list)
    different: list[float] = field(default_factory=list)
    tracks: set[int] = field(default_factory=set)  # that the different pairs come from

    @property
    def enough(self) -> bool:
        return min(len(self.same), len(self.different)) >= MIN_PAIRS and len(self.tracks) >= MIN_TRACKS

    def thresholds(self) -> Thresholds:
        """A few objects' pairs do not reach far into the tail, so a fitted tail has a say too."""
        same = np.array(self.same)
        different = np.log(np.maximum(self.different, 1e-4))
        rare, near, low, median = np.quantile(
            different, [FALSE_MATCHES, FALSE_DOUBTS, NormalDist().cdf(-1), 0.5]
        )
        match = math.exp(min(rare, median + (median - low) * _z(FALSE_MATCHES)))
        new = min(float(np.quantile(same, 1 - FALSE_NEWS)), math.exp(near))
        return Thresholds(
            match=round(match, 5) or 1e-5,
            new=min(round(max(new, 1.1 * match, 1e-4), 5), 2),
            spread=round((math.log(match) - median) / _z(FALSE_MATCHES), 5),
            same_pairs=len(same),
            different_pairs=len(different),
            recall=round(float(np.mean(same < match)), 4),
        )


class PairCollector:
    """A collector of same and different pairs from tracked embeddings, fused as they are in matching."""

    def __init__(self) -> None:
        self.pairs: dict[str, Pairs] = defaultdict(Pairs)
        self._pasts: dict[int, deque[tuple[int, int, np.ndarray]]] = {}  # times, counts and fused features

    def __call__(self, embeddings: Embeddings) -> None:
        rows = np.flatnonzero(embeddings.embedded & (embeddings.track_ids >= 0))
        self._pasts = {
            track: past
            for track, past in self._pasts.items()
            if embeddings.captured_ns - past[-1][0] < MAX_GAP_NS
        }
        kinds = [kind_of(embeddings.class_names[row]) for row in rows]
        tracks = embeddings.track_ids[rows].tolist()
        features = [
            self._follow(track, embeddings.features[row], embeddings.captured_ns, self.pairs[kind].same)
            for track, row, kind in zip(tracks, rows, kinds, strict=True)
        ]
        if len(rows) < 2:
            return
        costs = cosine_distances(np.array(features), np.array(features))
        # A box that lies mostly within another may be on the same object.
        covered = box_overlaps(embeddings.xyxy[rows], embeddings.xyxy[rows], of_first=True) > MAX_OVERLAP
        for one, other in zip(*np.nonzero(np.triu(~(covered | covered.T), 1)), strict=True):
            if kinds[one] == kinds[other] and len((pairs := self.pairs[kinds[one]]).different) < MAX_PAIRS:
                pairs.different.append(float(costs[one, other]))
                pairs.tracks.update((tracks[one], tracks[other]))

    def thresholds(self) -> dict[str, Thresholds]:
        """The thresholds of each kind of which enough was seen."""
        return {kind: pairs.thresholds() for kind, pairs in sorted(self.pairs.items()) if pairs.enough}

    def _follow(self, track: int, embedding: np.ndarray, now_ns: int, same: list[float]) -> np.ndarray:
        past = self._pasts.setdefault(track, deque())
        while len(past) > 1 and now_ns - past[1][0] >= MIN_GAP_NS:
            past.popleft()
        if past and now_ns - past[0][0] >= MIN_GAP_NS and len(same) < MAX_PAIRS:
            same.append(float(cosine_distances(embedding[None], past[0][2][None])[0, 0]))
        _, count, feature = past[-1] if past else (0, 0, embedding)
        feature = fused(feature[None], embedding[None], np.array([count]), TRACK_MEMORY)[0]
        past.append((now_ns, count + 1, feature))
        return feature
