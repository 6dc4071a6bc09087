"""The track pool and the base library: from each camera's looks to track codes and identities.

An identity is a base code. It has at most one track in the pool, so both tables are keyed by it, and a
one-to-one matching can never give it to two objects of one frame.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.identity.gallery import ONE, Gallery, cosine_costs, fused
from kerbsight_runtime.identity.looks import TRACK_MEMORY, Looks, kind_of
from kerbsight_runtime.identity.matching import AMBIGUOUS, NEW, match_twice, settle_greedily
from kerbsight_runtime.identity.places import compare
from kerbsight_runtime.identity.thresholds import stranger_cost, tightening
from kerbsight_runtime.models.metadata import Thresholds

POOL_SIZE, POOL_LIFE_NS = 1024, 30 * NS_PER_S
LIBRARY_SIZE, BASE_MEMORY = 20_000, 100
FOLLOW_LIFE_NS = 10 * NS_PER_S
PATIENCE_NS = NS_PER_S  # a followed object that stays ambiguous for this long is a new one
DOUBT_NS = NS_PER_S // 4  # of looks that do not fit a follow, before it is matched anew
CONVINCING = 3  # looks in a row that undo a tie, or join two identities
YOUNG = 30  # looks for which a new identity may still turn out by its appearance to be a known one
SECOND_CHANCES = (3, 8, 20)  # the looks at which the whole library is asked again
EARLIER_RUN_NS = -(2**62)


@dataclass(eq=False)
class Follow:
    """What is known of one of a camera's own tracks. An untracked object has one for a single frame."""

    track_id: int
    kind: int
    first_ns: int
    seen_ns: int
    agreed_ns: int  # when a look last fitted
    feature: np.ndarray
    looks: int = 0
    identity: int = -1
    founder: bool = False  # of that identity
    rivals: set[int] = field(default_factory=set)  # until it has an identity: those it was seen beside
    unlike: int = 0  # looks in a row that were not of the same object
    astray: int = 0  # looks in a row in which another camera saw its identity elsewhere
    double: int = -1  # another identity that it seems to be
    votes: int = 0


@dataclass(eq=False)
class Track:
    code: int
    holders: dict[int, Follow] = field(default_factory=dict)  # by camera
    rivals: set[int] = field(default_factory=set)  # identities in the pool that shared a frame with it


@dataclass(frozen=True, eq=False)
class Codes:
    """For each object of a frame, or -1."""

    identities: np.ndarray
    tracks: np.ndarray
    merges: list[tuple[int, int]]  # identities that have ended, each with the one that it is part of


@dataclass(frozen=True, eq=False)
class Asked:
    """Some objects of one frame, as they are compared."""

    follows: list[Follow]
    places: np.ndarray
    now_ns: int

    def only(self, rows: np.ndarray) -> Asked:
        return Asked([self.follows[row] for row in rows], self.places[rows], self.now_ns)


class Identifier:
    """Call it with each camera's frames in the order of their times. `length` is that of a feature."""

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
        self.follows: dict[int, Follow] = {}  # by the camera's track id
        self.next_identity = self.next_track = 1
        self._rules_of = thresholds, max_speed_mps
        self._kinds: dict[str, int] = {}
        self._rules: list[tuple[Thresholds, float]] = []  # by kind
        self._swept_ns = EARLIER_RUN_NS

    def __call__(self, looks: Looks) -> Codes:
        self._sweep(looks.captured_ns)
        follows = self._follow(looks)
        rows = np.array(list(follows), np.intp)
        frame = Asked(list(follows.values()), looks.places[rows], looks.captured_ns)
        embedded = looks.embedded[rows]
        self._check_places(frame, looks.camera)
        sound = self._look_again(frame, looks.features[rows], embedded, looks.whole[rows], looks.camera)
        waiting = np.flatnonzero(embedded & (_identities(frame) < 0))
        if len(waiting):
            sure = ~looks.scraps()[rows] | [each.looks > 1 for each in frame.follows]
            self._identify(frame, waiting, (looks.whole[rows] & sure)[waiting], looks.camera)
        shown = np.array([each.identity >= 0 and not each.astray for each in frame.follows], bool)
        self._learn(
            frame.only(np.flatnonzero(shown)), looks.features[rows[shown]], sound[shown], looks.camera
        )
        self._touch(_identities(frame).tolist(), frame.now_ns)
        self._note_rivals(frame)
        merges = self._join_doubles(frame, np.flatnonzero(shown & sound))

        identities, tracks = np.full((2, len(looks.track_ids)), -1, np.int64)
        identities[rows[shown]] = _identities(frame)[shown]
        tracks[rows[shown]] = [self.tracks[code].code for code in identities[rows[shown]].tolist()]
        return Codes(identities, tracks, merges)

    def by_track_id(self) -> dict[int, int]:
        """The identity of each of the cameras' tracks that has one."""
        return {
            key: each.identity for key, each in self.follows.items() if each.identity >= 0 and not each.astray
        }

    def remember(self, code: int, class_name: str, feature: np.ndarray, looks: int) -> None:
        """Take an identity from the store. Give the one that was seen last, last."""
        if (kind := self._kind(class_name)) >= 0 and len(self.library) < self.library.capacity:
            self.library.add(code, kind, feature, EARLIER_RUN_NS + len(self.library), looks)

    def forget(self, codes: Iterable[int]) -> None:
        """Drop these identities, and the looks of whatever has none yet. One in view starts afresh."""
        for code in codes:
            self._leave_pool(code)
            self.library.remove(code)
        for key in [key for key, each in self.follows.items() if each.identity < 0]:
            self.follows.pop(key).feature[:] = 0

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
            self._swept_ns, facts = now_ns, self.pool.facts
            for code in facts["code"][now_ns - facts["seen_ns"] > POOL_LIFE_NS].tolist():
                self._leave_pool(code)
            self.follows = {k: x for k, x in self.follows.items() if now_ns - x.seen_ns <= FOLLOW_LIFE_NS}

    def _follow(self, looks: Looks) -> dict[int, Follow]:
        """By row, for the objects that have a feature or have had one."""
        follows, now_ns = {}, looks.captured_ns
        for row, track_id in enumerate(looks.track_ids.tolist()):
            follow = self.follows.get(track_id)
            if follow is None and looks.embedded[row] and (kind := self._kind(looks.class_names[row])) >= 0:
                follow = Follow(track_id, kind, now_ns, now_ns, now_ns, looks.features[row].copy())
                if track_id >= 0:
                    self.follows[track_id] = follow
            if follow:
                follows[row], follow.seen_ns = follow, now_ns
        for better, worse in looks.twins():
            if better in follows and worse in follows:
                del follows[better if follows[better].identity < 0 <= follows[worse].identity else worse]
        return follows

    def _check_places(self, frame: Asked, camera: int) -> None:
        """An identity cannot be in two places at once. Within one camera, its tracker is believed."""
        tied = frame.only(np.flatnonzero(_identities(frame) >= 0))
        if not tied.follows:
            return
        known = self.library.facts[self.library.rows_of(_identities(tied).tolist())]
        apart, _ = compare(tied.places, known["place"], _elapsed_s(known, frame), self._speeds_mps(tied))
        for follow, astray in zip(tied.follows, apart & (known["placed_by"] != camera), strict=True):
            follow.astray = follow.astray + 1 if astray else 0

    def _look_again(
        self, frame: Asked, features: np.ndarray, embedded: np.ndarray, whole: np.ndarray, camera: int
    ) -> np.ndarray:
        """Fuse each look into its follow, unless the tracker may have jumped. Returns which were fused."""
        sound, doubted = embedded.copy(), []
        known = [row for row, each in enumerate(frame.follows) if each.looks and embedded[row]]
        if known:
            before = np.array([frame.follows[row].feature for row in known], np.int32)
            costs = 1 - np.einsum("ij,ij->i", before, features[known].astype(np.int32)) / ONE**2
            for row, cost in zip(known, np.where(whole[known], costs, 0).tolist(), strict=True):
                follow = frame.follows[row]
                thresholds = self._rules[follow.kind][0]
                follow.unlike = follow.unlike + 1 if cost > stranger_cost(thresholds) else 0
                if cost <= thresholds.new and not follow.astray:
                    follow.agreed_ns = frame.now_ns
                elif frame.now_ns - follow.agreed_ns >= DOUBT_NS:
                    doubted.append(row)
                else:
                    sound[row] = False
        if doubted:
            self._reconsider(frame, np.array(doubted), features[doubted], camera)
            sound[doubted] = [not (frame.follows[row].unlike or frame.follows[row].astray) for row in doubted]
        if follows := frame.only(np.flatnonzero(sound)).follows:
            kept, counts = np.array([x.feature for x in follows]), np.array([x.looks for x in follows])
            for follow, feature in zip(
                follows, fused(kept, features[sound], counts, TRACK_MEMORY), strict=True
            ):
                follow.feature[:], follow.looks = feature, follow.looks + 1
        return sound

    def _reconsider(self, frame: Asked, rows: np.ndarray, features: np.ndarray, camera: int) -> None:
        """Match these looks as if they were untracked. Short of better evidence, the tracker is believed."""
        follows = frame.only(rows).follows
        former = [replace(each) for each in follows]
        for follow, feature in zip(follows, features, strict=True):
            self._untie(follow, camera)
            follow.feature, follow.looks, follow.unlike = feature.copy(), 0, 0
        codes, costs, match, new, _ = self._against_pool(frame.only(rows), frame)
        found = [int(codes[x]) if x >= 0 else None for x in match_twice(costs, match, new).tolist()]
        for follow, was, identity in zip(follows, former, found, strict=True):
            believed = max(was.unlike, was.astray) < CONVINCING and was.identity not in found
            if identity == was.identity or (identity is None and believed):
                vars(follow).update(vars(was))
            if identity is not None:
                follow.identity, follow.unlike, follow.astray = identity, 0, 0
            if follow.identity >= 0:
                self._tie(follow, follow.identity, camera)

    def _identify(self, frame: Asked, waiting: np.ndarray, good: np.ndarray, camera: int) -> None:
        """Match with the pool, then what is new to it with the library. The ambiguous are left out."""
        asked = frame.only(waiting)
        codes, costs, match, new, _ = self._against_pool(asked, frame)
        chosen = match_twice(costs, match, new)
        for row in np.flatnonzero(chosen >= 0).tolist():
            self._tie(asked.follows[row], int(codes[chosen[row]]), camera)

        due = np.array([frame.now_ns - each.first_ns >= PATIENCE_NS for each in asked.follows])
        untracked = np.array([each.track_id < 0 for each in asked.follows])
        # A scrap seen once, or a part of an object that is walking in, is a poor start for a track.
        fresh = np.flatnonzero((chosen == NEW) & (good | untracked) | (chosen < 0) & due)
        if not len(fresh):
            return
        asked = asked.only(fresh)
        codes, costs, match, new = self._against_library(asked, frame)
        chosen = settle_greedily(costs, match, match_twice(costs, match, new))
        chosen[(chosen == AMBIGUOUS) & due[fresh]] = NEW
        self._touch([*codes[chosen[chosen >= 0]].tolist(), *_identities(frame).tolist()], frame.now_ns)
        self._make_room(int((chosen != AMBIGUOUS).sum()), int((chosen == NEW).sum()))
        for follow, column in zip(asked.follows, chosen.tolist(), strict=True):
            if column != AMBIGUOUS:
                self._start_track(follow, int(codes[column]) if column >= 0 else None, camera)

    def _against_pool(self, asked: Asked, frame: Asked) -> tuple[np.ndarray, ...]:
        """The candidates' codes, their costs, both thresholds, and which pairs are at one place."""
        codes = self.pool.facts["code"].copy()
        costs = cosine_costs(np.array([each.feature for each in asked.follows]), self.pool.features)
        allowed, nearness = self._allowed(asked, frame, self.library.rows_of(codes.tolist()))
        match, new = self._thresholds(asked, allowed.sum(axis=1))
        stranger = np.array([stranger_cost(self._rules[each.kind][0]) for each in asked.follows])
        # At one place, a pair needs only to look no stranger than two strangers do.
        by_place = np.where(nearness < 1, match[:, None] * (nearness + costs / stranger[:, None]) / 2, np.inf)
        costs = np.where(allowed, np.minimum(costs, by_place), np.inf)
        return codes, costs, match, new, nearness < 1

    def _against_library(self, asked: Asked, frame: Asked) -> tuple[np.ndarray, ...]:
        """The same, for the few identities that are alike enough to matter."""
        features = np.array([each.feature for each in asked.follows])
        match, new = self._thresholds(
            asked, np.array([self.library.kinds[each.kind] for each in asked.follows])
        )
        near = self.library.near(features, new)
        costs, (allowed, _) = (
            cosine_costs(features, self.library.features[near]),
            self._allowed(asked, frame, near),
        )
        return self.library.facts["code"][near], np.where(allowed, costs, np.inf), match, new

    def _allowed(self, asked: Asked, frame: Asked, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows of the library each object can be, and how near they are to one place."""
        known = self.library.facts[rows]
        allowed = np.array([each.kind for each in asked.follows])[:, None] == known["kind"]
        columns = dict(zip(known["code"].tolist(), range(len(known)), strict=True))
        allowed[:, [columns[each.identity] for each in frame.follows if each.identity in columns]] = False
        for row, follow in enumerate(asked.follows):
            rivals = self.tracks[follow.identity].rivals if follow.identity >= 0 else follow.rivals
            if rivals:
                allowed[row, [columns[code] for code in rivals & columns.keys()]] = False
        if np.isnan(asked.places[:, 0]).all() or np.isnan(known["place"][:, 0]).all():
            return allowed, np.full(allowed.shape, np.inf, np.float32)
        speeds_mps = self._speeds_mps(asked)[:, None]
        apart, nearness = compare(asked.places[:, None], known["place"], _elapsed_s(known, frame), speeds_mps)
        return allowed & ~apart, nearness

    def _thresholds(self, asked: Asked, crowds: np.ndarray) -> np.ndarray:
        own = [self._rules[each.kind][0] for each in asked.follows]
        factors = [tightening(each.spread, crowd) for each, crowd in zip(own, crowds.tolist(), strict=True)]
        return np.array([(each.match, each.new) for each in own], np.float32).T * np.array(
            factors, np.float32
        )

    def _speeds_mps(self, asked: Asked) -> np.ndarray:
        return np.array([self._rules[each.kind][1] for each in asked.follows], np.float32)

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

    def _start_track(self, follow: Follow, identity: int | None, camera: int) -> None:
        """A new track code, for a known identity or a new one. It takes over from the identity's last."""
        if founder := identity is None:
            identity, self.next_identity = self.next_identity, self.next_identity + 1
            self.library.add(identity, follow.kind, follow.feature, follow.seen_ns, follow.looks - 1)
        assert identity is not None
        self.pool.remove(identity)
        self.pool.add(identity, follow.kind, follow.feature, follow.seen_ns, follow.looks - 1)
        self.tracks.setdefault(identity, Track(0)).code = self.next_track
        self.next_track += 1
        self._tie(follow, identity, camera)
        follow.founder = founder

    def _tie(self, follow: Follow, identity: int, camera: int) -> None:
        track = self.tracks[identity]
        if former := track.holders.get(camera):
            self._untie(former, camera)
        track.holders[camera], follow.identity = follow, identity
        for rival in follow.rivals & self.tracks.keys():
            track.rivals.add(rival)
            self.tracks[rival].rivals.add(identity)
        follow.rivals.clear()

    def _untie(self, follow: Follow, camera: int) -> None:
        if follow.identity >= 0:
            del self.tracks[follow.identity].holders[camera]
        follow.identity, follow.founder, follow.astray, follow.votes = -1, False, 0, 0
        follow.first_ns = follow.seen_ns

    def _leave_pool(self, identity: int) -> None:
        if track := self.tracks.get(identity):
            for camera, follow in list(track.holders.items()):
                self._untie(follow, camera)
            for rival in track.rivals:
                self.tracks[rival].rivals.discard(identity)
            del self.tracks[identity]
            self.pool.remove(identity)

    def _learn(self, tied: Asked, features: np.ndarray, sound: np.ndarray, camera: int) -> None:
        """Fuse the looks into both tables, and keep each place unless another camera has a sharper one."""
        codes = _identities(tied)
        for gallery in (self.pool, self.library):
            gallery.fuse(gallery.rows_of(codes[sound].tolist()), features[sound])
        facts, rows = self.library.facts, self.library.rows_of(codes.tolist())
        known = facts[rows]
        blurred_m = known["place"][:, 2] + self._speeds_mps(tied) * _elapsed_s(known, tied)
        better = np.isfinite(tied.places[:, 0]) & (
            (known["placed_by"] == camera) | ~(blurred_m < tied.places[:, 2])
        )
        rows = rows[better]
        facts["place"][rows], facts["placed_ns"][rows] = tied.places[better], tied.now_ns
        facts["placed_by"][rows] = camera

    def _note_rivals(self, frame: Asked) -> None:
        """Objects that share a frame are different for good."""
        present = {each.identity for each in frame.follows if each.identity >= 0 and not each.astray}
        for follow in frame.follows:
            if follow.identity in present:
                self.tracks[follow.identity].rivals |= present - {follow.identity}
            elif follow.identity < 0:
                follow.rivals |= present

    def _join_doubles(self, frame: Asked, rows: np.ndarray) -> list[tuple[int, int]]:
        """Two identities become one if they keep standing at one place, or a new one proves to be known."""
        young = np.array([each.founder and each.looks <= YOUNG for each in frame.follows], bool)
        settled = np.array([each.track_id >= 0 and each.looks > 1 for each in frame.follows], bool)
        rows = rows[settled[rows] & (young[rows] | np.isfinite(frame.places[rows, 0]))]
        if not len(rows):
            return []
        asked, merges = frame.only(rows), []
        codes, costs, match, new, at_one_place = self._against_pool(asked, frame)
        chosen = match_twice(np.where(at_one_place | young[rows, None], costs, np.inf), match, new)
        for follow, column in zip(asked.follows, chosen.tolist(), strict=True):
            double = int(codes[column]) if column >= 0 else -1
            follow.votes = (follow.votes if double == follow.double else 0) + (double >= 0)
            follow.double = double
            if follow.votes >= CONVINCING:
                merges.append(self._merge(follow, double))
        again = [row for row in rows.tolist() if frame.follows[row].looks in SECOND_CHANCES]
        asked = frame.only(np.array([row for row in again if frame.follows[row].founder], np.intp))
        if asked.follows:
            codes, costs, match, new = self._against_library(asked, frame)
            for follow, column in zip(asked.follows, match_twice(costs, match, new).tolist(), strict=True):
                if column >= 0:
                    merges.append(self._merge(follow, int(codes[column])))
        return merges

    def _merge(self, follow: Follow, other: int) -> tuple[int, int]:
        """The follow's track goes on under the older of the two identities."""
        kept, gone = sorted((follow.identity, other))
        own, theirs = self.tracks[follow.identity], self.tracks.get(other, Track(0))
        holders, rivals = [*theirs.holders.items(), *own.holders.items()], theirs.rivals | own.rivals
        row, base = self.pool.rows[follow.identity], self.library.rows_of([follow.identity, kept, gone])
        feature, looks = self.pool.features[row].copy(), int(self.pool.facts["looks"][row])
        for fact in ("seen_ns", "place", "placed_ns", "placed_by"):
            self.library.facts[fact][base[1]] = self.library.facts[fact][base[0]]
        self.library.fuse(base[1:2], self.library.features[base[2:]])
        self._leave_pool(kept)
        self._leave_pool(gone)
        self.library.remove(gone)
        self.pool.add(kept, follow.kind, feature, follow.seen_ns, looks)
        self.tracks[kept] = Track(own.code)
        for camera, holder in sorted(holders, key=lambda each: each[1].seen_ns):
            holder.rivals = set(rivals)
            self._tie(holder, kept, camera)
        for each in self.follows.values():
            if gone in each.rivals:
                each.rivals.add(kept)
        return gone, kept


def _identities(asked: Asked) -> np.ndarray:
    return np.array([each.identity for each in asked.follows], np.int64)


def _elapsed_s(known: np.ndarray, frame: Asked) -> np.ndarray:
    return (np.abs(frame.now_ns - known["placed_ns"]) / NS_PER_S).astype(np.float32)
