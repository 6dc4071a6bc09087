"""The paper's method, and what tracks and places add to it."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from kerbsight_runtime.reid import identifier as module
from kerbsight_runtime.reid.gallery import Gallery, cosine_distances, to_features
from kerbsight_runtime.reid.matching import AMBIGUOUS, NEW, assign, match_twice, settle_greedily
from kerbsight_runtime.reid.thresholds import PairCollector, tightening
from people import LENGTH, PEOPLE, A, B, C, D, embeddings, identifier, unlike

SEEDS = st.integers(0, 2**32 - 1)


def given_by(one):
    return lambda *seen, **options: one(embeddings(*seen, **options)).identities.tolist()


@given(SEEDS, st.integers(0, 12), st.integers(0, 9), st.sampled_from([1, 3, 33, 512]))
def test_costs_are_scipys_cosine_distances(seed, rows, columns, length):
    rng = np.random.default_rng(seed)
    asked, kept = rng.normal(size=(rows, length)), rng.normal(size=(columns, length))
    costs = cosine_distances(to_features(asked), to_features(kept))
    np.testing.assert_allclose(costs, cdist(asked, kept, "cosine"), atol=2e-4)
    gallery, limits = Gallery(9, length, 10), rng.uniform(0, 1.2, rows).astype(np.float32)
    for code, feature in enumerate(to_features(kept)):
        gallery.add(code, 0, feature, 0)
    near = np.flatnonzero((costs < limits[:, None]).any(axis=0))
    assert gallery.near(to_features(asked), limits).tolist() == near.tolist()


@given(SEEDS)
def test_a_matching_is_the_best_of_all(seed):
    costs = np.random.default_rng(seed).uniform(0, 1, (3, 4))
    chosen = assign(costs, np.full(3, 0.4))
    best = max(sum(max(0.4 - costs[pair], 0) for pair in enumerate(x)) for x in permutations(range(4), 3))
    assert sum(0.4 - costs[pair] for pair in enumerate(chosen) if pair[1] >= 0) == pytest.approx(best)


def test_where_the_matchings_disagree_the_library_takes_the_most_alike_pair_first():
    costs, match, new = np.array([[0.1, 0.3], [0.35, 1], [1, 1]]), np.full(3, 0.4), np.full(3, 0.65)
    chosen = match_twice(costs, match, new)
    assert chosen.tolist() == [AMBIGUOUS, AMBIGUOUS, NEW]
    assert settle_greedily(costs, match, chosen).tolist() == [0, AMBIGUOUS, NEW]


@pytest.mark.parametrize(("cost", "code"), [(0.39, 1), (0.41, -1), (0.64, -1), (0.66, 2)])
def test_a_look_is_matched_discarded_or_new(cost, code):
    one = identifier()
    one(embeddings(0, A))
    codes = one(embeddings(1, unlike(A, cost), camera=1))
    assert (codes.identities.tolist(), codes.tracks.tolist()) == ([code], [code])
    moved = cosine_distances(one.pool.features[:1], to_features(A[None]))[0, 0] > 0.01
    assert moved == (code == 1)


def test_fusion_follows_someone_who_turns_around():
    see = given_by(identifier())
    angles = np.linspace(0, np.pi / 2, 30)
    assert {see(step, np.cos(x) * A + np.sin(x) * B)[0] for step, x in enumerate(angles)} == {1}


def test_the_library_ties_a_later_track_to_its_identity():
    one = identifier()
    one(embeddings(0, A, B))
    codes = one(embeddings(100, B, C, camera=1))
    assert (codes.identities.tolist(), codes.tracks.tolist()) == ([2, 3], [3, 4])


def test_look_alikes_in_one_frame_never_share_an_identity():
    see = given_by(identifier())
    assert see(0, A) == [1]
    assert see(100, unlike(A, 0.2), unlike(A, 0.1)) == [2, 1]


def test_one_who_was_seen_beside_another_does_not_inherit_their_identity():
    see = given_by(identifier())
    assert see(0, A, ids=[1]) == [1]
    assert see(0.1, A, A, ids=[1, 2], whole=False) == [1, -1]
    assert {see(0.1 * step, A, ids=[2])[0] for step in range(2, 40)} == {2}


def test_kinds_stay_apart_and_one_without_thresholds_has_no_identity():
    see = given_by(identifier())
    assert see(0, A, A, classes=["car", "bench"]) == [1, -1]
    assert see(1, A, classes=["person"]) == [2]
    assert see(2, A, classes=["Truck"]) == [1]


def test_a_second_box_on_one_object_gets_no_identity():
    one, seen = identifier(), embeddings(0, A, A, ids=[1, 2], classes=["truck", "car"])
    seen = replace(seen, xyxy=seen.xyxy[[0, 0]], scores=np.float32([0.6, 0.9]))
    assert one(seen).identities.tolist() == [-1, 1]
    assert one(replace(seen, captured_ns=10**8, scores=seen.scores[::-1])).identities.tolist() == [-1, 1]


def test_a_tracked_object_is_not_ambiguous_for_ever():
    see = given_by(identifier())
    see(0, A)
    assert [see(1 + step / 2, unlike(A, 0.5), ids=[7], camera=1)[0] for step in range(4)] == [-1, -1, 2, 2]


@pytest.mark.parametrize("later_s", [1, 100], ids=["pool", "library"])
def test_a_new_identity_that_proves_to_be_known_is_merged(later_s):
    one = identifier()
    one(embeddings(0, A, ids=[1]))
    costs = [0.7] + [0.2] * 9
    codes = [one(embeddings(later_s + n / 10, unlike(A, x), ids=[2], camera=1)) for n, x in enumerate(costs)]
    assert (codes[0].identities[0], codes[-1].identities[0]) == (2, 1)
    assert [merge for each in codes for merge in each.merges] == [(2, 1)]


def test_when_the_tracker_swaps_two_people_they_keep_their_identities():
    see = given_by(identifier())
    assert see(0, A, B, ids=[1, 2]) == [1, 2]
    assert see(0.5, A, B, ids=[2, 1]) == [1, 2]


def test_a_passing_occlusion_changes_nothing_but_a_jump_to_a_stranger_does():
    see = given_by(identifier())
    found = [see(step / 10, person, ids=[1])[0] for step, person in enumerate([A, A, B, B, A, C, C, C, C])]
    assert found == [1, 1, 1, 1, 1, 1, 1, 2, 2]


def test_nobody_is_in_two_places_at_once_or_faster_than_the_limit():
    for seconds, code in ((0, 2), (3, 2), (5, 1)):
        see = given_by(identifier())
        see(0, A, at=[0])
        assert see(seconds, A, at=[20], camera=1) == [code]


def test_a_tie_is_undone_once_places_show_it_to_be_wrong():
    see = given_by(identifier())
    assert see(0, A, ids=[1]) == see(0, A, ids=[2], camera=1) == [1]
    found = [
        see(n / 10, A, ids=[1], at=[0]) + see(n / 10, A, ids=[2], at=[20], camera=1) for n in range(1, 9)
    ]
    assert found[0] == [1, -1]
    assert found[-1] == [1, 2]


def test_views_of_one_place_are_one_object_however_unlike():
    see = given_by(identifier())
    see(0, A, B, at=[0, 1])
    assert see(0, unlike(B, 0.7), unlike(A, 0.7), D, at=[1.1, 0.1, 5], camera=1) == [2, 1, 3]


def test_two_identities_that_come_to_stand_at_one_place_are_merged():
    see = given_by(identifier())
    for step in range(50):
        at = [0] if step >= 40 else None
        found = see(step / 10, A, ids=[1], at=at) + see(step / 10, unlike(A, 0.7), ids=[2], at=at, camera=1)
        assert step >= 40 or found == [1, 2]
    assert found == [1, 1]


@settings(max_examples=25)
@given(SEEDS)
def test_whatever_is_seen_the_tables_stay_bounded_and_a_frame_has_no_identity_twice(seed):
    rng, one, seconds = np.random.default_rng(seed), identifier(library_size=12), 0
    for _ in range(40):
        seconds += rng.choice([0, 0.1, 0.5, 40], p=[0.3, 0.4, 0.27, 0.03])
        camera, count = int(rng.integers(3)), int(rng.integers(5))
        ids = np.where(rng.random(count) < 0.2, -1, rng.permutation(5)[:count] + 10 * camera).tolist()
        people = PEOPLE[rng.integers(8, size=count)] + rng.normal(0, 0.09, (count, LENGTH))
        at = rng.choice([np.nan, 0, 0.2, 9], count).tolist()
        found = one(embeddings(seconds, *people, camera=camera, ids=ids, at=at)).identities
        assert len(set(found[found >= 0])) == (found >= 0).sum()
        held = [(key // 10, code) for key, code in one.by_track_id().items()]
        assert len(set(held)) == len(held)
        assert one.tracks.keys() == one.pool.rows.keys() <= one.library.rows.keys()
        assert len(one.library) <= 12
        if rng.random() < 0.1:
            one.forget(found.tolist()[:1])


def test_a_full_pool_drops_the_track_that_was_seen_longest_ago(monkeypatch):
    monkeypatch.setattr(module, "POOL_SIZE", 2)
    one = identifier()
    for seconds, person in enumerate([A, B, A, C]):
        one(embeddings(seconds, person))
    assert (sorted(one.pool.rows), len(one.library)) == ([1, 3], 3)


def test_derived_thresholds_keep_apart_those_whom_the_papers_would_merge():
    rng, collector = np.random.default_rng(0), PairCollector()

    def generic(*rows):
        return PEOPLE[-1] + 0.4 * PEOPLE[list(rows)] + rng.normal(0, 0.02, (len(rows), LENGTH))

    for step in range(30):
        collector(embeddings(step / 10, *generic(0, 1, 2, 3), ids=[1, 2, 3, 4]))
    derived = collector.thresholds()["person"]
    assert (derived.same_pairs, derived.different_pairs, derived.recall) == (100, 180, 1)
    assert 0.05 < derived.match < derived.new < 0.2
    for one, expected in ((identifier(), [1, 1, 1, 1]), (identifier(derived), [1, 2, 3, 1])):
        assert [given_by(one)(n, *generic(who))[0] for n, who in enumerate([5, 6, 7, 5])] == expected


def test_a_lone_object_gives_no_thresholds():
    collector = PairCollector()
    for step in range(60):
        collector(embeddings(step / 10, A, ids=[1]))
    assert collector.thresholds() == {}


def test_a_strangers_risk_of_a_match_does_not_grow_with_the_crowd():
    rng, spread = np.random.default_rng(0), 0.3
    match = np.exp(spread * -2.326)
    for crowd in (2, 500):
        nearest = np.exp(rng.normal(0, spread, (3000, crowd)).min(axis=1))
        assert np.mean(nearest < match * tightening(spread, crowd)) == pytest.approx(0.02, abs=0.008)
