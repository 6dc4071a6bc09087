"""Each family's tensors are built by hand from one known box, on a frame that is not square."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError, KerbsightError
from onnx_models import fixed_model

FRAME = np.full((450, 800, 3), (10, 20, 30), np.uint8)
BOX = [100, 50, 300, 350]
CAR, SPARSE_CAR = 2, 3
INPUT = {"images": (1, 3, 640, 640)}
# The box in a 640x640 input. A letterbox scales by 0.8 and puts 140 rows on top.
CENTRED = [160, 300, 160, 240]
CENTRED_CORNERS = [80, 180, 240, 420]
FRACTIONS = [200 / 800, 200 / 450, 200 / 800, 300 / 450]
STRETCHED_CORNERS = [80, 50 * 640 / 450, 240, 350 * 640 / 450]
UNIT = np.array([30, 20, 10]) / 255
IMAGENET = (UNIT - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def rows(count, *filled, fill=0.0):
    """A table whose first rows are given."""
    table = np.full((1, count, len(filled[0])), fill, np.float32)
    table[0, : len(filled)] = filled
    return table


def one_hot(value, index=CAR, count=80, rest=0.0):
    return [value if i == index else rest for i in range(count)]


def yolox_rows():
    table = np.zeros((1, 8400, 85), np.float32)
    table[0, 6400 + 9 * 40 + 10] = [
        0,
        1,
        np.log(10),
        np.log(15),
        0.9,
        *one_hot(1),
    ]  # stride 16, row 9, column 10
    return table


V5 = {"output0": rows(25200, [*CENTRED, 1, *one_hot(0.9)], [162, 300, 160, 240, 0.8, *one_hot(1)])}
V8 = {
    "output0": rows(8400, [*CENTRED, *one_hot(0.9)], [162, 300, 160, 240, *one_hot(0.8)]).transpose(0, 2, 1)
}
V10 = {"output0": rows(300, [*CENTRED_CORNERS, 0.9, CAR])}
RTDETR = {"labels": [[CAR, 0]], "boxes": rows(2, STRETCHED_CORNERS), "scores": [[0.9, 0.1]]}
LOGIT = np.log(9)
FAMILIES = {
    "yolov5": (V5, UNIT),
    "yolov7": (V5, UNIT),
    "yolov7-end2end": ({"output": [[0.0, *CENTRED_CORNERS, CAR, 0.9]]}, UNIT),
    "yolov8": (V8, UNIT),
    "yolo11": (V8, UNIT),
    "yolo26": (V8, UNIT),
    "yolov10": (V10, UNIT),
    "yolo26-end2end": (V10, UNIT),
    "rtdetr-ultralytics": ({"output0": rows(300, [*FRACTIONS, 0.9, CAR])}, UNIT),
    "rtdetr-ultralytics-scores": ({"output0": rows(300, [*FRACTIONS, *one_hot(0.9)])}, UNIT),
    "yolox": ({"output": yolox_rows()}, [10, 20, 30]),
    "yolox-legacy": ({"output": yolox_rows()}, IMAGENET),
    "yolox-decoded": ({"output": rows(8400, [160, 160, 160, 240, 0.9, *one_hot(1)])}, [10, 20, 30]),
    "rtdetr": (RTDETR, UNIT),
    "dfine": (RTDETR, UNIT),
    "rtdetr-transformers": (
        {"logits": rows(300, one_hot(LOGIT, rest=-9), fill=-9), "boxes": rows(300, FRACTIONS)},
        UNIT,
    ),
    "detr": (
        {"logits": rows(100, [*one_hot(LOGIT, SPARSE_CAR, 91, -99), 0]), "boxes": rows(100, FRACTIONS)},
        IMAGENET,
    ),
    "rfdetr": (
        {"dets": rows(300, FRACTIONS), "labels": rows(300, one_hot(LOGIT, SPARSE_CAR, 91, -9), fill=-9)},
        IMAGENET,
    ),
}


@pytest.mark.parametrize("preset", FAMILIES)
def test_the_known_box_comes_back(preset):
    outputs, pixel = FAMILIES[preset]
    model = fixed_model(preset, INPUT | ({"orig_target_sizes": (1, 2)} if outputs is RTDETR else {}), outputs)
    found = model(FRAME)
    assert found.class_names == ("car",)
    np.testing.assert_allclose(found.xyxy, [BOX], atol=0.01)
    np.testing.assert_allclose(found.scores, [0.9], atol=1e-5)
    np.testing.assert_allclose(model.runner.fed["images"][0, :, 200, 320], pixel, atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "outputs", "cause"),
    [
        ("yolov8", V5, "25196 classes"),
        ("yolov5", V8, "8395 classes"),
        ("yolox", V5, r"reads \[1, 8400"),
        ("yolov10", V8, r"reads \[1, boxes, 6\]"),
        ("yolov5", {"output": rows(8400, [0.5, 0.5, -0.3, 1, 0, *one_hot(0)])}, "not decoded"),
        ("yolox", FAMILIES["yolox-decoded"][0], "already decoded"),
        ("yolov10", FAMILIES["rtdetr-ultralytics"][0], "fractions"),
        ("rtdetr-ultralytics", V10, "fractions"),
        ("yolov10", {"output": rows(300, [*CENTRED_CORNERS, 0.9, 0.4])}, "whole numbers"),
        ("yolov8", {"output": rows(9, [*CENTRED, *one_hot(4.0)]).transpose(0, 2, 1)}, "not a probability"),
    ],
)
def test_another_familys_tensor_is_refused(preset, outputs, cause):
    with pytest.raises(InputError, match=f"preset {preset} does not fit.*{cause}"):
        fixed_model(preset, INPUT, outputs)(FRAME)


def test_a_size_input_is_width_then_height():
    outputs = RTDETR | {"boxes": rows(2, [40, 25, 120, 175])}
    model = fixed_model("dfine", {"orig_target_sizes": (1, 2), "images": (1, 3, 225, 320)}, outputs)
    np.testing.assert_allclose(model(FRAME).xyxy, [BOX], atol=0.01)
    assert model.runner.fed["orig_target_sizes"].tolist() == [[320, 225]]


def test_detr_may_take_a_mask():
    model = fixed_model("detr", INPUT | {"pixel_mask": (1, 640, 640)}, FAMILIES["detr"][0])
    assert model(FRAME).class_ids.tolist() == [SPARSE_CAR]
    assert model.runner.fed["pixel_mask"].all()


@pytest.mark.parametrize(("preset", "score"), [("yolov5", 0.45), ("yolov7", 0.9)])
def test_a_lone_class(preset, score):
    model = fixed_model(preset, INPUT, {"output": rows(9, [*CENTRED, 0.9, 0.5])}, classes=["cone"])
    assert model(FRAME).scores == pytest.approx([score])


def test_boxes_of_different_classes_do_not_suppress_each_other():
    table = rows(9, [*CENTRED, 0.5, *one_hot(1, 0)], [*CENTRED, 0.9, *one_hot(1, 1)])
    assert fixed_model("yolov5", INPUT, {"output": table})(FRAME).class_names == ("bicycle", "person")


@pytest.mark.parametrize(
    "preset", ["yolov5", "yolox", "yolov8", "yolov10", "yolov7-end2end", "rtdetr-ultralytics"]
)
def test_a_frame_with_no_detections(preset):
    ((name, tensor),) = FAMILIES[preset][0].items()
    empty = np.zeros((0, 7)) if preset == "yolov7-end2end" else np.zeros_like(tensor)
    found = fixed_model(preset, INPUT, {name: empty})(FRAME)
    assert (found.xyxy.shape, found.scores.shape, found.class_ids.dtype, found.class_names) == (
        (0, 4),
        (0,),
        np.int64,
        (),
    )


def test_nan_is_an_error_and_not_an_empty_street():
    with pytest.raises(KerbsightError, match="NaN"):
        fixed_model("yolov10", INPUT, {"output": np.full((1, 300, 6), np.nan)})(FRAME)


@given(
    st.integers(60, 900),
    st.integers(60, 900),
    st.sampled_from(["stretch", "letterbox", "pad"]),
    st.sampled_from(["centre", "top-left", "bottom-left"]),
)
def test_a_box_drawn_on_any_frame_is_found_where_it_was_drawn(width, height, resize, align):
    box = [width // 4, height // 5, width // 2, height * 4 // 5]
    frame = np.zeros((height, width), np.uint8)
    frame[box[1] : box[3], box[0] : box[2]] = 255
    model = fixed_model(
        "yolov10", {"images": (1, 3, 192, 256)}, V10, image={"resize": resize, "align": align, "fill": 0}
    )
    ys, xs = np.nonzero(model.prepare(frame)[0]["images"][0, 0] > 0.5)
    model.runner.answers = {"output0": rows(1, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 1, 0])}
    np.testing.assert_allclose(model(frame).xyxy, [box], atol=1.01 * max(width / 256, height / 192, 1))
