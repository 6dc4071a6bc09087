"""export, predict, inspect and evaluate, as a user types them."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

import kerbsight as ks
from kerbsight.draw.detections import class_colour, draw_detections, draw_mask
from onnx_models import picture_folder, saved, segmenter, stereo_network, textured_pair

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from kerbsight.__main__ import main; main()"


def without_torch(*words):
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *map(str, words)], capture_output=True, text=True
    )


def test_export_and_predict_need_no_torch(cli, data, tmp_path):
    done = without_torch(
        "export", data / "models/yolox_nano.onnx", "--preset", "yolox", "--out", tmp_path / "det.onnx"
    )
    assert done.returncode == 0, done.stderr
    image = data / "sequences/kitti-odometry-00/image_0/000000.png"
    found = json.loads(
        cli("predict", tmp_path / "det.onnx", image, "--out", tmp_path / "cars.png", "--json").stdout
    )
    assert found["class_names"][0] == "car"
    np.testing.assert_allclose(found["xyxy"][0], [753, 195, 979, 327], atol=3)
    assert tuple(cv2.imread(str(tmp_path / "cars.png"))[260, round(found["xyxy"][0][0])]) == class_colour(
        "car"
    )
    done = without_torch(
        "export", "hf:facebook/detr-resnet-50", "--preset", "detr", "--out", tmp_path / "detr.onnx"
    )
    assert done.returncode == 2 and "pip install '.[export]'" in done.stderr


def test_the_report_is_stored_and_a_miss_is_status_3(cli, tmp_path):
    source, images = saved(segmenter(), tmp_path / "source.onnx"), picture_folder(tmp_path / "images", 40)
    words = ["export", source, "--preset", "segformer", "--precision", "INT8", "--calibration-data", images]
    missed = cli(*words, "--allowance", 0.001, "--out", tmp_path / "int8.onnx")
    assert missed.returncode == 3 and not (tmp_path / "int8.onnx").exists()
    report = json.loads(cli(*words, "--allowance", 5, "--out", tmp_path / "int8.onnx", "--json").stdout)
    assert json.loads(cli("inspect", tmp_path / "int8.onnx", "--json").stdout)["report"] == report
    shown = cli("inspect", tmp_path / "int8.onnx").stdout
    assert all(
        part in shown
        for part in ("100.0% of multiply-adds", "points of mask agreement", "float layers", "MB", "ms")
    )
    assert "has not been exported" in cli("inspect", source).stdout


def test_a_raw_model_is_marked(cli, tmp_path):
    source = saved(segmenter((1, 3, "h", "w")), tmp_path / "source.onnx")
    done = cli(
        "export", source, "--preset", "raw", "--input", "image:1x3x48x64", "--out", tmp_path / "raw.onnx"
    )
    assert "no task gate" in done.stdout
    assert (
        "shape [1, 3, 48, 64]"
        in cli("predict", tmp_path / "raw.onnx", picture_folder(tmp_path, 1) / "0000.png").stdout
    )


def test_a_stereo_network_and_the_matcher(cli, tmp_path):
    ks.export(
        saved(stereo_network(), tmp_path / "source.onnx"), model := tmp_path / "net.onnx", preset="crestereo"
    )
    truth = np.full((48, 96), 5 * 256, np.uint16)
    truth[:, :16] = 0
    for name, image in zip(("im0", "im1", "disp0"), (*textured_pair(0, 5), truth), strict=True):
        cv2.imwrite(str(tmp_path / f"{name}.png"), image)
    found = json.loads(cli("predict", model, tmp_path / "im0.png", tmp_path / "im1.png", "--json").stdout)
    assert found["median_px"] == pytest.approx(5, abs=0.1) and found["valid_share"] > 0.8
    assert cli("evaluate", model, tmp_path).stdout.startswith("bad-1 0.00 on 1 images (Middlebury)")
    assert (
        json.loads(cli("evaluate", "stereo", tmp_path, "--max-disparity", 16, "--json").stdout)["score"] < 5
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("export broken.onnx --preset yolox --out out.onnx", "broken.onnx: not an ONNX model"),
        ("export source.onnx --preset yolo99 --out out.onnx", "no preset 'yolo99'"),
        ("export source.onnx --preset yolox --out out.onnx", "source.onnx: preset yolox does not fit"),
        ("export source.onnx --preset segformer --precision int8 --out out.onnx", "--calibration-data"),
        ("predict source.onnx broken.onnx", "broken.onnx: not a readable image"),
        ("evaluate stereo nowhere", "nowhere: No such file"),
    ],
)
def test_bad_input_is_one_line(cli, tmp_path, words, cause):
    saved(segmenter(), tmp_path / "source.onnx")
    (tmp_path / "broken.onnx").write_text("<html>Not found</html>")
    done = cli(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr and not (tmp_path / "out.onnx").exists()


def test_drawing_leaves_the_image_and_the_background_alone():
    image, labels = np.zeros((90, 200), np.uint8), np.zeros((90, 200), np.uint8)
    labels[45:] = 1
    drawn = draw_mask(image, ks.Segmentation(labels, ("background", "road")))
    assert not drawn[30].any()
    np.testing.assert_allclose(drawn[80, 100], np.array(class_colour("road")) / 2, atol=1)
    nothing = ks.Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), ())
    assert not draw_detections(image, nothing).any() and not image.any()
