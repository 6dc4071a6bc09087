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
from kerbsight_runtime.calibration import rig_from_document
from kerbsight_runtime.calibration.native import to_document
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.identity.places import Feet
from kerbsight_runtime.passwords import without_passwords
from kerbsight_runtime.protocols import Source
from kerbsight_runtime.recording.format import CameraSetup, Setup, to_png_text
from kerbsight_runtime.recording.replay import RecordedCamera, Replay, read_setup
from kerbsight_runtime.sources import is_path
from kerbsight_runtime.sources.options import path_options, paths_of
from kerbsight_runtime.yaml_file import validate

MODELS = ("detector", "segmenter", "embedder")
# These belong to the run that is asked for now. A recording must never bring its own outputs back to life.
NOT_REPLAYED = {"cameras", "outputs", "record", "paced", "allow_replay", "video", "view", "view_address"}
NOT_REPLAYED |= {"database"}
REPLAYED_OF_A_CAMERA = {"name", "mount", "scale", "correct_drift"}


class ReplayOptions(BaseModel, extra="forbid"):
    models: bool = True


def setup_of(
    config: Config,
    sources: Sequence[Source],
    bodies: Sequence[np.ndarray | None],
    feet: Sequence[Feet | None],
    paced: bool,
) -> Setup:
    cameras = [
        CameraSetup(
            rig=to_document(source.rig),
            mount=source.mount,
            period_ns=source.period_ns,
            body_png=None if body is None else to_png_text(body),
            feet=own,
        )
        for source, body, own in zip(sources, bodies, feet, strict=True)
    ]
    return Setup(config=_stored(config), cameras=cameras, paced=paced)


def _stored(config: Config) -> dict[str, Any]:
    stored = config.model_dump(mode="json")
    stored["database"] = config.database and str(config.database.absolute())
    stored["outputs"] = [without_passwords(address) for address in config.outputs]
    for camera in stored["cameras"]:
        camera["source"] = without_passwords(camera["source"])
    for name in (*MODELS, "stereo"):
        if stored[name] and stored[name]["model"]:
            stored[name]["model"] = str(Path(stored[name]["model"]).absolute())
    return stored


def repeats_stored_identities(config: Config, setup: Setup) -> bool:
    """Whether the recorded run had a database, and this replay changes nothing that its identities need."""
    now, then = _stored(config), setup.config
    same = all(now[key] == then.get(key) for key in ("detector", "tracking", "embedder"))
    return same and bool(then.get("database")) and not config.database


def replay_of(config: Config) -> tuple[Config, Replay | None]:
    """If the source is one of our recordings: its config, under whatever the user has set, and its replay."""
    address = config.cameras[0].source
    path = paths_of(address)[0]
    ours = is_path(address) and path.suffix.lower() == ".mcap" and os.path.isfile(path)  # noqa: PTH113 (it never raises)
    if not ours or (setup := read_setup(path)) is None:
        return config, None
    recorded, count = validate(setup.config, Config, str(path)), len(setup.cameras)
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
        for name in MODELS:
            setattr(merged, name, None)
    for name in (*MODELS, "stereo"):
        file, asked = (getattr(getattr(each, name), "model", None) for each in (merged, given))
        if file and not asked and not file.is_file():
            raise InputError(
                f"{path}: was recorded with {file}, which is not here; "
                f"name it with --{name}, or replay '{path}?models=false'"
            )


def _camera(
    path: Path, config: Config, camera: CameraConfig, before: CameraConfig, stored: CameraSetup
) -> RecordedCamera:
    request, recorded = camera.request(config.vehicle.build()), rig_from_document(path, stored.rig)
    if camera.calibration and not recorded.single:
        rig = request.rig(recorded.raw.size)
    else:
        rig = replace(recorded, baseline_m=camera.baseline_m or recorded.baseline_m)
    same = rig == recorded and (camera.scale, camera.correct_drift) == (before.scale, before.correct_drift)
    return RecordedCamera(str(path), stored.period_ns, rig, request.mount or stored.mount, same)
