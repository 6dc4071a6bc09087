"""INT8, FP16 and the gate."""

import shutil
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import kerbsight as ks
from kerbsight_export import calibration_data, gate
from kerbsight_export.gate import Estimate, decide
from kerbsight_export.graph.fusion import fusions
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.metrics.agreement import AGREEMENTS
from kerbsight_export.precision import fp16
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.probes import check_probes
from kerbsight_runtime.models.runners.cpu import CpuRunner
from onnx_models import (
    assert_tensorrt_builds,
    embedder,
    graph,
    node,
    picture,
    picture_folder,
    saved,
    segmenter,
    stereo_network,
    textured_pair,
)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return picture_folder(tmp_path_factory.mktemp("images"), 100)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for seed in range(40):
        for side, image in zip(("left", "right"), textured_pair(seed, 1 + seed % 9), strict=True):
            (folder / side).mkdir(exist_ok=True)
            cv2.imwrite(str(folder / side / f"{seed}.png"), image)
    return folder


@pytest.fixture
def export(tmp_path, images):
    def run(source, preset="segformer", precision="int8", out="out.onnx", **options):
        options = {"calibration_data": images, "threads": 1} | options
        return ks.export(
            saved(source, tmp_path / "source.onnx"),
            tmp_path / out,
            preset=preset,
            precision=precision,
            **options,
        )

    return run


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize(
    ("source", "preset", "metric"),
    [
        (segmenter(loud=300), "segformer", "mask agreement"),
        (embedder(), "osnet", "cosine"),
        (stereo_network(), "crestereo", "disparity agreement"),
    ],
    ids=["segmentation", "embedding", "stereo"],
)
def test_each_task_is_gated_and_builds_in_tensorrt(
    export, tmp_path, images, pairs, source, preset, metric, precision
):
    report = export(source, preset, precision, calibration_data=pairs if preset == "crestereo" else images)
    low, high = report["gate"]["agreement"]["interval"]
    assert report["gate"]["decided_by"] == metric and 0 <= low <= high <= 1
    assert report["int8_share"] >= 0.5 if precision == "int8" else report["int8_share"] == 0
    model = ks.Model.load(tmp_path / "out.onnx")
    assert model.metadata.report == report
    assert check_probes(model) < 0.05
    assert_tensorrt_builds(tmp_path / "out.onnx")


def test_the_form_is_tensorrts(export, tmp_path):
    export(segmenter(), allowance=20)
    onnx.checker.check_model(written := onnx.load(tmp_path / "out.onnx"), full_check=True)
    view = GraphView(written)
    nodes = {each.name: each for each in view.nodes}
    for each in view.nodes:
        if each.op_type == "DequantizeLinear":
            scale, zero = map(view.array, each.input[1:])
            assert zero.dtype == np.int8 and not zero.any() and scale.dtype == np.float16 and scale.min() > 0
            assert scale.ndim == (each.input[0] in view.constants)
    weights = [view.producer[nodes[name].input[1]] for name in ("stem", "logits")]
    assert [(x.attribute[0].i, view.array(x.input[0]).dtype) for x in weights] == [(0, "i1"), (1, "i1")]
    assert nodes["sum"].input[1] == nodes["branch"].input[0]
    assert [x.op_type for x in (view.nodes[0], view.nodes[-1])] == ["Cast"] * 2
    assert [each.op_type for each in view.nodes].count("Cast") == 2
    assert fusions(view) == {"stem": "int8", "depthwise": "int8", "branch": "int8", "logits": "float"}


def test_uneven_channels_are_evened_out_in_the_weights_before_a_relu(export, tmp_path):
    report = export(segmenter(loud=300), allowance=6)
    assert (report["int8_share"], report["equalised"], report["float_layers"]) == (1, [], [])
    assert "Mul" not in {each.op_type for each in onnx.load(tmp_path / "out.onnx").graph.node}


def test_after_another_activation_that_takes_a_step_of_its_own(export):
    source = segmenter(loud=300)
    source.graph.node[1].op_type = "HardSwish"
    report = export(source, allowance=8)
    assert report["trials"]["MSE ranges"] > 8 and report["equalised"] == ["active"]
    assert (report["int8_share"], report["fusions"]["unfused"]) == (1, 1)


def with_offset(model, tensor, offset):
    """The same function, but one layer's input rides on a large constant, which few bits can't resolve."""
    index = next(i for i, each in enumerate(model.graph.node) if tensor in each.output)
    model.graph.node[index].output[0] = "before"
    channels = 8
    for step, each in enumerate(
        [
            node("Add", "before up", "raised"),
            node("Conv", "raised same", "fragile"),
            node("Sub", "fragile up", tensor),
        ]
    ):
        each.name = ["raise", "fragile", "lower"][step]
        model.graph.node.insert(index + 1 + step, each)
    constants = {"up": np.full((1, 1, 24, 32), offset), "same": np.eye(channels)[..., None, None]}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x.astype(np.float32), k) for k, x in constants.items()
    )
    return model


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_only_the_harmful_layers_stay_in_float(export, precision):
    report = export(with_offset(segmenter(), "active", 4000), precision=precision, allowance=6)
    assert set(report["float_layers"]) == {"raise", "fragile", "lower"}


def test_when_nothing_passes_no_model_is_written(export, tmp_path):
    (tmp_path / "out.onnx").write_text("an earlier export")
    with pytest.raises(ks.GateError, match=r"no model written.*points of mask agreement lost"):
        export(segmenter(), allowance=0.001)
    assert (tmp_path / "out.onnx").read_text() == "an earlier export"


def test_under_half_in_int8_is_a_miss(export):
    nodes = [node("Conv", "x w", "features"), node("MatMul", "features features", "y")]
    with pytest.raises(ks.GateError, match=r"only 4% of its multiply-adds"):
        export(graph(nodes, {"x": (1, 3, 64, 64)}, "y", {"w": np.ones((2, 3, 1, 1))}), "raw")


def test_int8_needs_enough_different_images(export, tmp_path, images):
    with pytest.raises(ks.InputError, match="INT8 needs --calibration-data"):
        export(segmenter(), calibration_data=None)
    few = picture_folder(tmp_path / "few", 5)
    for copy in range(50):
        shutil.copy(few / "0000.png", few / f"copy-{copy}.png")
    with pytest.raises(ks.InputError, match=r"5 different images are too few.*at least 32"):
        export(segmenter(), calibration_data=few)


def test_the_verdicts_images_are_seen_by_nothing_else(export, monkeypatch):
    read, log = calibration_data.Sample.images, []
    monkeypatch.setattr(
        calibration_data.Sample, "images", lambda self: log.append(self.paths[0]) or read(self)
    )
    export(segmenter(loud=300), progress=lambda step, done, total: log.append(step))
    start, verdict = log.index("Running FP32"), log.index("Judging")
    seen, judged = (
        {x for x in part if not isinstance(x, str)} for part in (log[start:verdict], log[verdict:])
    )
    assert (len(seen), len(judged), seen & judged) == (48, 52, set())


def test_memory_does_not_grow_with_the_data(export, tmp_path):
    peaks = []
    for count in (64, 400):
        folder = picture_folder(tmp_path / str(count), count)
        seen = []
        tracemalloc.start()
        export(
            segmenter(),
            allowance=20,
            calibration_data=folder,
            progress=lambda *_, seen=seen: seen.append(tracemalloc.get_traced_memory()[0]),
        )
        tracemalloc.stop()
        peaks.append(max(seen))
    assert peaks[1] - peaks[0] < 336 * picture(0).nbytes / 4


def test_a_folder_as_people_keep_it(tmp_path):
    colour = picture(0)
    cv2.imwrite(str(tmp_path / "grey.png"), colour[..., 0])
    cv2.imwrite(str(tmp_path / "alpha.PNG"), np.dstack([colour | 1, colour[..., 0]]))
    cv2.imwrite(str(tmp_path / "deep.tif"), colour.astype(np.uint16) * 257)
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(colour[..., ::-1])).save(tmp_path / "phone.JPG", exif=exif, quality=98)
    for stray in ("Thumbs.db", "._grey.png", "notes.txt", "labels.json"):
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "old").mkdir()
    samples = calibration_data.open_images(tmp_path, "detection", False, tmp_path).samples
    found = {sample.paths[0].stem: sample.images()[0].astype(int) for sample in samples}
    assert sorted(found) == ["alpha", "deep", "grey", "phone"]
    assert (found.pop("grey") == colour[..., 0]).all()
    assert all(np.abs(image - colour).mean() < 3 for image in found.values())


def test_a_video(export, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "drive.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (80, 60))
    for seed in range(48):
        writer.write(picture(seed))
    writer.release()
    report = export(segmenter(), calibration_data=tmp_path / "drive.avi", allowance=3)
    assert (report["calibration_images"], report["gate"]["images"]) == (24, 24)
    with pytest.raises(ks.InputError, match="not a folder or a readable video"):
        export(segmenter(), calibration_data=tmp_path / "source.onnx")


def test_labels_are_used_when_the_folder_has_them(export, tmp_path, images):
    export(segmenter(), precision="fp32", out="fp32.onnx")
    model = ks.Model.load(tmp_path / "fp32.onnx")
    shutil.copytree(images, tmp_path / "set/images")
    (tmp_path / "set/masks").mkdir()
    for path in images.iterdir():
        cv2.imwrite(str(tmp_path / "set/masks" / path.name), model(cv2.imread(str(path))).labels)
    labelled = export(segmenter(), calibration_data=tmp_path / "set", allowance=5)["gate"]["labelled"]
    assert (labelled["metric"], labelled["reference_score"]) == ("mIoU", 100)
    assert 0 < labelled["interval"][0] < labelled["loss"] < labelled["interval"][1] < 5


def test_an_output_that_no_gate_reads_is_dropped(export, tmp_path):
    source = segmenter()
    source.graph.output.append(onnx.helper.make_tensor_value_info("active", onnx.TensorProto.FLOAT, None))
    assert export(source, allowance=20)["dropped_outputs"] == ["active"]
    assert [spec.name for spec in ks.Model.load(tmp_path / "out.onnx").runner.outputs] == ["logits"]


def overflowing():
    nodes = [
        node("Conv", "x w", "features"),
        node("Mul", "features features", "square"),
        node("Sqrt", "square", "size"),
        node("Conv", "size back", "y"),
    ]
    constants = {"w": np.full((4, 3, 1, 1), 300.0), "back": np.full((2, 4, 1, 1), 0.01)}
    return graph(nodes, {"x": (1, 3, 16, 16)}, "y", constants)


def test_fp16_overflow_shows_in_the_simulation():
    view = GraphView(with_shapes(overflowing()))
    half = fp16.as_on_a_gpu(fp16.to_half(view, fp16.convertible(view)))
    assert np.isinf(CpuRunner(half, "half").run({"x": np.ones((1, 3, 16, 16), np.float32)})["y"]).all()


def test_fp16_keeps_overflowing_layers_in_float(export, tmp_path):
    report = export(overflowing(), "raw", "fp16", calibration_data=None)
    assert (report["float_layers"], report["images"], report["task_gate"]) == (
        ["square", "size"],
        "rendered",
        False,
    )
    specs = GraphView(onnx.load(tmp_path / "out.onnx")).specs
    assert (specs["square"].dtype, specs["features/half"].dtype) == (np.float32, np.float16)


@pytest.mark.parametrize(
    ("agreement", "labelled", "outcome", "decided_by"),
    [
        ((0.4, 0.5, 0.7), None, "passed", "agreement"),
        ((0.7, 0.9, 1.2), None, "undecided", "agreement"),
        ((0.8, 1.1, 1.4), None, "failed", "agreement"),
        ((0.4, 0.5, 0.7), (1.1, 2, 3), "failed", "labels"),
        ((1.4, 1.5, 1.7), (-0.2, 0.1, 0.4), "passed", "labels"),
        ((0.4, 0.5, 0.7), (-0.9, 0.3, 1.5), "passed", "agreement"),
        ((1.4, 1.5, 1.7), (-0.9, 0.3, 1.5), "failed", "agreement"),
        ((0.3, 0.44, 0.6), (0.63, 2.03, 2.82), "undecided", "labels"),
    ],
)
def test_the_decision(agreement, labelled, outcome, decided_by):
    estimates = [
        x and Estimate(name, x[1], (x[0], x[2]))
        for name, x in [("agreement", agreement), ("labels", labelled)]
    ]
    verdict = decide(*estimates, allowance=1, images=50)
    assert (verdict.outcome, verdict.decided_by) == (outcome, decided_by)
    needed = {"agreement": 540, "labels": 120}[decided_by]
    assert (f"about {needed} are needed" in str(verdict)) == (outcome == "undecided")


def test_after_a_miss_the_search_goes_on_with_a_safer_graph(export, monkeypatch):
    judge, shares = gate.judge, []

    def with_bad_labels_at_first(reference, candidate, *rest):
        verdict = judge(reference, candidate, *rest)
        shares.append(verdict.agreement.loss)
        labelled = Estimate("mIoU", 30, (5, 40), 50) if len(shares) == 1 else None
        return decide(verdict.agreement, labelled, verdict.allowance, verdict.images)

    monkeypatch.setattr(gate, "judge", with_bad_labels_at_first)
    report = export(segmenter(), allowance=20)
    assert report["gate_attempts"] == 2 and report["float_layers"] and shares[1] < shares[0]


def test_the_interval_is_that_of_a_mean():
    values = np.random.default_rng(0).normal(3, 2, 400)
    found = gate.estimate("mean", lambda weights: weights @ values / 400, 400)
    assert found.interval == pytest.approx(
        values.mean() + np.array([-1.645, 1.645]) * values.std() / 20, abs=0.02
    )


def test_any_two_models_can_be_gated(export, tmp_path, images):
    export(segmenter(), precision="fp32")
    model = ks.Model.load(tmp_path / "out.onnx")
    assert ks.gate(model, model, images).agreement.interval == (0, 0)
    swapped = model.but(image=model.preset.image.model_dump() | {"colour": "bgr"})
    assert ks.gate(model, swapped, images).outcome == "failed"


@pytest.fixture(scope="module")
def yolox(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("yolox") / "fp32.onnx"
    ks.export(data / "models/yolox_nano.onnx", path, preset="yolox", threads=1)
    model = gate.for_comparison(ks.Model.load(path, threads=1), AGREEMENTS["detection"])
    return [model(cv2.imread(str(image))) for image in sorted((data / "coco/images").iterdir())[::3]]


def grown(found, by):
    return replace(
        found, xyxy=found.xyxy + np.tile(found.xyxy[:, 2:] - found.xyxy[:, :2], 2) * [-by, -by, by, by] / 2
    )


def without(found, lost):
    return ks.Detections(found.xyxy[~lost], found.scores[~lost], found.class_ids[~lost], ())


@pytest.mark.parametrize(
    ("change", "low", "high"),
    [
        (lambda x: x, 0, 1e-6),
        (lambda x: grown(x, 0.005), 0.02, 0.4),
        (lambda x: grown(x, 0.06), 2, 15),  # against labels it loses 2.7
        (lambda x: replace(x, xyxy=x.xyxy - 2), 1.5, 15),  # 2.3
        (lambda x: without(x, x.class_ids == 0), 10, 100),
        (lambda x: without(x, x.scores > 0), 100, 100),
    ],
)
def test_box_agreement_sees_systematic_changes(yolox, change, low, high):
    agreement = AGREEMENTS["detection"]
    records = [agreement.measure(found, change(found)) for found in yolox]
    assert low <= agreement.loss(records, np.ones((1, len(records))))[0] <= high


def test_yolox_without_labels_keeps_its_accuracy_and_fuses(data, tmp_path):
    """Plain INT8 leaves this model with nearly nothing."""
    source, out = data / "models/yolox_nano.onnx", tmp_path / "int8.onnx"
    report = ks.export(source, out, preset="yolox", precision="int8", calibration_data=data / "coco/images")
    assert report["trials"]["MSE ranges"] > 10 and report["int8_share"] >= 0.8
    assert 1 - report["fusions"]["unfused"] / 113 >= 0.85 and out.stat().st_size < source.stat().st_size / 2
    assert ks.evaluate(out, data / "coco")["score"] > 28.8 - 1
    assert_tensorrt_builds(out)
