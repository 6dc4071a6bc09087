"""From one frame's objects to what identities are matched by: appearance features and places."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.models.agreement import box_overlaps
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.kinds import kind_of
from kerbsight_runtime.reid.places import cut_sides
from kerbsight_runtime.types.scene import Objects

TRACK_MEMORY = 10  # embeddings that a track's feature averages over
MAX_CROPS = 128  # of one frame; the best scores come first
MIN_SIDE_PX = 12
TWIN_IOU, SURE_SCORE, MAX_OVERLAP = 0.7, 0.5, 0.5


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The appearance features and places of one frame's objects."""

    camera: int
    captured_ns: int
    class_names: tuple[str, ...]
    track_ids: np.ndarray  # the camera's own, or -1
    xyxy: np.ndarray
    scores: np.ndarray
    features: np.ndarray  # see `to_features`
    embedded: np.ndarray  # False where there is no feature
    whole: np.ndarray  # False where the image's edge cuts the object
    places: np.ndarray  # see `places`

    def scraps(self) -> np.ndarray:
        """Which boxes are weak and lie mostly within another, as a stray box on a part of an object does."""
        weak = self.scores < SURE_SCORE
        if weak.any():
            weak &= (box_overlaps(self.xyxy, self.xyxy, of_first=True) > MAX_OVERLAP).sum(axis=1) > 1
        return weak

    def twins(self) -> list[tuple[int, int]]:
        """Pairs of rows on one object, as "car" and "truck" often are. The better is first."""
        if len(set(self.class_names)) == len(set(map(kind_of, self.class_names))):
            return []
        names = self.class_names
        scores = self.scores
        pairs = np.argwhere(np.triu(box_overlaps(self.xyxy, self.xyxy) > TWIN_IOU, 1)).tolist()
        return [
            (a, b) if scores[a] >= scores[b] else (b, a)
            for a, b in pairs
            if names[a] != names[b] and kind_of(names[a]) == kind_of(names[b])
        ]


@dataclass(frozen=True, eq=False)
class DetectedFrame:
    """One camera's frame, with the objects that were found in it."""

    camera: int
    captured_ns: int
    image: np.ndarray
    objects: Objects
    places: np.ndarray | None = None


class Embedder:
    """One model for all cameras, whose crops share batches. `kinds` are those that it looks at, or all."""

    def __init__(self, model: Model, kinds: Collection[str] | None) -> None:
        self._model = model
        self._kinds = kinds
        self.signature = signature_of(model)
        self.length = self.signature.shape[1]

    def __call__(self, frames: Sequence[DetectedFrame]) -> list[Embeddings]:
        crops = [self._crops(each) for each in frames]
        vectors = iter(to_features(self._model.embed([crop for each in crops for crop in each.values()])))
        embeddings = []
        for frame, chosen in zip(frames, crops, strict=True):
            objects = frame.objects
            features = np.zeros((len(objects), self.length), np.int16)
            for row in chosen:
                features[row] = next(vectors)
            whole = cut_sides(objects.xyxy, image_size(frame.image)).sum(axis=1) == 0
            embedded = np.count_nonzero(features, axis=1) > 0
            places = np.full((len(objects), 4), np.nan, np.float32) if frame.places is None else frame.places
            found = objects.class_names, objects.track_ids, objects.xyxy, objects.scores
            embeddings.append(
                Embeddings(frame.camera, frame.captured_ns, *found, features, embedded, whole, places)
            )
        return embeddings

    def _crops(self, frame: DetectedFrame) -> dict[int, np.ndarray]:
        objects = frame.objects
        crops = dict[int, np.ndarray]()
        for row in np.argsort(-objects.scores, kind="stable").tolist():
            crop = crop_of(frame.image, objects.xyxy[row])
            wanted = self._kinds is None or kind_of(objects.class_names[row]) in self._kinds
            if wanted and min(crop.shape[:2]) >= MIN_SIDE_PX and len(crops) < MAX_CROPS:
                crops[row] = crop
        return crops


def crop_of(image: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.maximum(np.rint(xyxy), 0).astype(int).tolist()
    return image[top:bottom, left:right]


def signature_of(model: Model) -> np.ndarray:
    """The features of four fixed patterns. They tell models apart, but not one's precisions or back ends."""
    y, x, colour = np.ogrid[:96, :96, :3]
    waves = [np.sin(x * x / (40 * n) + colour * n) * np.cos(y / (1 + 2 * n) + x / 9) for n in (1, 2, 3, 4)]
    return to_features(model.embed([(128 + 100 * wave).astype(np.uint8) for wave in waves]))
