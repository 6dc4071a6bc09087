"""What an export takes from the model, and the wrong set-ups that it refuses."""

import json

import cv2
import numpy as np
import onnx
import pytest

import kerbsight as ks
from onnx_models import graph, node, picture, picture_folder, saved, segmenter, stereo_network, textured_pair


@pytest.fixture
def export(tmp_path):
    def run(source, preset=None, **options):
        """A preset of several words is the text of a file."""
        if isinstance(source, onnx.ModelProto):
            source = saved(source, tmp_path / "source.onnx")
        if preset and " " in preset:
            (tmp_path / "mine.yaml").write_text(preset)
            preset = tmp_path / "mine.yaml"
        return ks.export(source, tmp_path / "out.onnx", preset=preset, threads=1, **options)

    return run


@pytest.mark.parametrize("images", [None, "coco", "coco/images"])
def test_a_wrong_preset_is_refused_and_the_right_one_named(export, data, tmp_path, images):
    options = {"calibration_data": images and data / images}
    with pytest.raises(ks.GateError, match=r"yolox-legacy.*fed BGR from 0 to 255; try --preset yolox\."):
        export(data / "models/yolox_nano.onnx", "yolox-legacy", **options)
    assert not (tmp_path / "out.onnx").exists()


def test_nanodet_says_what_it_saw_and_scores_its_labels(export, data):
    source = data / "models/nanodet_m_320.onnx"
    assert "person" in export(source, "nanodet")["sanity"]["saw"]
    sanity = export(source, "nanodet", calibration_data=data / "coco")["sanity"]
    # Its exporter's own decoder scores 23.8, with one class for each box.
    assert 23.8 < sanity["score"] < 27 and sanity["problem"] is None


def yolo(shape=(1, 3, 64, 64), box=(32, 32, 16, 16), score=0.9, classes=2, extra=0, **metadata):
    """One box of the last class, whatever the image."""
    columns = np.zeros((1, 4 + classes + extra, 20))
    columns[0, :4, 0], columns[0, 3 + classes, 0], columns[0, 4 + classes :] = box, score, 7
    nodes = [node("ReduceMean", "images", "mean", keepdims=0), node("Mul", "mean zero", "nothing")]
    nodes.append(node("Add", "columns nothing", "output0"))
    model = graph(nodes, {"images": shape}, "output0", {"columns": columns, "zero": 0.0})
    if metadata:
        onnx.helper.set_model_props(model, {"names": "{0: 'cone', 1: 'dog'}", "task": "detect"} | metadata)
    return model


def test_boxes_as_fractions_are_refused_until_the_preset_says_so(export, tmp_path):
    source = yolo(box=(0.5, 0.5, 0.25, 0.25), task="detect")
    with pytest.raises(ks.InputError, match=r"set options\.box to cxcywh-fraction"):
        export(source)
    export(source, "base: yolov8\noptions: {box: cxcywh-fraction}")
    assert ks.Model.load(tmp_path / "out.onnx")(picture(0, (64, 64))).xyxy.tolist() == [[24, 24, 40, 40]]


def test_a_detector_that_finds_nothing_is_refused(export, tmp_path):
    with pytest.raises(ks.GateError, match="finds nothing in photographs of a cat, a cup, a person"):
        export(yolo(score=0, classes=80), "yolov8")
    own = yolo(score=0, task="detect")
    assert "none of its classes" in export(own)["sanity"]["saw"]
    images = picture_folder(tmp_path / "images", 3)
    with pytest.raises(ks.GateError, match="finds nothing in 3 of your images"):
        export(own, calibration_data=images)
    assert "finds nothing" in export(own, calibration_data=images, allowance=100)["sanity"]["problem"]


def test_a_sigmoid_is_not_read_as_a_logit(export):
    nodes = [node("Conv", "image w", "logit"), node("Sigmoid", "logit", "chance")]
    source = graph(nodes, {"image": (1, 3, 48, 64)}, "chance", {"w": np.ones((1, 3, 1, 1))})
    preset = "base: segformer\ndecoder: binary-logit\nclasses: [other, sidewalk]\n"
    with pytest.raises(ks.InputError, match=r"gives probabilities.*set options\.threshold to 0\.5"):
        export(source, preset)
    assert "% other" in export(source, preset + "options: {threshold: 0.5}")["sanity"]["saw"]
    with pytest.raises(ks.GateError, match="calls everything walkable"):
        export(source, preset + "options: {threshold: 0.0000001}")


def test_the_size_comes_from_the_user_then_the_metadata_then_the_preset(export):
    source = yolo(("batch", 3, "height", "width"), imgsz="[192, 320]", description="Ultralytics YOLO11n")
    assert export(source)["taken"] == {"preset": "yolo11", "classes": 2, "size": [320, 192]}
    assert (
        export(source, "yolov8")["input_size"] == export(source, "base: yolov8")["input_size"] == [320, 192]
    )
    assert export(source, "base: yolov8\nimage: {size: [96, 64]}")["input_size"] == [96, 64]
    given = export(source, size=(128, 64))
    assert given["input_size"] == [128, 64] and "size" not in given["taken"]


def test_keypoints_are_not_read_as_classes(export, tmp_path):
    export(yolo(extra=6, task="pose", kpt_shape="[2, 3]"))
    assert ks.Model.load(tmp_path / "out.onnx")(picture(0)).class_names == ("dog",)


@pytest.mark.parametrize(
    ("metadata", "preset", "message"),
    [
        ({}, None, "give a --preset"),
        ({"task": "obb"}, None, "rotated"),
        ({"task": "detect"}, "yolov10", "the model itself chooses yolov8"),
        ({"imgsz": "[0, 'a']"}, None, "in its metadata, imgsz"),
        ({"args": "{"}, None, "plain values as args"),
    ],
)
def test_metadata_that_cannot_be_followed(export, metadata, preset, message):
    with pytest.raises(ks.InputError, match=rf"source\.onnx: .*{message}"):
        export(yolo(**metadata), preset)


@pytest.mark.parametrize("order", [1, -1])
def test_a_stereo_networks_best_output_is_its_answer(export, tmp_path, order):
    source = stereo_network(height=96, width=160)
    source.graph.node.extend(
        node("AveragePool", *names, kernel_shape=shape, pads=[x // 2 for x in shape] * 2, count_include_pad=1)
        for names, shape in [(("disparity", "rows"), [1, 61]), (("rows", "stage1"), [61, 1])]
    )
    outputs = [onnx.helper.make_tensor_value_info(x, 1, (1, 1, 96, 160)) for x in ("stage1", "disparity")]
    del source.graph.output[:]
    source.graph.output.extend(outputs[::order])
    assert export(source, "crestereo")["taken"]["output"]["read"] == "disparity"
    pixels = ks.Model.load(tmp_path / "out.onnx")(*textured_pair(0, 5, (160, 96))).pixels
    assert np.percentile(np.abs(pixels - 5), 80) < 0.1
    assert export(source, "base: crestereo\noutputs: [stage1]")["taken"]["output"]["read"] == "stage1"


DECODER = """
import kerbsight as ks

def brightest(outputs, context) -> ks.Segmentation:
    return ks.Segmentation(outputs[0][0].argmax(axis=0).astype("uint8"), ("a", "b", "c"))

def plain(outputs, context):
    return brightest(outputs, context)
"""


@pytest.mark.parametrize("options", ["--decoder mine:brightest", "--decoder mine:plain --preset segformer"])
def test_a_decoder_from_the_command_line_runs_only_where_it_is_named(cli, tmp_path, monkeypatch, options):
    (tmp_path / "mine.py").write_text(DECODER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    saved(segmenter(), "source.onnx")
    cv2.imwrite("image.png", picture(0, (64, 48)))
    done = cli("export", "source.onnx", *options.split(), "--out", "out.onnx")
    assert done.returncode == 0, done.stderr
    target = options.split()[1]
    with pytest.raises(ks.InputError, match=f"if you trust that code, give --decoder {target}"):
        ks.Model.load("out.onnx")
    if target == "mine:plain":
        monkeypatch.setenv("KERBSIGHT_DECODERS", target)
    words = [] if target == "mine:plain" else ["--decoder", target]
    assert set(json.loads(cli("predict", "out.onnx", "image.png", *words, "--json").stdout)["shares"]) <= set(
        "abc"
    )
