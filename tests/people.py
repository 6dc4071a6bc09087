"""Made-up people and their looks, for the tests of identities."""

import numpy as np

from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.reid.embeddings import Embeddings
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.thresholds import PAPER
from kerbsight_runtime.reid.writer import IdentityWriter
from kerbsight_runtime.types.scene import Objects

LENGTH = 64
PEOPLE = np.linalg.qr(np.random.default_rng(0).normal(size=(LENGTH, LENGTH)))[0]  # each a cost of 1 apart
A, B, C, D = PEOPLE[:4]
SIGNATURE = to_features(PEOPLE[-4:])
START_NS = 1_700_000_000 * 10**9
IMAGE = np.random.default_rng(1).integers(0, 256, (120, 400, 3), np.uint8)


def unlike(person, cost, towards=PEOPLE[-1]):
    """A look at this cosine cost from the person."""
    return (1 - cost) * person + np.sqrt(1 - (1 - cost) ** 2) * towards


def identifier(thresholds=PAPER, **options):
    return Identifier(LENGTH, lambda kind: None if kind == "bench" else thresholds, lambda _: 5.0, **options)


def embeddings(seconds, *people, camera=0, ids=None, at=None, classes=None, whole=True):
    """`at` holds each one's x in metres."""
    count = len(people)
    return Embeddings(
        camera,
        round(seconds * 1e9),
        tuple(classes or ["person"] * count),
        np.array(ids or [-1] * count, np.int64),
        np.float32([(10 + 50 * row, 10, 50 + 50 * row, 100) for row in range(count)]).reshape(-1, 4),
        np.full(count, 0.9, np.float32),
        to_features(np.reshape(people, (count, LENGTH))),
        np.ones(count, bool),
        np.full(count, whole),
        np.float32([(x, 0, 0.15, 0.5) for x in at or [np.nan] * count]).reshape(-1, 4),
    )


class Run:
    """An identifier with its database."""

    def __init__(self, path, cameras=("gate", "yard"), signature=SIGNATURE, **options):
        self.identifier, metrics = identifier(), Metrics()
        self.writer = IdentityWriter(
            path, self.identifier, "made-up.onnx", signature, cameras, metrics, **{"wait": True, **options}
        )
        self.stats = metrics.outputs[self.writer.name]
        self.writer.open()

    def see(self, seconds, *people, **options):
        seen = embeddings(seconds, *people, **options)
        objects = Objects(seen.xyxy, seen.scores, seen.class_names, seen.places[:, [0, 1, 1]])
        self.writer.identify(seen, objects, IMAGE, START_NS + seen.captured_ns)
        known = self.writer.by_track_id()
        return [known.get(each, -1) for each in seen.track_ids.tolist()]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.writer.close()
