"""ONNX sources that trip other tools."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import kerbsight as ks
from kerbsight_export import convert
from onnx_models import graph, node, picture, picture_folder, saved, segmenter


@pytest.fixture
def export(tmp_path):
    """Exports a graph, checks the form of the file, and loads it."""

    def run(source, preset="segformer", **options):
        path = saved(source, tmp_path / "source.onnx") if isinstance(source, onnx.ModelProto) else source
        ks.export(path, out := tmp_path / "out" / "model.onnx", preset=preset, **options)
        written = onnx.load(out)
        onnx.checker.check_model(written, full_check=True)
        opset = 19 if options.get("precision") == "int8" else 17
        assert [(each.domain, each.version) for each in written.opset_import] == [("", opset)]
        assert list(out.parent.iterdir()) == [out]
        model = ks.Model.load(out)
        assert all(min(spec.shape) > 0 for spec in (*model.runner.inputs, *model.runner.outputs))
        assert len(written.graph.input) == len(model.runner.inputs)
        return model

    return run


def assert_is_the_segmenter(model, tolerance=1e-5):
    feeds = model.prepare(picture(3))[0]
    tensor = next(iter(feeds.values()))
    plain = {"image": tensor if tensor.shape[1] == 3 else tensor.transpose(0, 3, 1, 2)}
    expected = onnxruntime.InferenceSession(segmenter().SerializeToString()).run(None, plain)[0]
    np.testing.assert_allclose(model.run(feeds)["logits"], expected, atol=tolerance)


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
def test_other_opsets(export, opset):
    assert_is_the_segmenter(export(segmenter(opset=opset)))


def test_weights_listed_as_inputs(export):
    source = segmenter(opset=11)
    source.ir_version = 3
    source.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in source.graph.initializer
    )
    assert_is_the_segmenter(export(source))


def test_dynamic_axes(export):
    source = segmenter(("batch", 3, "height", "width"))
    assert_is_the_segmenter(export(source, size=(64, 48)))
    assert_is_the_segmenter(export(source, inputs=["image:1x3x48x64"]))
    assert export(source).preprocessor.size == (512, 512)
    with pytest.raises(ks.InputError, match="give --size"):
        export(source, preset="mmseg-logits")
    with pytest.raises(ks.InputError, match="is fixed at"):
        export(segmenter(), size=(32, 32))


def test_shape_arithmetic_is_folded(export, tmp_path):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape order", "turned"),
        node("Reshape", "x turned", "y"),
    ]
    model = export(
        graph(nodes, {"x": ("n", 3, "h", "w")}, "y", {"order": [0, 1, 3, 2]}), "raw", inputs=["x:1x3x4x6"]
    )
    assert model.runner.outputs[0].shape == (1, 3, 6, 4)
    assert [each.op_type for each in onnx.load(tmp_path / "out/model.onnx").graph.node] == ["Reshape"]


def test_external_weights(export, tmp_path):
    onnx.save(
        segmenter(),
        path := tmp_path / "split.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    assert_is_the_segmenter(export(path))
    (tmp_path / "w.bin").unlink()
    with pytest.raises(ks.InputError, match=r"split.onnx.*w.bin"):
        export(path)


def test_external_weights_outside_the_models_folder_are_not_read(export, tmp_path):
    onnx.save(
        segmenter(),
        path := tmp_path / "split.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    source = onnx.load(path, load_external_data=False)
    for tensor in source.graph.initializer:
        tensor.external_data[0].value = "../w.bin"
    (inner := tmp_path / "inner").mkdir()
    (inner / "model.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(ks.InputError, match="external weights"):
        export(inner / "model.onnx")


def test_channels_last(export, tmp_path):
    source = segmenter()
    source.graph.node.insert(0, node("Transpose", "pixels", "image", perm=[0, 3, 1, 2]))
    source.graph.input[0].CopyFrom(
        helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, (1, 48, 64, 3))
    )
    (preset := tmp_path / "nhwc.yaml").write_text("base: segformer\nimage: {layout: nhwc}")
    labels = export(source, preset)(picture(1)).labels
    np.testing.assert_array_equal(labels, export(segmenter())(picture(1)).labels)
    np.testing.assert_array_equal(labels, export(source)(picture(1)).labels)


def test_a_source_in_fp16(export):
    model = export(segmenter(kind=onnx.TensorProto.FLOAT16))
    assert (model.metadata.report["source_precision"], model.runner.inputs[0].dtype) == ("fp16", np.float32)
    assert_is_the_segmenter(model, tolerance=0.02)


def test_fp16_from_onnx_runtimes_converter_whose_nodes_are_out_of_order(export):
    assert_is_the_segmenter(export(convert_float_to_float16(segmenter(), keep_io_types=True)), tolerance=0.02)


@given(st.integers(0, 10**6))
@settings(max_examples=40)
def test_a_damaged_file_is_exported_or_refused(tmp_path_factory, seed):
    nodes = [node("Conv", "x w", "features", pads=[1] * 4), node("Softmax", "features", "y", axis=1)]
    content = bytearray(
        graph(nodes, {"x": (1, 3, 8, 8)}, "y", {"w": np.ones((2, 3, 1, 1))}, opset=11).SerializeToString()
    )
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("damaged")
    content[rng.integers(len(content))] = rng.integers(256)
    (folder / "in.onnx").write_bytes(content)
    try:
        ks.export(folder / "in.onnx", folder / "out.onnx", preset="raw", threads=1)
    except ks.KerbsightError as error:
        assert "in.onnx" in str(error) and not (folder / "out.onnx").exists()
    else:
        assert ks.Model.load(folder / "out.onnx").task == "raw"


def test_a_quantised_source_is_kept_as_it_is(export, tmp_path):
    images, first = picture_folder(tmp_path / "images", 32), tmp_path / "first.onnx"
    ks.export(
        saved(segmenter(), tmp_path / "float.onnx"),
        first,
        preset="segformer",
        precision="int8",
        calibration_data=images,
        allowance=5,
    )
    model = export(first, precision="int8", calibration_data=images)
    assert (model.metadata.precision, model.metadata.report["gate"], model.metadata.report["int8_share"]) == (
        "int8",
        None,
        1,
    )
    np.testing.assert_array_equal(model(picture(1)).labels, ks.Model.load(first)(picture(1)).labels)
    with pytest.raises(ks.InputError, match="already quantised"):
        export(first, precision="fp32")


class OneImage(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = [{"image": np.random.default_rng(0).random((1, 3, 48, 64), np.float32)}]

    def get_next(self):
        return self.feeds.pop() if self.feeds else None


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantisation_that_tensorrt_rejects_is_refused(export, tmp_path, form):
    source, out = saved(segmenter(), tmp_path / "float.onnx"), tmp_path / "theirs.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, out)
    else:
        quantization.quantize_static(source, out, OneImage(), quantization.QuantFormat[form])
    with pytest.raises(ks.InputError, match=r"already quantised.*export the float original"):
        export(out)


NEWER = [
    ([node("ReduceMean", "x axes", "y", keepdims=0)], {"axes": [2, 3]}),
    ([node("Split", "x", "y rest", axis=3, num_outputs=2)], {}),
    ([node("Gelu", "x", "y")], {}),
    ([node("Gelu", "x", "y", approximate="tanh")], {}),
    ([node("Mish", "x", "y")], {}),
    ([node("AveragePool", "x", "y", kernel_shape=[2, 2], dilations=[1, 1])], {}),
    ([node("GridSample", "x grid", "y", mode="linear")], {"grid": np.linspace(-1, 1, 8).reshape(1, 2, 2, 2)}),
    (
        [helper.make_node("Resize", ["x", "", "by"], ["y"], mode="linear", antialias=0)],
        {"by": [1.0, 1, 2, 2]},
    ),
]


@pytest.mark.parametrize(("nodes", "constants"), NEWER)
def test_newer_operators_are_lowered(export, nodes, constants):
    model = export(graph(nodes, {"x": (1, 3, 6, 7)}, "y", constants, opset=20), "raw")
    assert model.metadata.report["source_error"] < 1e-5


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        (
            helper.make_node("DeformConv2d", ["x"], ["y"], "neck.dcn", domain="mmdeploy"),
            "mmdeploy::DeformConv2d in layer 'neck.dcn'",
        ),
        (helper.make_node("Det", ["x"], ["y"], "head.det"), "Det in layer 'head.det'"),
        (
            helper.make_node("Resize", ["x", "", "by"], ["y"], "up", mode="linear", antialias=1),
            "Resize in layer 'up' sets antialias",
        ),
    ],
)
def test_an_unsupported_operator_is_named_with_its_layer(export, odd, named):
    source = graph([node("Identity", "x", "y")], {"x": (1, 3, 4, 4)}, "y", {"by": [1, 1, 0.5, 0.5]}, opset=18)
    source.graph.node[0].CopyFrom(odd)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    with pytest.raises(ks.InputError, match=f"source.onnx: operator {named}"):
        export(source, "raw")


def test_a_conversion_that_changes_the_answer_is_caught(export, monkeypatch):
    """The fault is invisible on an input of zeros."""
    source = graph([node("Relu", "x", "y")], {"x": (1, 3, 8, 8)}, "y")
    monkeypatch.setattr(
        convert, "raise_opset", lambda _: graph([node("Tanh", "x", "y")], {"x": (1, 3, 8, 8)}, "y")
    )
    with pytest.raises(ks.GateError, match="output 'y' differs"):
        export(source, "raw")


def test_a_raw_model_of_other_tensors(export):
    source = graph(
        [node("MatMul", "points pose", "moved")], {"points": ("n", "m", 4), "pose": (4, 4)}, "moved"
    )
    with pytest.raises(ks.InputError, match="give --input points"):
        export(source, "raw")
    model = export(source, "raw", inputs=["points:1x5x4"], precision="fp16")
    assert (model.task, model.metadata.report["task_gate"]) == ("raw", False)
    feeds = {"points": np.ones((1, 5, 4), np.float32), "pose": 2 * np.eye(4, dtype=np.float32)}
    np.testing.assert_array_equal(model.run(feeds)["moved"], np.full((1, 5, 4), 2))


def test_class_names_come_from_the_option_then_the_model_then_the_preset(export, tmp_path):
    source = segmenter()
    with pytest.raises(ks.InputError, match="3 classes, but there are 21 class names"):
        export(source, "lraspp")
    helper.set_model_props(source, {"names": "{0: 'sky', 2: 'kerb', 1: 'road'}"})
    assert export(source, "lraspp").class_names == ("sky", "road", "kerb")
    (names := tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfa\r\nb c \r\nd\r\n\r\n")
    for classes in (names, "a, b c,d", ["a", "b c", "d"]):
        assert export(source, classes=classes).class_names == ("a", "b c", "d")


def test_metadata_is_never_evaluated(export, tmp_path):
    source = segmenter()
    helper.set_model_props(source, {"names": f"[open({str(tmp_path / 'ran')!r}, 'w').name]"})
    with pytest.raises(ks.InputError, match="class names"):
        export(source)
    assert not (tmp_path / "ran").exists()


def test_the_source_is_not_overwritten(tmp_path):
    path = saved(segmenter(), tmp_path / "model.onnx")
    with pytest.raises(ks.InputError, match="would be lost"):
        ks.export(path, path, preset="segformer")
