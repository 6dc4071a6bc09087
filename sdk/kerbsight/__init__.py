"""Kerbsight's public API. Each name loads on first use, so that importing the package costs nothing."""

from __future__ import annotations

import importlib
from typing import Any

_NAMES = {
    "kerbsight.building": ["build"],
    "kerbsight.config": ["Config"],
    "kerbsight.pictures.birds_eye": ["draw_birds_eye"],
    "kerbsight.pictures.depth": ["draw_disparity"],
    "kerbsight.pictures.overlay": ["draw_overlay"],
    "kerbsight.pipeline": ["Pipeline"],
    "kerbsight.pictures.trajectory": ["draw_trajectory"],
    "kerbsight.profiling.api": ["profile"],
    "kerbsight.profiling.records": ["Profile"],
    "kerbsight.profiling.sweeping": ["sweep"],
    "kerbsight.thresholds": ["derive_thresholds"],
    "kerbsight.trajectories": ["forget", "trajectory"],
    "kerbsight_bridge.callback": ["Callback"],
    "kerbsight_runtime.clock": ["SimulatedClock"],
    "kerbsight_runtime.protocols": ["Output", "StateProvider"],
    "kerbsight_runtime.scene.json_form": ["grid_from_json", "scene_to_json"],
    "kerbsight_export.evaluation": ["evaluate"],
    "kerbsight.exporting": ["export"],
    "kerbsight_export.gate": ["gate"],
    "kerbsight_models.training.train": ["train"],
    "kerbsight_runtime.errors": ["GateError", "InputError", "KerbsightError"],
    "kerbsight_runtime.models.decoders.registry": ["DecodeContext", "decoder"],
    "kerbsight_runtime.models.model": ["Model"],
    "kerbsight_runtime.reconstruction.fusion": ["CloudFusion"],
    "kerbsight_runtime.reconstruction.poses": ["read_poses"],
    "kerbsight_runtime.reconstruction.rims": ["trim_rims"],
    "kerbsight_runtime.reconstruction.surface": ["Surface", "cloud_of", "mesh_of"],
    "kerbsight_runtime.results": ["Detections", "Disparity", "Segmentation"],
    "kerbsight_runtime.rig": ["StereoRig"],
    "kerbsight_runtime.scene.types": [
        "Basis",
        "Cell",
        "Corridor",
        "Grid",
        "Kerbs",
        "Objects",
        "Scene",
        "SectorState",
        "Sectors",
    ],
    "kerbsight_runtime.sources.pushed": ["PushedCamera"],
    "kerbsight_runtime.rectify": ["Rectifier"],
    "kerbsight_runtime.stereo.matcher": ["StereoMatcher"],
    "kerbsight_runtime.tracking.tracker": ["Tracker", "Tracks"],
    "kerbsight_runtime.vehicle": ["Mount", "Vehicle", "VehicleState"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'kerbsight' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOME[name]), name)


def __dir__() -> list[str]:
    return __all__
