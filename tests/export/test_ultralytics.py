"""Ultralytics' own graphs and checkpoints, against its own post-processing."""

import os
import tempfile
from unittest import mock

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from onnx_models import picture

torch = library("torch")
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": tempfile.gettempdir()}
threads = cv2.getNumThreads()
with mock.patch.dict(os.environ, OFFLINE), np.printoptions():
    # It is under the AGPL and no dependency of ours, so CI may lack it too.
    ultralytics = pytest.importorskip("ultralytics")
cv2.setNumThreads(threads)

FRAME = picture(0, (256, 96))
SIZE = [64, 128]


def checkpoint(folder, config):
    """Random weights, with the batch norms' statistics of a few pictures, so that answers vary."""
    torch.manual_seed(0)
    network = ultralytics.YOLO(f"{config}.yaml").model.train()
    for layer in network.modules():
        layer.momentum = 1
    pictures = np.stack([picture(seed, SIZE[::-1]) for seed in range(8)])
    network(torch.tensor(pictures / 255, dtype=torch.float32).permute(0, 3, 1, 2))
    for name, weight in network.named_parameters():
        if "cv3" in name and name.endswith(".2.bias"):
            weight.data.fill_(-2.5)
    content = {"model": network.half(), "train_args": {"imgsz": SIZE}, "best_fitness": np.float64(0.5)}
    torch.save(content, folder / "best.pt")
    return folder / "best.pt"


def assert_same_boxes(model, path):
    found = model.but(min_score=0.01, max_detections=6)(FRAME)
    options = {"imgsz": SIZE, "rect": False, "conf": 0.01, "max_det": 6, "verbose": False}
    theirs = ultralytics.YOLO(path, task=None)(FRAME, **options)[0].boxes
    visible = (theirs.xywh[:, 2:] > 0).all(axis=1)
    assert len(found) >= 3 and found.class_ids.tolist() == theirs.cls[visible].tolist()
    np.testing.assert_allclose(found.xyxy, theirs.xyxy[visible], atol=0.1)


def test_a_checkpoint_needs_no_option_and_runs_no_code(tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = checkpoint(tmp_path, "yolo11n")
    content = torch.load(path, weights_only=False)
    content["model"].yaml["activation"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    content["model"].note = LeavesAMark()
    torch.save(content, tmp_path / "marked.pt")
    report = ks.export(tmp_path / "marked.pt", tmp_path / "out.onnx")
    assert report["taken"] == {"preset": "yolo11", "classes": 80, "size": [128, 64]}
    assert not (tmp_path / "ran").exists()
    assert_same_boxes(ks.Model.load(tmp_path / "out.onnx"), path)


@pytest.mark.parametrize(
    ("config", "options", "preset"),
    [
        ("yolov8n", {"dynamic": True}, "yolov8"),
        ("yolov8n", {"nms": True, "conf": 0.01}, "yolov10"),
        ("yolo26n", {"nms": False}, "yolov10"),
        ("yolov8n-pose", {}, "yolov8"),
    ],
)
def test_its_onnx_files_need_no_option(tmp_path, config, options, preset):
    source = ultralytics.YOLO(checkpoint(tmp_path, config)).export(
        imgsz=SIZE, format="onnx", simplify=False, **options
    )
    report = ks.export(source, tmp_path / "out.onnx")
    assert (report["preset"], report["input_size"]) == (preset, [128, 64])
    assert_same_boxes(ks.Model.load(tmp_path / "out.onnx"), source)


@pytest.mark.parametrize(("options", "detector"), [({}, "yolov8"), ({"nms": True, "conf": 0.01}, "yolov10")])
def test_a_seg_model_is_a_segmenter_and_a_detector(tmp_path, options, detector):
    yolo = ultralytics.YOLO(checkpoint(tmp_path, "yolov8n-seg"))
    source = yolo.export(imgsz=SIZE, format="onnx", simplify=False, **options)
    ks.export(source, tmp_path / "boxes.onnx", preset=detector)
    assert_same_boxes(ks.Model.load(tmp_path / "boxes.onnx"), source)
    ks.export(source, tmp_path / "masks.onnx")
    mask = ks.Model.load(tmp_path / "masks.onnx").but(min_score=0.01, max_detections=6)(FRAME)
    theirs = ultralytics.YOLO(source)(FRAME, imgsz=SIZE, conf=0.01, max_det=6, retina_masks=True)[0]
    expected = np.zeros(FRAME.shape[:2], int)
    for inside, class_id in reversed(list(zip(theirs.masks.data.numpy(), theirs.boxes.cls, strict=True))):
        expected[inside > 0] = class_id + 1
    assert mask.class_names[:2] == ("background", "0") and (expected > 0).mean() > 0.1
    assert (mask.labels != expected).mean() < 0.02


def test_rotated_boxes_are_refused_for_what_they_are(tmp_path):
    path = checkpoint(tmp_path, "yolov8n-obb")
    for preset in (None, "yolov8"):
        with pytest.raises(ks.InputError, match=r"best\.pt: is an -obb model, whose boxes are rotated"):
            ks.export(path, tmp_path / "out.onnx", preset=preset)
