"""IDF1 across Wildtrack's seven cameras: `python benchmarks/identity_wildtrack.py`.

The boxes, ids and calibrations are real. THE FEATURES ARE SYNTHETIC, because the data has no images: each
person is a random unit vector, and a look adds noise of the stated length to it. A third of that noise's
variance is fixed for a person and a camera, as a point of view is, and the rest is new in each frame.
"""

from __future__ import annotations

import argparse
import json
import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from kerbsight_runtime.calibration import Hints, load_single
from kerbsight_runtime.models.metadata import Thresholds
from kerbsight_runtime.reid.embeddings import Embeddings
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.places import WALKING_MPS, GroundPlaneLocator, cut_sides
from kerbsight_runtime.reid.thresholds import PAPER, PairCollector
from kerbsight_runtime.tracking.tracker import IdSource, Tracker
from kerbsight_runtime.types.results import Detections
from kerbsight_runtime.vehicle import Mount

CAMERAS = ("CVLab1", "CVLab2", "CVLab3", "CVLab4", "IDIAP1", "IDIAP2", "IDIAP3")
SIZE, PERIOD_NS = (1920, 1080), 500_000_000
LENGTH, VIEW_SHARE = 32, 1 / 3
SINGLES = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
DERIVING_FRAMES = 50


@dataclass(frozen=True, eq=False)
class Labelled:
    embeddings: Embeddings  # with places and the tracker's ids
    people: np.ndarray
    true_m: np.ndarray  # x and y


def read_cameras(folder: Path) -> list[GroundPlaneLocator]:
    cameras = []
    for name in CAMERAS:
        pose = ElementTree.parse(folder / f"calibrations/extrinsic/extr_{name}.xml")
        turn, shift_cm = (np.array(pose.findtext(key, "").split(), float) for key in ("rvec", "tvec"))
        to_world = cv2.Rodrigues(turn)[0].T
        body = to_world @ Mount().optical_to_body.T
        angles = (
            -math.asin(body[2, 0]),
            math.atan2(body[2, 1], body[2, 2]),
            math.atan2(body[1, 0], body[0, 0]),
        )
        file = folder / f"calibrations/intrinsic_zero/intr_{name}.xml"  # off centre, and it states no size
        lens = load_single(file, SIZE, Hints(resized_from=SIZE)).raw.left
        cameras.append(GroundPlaneLocator(Mount(tuple(-to_world @ shift_cm / 100), *angles), lens))
    return cameras


def read_frames(folder: Path, count: int | None = None, jitter: float = 0) -> list[Labelled]:
    """`jitter` moves each side of a box by that share of its size, as a detector would."""
    cameras, ids, frames, rng = read_cameras(folder), IdSource(), [], np.random.default_rng(0)
    trackers = [Tracker(ids=ids) for _ in cameras]
    for index, file in enumerate(sorted((folder / "annotations_positions").glob("*.json"))[:count]):
        everyone = json.loads(file.read_text())
        for camera, feet in enumerate(cameras):
            sides = [[x["views"][camera][key] for key in ("xmin", "ymin", "xmax", "ymax")] for x in everyone]
            boxes = np.array(sides, np.float32).reshape(-1, 4)
            boxes += jitter * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.normal(size=boxes.shape)
            boxes = np.clip(boxes, 0, np.tile(SIZE, 2)).astype(np.float32)
            seen = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            people, cells = np.array([(x["personID"], x["positionID"]) for x in everyone])[seen].T
            boxes, total, time_ns = boxes[seen], len(people), index * PERIOD_NS
            found = Detections(
                boxes, np.ones(total, np.float32), np.zeros(total, np.int64), ("person",) * total
            )
            embeddings = Embeddings(
                camera,
                time_ns,
                found.class_names,
                trackers[camera](found, time_ns).ids,
                boxes,
                found.scores,
                np.empty(0),
                np.ones(total, bool),
                ~cut_sides(boxes, SIZE).any(axis=1),
                feet.places(boxes, SIZE),
            )
            frames.append(
                Labelled(embeddings, people, np.column_stack([cells % 480, cells // 480]) * 0.025 - (3, 9))
            )
    return frames


def with_features(frames: list[Labelled], noise: float, seed: int = 0) -> list[Labelled]:
    rng, people = np.random.default_rng(seed), 1 + max(each.people.max(initial=0) for each in frames)
    own = rng.normal(size=(people, LENGTH))
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    views = rng.normal(0, noise * math.sqrt(VIEW_SHARE / LENGTH), (len(CAMERAS), people, LENGTH))
    made = []
    for each in frames:
        fresh = rng.normal(0, noise * math.sqrt((1 - VIEW_SHARE) / LENGTH), (len(each.people), LENGTH))
        features = to_features(own[each.people] + views[each.embeddings.camera, each.people] + fresh)
        made.append(replace(each, embeddings=replace(each.embeddings, features=features)))
    return made


def derive(frames: list[Labelled]) -> Thresholds:
    """As `kerbsight thresholds` does: from the tracker's ids, never from the true ones."""
    collector = PairCollector()
    for each in frames[: DERIVING_FRAMES * len(CAMERAS)]:
        collector(each.embeddings)
    return collector.thresholds()["person"]


def identify(
    frames: list[Labelled], thresholds: Thresholds, geometry: bool, tracked: bool
) -> list[np.ndarray]:
    """The identities as they are given in each frame, without the benefit of later merges."""
    identifier, given = Identifier(LENGTH, lambda _: thresholds, lambda _: WALKING_MPS), []
    for each in frames:
        embeddings = (
            each.embeddings if geometry else replace(each.embeddings, places=each.embeddings.places * np.nan)
        )
        embeddings = (
            embeddings if tracked else replace(embeddings, track_ids=np.full_like(embeddings.track_ids, -1))
        )
        given.append(identifier(embeddings).identities)
    return given


def idf1(frames: list[Labelled], given: list[np.ndarray]) -> float:
    """Over all cameras' boxes. One that was discarded as ambiguous is a miss."""
    truth, found = np.concatenate([each.people for each in frames]), np.concatenate(given)
    shared = np.zeros((truth.max() + 1, found.max() + 1))
    for pair, count in Counter(zip(truth[found >= 0], found[found >= 0], strict=True)).items():
        shared[pair] = count
    return float(2 * shared[linear_sum_assignment(shared, maximize=True)].sum() / (len(truth) + shared.sum()))


def trackeval_idf1(frames: list[Labelled], given: list[np.ndarray]) -> float:
    from trackeval.metrics import Identity

    data = {
        "gt_ids": [each.people for each in frames],
        "tracker_ids": [each[each >= 0] for each in given],
        "similarity_scores": [np.eye(len(each))[:, each >= 0] for each in given],
    }
    for side in ("gt", "tracker"):
        ids = np.concatenate(data[f"{side}_ids"])
        data |= {f"num_{side}_dets": len(ids), f"num_{side}_ids": ids.max() + 1}
    return float(Identity({"PRINT_CONFIG": False}).eval_sequence(data)["IDF1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, nargs="+", default=[0.7, 1.0, 1.2])
    parser.add_argument("--jitter", type=float, default=0, help="of each box's sides, as a share of its size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trackeval", action="store_true", help="score with TrackEval")
    options = parser.parse_args()
    real = read_frames(Path(os.environ["KERBSIGHT_DATA"]) / "wildtrack", jitter=options.jitter)
    misses = np.concatenate([np.hypot(*(each.embeddings.places[:, :2] - each.true_m).T) for each in real])
    median, worst = np.nanquantile(misses, [0.5, 0.95])
    people = {x for each in real for x in each.people}
    print(f"{len(misses)} real boxes of {len(people)} people; SYNTHETIC features")
    print(f"{np.isfinite(misses).mean():.0%} have a place: {median:.2f} m off (median), {worst:.2f} m (95%)")
    for noise in options.noise:
        frames = with_features(real, noise, options.seed)

        def score(thresholds: Thresholds, geometry=False, tracked=False, frames=frames) -> float:
            scorer = trackeval_idf1 if options.trackeval else idf1
            return scorer(frames, identify(frames, thresholds, geometry, tracked))

        single, best = max((score(Thresholds(match=x, new=x)), x) for x in SINGLES)
        doubles = [
            Thresholds(match=best + low, new=best + high)
            for low, high in ((0, 0.05), (-0.05, 0.05), (0, 0.1))
        ]
        double, tuned = max(((score(each), each) for each in doubles), key=lambda pair: pair[0])
        own = derive(frames)
        rows = {
            f"single, at its best ({best})": single,
            f"double, tuned around that ({tuned.match:.2f}, {tuned.new:.2f})": double,
            "single, the paper's 0.4": score(Thresholds(match=PAPER.match, new=PAPER.match)),
            "double, the paper's 0.4 and 0.65": score(PAPER),
            f"double, derived ({own.match:.2f}, {own.new:.2f})": score(own),
            "  with geometry": score(own, geometry=True),
            "  with track ids": score(own, tracked=True),
            "  with both, as in a run": score(own, geometry=True, tracked=True),
        }
        print(
            f"\nIDF1 at noise {noise}",
            *(f"  {name:<44}{value:.3f}" for name, value in rows.items()),
            sep="\n",
        )


if __name__ == "__main__":
    main()
