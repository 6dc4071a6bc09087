"""The track pool and the base library: from each camera's embeddings to track codes and identities.

An identity is a base code. It has at most one track in the pool, so both tables are keyed by it, and a
one-to-one matching can never give it to two objects of one frame.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.models.metadata import Thresholds
from kerbsight_runtime.reid.embeddings import TRACK_MEMORY, Embeddings
from kerbsight_runtime.reid.gallery import ONE, Gallery, cosine_distances, fused
from kerbsight_runtime.reid.kinds import kind_of
from kerbsight_runtime.reid.matching import AMBIGUOUS, NEW, match_twice, settle_greedily
from kerbsight_runtime.reid.places import compare
from kerbsight_runtime.reid.thresholds import stranger_cost, tightening

POOL_SIZE = 1024
POOL_LIFE_NS = 30 * NS_PER_S
LIBRARY_SIZE, BASE_MEMORY = 20_000, 100
TRACKLET_LIFE_NS = 10 * NS_PER_S
PATIENCE_NS = NS_PER_S  # a tracked object that stays ambiguous for this long is a new one
DOUBT_NS = NS_PER_S // 4  # of embeddings that do not fit a tracklet, before it is matched anew
CONVINCING = 3  # embeddings in a row that undo a tie, or join two identities
YOUNG = 30  # embeddings for which a new identity may still turn out by its appearance to be a known one
SECOND_CHANCES = (3, 8, 20)  # the counts of embeddings at which the whole library is asked again
EARLIER_RUN_NS = -(2**62)


@dataclass(eq=False)
class Tracklet:
    """What is known of one of a camera's own tracks. An untracked object has one for a single frame."""

    track_id: int
    kind: int
    first_ns: int
    seen_ns: int
    agreed_ns: int  # when an embedding last fitted
    feature: np.ndarray
    count: int = 0  # of the embeddings that `feature` averages
    identity: int = -1
    founder: bool = False  # of that identity
    rivals: set[int] = field(default_factory=set)  # until it has an identity: those it was seen beside
    unlike: int = 0  # embeddings in a row that were not of the same object
    astray: int = 0  # embeddings in a row in which another camera saw its identity elsewhere
    double: int = -1  # another identity that it seems to be
    votes: int = 0


@dataclass(eq=False)
class Track:
    """An identity's entry in the pool."""

    code: int
    holders: dict[int, Tracklet] = field(default_factory=dict)  # by camera
    rivals: set[int] = field(default_factory=set)  # identities in the pool that shared a frame with it


@dataclass(frozen=True, eq=False)
class Codes:
    """The identity and track code of each object of a frame, or -1."""

    identities: np.ndarray
    tracks: np.ndarray
    merges: list[tuple[int, int]]  # identities that have ended, each with the one that it is part of


@dataclass(frozen=True, eq=False)
class Queries:
    """Some objects of one frame, as they are compared."""

    tracklets: list[Tracklet]
    places: np.ndarray
    now_ns: int

    def only(self, rows: np.ndarray) -> Queries:
        return Queries([self.tracklets[row] for row in rows], self.places[rows], self.now_ns)


class Identifier:
    """The matcher of embeddings with identities. Call it with the cameras' frames in time order.

    `length` is that of a feature.
    """

    def __init__(
        self,
        length: int,
        thresholds: Callable[[str], Thresholds | None],
        max_speed_mps: Callable[[str], float],
        library_size: int = LIBRARY_SIZE,
    ) -> None:
        self.pool = Gallery(min(POOL_SIZE, library_size), length, TRACK_MEMORY)
        self.library = Gallery(library_size, length, BASE_MEMORY)
        self.tracks: dict[int, Track] = {}  # the pool's, by identity
        self.tracklets: dict[int, Tracklet] = {}  # by the camera's track id
        self.next_identity = self.next_track = 1
        self._rules_of = thresholds, max_speed_mps
        self._kinds: dict[str, int] = {}
        self._rules: list[tuple[Thresholds, float]] = []  # by kind
        self._swept_ns = EARLIER_RUN_NS

    def __call__(self, embeddings: Embeddings) -> Codes:
        self._sweep(embeddings.captured_ns)
        tracklets = self._tracklets_of(embeddings)
        rows = np.array(list(tracklets), np.intp)
        frame = Queries(list(tracklets.values()), embeddings.places[rows], embeddings.captured_ns)
        embedded = embeddings.embedded[rows]
        self._check_places(frame, embeddings.camera)
        sound = self._update_tracklets(
            frame, embeddings.features[rows], embedded, embeddings.whole[rows], embeddings.camera
        )
        waiting = np.flatnonzero(embedded & (_identities(frame) < 0))
        if len(waiting):
            sure = ~embeddings.scraps()[rows] | [each.count > 1 for each in frame.tracklets]
            self._identify(frame, waiting, (embeddings.whole[rows] & sure)[waiting], embeddings.camera)
        shown = np.array([each.identity >= 0 and not each.astray for each in frame.tracklets], bool)
        self._learn(
            frame.only(np.flatnonzero(shown)),
            embeddings.features[rows[shown]],
            sound[shown],
            embeddings.camera,
        )
        self._touch(_identities(frame).tolist(), frame.now_ns)
        self._note_rivals(frame)
        merges = self._join_doubles(frame, np.flatnonzero(shown & sound))

        identities, tracks = np.full((2, len(embeddings.track_ids)), -1, np.int64)
        identities[rows[shown]] = _identities(frame)[shown]
        tracks[rows[shown]] = [self.tracks[code].code for code in identities[rows[shown]].tolist()]
        return Codes(identities, tracks, merges)

    def by_track_id(self) -> dict[int, int]:
        """The identity of each of the cameras' tracks that has one."""
        return {
            key: each.identity
            for key, each in self.tracklets.items()
            if each.identity >= 0 and not each.astray
        }

    def remember(self, code: int, class_name: str, feature: np.ndarray, count: int) -> None:
        """Take an identity from the store. Give the one that was seen last, last."""
        if (kind := self._kind(class_name)) >= 0 and len(self.library) < self.library.capacity:
            self.library.add(code, kind, feature, EARLIER_RUN_NS + len(self.library), count)

    def forget(self, codes: Iterable[int]) -> None:
        """Drop these identities, and the embeddings of whatever has none yet. One in view starts afresh."""
        for code in codes:
            self._leave_pool(code)
            self.library.remove(code)
        for key in [key for key, each in self.tracklets.items() if each.identity < 0]:
            self.tracklets.pop(key).feature[:] = 0

    def _kind(self, class_name: str) -> int:
        if (name := kind_of(class_name)) not in self._kinds:
            thresholds, speed = self._rules_of
            self._kinds[name] = -1
            if own := thresholds(name):
                self._kinds[name] = len(self._rules)
                self._rules.append((own, speed(name)))
        return self._kinds[name]

    def _sweep(self, now_ns: int) -> None:
        if now_ns - self._swept_ns >= NS_PER_S:
            self._swept_ns = now_ns
            facts = self.pool.facts
            for code in facts["code"][now_ns - facts["seen_ns"] > POOL_LIFE_NS].tolist():
                self._leave_pool(code)
            self.tracklets = {
                k: x for k, x in self.tracklets.items() if now_ns - x.seen_ns <= TRACKLET_LIFE_NS
            }

    def _tracklets_of(self, embeddings: Embeddings) -> dict[int, Tracklet]:
        """The tracklets by row, for the objects that have a feature or have had one."""
        tracklets = {}
        now_ns = embeddings.captured_ns
        for row, track_id in enumerate(embeddings.track_ids.tolist()):
            tracklet = self.tracklets.get(track_id)
            if (
                tracklet is None
                and embeddings.embedded[row]
                and (kind := self._kind(embeddings.class_names[row])) >= 0
            ):
                tracklet = Tracklet(track_id, kind, now_ns, now_ns, now_ns, embeddings.features[row].copy())
                if track_id >= 0:
                    self.tracklets[track_id] = tracklet
            if tracklet:
                tracklets[row] = tracklet
                tracklet.seen_ns = now_ns
        for better, worse in embeddings.twins():
            if better in tracklets and worse in tracklets:
                del tracklets[
                    better if tracklets[better].identity < 0 <= tracklets[worse].identity else worse
                ]
        return tracklets

    def _check_places(self, frame: Queries, camera: int) -> None:
        """Mark the tracklets whose identity another camera sees elsewhere at the same time."""
        tied = frame.only(np.flatnonzero(_identities(frame) >= 0))
        if not tied.tracklets:
            return
        known = self.library.facts[self.library.rows_of(_identities(tied).tolist())]
        apart, _ = compare(tied.places, known["place"], _elapsed_s(known, frame), self._speeds_mps(tied))
        for tracklet, astray in zip(tied.tracklets, apart & (known["placed_by"] != camera), strict=True):
            tracklet.astray = tracklet.astray + 1 if astray else 0

    def _update_tracklets(
        self, frame: Queries, features: np.ndarray, embedded: np.ndarray, whole: np.ndarray, camera: int
    ) -> np.ndarray:
        """Fuse each embedding into its tracklet, unless the tracker may have jumped. Returns which."""
        sound = embedded.copy()
        doubted = []
        known = [row for row, each in enumerate(frame.tracklets) if each.count and embedded[row]]
        if known:
            before = np.array([frame.tracklets[row].feature for row in known], np.int32)
            costs = 1 - np.einsum("ij,ij->i", before, features[known].astype(np.int32)) / ONE**2
            for row, cost in zip(known, np.where(whole[known], costs, 0).tolist(), strict=True):
                tracklet = frame.tracklets[row]
                thresholds = self._rules[tracklet.kind][0]
                tracklet.unlike = tracklet.unlike + 1 if cost > stranger_cost(thresholds) else 0
                if cost <= thresholds.new and not tracklet.astray:
                    tracklet.agreed_ns = frame.now_ns
                elif frame.now_ns - tracklet.agreed_ns >= DOUBT_NS:
                    doubted.append(row)
                else:
                    sound[row] = False
        if doubted:
            self._reconsider(frame, np.array(doubted), features[doubted], camera)
            sound[doubted] = [
                not (frame.tracklets[row].unlike or frame.tracklets[row].astray) for row in doubted
            ]
        if tracklets := frame.only(np.flatnonzero(sound)).tracklets:
            kept, counts = np.array([x.feature for x in tracklets]), np.array([x.count for x in tracklets])
            for tracklet, feature in zip(
                tracklets, fused(kept, features[sound], counts, TRACK_MEMORY), strict=True
            ):
                tracklet.feature[:] = feature
                tracklet.count = tracklet.count + 1
        return sound

    def _reconsider(self, frame: Queries, rows: np.ndarray, features: np.ndarray, camera: int) -> None:
        """Match these embeddings as if untracked. Short of better evidence, the tracker is believed."""
        tracklets = frame.only(rows).tracklets
        former = [replace(each) for each in tracklets]
        for tracklet, feature in zip(tracklets, features, strict=True):
            self._untie(tracklet, camera)
            tracklet.feature = feature.copy()
            tracklet.count = tracklet.unlike = 0
        codes, costs, match, new, _ = self._against_pool(frame.only(rows), frame)
        found = [int(codes[x]) if x >= 0 else None for x in match_twice(costs, match, new).tolist()]
        for tracklet, was, identity in zip(tracklets, former, found, strict=True):
            believed = max(was.unlike, was.astray) < CONVINCING and was.identity not in found
            if identity == was.identity or (identity is None and believed):
                vars(tracklet).update(vars(was))
            if identity is not None:
                tracklet.identity = identity
                tracklet.unlike = 0
                tracklet.astray = 0
            if tracklet.identity >= 0:
                self._tie(tracklet, tracklet.identity, camera)

    def _identify(self, frame: Queries, waiting: np.ndarray, good: np.ndarray, camera: int) -> None:
        """Match with the pool, then what is new to it with the library. The ambiguous are left out."""
        queries = frame.only(waiting)
        codes, costs, match, new, _ = self._against_pool(queries, frame)
        chosen = match_twice(costs, match, new)
        for row in np.flatnonzero(chosen >= 0).tolist():
            self._tie(queries.tracklets[row], int(codes[chosen[row]]), camera)

        due = np.array([frame.now_ns - each.first_ns >= PATIENCE_NS for each in queries.tracklets])
        untracked = np.array([each.track_id < 0 for each in queries.tracklets])
        # A scrap seen once, or a part of an object that is walking in, is a poor start for a track.
        fresh = np.flatnonzero((chosen == NEW) & (good | untracked) | (chosen < 0) & due)
        if not len(fresh):
            return
        queries = queries.only(fresh)
        codes, costs, match, new = self._against_library(queries, frame)
        chosen = settle_greedily(costs, match, match_twice(costs, match, new))
        chosen[(chosen == AMBIGUOUS) & due[fresh]] = NEW
        self._touch([*codes[chosen[chosen >= 0]].tolist(), *_identities(frame).tolist()], frame.now_ns)
        self._make_room(int((chosen != AMBIGUOUS).sum()), int((chosen == NEW).sum()))
        for tracklet, column in zip(queries.tracklets, chosen.tolist(), strict=True):
            if column != AMBIGUOUS:
                self._start_track(tracklet, int(codes[column]) if column >= 0 else None, camera)

    def _against_pool(self, queries: Queries, frame: Queries) -> tuple[np.ndarray, ...]:
        """The candidates' codes, their costs, both thresholds, and which pairs are at one place."""
        codes = self.pool.facts["code"].copy()
        costs = cosine_distances(np.array([each.feature for each in queries.tracklets]), self.pool.features)
        allowed, nearness = self._allowed(queries, frame, self.library.rows_of(codes.tolist()))
        match, new = self._thresholds(queries, allowed.sum(axis=1))
        stranger = np.array([stranger_cost(self._rules[each.kind][0]) for each in queries.tracklets])
        # At one place, a pair needs only to look no stranger than two strangers do.
        by_place = np.where(nearness < 1, match[:, None] * (nearness + costs / stranger[:, None]) / 2, np.inf)
        costs = np.where(allowed, np.minimum(costs, by_place), np.inf)
        return codes, costs, match, new, nearness < 1

    def _against_library(self, queries: Queries, frame: Queries) -> tuple[np.ndarray, ...]:
        """The same, for the few identities that are alike enough to matter."""
        features = np.array([each.feature for each in queries.tracklets])
        match, new = self._thresholds(
            queries, np.array([self.library.kinds[each.kind] for each in queries.tracklets])
        )
        near = self.library.near(features, new)
        costs = cosine_distances(features, self.library.features[near])
        (allowed, _) = self._allowed(queries, frame, near)
        return self.library.facts["code"][near], np.where(allowed, costs, np.inf), match, new

    def _allowed(self, queries: Queries, frame: Queries, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows of the library each object can be, and how near they are to one place."""
        known = self.library.facts[rows]
        allowed = np.array([each.kind for each in queries.tracklets])[:, None] == known["kind"]
        columns = dict(zip(known["code"].tolist(), range(len(known)), strict=True))
        allowed[:, [columns[each.identity] for each in frame.tracklets if each.identity in columns]] = False
        for row, tracklet in enumerate(queries.tracklets):
            rivals = self.tracks[tracklet.identity].rivals if tracklet.identity >= 0 else tracklet.rivals
            if rivals:
                allowed[row, [columns[code] for code in rivals & columns.keys()]] = False
        if np.isnan(queries.places[:, 0]).all() or np.isnan(known["place"][:, 0]).all():
            return allowed, np.full(allowed.shape, np.inf, np.float32)
        speeds_mps = self._speeds_mps(queries)[:, None]
        apart, nearness = compare(
            queries.places[:, None], known["place"], _elapsed_s(known, frame), speeds_mps
        )
        return allowed & ~apart, nearness

    def _thresholds(self, queries: Queries, crowds: np.ndarray) -> np.ndarray:
        own = [self._rules[each.kind][0] for each in queries.tracklets]
        factors = [tightening(each.spread, crowd) for each, crowd in zip(own, crowds.tolist(), strict=True)]
        return np.array([(each.match, each.new) for each in own], np.float32).T * np.array(
            factors, np.float32
        )

    def _speeds_mps(self, queries: Queries) -> np.ndarray:
        return np.array([self._rules[each.kind][1] for each in queries.tracklets], np.float32)

    def _touch(self, codes: list[int], now_ns: int) -> None:
        for gallery in (self.pool, self.library):
            gallery.facts["seen_ns"][gallery.rows_of([x for x in codes if x in gallery.rows])] = now_ns

    def _make_room(self, tracks: int, identities: int) -> None:
        if (excess := len(self.library) + identities - self.library.capacity) > 0:
            for code in self.library.oldest(excess):
                self._leave_pool(code)
                self.library.remove(code)
        if (excess := len(self.pool) + tracks - self.pool.capacity) > 0:
            for code in self.pool.oldest(excess):
                self._leave_pool(code)

    def _start_track(self, tracklet: Tracklet, identity: int | None, camera: int) -> None:
        """A new track code, for a known identity or a new one. It takes over from the identity's last."""
        if founder := identity is None:
            identity = self.next_identity
            self.next_identity = self.next_identity + 1
            self.library.add(identity, tracklet.kind, tracklet.feature, tracklet.seen_ns, tracklet.count - 1)
        assert identity is not None
        self.pool.remove(identity)
        self.pool.add(identity, tracklet.kind, tracklet.feature, tracklet.seen_ns, tracklet.count - 1)
        self.tracks.setdefault(identity, Track(0)).code = self.next_track
        self.next_track += 1
        self._tie(tracklet, identity, camera)
        tracklet.founder = founder

    def _tie(self, tracklet: Tracklet, identity: int, camera: int) -> None:
        track = self.tracks[identity]
        if former := track.holders.get(camera):
            self._untie(former, camera)
        track.holders[camera] = tracklet
        tracklet.identity = identity
        for rival in tracklet.rivals & self.tracks.keys():
            track.rivals.add(rival)
            self.tracks[rival].rivals.add(identity)
        tracklet.rivals.clear()

    def _untie(self, tracklet: Tracklet, camera: int) -> None:
        if tracklet.identity >= 0:
            del self.tracks[tracklet.identity].holders[camera]
        tracklet.identity = -1
        tracklet.founder = False
        tracklet.astray = 0
        tracklet.votes = 0
        tracklet.first_ns = tracklet.seen_ns

    def _leave_pool(self, identity: int) -> None:
        if track := self.tracks.get(identity):
            for camera, tracklet in list(track.holders.items()):
                self._untie(tracklet, camera)
            for rival in track.rivals:
                self.tracks[rival].rivals.discard(identity)
            del self.tracks[identity]
            self.pool.remove(identity)

    def _learn(self, tied: Queries, features: np.ndarray, sound: np.ndarray, camera: int) -> None:
        """Fuse the embeddings into both tables, and keep each place unless another camera's is sharper."""
        codes = _identities(tied)
        for gallery in (self.pool, self.library):
            gallery.fuse(gallery.rows_of(codes[sound].tolist()), features[sound])
        facts = self.library.facts
        rows = self.library.rows_of(codes.tolist())
        known = facts[rows]
        blurred_m = known["place"][:, 2] + self._speeds_mps(tied) * _elapsed_s(known, tied)
        better = np.isfinite(tied.places[:, 0]) & (
            (known["placed_by"] == camera) | ~(blurred_m < tied.places[:, 2])
        )
        rows = rows[better]
        facts["place"][rows] = tied.places[better]
        facts["placed_ns"][rows] = tied.now_ns
        facts["placed_by"][rows] = camera

    def _note_rivals(self, frame: Queries) -> None:
        """Record that the objects of one frame are different for good."""
        present = {each.identity for each in frame.tracklets if each.identity >= 0 and not each.astray}
        for tracklet in frame.tracklets:
            if tracklet.identity in present:
                self.tracks[tracklet.identity].rivals |= present - {tracklet.identity}
            elif tracklet.identity < 0:
                tracklet.rivals |= present

    def _join_doubles(self, frame: Queries, rows: np.ndarray) -> list[tuple[int, int]]:
        """Merge two identities if they keep standing at one place, or a new one proves to be known."""
        young = np.array([each.founder and each.count <= YOUNG for each in frame.tracklets], bool)
        settled = np.array([each.track_id >= 0 and each.count > 1 for each in frame.tracklets], bool)
        rows = rows[settled[rows] & (young[rows] | np.isfinite(frame.places[rows, 0]))]
        if not len(rows):
            return []
        queries = frame.only(rows)
        merges = []
        codes, costs, match, new, at_one_place = self._against_pool(queries, frame)
        chosen = match_twice(np.where(at_one_place | young[rows, None], costs, np.inf), match, new)
        for tracklet, column in zip(queries.tracklets, chosen.tolist(), strict=True):
            double = int(codes[column]) if column >= 0 else -1
            tracklet.votes = (tracklet.votes if double == tracklet.double else 0) + (double >= 0)
            tracklet.double = double
            if tracklet.votes >= CONVINCING:
                merges.append(self._merge(tracklet, double))
        again = [row for row in rows.tolist() if frame.tracklets[row].count in SECOND_CHANCES]
        queries = frame.only(np.array([row for row in again if frame.tracklets[row].founder], np.intp))
        if queries.tracklets:
            codes, costs, match, new = self._against_library(queries, frame)
            for tracklet, column in zip(
                queries.tracklets, match_twice(costs, match, new).tolist(), strict=True
            ):
                if column >= 0:
                    merges.append(self._merge(tracklet, int(codes[column])))
        return merges

    def _merge(self, tracklet: Tracklet, other: int) -> tuple[int, int]:
        """Merge two identities into the older one. Returns the one that ends, then the one that is kept."""
        kept, gone = sorted((tracklet.identity, other))
        own = self.tracks[tracklet.identity]
        theirs = self.tracks.get(other, Track(0))
        holders = [*theirs.holders.items(), *own.holders.items()]
        rivals = theirs.rivals | own.rivals
        row = self.pool.rows[tracklet.identity]
        base = self.library.rows_of([tracklet.identity, kept, gone])
        feature = self.pool.features[row].copy()
        count = int(self.pool.facts["count"][row])
        for fact in ("seen_ns", "place", "placed_ns", "placed_by"):
            self.library.facts[fact][base[1]] = self.library.facts[fact][base[0]]
        self.library.fuse(base[1:2], self.library.features[base[2:]])
        self._leave_pool(kept)
        self._leave_pool(gone)
        self.library.remove(gone)
        self.pool.add(kept, tracklet.kind, feature, tracklet.seen_ns, count)
        self.tracks[kept] = Track(own.code)
        for camera, holder in sorted(holders, key=lambda each: each[1].seen_ns):
            holder.rivals = set(rivals)
            self._tie(holder, kept, camera)
        for each in self.tracklets.values():
            if gone in each.rivals:
                each.rivals.add(kept)
        return gone, kept


def _identities(queries: Queries) -> np.ndarray:
    return np.array([each.identity for each in queries.tracklets], np.int64)


def _elapsed_s(known: np.ndarray, frame: Queries) -> np.ndarray:
    return (np.abs(frame.now_ns - known["placed_ns"]) / NS_PER_S).astype(np.float32)
