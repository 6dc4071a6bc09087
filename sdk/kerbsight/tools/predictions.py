"""A model's result as JSON, as lines of text and as a picture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerbsight.draw.depth import draw_disparity
from kerbsight.draw.detections import draw_detections, draw_mask
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation


@dataclass(frozen=True, eq=False)
class Presented:
    facts: dict[str, Any]
    lines: list[str]
    picture: np.ndarray | None = None


def present(task: str, result: Any, image: np.ndarray) -> Presented:
    return _BY_TASK[task](result, image)


def _detections(found: Detections, image: np.ndarray) -> Presented:
    facts = {key: getattr(found, key).tolist() for key in ("xyxy", "scores", "class_ids")}
    lines = [
        f"{name:<16} {score:.2f}  {' '.join(f'{corner:6.1f}' for corner in box)}"
        for name, score, box in zip(found.class_names, found.scores, found.xyxy, strict=True)
    ]
    return Presented(
        {**facts, "class_names": found.class_names}, lines or ["nothing found"], draw_detections(image, found)
    )


def _segmentation(mask: Segmentation, image: np.ndarray) -> Presented:
    shares: dict[str, float] = {}
    for class_id, count in zip(*np.unique(mask.labels, return_counts=True), strict=True):
        name = mask.class_names[class_id]
        shares[name] = shares.get(name, 0) + int(count) / mask.labels.size
    lines = [
        f"{name:<16} {shares[name]:6.1%}" for name in sorted(shares, key=shares.__getitem__, reverse=True)
    ]
    return Presented({"shares": shares}, lines, draw_mask(image, mask))


def _stereo(disparity: Disparity, image: np.ndarray) -> Presented:
    valid = float(disparity.valid.mean())
    median = float(np.median(disparity.pixels[disparity.valid])) if valid else None
    line = f"{valid:.0%} of pixels confirmed" + (
        f", with a median disparity of {median:.1f} px" if valid else ""
    )
    return Presented({"valid_share": valid, "median_px": median}, [line], draw_disparity(disparity))


def _embedding(vector: np.ndarray, image: np.ndarray) -> Presented:
    return Presented({"embedding": vector.tolist()}, [" ".join(f"{value:.4f}" for value in vector)])


def _raw(outputs: list[np.ndarray], image: np.ndarray) -> Presented:
    facts = []
    for output in outputs:
        finite = output[np.isfinite(output)]
        facts.append(
            {
                "shape": list(output.shape),
                "range": [finite.min().item(), finite.max().item()] if finite.size else None,
            }
        )
    return Presented({"outputs": facts}, [f"shape {each['shape']}, range {each['range']}" for each in facts])


_BY_TASK: dict[str, Callable[[Any, np.ndarray], Presented]] = {
    "detection": _detections,
    "segmentation": _segmentation,
    "stereo": _stereo,
    "embedding": _embedding,
    "raw": _raw,
}
