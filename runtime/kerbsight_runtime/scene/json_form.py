"""A Scene as plain values: the same names, states as words, and null for what is unknown."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerbsight_runtime.scene.types import Scene

VERSION = 1


def scene_to_json(scene: Scene) -> dict[str, Any]:
    sectors, objects = scene.sectors, scene.objects
    return {
        "version": VERSION,
        "captured_ns": int(scene.captured_ns),
        "expires_ns": int(scene.expires_ns),
        "faults": list(scene.faults),
        "sectors": {
            "bearing_rad": _numbers(sectors.bearing_rad, 6),
            "state": sectors.state.tolist(),
            "range_m": _numbers(sectors.range_m, 4),
            "clear_m": _numbers(sectors.clear_m, 4),
            "in_view": sectors.in_view.tolist(),
            "max_range_m": round(float(sectors.max_range_m), 4),
        },
        "objects": {
            "xyxy": _numbers(objects.xyxy, 2),
            "scores": _numbers(objects.scores, 4),
            "class_names": list(objects.class_names),
            "position_m": _numbers(objects.position_m, 4),
            "range_m": _numbers(objects.range_m, 4),
            "track_ids": _codes(objects.track_ids),
            "cameras": objects.cameras.tolist(),
            "captured_ns": objects.captured_ns.tolist(),
            "velocity_mps": _numbers(objects.velocity_mps, 3),
            "time_to_collision_s": _numbers(objects.time_to_collision_s, 3),
            "identities": _codes(objects.identities),
        },
        "kerbs": {
            "position_m": _numbers(scene.kerbs.position_m, 4),
            "height_m": _numbers(scene.kerbs.height_m, 4),
        },
        "corridor": scene.corridor,
    }


def _codes(values: np.ndarray) -> list[int | None]:
    return [None if each < 0 else each for each in values.tolist()]


def _numbers(values: np.ndarray, decimals: int) -> list[Any]:
    """A row, such as a position, is null as a whole if any part of it is unknown."""
    finite = np.isfinite(values)
    known = finite.all(axis=1) if values.ndim == 2 else finite
    rows = values.astype(np.float64).round(decimals).tolist()
    return [row if ok else None for row, ok in zip(rows, known, strict=True)]
