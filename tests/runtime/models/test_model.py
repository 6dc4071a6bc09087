import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.models.decoders.registry import decoder
from kerbsight_runtime.models.metadata import Metadata, read_graph, store_metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preprocess import place
from kerbsight_runtime.models.preset import ImageFormat, load_preset, preset_names
from kerbsight_runtime.models.probes import check_probes, with_probes
from kerbsight_runtime.models.runners import open_runner
from onnx_models import fixed_model, picture, saved, segmenter


@pytest.fixture
def path(tmp_path):
    graph = segmenter()
    store_metadata(graph, Metadata(preset=load_preset("segformer")))
    return saved(graph, tmp_path / "model.onnx")


def test_the_file_alone_is_enough(path):
    model = Model.load(path)
    assert (model.task, model.backend, model(picture(0)).labels.shape) == ("segmentation", "cpu", (60, 80))


def test_grey_alpha_16_bit_and_strided_images(path):
    model, colour = Model.load(path), picture(0)
    grey = colour[..., 0]
    for image, plain in [
        (np.dstack([colour, grey]), colour),
        (colour.astype(np.uint16) * 257, colour),
        (np.asfortranarray(colour), colour),
        (grey, np.dstack([grey] * 3)),
        (grey[..., None], np.dstack([grey] * 3)),
    ]:
        np.testing.assert_array_equal(model(image).labels, model(plain).labels)


@pytest.mark.parametrize(
    "images",
    [[], [None], [picture(0) / 255], [np.zeros((0, 4, 3), np.uint8)], [picture(0).T], [picture(0)] * 2],
)
def test_what_is_not_one_image_is_refused(path, images):
    with pytest.raises(InputError, match="image"):
        Model.load(path)(*images)


def test_any_thread_may_call(path):
    model, images = Model.load(path), [picture(seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for image, mask in zip(images, pool.map(model, images), strict=True):
            np.testing.assert_array_equal(mask.labels, model(image).labels)


def test_threads_do_not_spin(path):
    options = Model.load(path, threads=2).runner.session.get_session_options()
    assert options.intra_op_num_threads == 2
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_failing_session_is_not_tried_again_and_prints_nothing(path, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no luck")

    monkeypatch.setattr("onnxruntime.InferenceSession._create_inference_session", fail)
    with pytest.raises(InputError, match="no luck"):
        Model.load(path, "cpu")
    assert capsys.readouterr().out == ""


def test_an_unknown_back_end_is_not_replaced(path):
    with pytest.raises(InputError, match="no back end 'tpu'"):
        Model.load(path, backend="tpu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "has no preset"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"version": 2}', "version 2"),
        (
            json.dumps({"version": 1, "preset": {"name": "x", "decoder": "os:system"}}),
            "no decoder 'os:system'",
        ),
    ],
)
def test_bad_metadata(tmp_path, text, cause):
    graph = segmenter()
    onnx.helper.set_model_props(graph, {"kerbsight": text} if text else {})
    with pytest.raises(InputError, match=f"model.onnx.*{cause}"):
        Model.load(saved(graph, tmp_path / "model.onnx"))


@pytest.mark.parametrize("length", [0, 1, 700])
def test_a_cut_file(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="not an ONNX model"):
        Model.load(path)


def test_loading_reads_no_other_file(path):
    onnx.save(onnx.load(str(path)), str(path), save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="other files"):
        Model.load(path)


@pytest.mark.parametrize(
    ("image", "rounding", "resized", "offset"),
    [
        ((1280, 721), "nearest", (640, 360), (0, 140)),
        ((1280, 723), "nearest", (640, 362), (0, 139)),
        ((1280, 723), "down", (640, 361), (0, 139)),
    ],
)
def test_letterbox_rounds_halves_to_even_and_puts_a_spare_pixel_below(image, rounding, resized, offset):
    placement = place(image, (640, 640), ImageFormat(resize="letterbox", rounding=rounding))
    assert (placement.resized, placement.offset) == (resized, offset)


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_any_frame_fits_the_input(width, height):
    placement = place((width, height), (416, 320), ImageFormat(resize="letterbox"))
    assert min(placement.resized) >= 1 and min(placement.offset) >= 0
    assert placement.resized[0] == 416 or placement.resized[1] == 320


def test_a_users_preset_starts_from_a_built_in_one(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "base: YOLOX\nimage: {colour: rgb}\nclasses: {1: cone, 0: bollard}"
    )
    preset = load_preset(path)
    assert (preset.name, preset.image.colour, preset.image.divide, preset.classes) == (
        "mine",
        "rgb",
        1,
        ("bollard", "cone"),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("base: yolox\nimage: {color: rgb}", "did you mean 'colour'"),
        ("base: yolo99", "base 'yolo99'"),
        ("base: yolox\nclasses: [yes, no]", "quotes"),
        ("base: yolox\nimage: {std: [0, 1, 1]}", "image.std"),
        ("base: yolox\noptions: {stride: 8}", "no option 'stride'"),
        ("base: yolox\noptions: {strides: [0]}", "options.strides"),
        ("base: yolox\ninputs: [left]\noutputs: [boxes]", "reads output 'boxes'"),
        ("- yolox", "mapping"),
    ],
)
def test_a_bad_preset(tmp_path, text, cause):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.*{cause}"):
        fixed_model(path, {"images": (1, 3, 64, 64)}, {"output": np.zeros((1, 84, 85))})


def test_a_new_decoder_is_one_function():
    @decoder("test-centres", "detection")
    def centres(outputs, context, *, radius: float = 1):
        points = outputs[0]
        return context.detections(np.hstack([points - radius, points + radius]), np.ones(1), np.zeros(1))

    model = fixed_model(
        "yolov10", {"x": (1, 3, 30, 40)}, {"y": [[10.0, 20.0]]}, decoder="test-centres", options={"radius": 2}
    )
    assert model(picture(0)).xyxy.tolist() == [[16, 36, 24, 44]]


def test_the_docs_list_every_preset():
    page = (Path(__file__).parents[3] / "docs" / "presets.md").read_text()
    assert [name for name in preset_names() if f"`{load_preset(name).name}`" not in page] == []


class Changed:
    """A back end that spoils another's outputs."""

    def __init__(self, runner, change):
        self.backend, self.inputs, self.outputs = "changed", runner.inputs, runner.outputs
        self.run = lambda feeds: {name: change(x) for name, x in runner.run(feeds).items()}


@pytest.mark.parametrize(("file", "preset"), [("yolox_nano.onnx", "yolox"), (None, "segformer")])
def test_probes_tell_rounding_from_a_wrong_engine(data, file, preset):
    runner = open_runner(read_graph(data / "models" / file) if file else segmenter(), "model", "cpu")
    model = Model(runner, Metadata(preset=load_preset(preset)))
    stored = with_probes(
        model.metadata, model, model, [[picture(seed)] for seed in range(2)]
    ).model_dump_json()
    metadata = Metadata.model_validate_json(stored)
    assert check_probes(Model(runner, metadata)) == pytest.approx(0, abs=1e-6)
    check_probes(Model(Changed(runner, lambda x: x * 1.002), metadata))
    for spoil in (np.zeros_like, lambda x: x * np.nan, lambda x: x / 2, lambda x: np.roll(x, 7, axis=1)):
        with pytest.raises(GateError, match="changed back end does not reproduce"):
            check_probes(Model(Changed(runner, spoil), metadata))
