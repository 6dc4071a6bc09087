import math
from pathlib import Path

import cv2
import numpy as np
import pytest

import kerbsight as ks

ROBOT = """
vehicle: {kind: ground, width_m: 0.6, length_m: 0.8, height_m: 0.7, max_step_m: 0.04}
cameras:
  - source: drive
    calibration: rig.yaml
    mount: {position_m: [0.3, 0, 0.5], pitch_down_deg: 15}
    mask: {polygons_px: [[[0, 0], [3, 0], [3, 1], [0, 1]]], image: body.png}
detector: {model: det.onnx, rate_hz: 10}
outputs: [jsonl:scenes.jsonl]
"""


def load(folder, text):
    (folder / "robot.yaml").write_text(text)
    return ks.Config.load(folder / "robot.yaml")


def test_degrees_become_radians_and_paths_follow_the_file(tmp_path):
    config = load(tmp_path, ROBOT)
    camera = config.cameras[0]
    assert camera.mount.build() == ks.Mount((0.3, 0, 0.5), math.radians(15))
    assert (Path(camera.source), camera.calibration) == (tmp_path / "drive", tmp_path / "rig.yaml")
    assert (config.detector.model, config.outputs) == (
        tmp_path / "det.onnx",
        [f"jsonl:{tmp_path}/scenes.jsonl"],
    )


def test_the_mask_joins_polygons_and_an_image(tmp_path):
    painted = np.zeros((10, 20), np.uint8)
    painted[9] = 255
    cv2.imwrite(str(tmp_path / "body.png"), painted)
    mask = load(tmp_path, ROBOT).cameras[0].mask
    assert mask.build((20, 10)).sum(axis=1).tolist() == [4, 4, 0, 0, 0, 0, 0, 0, 0, 20]
    with pytest.raises(ks.InputError, match=r"body\.png: the mask is 20x10"):
        mask.build((40, 20))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "pitch_down_deg",
            "pitch_deg",
            "cameras[0].mount.pitch_deg: unknown key; did you mean 'pitch_down_deg'?",
        ),
        ("outputs: [jsonl:scenes.jsonl]", "ouputs:", "ouputs: unknown key; did you mean 'outputs'?"),
        ("width_m: 0.6", "width_m: 60", "vehicle.width_m: input should be less than or equal to 20"),
        ("width_m: 0.6", "width_m: .nan", "vehicle.width_m: "),
        ("width_m: 0.6", "width_m: yes", "vehicle: width_m is not a yes or no"),
        ("0, 0.5]", "0, -0.5]", "z is the height above the ground"),
        ("detector:", "  - source: sim\ndetector:", "cameras[1].mount: missing"),
    ],
)
def test_a_mistake_names_the_file_and_key(tmp_path, old, new, message):
    with pytest.raises(ks.InputError) as error:
        load(tmp_path, ROBOT.replace(old, new))
    assert str(error.value).startswith(f"{tmp_path}/robot.yaml: ") and message in str(error.value)
