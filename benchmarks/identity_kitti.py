"""One identity for each car in real pixels: `python benchmarks/identity_kitti.py`.

A KITTI sequence's left and right views are two single cameras, half a second apart and with geometry off.
Everything goes through robot.yaml. The truth is model-labelled: boxes are one car if they overlap once they
are carried by optical flow to a later frame, or by disparity to the other view. `--sheet` draws it.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

import kerbsight as ks
from kerbsight_runtime.base.images import list_images, read_image, to_bgr, to_grey, write_image
from kerbsight_runtime.models.agreement import box_overlaps
from kerbsight_runtime.reid.embeddings import DetectedFrame, Embedder, crop_of
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.kinds import kind_of
from kerbsight_runtime.reid.thresholds import PAPER

LAG_FRAMES, PERIOD_NS = 5, 100_000_000
MIN_IOU, MAX_GAP_FRAMES = 0.3, 10
ROBOT = """
cameras:
  - {source: first, mount: {position_m: [0, 0, 1.65]}}
  - {source: second, mount: {position_m: [0, 0, 1.65]}}
detector: {model: %s}
embedder: {model: %s, geometry: false, classes: [car]}
database: cars.db
"""


@dataclass(frozen=True, eq=False)
class Cars:
    """One image's."""

    image: np.ndarray
    xyxy: np.ndarray
    labels: np.ndarray


def cars_in(detector: ks.Model, path: Path, first_label: int) -> Cars:
    found = detector(image := read_image(path))
    xyxy = found.xyxy[[kind_of(name) == "vehicle" for name in found.class_names]]
    # A second box on one car, such as "truck" beside "car", takes the first one's label.
    return Cars(
        image, xyxy, first_label + np.array([x.argmax() for x in box_overlaps(xyxy, xyxy) > 0.7], int)
    )


def label(detector: ks.Model, lefts: list[Path], rights: list[Path], video: bool) -> list[list[Cars]]:
    """By view and frame."""
    views = [
        [cars_in(detector, path, 1000 * (2 * index + view)) for index, path in enumerate(paths)]
        for view, paths in enumerate((lefts, rights))
    ]

    everything = [*views[0], *views[1]]

    def link(one: Cars, xyxy: np.ndarray, other: Cars) -> None:
        overlaps = box_overlaps(xyxy, other.xyxy)
        for row, column in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
            kept, gone = one.labels[row], other.labels[column]
            rivals = any(kept in each.labels and gone in each.labels for each in everything)
            if overlaps[row, column] >= MIN_IOU and not rivals:
                for each in everything:
                    each.labels[each.labels == gone] = kept

    matcher, flow, carried = (
        ks.StereoMatcher(),
        cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST),
        [[], []],
    )
    for index, (left, right) in enumerate(zip(*views, strict=True)):
        disparity = matcher(left.image, right.image).pixels
        shifts = np.array([np.median(crop_of(disparity, box)) for box in left.xyxy]).reshape(-1, 1)
        link(left, np.maximum(left.xyxy - shifts * (1, 0, 1, 0), 0), right)
        for view, frames in enumerate(views) if video and index else ():
            motion = flow.calc(to_grey(frames[index - 1].image), to_grey(frames[index].image), None)
            carried[view] = [(cars, _moved(xyxy, motion)) for cars, xyxy in carried[view]]
            carried[view].insert(0, (frames[index - 1], _moved(frames[index - 1].xyxy, motion)))
            for cars, xyxy in carried[view][:MAX_GAP_FRAMES]:
                link(cars, xyxy, frames[index])
    return views


def _moved(xyxy: np.ndarray, motion: np.ndarray) -> np.ndarray:
    parts = [crop_of(motion, box).reshape(-1, 2) for box in xyxy]
    return xyxy + np.tile(np.reshape([np.median(x, axis=0) if len(x) else (0, 0) for x in parts], (-1, 2)), 2)


def score(seen: list[tuple[int, int, int]]) -> str:
    """From each box's car, camera and identity."""
    cameras, identities, cars = defaultdict(set), defaultdict(set), defaultdict(set)
    for car, camera, identity in seen:
        cameras[car].add(camera)
        if identity >= 0:
            identities[car].add((identity, camera))
            cars[identity].add(car)
    both = [identities[car] for car in cameras if len(cameras[car]) == 2]
    one = sum(len(each) == 2 and len({identity for identity, _ in each}) == 1 for each in both)
    joining = sum(len(each) > 1 for each in cars.values())
    return (
        f"{one} of {len(both)} cars seen in both have one identity; {joining} of {len(cars)} identities join "
        f"different cars; {np.mean([each[2] >= 0 for each in seen]):.0%} of boxes have one"
    )


def two_cameras(
    folder: Path,
    models: tuple[Path, Path],
    paths: list[list[Path]],
    views: list[list[Cars]],
    paper: bool = False,
) -> tuple[str, str]:
    """The second camera is ahead. Scores the identities as the database has them, and as the scenes had."""
    for name, files in zip(("first", "second"), (paths[0], paths[1][LAG_FRAMES:]), strict=True):
        (folder / name).mkdir(parents=True)
        for file in files:
            (folder / name / file.name).symlink_to(file)
    (folder / "robot.yaml").write_text(ROBOT % models)
    config, shown = ks.Config.load(folder / "robot.yaml"), []
    config.embedder.thresholds = (PAPER.match, PAPER.new) if paper else None
    for index, scene in enumerate(ks.Pipeline(config)):
        objects = scene.objects
        for row in np.flatnonzero(objects.captured_ns == index * PERIOD_NS):
            camera = int(objects.cameras[row])
            if kind_of(objects.class_names[row]) == "vehicle":
                cars = views[camera][index + camera * LAG_FRAMES]
                car = cars.labels[box_overlaps(objects.xyxy[[row]], cars.xyxy).argmax()]
                shown.append((car, camera, int(objects.identities[row])))
    final = {code: ks.trajectory(config.database, identity=code).identity for *_, code in shown if code >= 0}
    return score([(car, camera, final.get(code, -1)) for car, camera, code in shown]), score(shown)


def strangers(embedder: Path, views: list[list[Cars]]) -> str:
    """Pairs of other streets, in colour. Each car is seen once by each camera, with no track to lean on."""
    model = ks.Model.load(embedder)
    look, seen = Embedder(model, None), []
    identifier = Identifier(look.length, model.metadata.thresholds.get, lambda _: 0)
    for index, pair in enumerate(zip(*views, strict=True)):
        for camera, cars in enumerate(pair):
            count = len(cars.labels)
            objects = ks.Objects(cars.xyxy, np.ones(count), ("car",) * count, track_ids=np.full(count, -1))
            (embeddings,) = look([DetectedFrame(camera, 60 * index * 10**9, cars.image, objects)])
            seen += zip(cars.labels, [camera] * count, identifier(embeddings).identities, strict=True)
    return score(seen)


def draw_sheet(path: Path, views: list[list[Cars]]) -> None:
    crops = defaultdict(list)
    for cars in (*views[0], *views[1]):
        for box, car in zip(cars.xyxy, cars.labels, strict=True):
            crops[car].append(cv2.resize(to_bgr(crop_of(cars.image, box)), (48, 48)))
    longest = max(map(len, crops.values()))
    rows = [np.hstack(row + [0 * row[0]] * (longest - len(row))) for row in crops.values()]
    write_image(path, np.vstack(rows))


def main() -> None:
    data = Path(os.environ["KERBSIGHT_DATA"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default="hf:timm/resnet18.a1_in1k", help="or an exported file")
    parser.add_argument("--sequence", type=Path, default=data / "sequences/kitti-odometry-00")
    parser.add_argument("--derive-from", help="another video than the sequence's left view")
    parser.add_argument("--sheet", type=Path, help="a picture with one row of crops for each labelled car")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = detector, embedder = folder / "det.onnx", folder / "embedder.onnx"
        ks.export(data / "models/yolox_nano.onnx", detector, preset="yolox")
        if from_hub := options.embedder.startswith("hf:"):
            ks.export(options.embedder, embedder, preset="embedding")
        paths = [list_images(options.sequence.absolute() / f"image_{view}") for view in (0, 1)]
        config = ks.Config(
            cameras=[{"source": options.derive_from or str(paths[0][0].parent)}],
            detector={"model": detector},
            embedder={"model": embedder if from_hub else options.embedder, "classes": ["car"]},
        )
        print("Derived:", ks.derive_thresholds(config, embedder)["thresholds"])
        loaded = ks.Model.load(detector)
        views = label(loaded, *paths, video=True)
        if options.sheet:
            draw_sheet(options.sheet, views)
        for name, order, paper in (("right", 1, False), ("left", -1, False), ("right", 1, True)):
            stored, shown = two_cameras(
                folder / f"{name}{paper}", models, paths[::order], views[::order], paper
            )
            print(f"The {name} camera ahead{', with the thresholds of the paper' * paper}:")
            print(f"  stored:    {stored}\n  in scenes: {shown}")
        stills = [list_images(data / f"kitti2015/image_{view}") for view in (2, 3)]
        print(
            "KITTI 2015's pairs, one look each:\n ", strangers(embedder, label(loaded, *stills, video=False))
        )


if __name__ == "__main__":
    main()
