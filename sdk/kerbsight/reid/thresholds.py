"""Derives an embedder's thresholds from the user's own cameras, and stores them in its file."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from kerbsight.config import Config
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, write_bytes
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.models.metadata import read_exported, store_metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.reid.embeddings import DetectedFrame, Embedder
from kerbsight_runtime.reid.thresholds import MIN_PAIRS, MIN_TRACKS, PairCollector
from kerbsight_runtime.types.scene import Scene

REPORT_VERSION = 1
DEFAULT_FRAMES = 3000
HELD_FRAMES = 32  # of each camera: live, a scene's objects are those of an earlier frame


def derive_thresholds(
    config: Config, out: PathLike | None = None, frames: int = DEFAULT_FRAMES, progress: Progress = silent
) -> dict[str, Any]:
    """Watch the config's cameras, and write the embedder to `out` or back to its own file.

    Nothing is sent, recorded or stored. Kinds that were not seen keep the thresholds that they had.
    """
    if not (config.embedder and config.detector):
        raise InputError("thresholds need a detector and an embedder, in the config or as options")
    own = config.embedder
    graph, metadata = read_exported(own.model)
    kinds = own.kinds(read_exported(config.detector.model)[1].preset.classes) if own.classes else None
    embedder = Embedder(Model.load(own.model, own.backend, own.threads), kinds)
    collector = PairCollector()
    watching = {
        key: getattr(config, key) for key in ("vehicle", "cameras", "stereo", "max_range_m", "detector")
    }
    quiet = Config(**watching).model_copy(update={"embedder": None, "segmenter": None, "tracking": True})
    with Pipeline(quiet) as pipeline:
        for count, detected in enumerate(_detected_frames(islice(pipeline, frames)), 1):
            for embeddings in embedder(detected):
                collector(embeddings)
            progress("Watching", count, frames)
    if not (derived := collector.thresholds()):
        seen = "; ".join(
            f"{kind} has {len(x.same)} and {len(x.different)} from {len(x.tracks)}"
            for kind, x in sorted(collector.pairs.items(), key=lambda each: -len(each[1].same))[:3]
        )
        raise InputError(
            f"{pipeline.sources[0].name}: too little was seen: it takes {MIN_PAIRS} same and {MIN_PAIRS} "
            f"different pairs from {MIN_TRACKS} objects of one kind ({seen or 'nothing was detected'}); "
            "give a video in which several are in view at once"
        )
    store_metadata(graph, metadata.model_copy(update={"thresholds": metadata.thresholds | derived}))
    write_bytes(out or own.model, graph.SerializeToString())
    return {
        "version": REPORT_VERSION,
        "model": str(out or own.model),
        "thresholds": {kind: each.model_dump() for kind, each in derived.items()},
        "too_few": sorted(collector.pairs.keys() - derived.keys()),
    }


def _detected_frames(scenes: Iterable[Scene]) -> Iterator[list[DetectedFrame]]:
    """For each scene, the frames whose objects are new in it."""
    held: dict[int, OrderedDict[int, np.ndarray]] = {}
    for scene in scenes:
        for view in scene.views:
            images = held.setdefault(view.camera, OrderedDict())
            images[view.frame.captured_ns] = view.frame.left
            if len(images) > HELD_FRAMES:
                images.popitem(last=False)
        detected = []
        for camera, images in held.items():
            own = scene.objects[scene.objects.cameras == camera]
            if len(own) and (image := images.pop(int(own.captured_ns[0]), None)) is not None:
                detected.append(DetectedFrame(camera, int(own.captured_ns[0]), image, own))
        yield detected
