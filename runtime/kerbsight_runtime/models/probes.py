"""Probes: a few inputs with FP32's answers, which any new engine or back end must reproduce.

A detector's answer is its best boxes before any threshold or suppression, so it has one even where the image
shows nothing. Any other model's is an even sample of each output that its decoder reads.
"""

from __future__ import annotations

import base64
import io
import math
import zipfile
from collections.abc import Sequence

import cv2
import numpy as np
import onnx

from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.models.agreement import box_difference, cut_score, feeds_for, relative_error
from kerbsight_runtime.models.metadata import Metadata, Probe, metadata_of
from kerbsight_runtime.models.model import Model, NotFiniteError
from kerbsight_runtime.models.runners import Runner
from kerbsight_runtime.types.results import Detections

# The distance that is always accepted: box_difference for detectors, and relative_error for the rest.
TOLERANCES = {"detection": 0.04, "segmentation": 0.05, "stereo": 0.02, "embedding": 0.05, "raw": 0.02}
MARGIN = 3  # times the file's own distance on the CPU; another back end rounds differently
MAX_TOLERANCE = 0.75  # an answer that has nothing to do with FP32's is at 1
BOXES = 100
VALUES = 4099  # of one output; a prime, so that the sample does not follow rows or channels

Answer = dict[str, np.ndarray]


def with_probes(
    metadata: Metadata, reference: Model, exported: Model, inputs: Sequence[Sequence[np.ndarray]]
) -> Metadata:
    """The metadata with the reference's answers to these images, and a tolerance that `exported` keeps."""
    probes = []
    for images in inputs:
        np.savez(stored := io.BytesIO(), **_answer(reference, images))  # type: ignore[arg-type]
        pngs = (
            cv2.imencode(".png", image, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes() for image in images
        )
        probes.append(Probe(images=tuple(map(_text, pngs)), answer=_text(stored.getvalue())))
    own = probe_distance(exported, probes)
    if not math.isfinite(own):
        raise GateError(f"{exported.name}: gives NaN or infinity on a rendered street")
    tolerance = max(TOLERANCES[reference.task], min(MARGIN * own, MAX_TOLERANCE), 1.1 * own)
    return metadata.model_copy(update={"probes": tuple(probes), "probe_tolerance": tolerance})


def check_probes(model: Model) -> float:
    """Raise GateError unless the model's runner reproduces its metadata's probes. Returns the distance."""
    if not model.metadata.probes:
        raise InputError(f"{model.name}: has no probes to check a back end with; export it again")
    distance, tolerance = probe_distance(model, model.metadata.probes), model.metadata.probe_tolerance
    if not distance <= tolerance:
        raise GateError(
            f"{model.name}: the {model.backend} back end does not reproduce FP32's answers: "
            f"its distance is {distance:.3g}, and the tolerance is {tolerance:.3g}"
        )
    return distance


def check_runner(runner: Runner, graph: onnx.ModelProto, name: str) -> Runner:
    """The runner, once it has reproduced the probes of its exported graph."""
    check_probes(Model(runner, metadata_of(graph, name), name))
    return runner


def probe_distance(model: Model, probes: Sequence[Probe]) -> float:
    inputs, expected = zip(*(_read(probe, model.name) for probe in probes), strict=True)
    try:
        pairs = [(stored, _answer(model, images)) for stored, images in zip(expected, inputs, strict=True)]
    except (NotFiniteError, InputError):  # outputs so wrong that the decoder refuses them
        return math.inf
    if model.task != "detection":
        errors = [[relative_error(first[key], second[key]) for key in first] for first, second in pairs]
        return float(np.mean(errors, axis=0).max())
    boxes = [[Detections(x["xyxy"], x["scores"], x["class_ids"], ()) for x in pair] for pair in pairs]
    difference, total = np.sum([box_difference(a, b, cut_score(a, BOXES)) for a, b in boxes], axis=0)
    return float(difference / total) if total else 0


def _answer(model: Model, images: Sequence[np.ndarray]) -> Answer:
    if model.task == "detection":
        found = model.but(min_score=0, nms_iou=None, max_detections=BOXES)(*images)
        return {"xyxy": found.xyxy, "scores": found.scores, "class_ids": found.class_ids}
    outputs = model.infer(*images)[0] if model.image_count else model.run(feeds_for(model, images))
    # Of an instance segmenter only the prototypes, as a last bit can change the order of its chosen boxes.
    chosen = model.preset.decoder == "instance-masks" and bool(model.preset.options.get("final"))
    flat = [outputs[name].ravel() for name in model.output_names[chosen:]]
    return {
        str(i): x[np.arange(VALUES) * x.size // VALUES] if x.size > VALUES else x for i, x in enumerate(flat)
    }


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _read(probe: Probe, name: str) -> tuple[list[np.ndarray], Answer]:
    try:
        pngs = [np.frombuffer(base64.b64decode(text), np.uint8) for text in probe.images]
        images = [image for png in pngs if (image := cv2.imdecode(png, cv2.IMREAD_ANYCOLOR)) is not None]
        if not images:
            raise ValueError("no image")
        return images, dict(np.load(io.BytesIO(base64.b64decode(probe.answer)), allow_pickle=False))
    except (ValueError, EOFError, cv2.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: its probes are damaged; export it again") from error
