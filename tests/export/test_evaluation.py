"""Data set layouts and metrics."""

import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import kerbsight as ks
from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.datasets.dataset import Boxes
from kerbsight_export.metrics.detection import MeanAveragePrecision
from kerbsight_export.metrics.stereo import bad1_errors, d1_errors
from onnx_models import fixed_model, picture

SAME_IDS = ClassMatch((), None)


def xywh(box):
    return [float(box[0]), float(box[1]), float(box[2]) - float(box[0]), float(box[3]) - float(box[1])]


def pycocotools_map(truth, results):
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return 100 * scorer.stats[:3]


def test_map_is_pycocotools_on_coco(data, tmp_path):
    content = json.loads((data / "coco/instances.json").read_text())
    content["images"] = content["images"][:40]
    content["annotations"] = [
        x for x in content["annotations"] if x["image_id"] in {i["id"] for i in content["images"]}
    ]
    (tmp_path / "instances.json").write_text(json.dumps({"info": {}} | content))
    (tmp_path / "images").symlink_to(data / "coco/images")
    ks.export(data / "models/yolox_nano.onnx", tmp_path / "det.onnx", preset="yolox")
    model, ids = ks.Model.load(tmp_path / "det.onnx"), {x["name"]: x["id"] for x in content["categories"]}
    results = []
    for image in content["images"]:
        found = model.but(min_score=0.001)(cv2.imread(str(data / "coco/images" / image["file_name"])))
        for box, score, name in zip(found.xyxy, found.scores, found.class_names, strict=True):
            results.append(
                {"image_id": image["id"], "category_id": ids[name], "bbox": xywh(box), "score": float(score)}
            )
    report = ks.evaluate(model, tmp_path)
    assert report["score"] > 20
    expected = pycocotools_map(COCO(tmp_path / "instances.json"), results)
    assert [report["score"], report["mAP50"], report["mAP75"]] == pytest.approx(expected, abs=1e-6)


def random_image(rng):
    """Boxes on a coarse grid, so that overlaps and scores tie."""
    corners = rng.integers(0, 4, (5, 2)) * 10
    true = np.hstack([corners, corners + rng.integers(2, 5, (5, 2)) * 10])
    truth = Boxes(true.astype(float), rng.integers(0, 2, 5), np.arange(5) > rng.integers(2, 6))
    picks = rng.integers(0, 5, 9)
    boxes = (true[picks] + rng.integers(-1, 2, (9, 4)) * 2).astype(np.float32)
    return ks.Detections(boxes, np.sort(rng.integers(1, 9, 9))[::-1] / 10, rng.integers(0, 3, 9), ()), truth


@given(st.integers(0, 10**6))
def test_weighted_map_is_pycocotools_with_crowds_and_ties(seed):
    rng = np.random.default_rng(seed)
    images, metric = [random_image(rng) for _ in range(3)], MeanAveragePrecision(SAME_IDS)
    truth, annotations, results = COCO(), [], []
    for image_id, (found, true) in enumerate(images[:2]):
        for box, class_id, crowd in zip(true.xyxy, true.class_ids.tolist(), true.crowd.tolist(), strict=True):
            own = {"id": len(annotations) + 1, "area": 1, "iscrowd": crowd}
            annotations.append({"image_id": image_id, "category_id": class_id, "bbox": xywh(box), **own})
        for box, class_id, score in zip(found.xyxy, found.class_ids.tolist(), found.scores, strict=True):
            results.append({"image_id": image_id, "category_id": class_id, "bbox": xywh(box), "score": score})
    ids = [{"id": i} for i in range(3)]
    truth.dataset = {"info": {}, "images": ids[:2], "categories": ids, "annotations": annotations}
    truth.createIndex()
    scores = metric.score([metric.observe(*pair) for pair in images], np.array([[1, 1, 0], [2, 2, 0]]))
    assert scores == pytest.approx([pycocotools_map(truth, results)[0]] * 2, abs=1e-6)


def test_the_stereo_rules():
    truth = np.array([10, 10, 100, 100, np.nan, 10])
    pixels = np.array([13, 13.5, 104.5, 94, 50, np.nan])
    assert d1_errors(pixels, truth).tolist() == [False, True, False, True, False, True]
    assert bad1_errors(truth + np.array([1, -1.1, 0, 2, 9, 0]), truth).tolist() == [
        False,
        True,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("folder", "metric", "count"), [("kitti2015", "D1", 12), ("middlebury", "bad-1", 22)]
)
def test_stereo_sets_line_up_with_their_images(data, folder, metric, count):
    dataset = open_dataset(data / folder, "stereo")
    assert (dataset.metric, len(dataset.samples)) == (metric, count)
    for sample in dataset.samples[-5:]:
        (left, right), truth = sample.read()
        ys, xs = np.nonzero(np.isfinite(truth))
        moved = np.maximum(np.round(xs - truth[ys, xs]).astype(int), 0)
        assert (
            np.abs(left[ys, xs] - right[ys, moved].astype(int)).mean()
            < 0.6 * np.abs(left[ys, xs] - right[ys, xs].astype(int)).mean()
        )


def test_any_matcher_is_scored(data):
    scene = data / "middlebury/2014-Piano"
    pixels = np.nan_to_num(open_dataset(scene, "stereo").samples[0].read()[1]) + 2
    report = ks.evaluate(lambda left, right: ks.Disparity(pixels, pixels > 0, pixels, 128), scene)
    assert (report["score"], report["D1"], report["mean_error_px"]) == pytest.approx((100, 0, 2))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    else:
        cv2.imwrite(str(path), content)


def detector(names):
    """On an 80x60 image it finds class 1 at 20, 15, 60, 45."""
    return fixed_model(
        "rtdetr-ultralytics", {"x": (1, 3, 32, 32)}, {"y": [[[0.5, 0.5, 0.5, 0.5, 0.9, 1]]]}, classes=names
    )


@pytest.mark.parametrize("layout", ["{kind}", "{kind}/val", "valid/{kind}"])
@pytest.mark.parametrize(
    "line", ["0 0.5 0.5 0.5 0.5", "\ufeff0\t.5 0.5  5e-1 0.5\r\n\r\n", "0 .25 .25 .75 .25 .75 .75"]
)
def test_yolo(tmp_path, layout, line):
    write(tmp_path / layout.format(kind="images") / "a.b.JPG", picture(0))
    write(tmp_path / layout.format(kind="labels") / "a.b.txt", line)
    write(tmp_path / "data.yaml", "names: [Traffic_Cone, bollard]")
    report = ks.evaluate(detector(["dog", "traffic cone"]), tmp_path)
    assert (report["layout"], report["classes"]) == ("YOLO", {"Traffic_Cone": 100})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 40 30 40 30", "fractions"),
        ("0 0,5 0,5 0,5 0,5", "decimal points"),
        ("2 .5 .5 .5 .5", "not the id"),
        ("0 .5 .5 .5", "expected a class"),
        ("0 nan .5 .5 .5", "numbers"),
    ],
)
def test_bad_yolo_labels(tmp_path, line, cause):
    write(tmp_path / "images/a.png", picture(0))
    write(tmp_path / "labels/a.txt", f"1 .5 .5 .5 .5\n{line}")
    write(tmp_path / "classes.txt", "dog\ncone")
    with pytest.raises(ks.InputError, match=f"a.txt: line 2: .*{cause}"):
        ks.evaluate(detector(["dog", "cone"]), tmp_path)


def test_the_real_yolo_set(data):
    dataset = open_dataset(data / "aerial-cars", "detection")
    assert (len(dataset.samples), dataset.class_names[0]) == (50, "car")
    assert sum(len(sample.truth((1, 1)).xyxy) for sample in dataset.samples) == 1373


def test_kitti_objects_and_a_class_map(tmp_path):
    for name, label in [("a", "DontCare -1 -1 -10 10 10 70 50"), ("b", "Pedestrian 0 0 0 20 15 60 45")]:
        write(tmp_path / f"training/image_2/{name}.png", picture(0))
        write(tmp_path / f"training/label_2/{name}.txt", label + " 1 1 1 1 1 1 0")
    assert ks.evaluate(detector(["dog", "person"]), tmp_path)["score"] == 100
    assert (
        ks.evaluate(detector(["dog", "walker"]), tmp_path, class_map={"walker": "Pedestrian"})["score"] == 100
    )
    with pytest.raises(ks.InputError, match="share no name"):
        ks.evaluate(detector(["dog", "walker"]), tmp_path)


def halves(left, right):
    return np.repeat(np.repeat(np.array([[left, right]], np.uint8), 40, axis=1), 60, axis=0)


def mask_model(names, ids=(0, 1)):
    return fixed_model("mmseg", {"x": (1, 3, 60, 80)}, {"y": halves(*ids)[None]}, classes=names)


def test_cityscapes(tmp_path):
    truth = halves(7, 8)
    truth[:30, 40:], truth[:10] = 7, 4  # the model calls a third of the scored road sidewalk; 4 is not scored
    write(tmp_path / "leftImg8bit/val/ulm/ulm_0_1_leftImg8bit.png", picture(0))
    write(tmp_path / "gtFine/val/ulm/ulm_0_1_gtFine_labelIds.png", truth)
    assert ks.evaluate(mask_model("cityscapes"), tmp_path)["classes"] == pytest.approx(
        {"road": 500 / 7, "sidewalk": 60}
    )


def test_camvid_scores_the_classes_that_the_model_has(data, tmp_path):
    assert [len(open_dataset(data / x, "segmentation").samples) for x in ("camvid", "camvid/train")] == [
        101,
        367,
    ]
    write(tmp_path / "val/a.png", picture(0))
    write(tmp_path / "valannot/a.png", halves(3, 4))
    assert ks.evaluate(mask_model(["background", "road"], (1, 1)), tmp_path)["classes"] == {"road": 50}
    assert ks.evaluate(mask_model("cityscapes"), tmp_path)["classes"] == {"road": 100, "pavement": 100}


def test_plain_masks(tmp_path):
    write(tmp_path / "images/a.jpg", picture(0))
    write(mask := tmp_path / "masks/a.png", halves(0, 1))
    model = mask_model(["wall", "floor"])
    assert ks.evaluate(model, tmp_path)["classes"] == {"wall": 100, "floor": 100}
    palette = Image.fromarray(halves(0, 1))
    palette.putpalette([9, 99, 199, 200, 0, 0])
    palette.save(mask)
    assert ks.evaluate(model, tmp_path)["score"] == 100
    for content, cause in [
        (halves(0, 255), "black and white"),
        (picture(0), "not colours"),
        (halves(0, 1)[:9], "label is 80x9"),
    ]:
        write(mask, content)
        with pytest.raises(ks.InputError, match=cause):
            ks.evaluate(model, tmp_path)
    write(mask, halves(0, 255))
    write(tmp_path / "classes.txt", "wall\nfloor")
    assert ks.evaluate(model, tmp_path)["score"] == 100
    shutil.copy(tmp_path / "images/a.jpg", tmp_path / "images/b.jpg")
    with pytest.raises(ks.InputError, match="no mask for b"):
        ks.evaluate(model, tmp_path)


def test_labels_of_another_task_are_refused(data):
    with pytest.raises(ks.InputError, match="camvid: no detection labels"):
        ks.evaluate(detector([]), data / "camvid")
