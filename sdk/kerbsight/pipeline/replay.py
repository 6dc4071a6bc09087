"""Between a config and a recording: what is stored of it, and how a replay takes it up again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from kerbsight.config import CameraConfig, Config
from kerbsight.pipeline.stages import MODEL_STAGES
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.base.yaml_file import validate
from kerbsight_runtime.calibration import rig_from_document
from kerbsight_runtime.calibration.native import to_document
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.recording.format import CameraSetup, Setup, to_png_text
from kerbsight_runtime.recording.replay import RecordedCamera, Replay, read_setup
from kerbsight_runtime.sources import is_path
from kerbsight_runtime.sources.options import path_options, paths_of

# These belong to the run that is asked for now. A recording must never bring its own outputs back to life.
NOT_REPLAYED = {"cameras", "outputs", "record", "paced", "allow_replay", "video", "view", "view_address"}
NOT_REPLAYED |= {"database"}
REPLAYED_OF_A_CAMERA = {"name", "mount", "scale", "correct_drift"}


class ReplayOptions(BaseModel, extra="forbid"):
    models: bool = True


def setup_of(
    config: Config, cameras: Sequence[Camera], bodies: Sequence[np.ndarray | None], paced: bool
) -> Setup:
    stored = [
        CameraSetup(
            rig=to_document(camera.source.rig),
            mount=camera.source.mount,
            period_ns=camera.source.period_ns,
            body_png=None if body is None else to_png_text(body),
            feet=camera.locator,
            standard=camera.source.rig.standard,
        )
        for camera, body in zip(cameras, bodies, strict=True)
    ]
    return Setup(config=_stored(config), cameras=stored, paced=paced)


def _stored(config: Config) -> dict[str, Any]:
    stored = config.model_dump(mode="json")
    stored["database"] = config.database and str(config.database.absolute())
    stored["outputs"] = [without_passwords(address) for address in config.outputs]
    for camera in stored["cameras"]:
        camera["source"] = without_passwords(camera["source"])
    for name, section in config.model_sections().items():
        stored[name]["model"] = section.model and str(section.model.absolute())
    return stored


def repeats_stored_identities(config: Config, setup: Setup) -> bool:
    """Whether the recorded run had a database, and this replay changes nothing that its identities need."""
    now = _stored(config)
    then = setup.config
    same = all(now[key] == then.get(key) for key in ("detector", "tracking", "embedder"))
    return same and bool(then.get("database")) and not config.database


def replay_of(config: Config) -> tuple[Config, Replay | None]:
    """The config to run and, if its source is one of our recordings, the replay.

    A recording brings its own config, in which whatever the user has set is replaced.
    """
    address = config.cameras[0].source
    path = paths_of(address)[0]
    ours = is_path(address) and path.suffix.lower() == ".mcap" and os.path.isfile(path)  # noqa: PTH113 (it never raises)
    if not ours or (setup := read_setup(path)) is None:
        return config, None
    recorded = validate(setup.config, Config, str(path))
    count = len(setup.cameras)
    if any(each.source != address for each in config.cameras) or len(config.cameras) not in (1, count):
        raise InputError(f"{path}: replays its own {count} cameras, and cannot be mixed with others")
    given = config.cameras if len(config.cameras) == count else [CameraConfig(source=address)] * count
    if given is not config.cameras and config.cameras[0].model_fields_set != {"source"}:
        raise InputError(f"{path}: has {count} cameras, so the settings of one do not say which is meant")
    if len(recorded.cameras) != count:
        raise InputError(f"{path}: its config and its calibrations are not for the same cameras")
    recorded.stereo.backend = "auto"  # each gives the same bits, and this machine may have no GPU
    merged = _under(config, recorded, set(Config.model_fields) - NOT_REPLAYED)
    merged.cameras = [
        _under(*pair, REPLAYED_OF_A_CAMERA) for pair in zip(given, recorded.cameras, strict=True)
    ]
    if merged.database and recorded.database and merged.database.resolve() == recorded.database.resolve():
        merged.database = None  # it has had these sightings, and may have been told to forget some
    _check_models(path, merged, config, path_options(address, ReplayOptions).models)
    cameras = [
        _camera(path, merged, camera, before, stored)
        for camera, before, stored in zip(merged.cameras, recorded.cameras, setup.cameras, strict=True)
    ]
    return merged, Replay(path, setup, cameras)


def _under(given: Any, recorded: BaseModel, keys: set[str]) -> Any:
    return given.model_copy(update={key: getattr(recorded, key) for key in keys - given.model_fields_set})


def _check_models(path: Path, merged: Config, given: Config, wanted: bool) -> None:
    if not wanted:
        merged.stereo = merged.stereo.model_copy(update={"model": None})
        for name in MODEL_STAGES:
            setattr(merged, name, None)
    for name in (*MODEL_STAGES, "stereo"):
        file, asked = (getattr(getattr(each, name), "model", None) for each in (merged, given))
        if file and not asked and not file.is_file():
            raise InputError(
                f"{path}: was recorded with {file}, which is not here; "
                f"name it with --{name}, or replay '{path}?models=false'"
            )


def _camera(
    path: Path, config: Config, camera: CameraConfig, before: CameraConfig, stored: CameraSetup
) -> RecordedCamera:
    request = camera.request(config.vehicle.build())
    recorded = rig_from_document(path, stored.rig)
    if camera.calibration and not recorded.single:
        rig = (request.depth_rig if recorded.depth else request.rig)(recorded.raw.size)
    else:
        rig = replace(recorded, baseline_m=camera.baseline_m or recorded.baseline_m)
        rig = replace(rig, standard=stored.standard)
    same = rig == recorded and (camera.scale, camera.correct_drift) == (before.scale, before.correct_drift)
    return RecordedCamera(str(path), stored.period_ns, rig, request.mount or stored.mount, same)
