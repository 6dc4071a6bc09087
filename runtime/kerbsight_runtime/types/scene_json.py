"""A Scene as plain values: the same names, states as words, and null for what is unknown."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.types.scene import MAX_CELLS, Basis, Corridor, Grid, Scene

VERSION = 1


def scene_to_json(scene: Scene) -> dict[str, Any]:
    sectors = scene.sectors
    objects = scene.objects
    return {
        "version": VERSION,
        "captured_ns": int(scene.captured_ns),
        "expires_ns": int(scene.expires_ns),
        "faults": list(scene.faults),
        "free_m": _rounded_down(scene.free_m),
        "speed_limit_mps": _rounded_down(scene.speed_limit_mps),
        "stop_reason": scene.stop_reason and str(scene.stop_reason),
        "limit_reason": scene.limit_reason and str(scene.limit_reason),
        "free_behind_m": _rounded_down(scene.free_behind_m),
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
        "grid": scene.grid and _grid(scene.grid),
        "corridor": scene.corridor and _corridor(scene.corridor),
    }


def grid_from_json(stored: Mapping[str, Any]) -> Grid:
    """The grid of one line of a log."""
    try:
        rows, cols = stored["shape"]
        if not 0 < min(rows, cols) <= max(rows, cols) <= 2 * MAX_CELLS:
            raise ValueError(f"a side has 1 to {2 * MAX_CELLS} cells")
        data = zlib.decompressobj().decompress(base64.b64decode(stored["cells"]), rows * cols + 1)
        cells = np.frombuffer(data, np.uint8).reshape(rows, cols)
        (x, y) = stored["origin_m"]
        return Grid(Basis(stored["basis"]), cells, float(stored["cell_m"]), (float(x), float(y)))
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"not a scene's grid: {error}") from error


def _grid(grid: Grid) -> dict[str, Any]:
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    return {
        "basis": grid.basis.value,
        "cell_m": grid.cell_m,
        "origin_m": list(grid.origin_m),
        "shape": list(grid.cells.shape),
        "cells": base64.b64encode(packer.compress(grid.cells.tobytes()) + packer.flush()).decode(),
    }


def _corridor(corridor: Corridor) -> dict[str, Any]:
    figures = corridor.figures
    return {
        "basis": corridor.basis.value,
        **dict(zip(figures, _numbers(np.array([*figures.values()]), 4), strict=True)),
        "left_edge_m": _numbers(corridor.left_edge_m, 3),
        "right_edge_m": _numbers(corridor.right_edge_m, 3),
    }


def _rounded_down(value: float) -> float:
    return math.floor(round(1000 * value, 3)) / 1000


def _codes(values: np.ndarray) -> list[int | None]:
    return [None if each < 0 else each for each in values.tolist()]


def _numbers(values: np.ndarray, decimals: int) -> list[Any]:
    """A row, such as a position, is null as a whole if any part of it is unknown."""
    finite = np.isfinite(values)
    known = finite.all(axis=1) if values.ndim == 2 else finite
    rows = values.astype(np.float64).round(decimals).tolist()
    return [row if ok else None for row, ok in zip(rows, known, strict=True)]
