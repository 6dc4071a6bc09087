"""VINS-Fusion's config, and the two lens files that it names. Metres."""

from __future__ import annotations

from contextlib import suppress

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration.document import read_document, section_of
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import common_size, from_pose, make_lens
from kerbsight_runtime.calibration.kalibr import inverse, transform
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens

MAX_SIBLINGS = 64


def recognises(text: str) -> bool:
    return has_key("cam0_calib", text) or has_key("projection_parameters", text)


def read(file: CalibrationFile) -> StereoRig:
    config = file if has_key("cam0_calib", file.text) else _config_of(file)
    document = read_document(config)
    if "cam1_calib" not in document:
        raise config.error("has no cam1_calib, so it is not for a stereo pair")
    parts = [config.other(config.path.parent / str(document.get(f"cam{at}_calib"))) for at in (0, 1)]
    (first, one), (second, other) = map(_camera, parts)
    pose = inverse(transform(config, document, "body_T_cam1")) @ transform(config, document, "body_T_cam0")
    return from_pose(config, common_size(config, [one, other]), first, second, pose[:3, :3], pose[:3, 3])


def _config_of(lens_file: CalibrationFile) -> CalibrationFile:
    configs = []
    for path in sorted(lens_file.path.parent.glob("*.y*ml"))[:MAX_SIBLINGS]:
        with suppress(InputError):
            if (
                has_key("cam1_calib", (each := lens_file.other(path)).text)
                and lens_file.path.name in each.text
            ):
                configs.append(each)
    if len(configs) != 1:
        raise lens_file.error("is one of VINS's lenses; name the config that has cam0_calib and body_T_cam0")
    return configs[0]


def _camera(file: CalibrationFile) -> tuple[Lens, list[float]]:
    document = read_document(file)
    model = str(document.get("model_type")).upper()
    projection = section_of(file, document, "projection_parameters")
    if model == "PINHOLE":
        radial = section_of(file, document, "distortion_parameters")
        intrinsics = [file.number(projection, key) for key in ("fx", "fy", "cx", "cy")]
        distortion = [file.number(radial, key) for key in ("k1", "k2", "p1", "p2")]
    elif model == "KANNALA_BRANDT":
        intrinsics = [file.number(projection, key) for key in ("mu", "mv", "u0", "v0")]
        distortion = [file.number(projection, key) for key in ("k2", "k3", "k4", "k5")]
    else:
        raise file.error(f"the model {model!r:.40} is not read; calibrate as PINHOLE or KANNALA_BRANDT")
    size = [file.number(document, key) for key in ("image_width", "image_height")]
    return make_lens(file, intrinsics, distortion, model), size
