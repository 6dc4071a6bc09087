"""Building, keeping and proving engines, with the stand-in for TensorRT."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import kerbsight as ks
from doubles import Collector, eventually, write_sequence
from gpu_support import exported, use_stand_in
from kerbsight_export.precision import fp16
from kerbsight_runtime.base.cache import Entry
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.models.graphs import GraphView
from onnx_models import graph, node, picture, picture_folder, saved, segmenter
from simulated_gpu.tensorrt import VERSIONS, plan_of

every_version = pytest.mark.parametrize("bench", VERSIONS, indirect=True)


@pytest.fixture
def path(tmp_path):
    return exported(segmenter(), tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return picture_folder(tmp_path_factory.mktemp("images"), 60)


@pytest.fixture(scope="module")
def int8(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("int8")
    source = saved(segmenter(), folder / "source.onnx")
    ks.export(
        source,
        folder / "int8.onnx",
        preset="segformer",
        precision="int8",
        calibration_data=images,
        allowance=20,
        threads=1,
    )
    return folder / "int8.onnx"


def scaled(name, factor):
    """Makes a builder get one set of weights wrong."""

    def spoil(model):
        tensor = next(each for each in model.graph.initializer if each.name == name)
        tensor.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(tensor) * factor), name))
        return model

    return spoil


@every_version
def test_an_engine_is_built_once_and_then_runs_as_one_graph_on_standing_buffers(bench, simulated, path):
    ks.Model.load(path)
    model = ks.Model.load(path)
    model(picture(0))
    names = ("kernel_launches", "graph_launches", "allocations", "pageable_copies")
    before, enqueues = [simulated(name) for name in names], bench.enqueues
    model(picture(1))
    assert [simulated(name) - count for name, count in zip(names, before, strict=True)] == [1, 1, 0, 0]
    assert len(bench.builds) == 1 and bench.enqueues == enqueues
    assert model.runner.stream.handle != ks.Model.load(path).runner.stream.handle


def test_an_engine_that_cannot_be_captured_runs_without_a_graph(bench, path):
    bench.capturable = False
    model = ks.Model.load(path)
    assert model.runner.graph is None
    np.testing.assert_array_equal(model(picture(0)).labels, ks.Model.load(path, "cpu")(picture(0)).labels)
    bench.can_run = False
    with pytest.raises(ks.KerbsightError, match="cannot run the engine: an illegal memory access"):
        model(picture(0))


def test_the_key_has_the_model_the_options_the_gpu_and_the_version(bench, path, tmp_path, monkeypatch):
    assert ks.build(path)["built"]
    assert not ks.build(path.rename(tmp_path / "moved.onnx"))["built"]
    path = exported(segmenter(loud=2), path)
    assert ks.build(path)["built"] and ks.build(path, optimisation_level=5)["built"]
    assert [each.config._cache for each in bench.builds] == [b"", b"+", b""]  # timings serve other models
    monkeypatch.setattr(the_gpu(), "info", replace(the_gpu().info, name="Another"))
    assert ks.build(path)["built"]
    use_stand_in(monkeypatch, VERSIONS[2])
    assert ks.build(path)["built"] and not ks.build(path)["built"] and ks.build(path, force=True)["built"]


def test_load_takes_the_options_of_the_last_build(bench, path):
    ks.build(path, workspace_mb=64, optimisation_level=1, tf32=False)
    ks.Model.load(path)
    (config,) = [each.config for each in bench.builds]
    assert (config._workspace, config.builder_optimization_level, config._flags) == (64 * 2**20, 1, set())
    with pytest.raises(ks.InputError, match="optimisation_level"):
        ks.build(path, optimisation_level=9)


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"?", bytes.upper])
def test_a_damaged_cache_is_rebuilt(bench, path, cache, damage):
    ks.build(path, tf32=False)
    for file in cache.glob("engines/*/*"):
        file.write_bytes(damage(file.read_bytes()))
    assert ks.Model.load(path).backend == "tensorrt" and len(bench.builds) == 2
    ks.Model.load(path)
    assert len(bench.builds) == 2


@pytest.mark.parametrize(
    "stale",
    [plan_of(segmenter(), "10.0.1"), plan_of(scaled("w4", -1)(segmenter()), VERSIONS[1])],
    ids=["unloadable", "wrong"],
)
def test_a_sound_file_with_a_stale_plan_is_rebuilt(bench, path, stale, caplog):
    Entry(ks.build(path)["engine"]).write(stale)
    assert ks.build(path)["built"] and "the cached engine is stale" in caplog.text


@pytest.mark.parametrize("factor", [-1, 1.2, np.nan])
def test_an_engine_that_misses_the_probes_is_neither_used_nor_kept(bench, path, cache, factor):
    bench.spoil = scaled("w4", factor)
    with pytest.raises(ks.GateError, match="tensorrt back end does not reproduce FP32's answers"):
        ks.Model.load(path)
    assert [file.name for file in cache.glob("engines/*/*")] == ["build.lock"]


@every_version
def test_the_builders_cause_reaches_the_user(bench, path):
    bench.unsupported = "Relu"
    with pytest.raises(
        ks.KerbsightError, match=r"cannot parse layer active \(Relu\): No importer registered"
    ):
        ks.build(path)
    bench.unsupported, bench.build_error = None, "Could not find any\n implementation for node stem"
    with pytest.raises(
        ks.KerbsightError, match=r"build an engine: Could not find any implementation for node stem$"
    ):
        ks.build(path)


@every_version
def test_each_layer_keeps_the_precision_that_it_was_gated_in(bench, tmp_path, int8):
    mixed = fp16.to_half(GraphView(segmenter()), {"stem", "active", "logits"})
    for path in (exported(segmenter(), tmp_path / "a.onnx"), exported(mixed, tmp_path / "b.onnx"), int8):
        ks.build(path, compare=False)
    flags = [each.config._flags - {"TF32"} for each in bench.builds]
    if sys.modules["tensorrt"].__version__ == "8.6.1":
        assert flags == [
            set(),
            {"FP16", "OBEY_PRECISION_CONSTRAINTS"},
            {"INT8", "FP16", "OBEY_PRECISION_CONSTRAINTS"},
        ]
        assert bench.builds[1].pinned == {"depthwise", "branch", "sum"} and not bench.builds[2].pinned
    else:
        assert flags == [set()] * 3 and all(each.typed for each in bench.builds)


@every_version
@pytest.mark.parametrize(("slow", "use"), [("int8", "fp16"), ("float", "int8")])
def test_int8_is_timed_against_fp16(bench, int8, slow, use):
    bench.extra_seconds = {slow: 0.05}
    assert ks.build(int8)["against_fp16"]["use"] == use and len(bench.builds) == 2
    assert ks.Model.load(int8).metadata.precision == "int8" and len(bench.builds) == 2


PLUGIN = """#include <stdio.h>
__attribute__((constructor)) static void mark(void) { fclose(fopen(MARK, "w")); }
void getCreators(void) {}
"""


def test_tensorrts_plugins_and_the_users_own(bench, path, tmp_path, monkeypatch, program):
    for name in "ab":
        words = ["-shared", "-fPIC", f'-DMARK="{tmp_path}/{name}"', "-xc", "-", "-o", tmp_path / f"{name}.so"]
        subprocess.run([program("gcc"), *words], input=PLUGIN, text=True, check=True)
    ks.build(path, plugins=[tmp_path / "a.so"])
    assert bench.plugins and (tmp_path / "a").exists()
    later = use_stand_in(monkeypatch, VERSIONS[1])  # as in another process
    monkeypatch.setenv("KERBSIGHT_TENSORRT_PLUGINS", str(tmp_path / "b.so"))
    ks.Model.load(path)
    assert later.plugins and not later.builds
    assert [Path(each).name for each in later.plugin_libraries] == ["b.so", "a.so"]
    with pytest.raises(ks.InputError, match=r"absent\.so: cannot be loaded as a TensorRT plugin"):
        ks.build(path, plugins=[tmp_path / "absent.so"])


def test_where_onnx_runtime_would_abort_the_reference_is_an_engine(bench, int8, images, monkeypatch):
    expected = ks.build(int8, data=images)["gate"]
    for module in ("kerbsight.tools.building", "kerbsight_runtime.models.runners.libraries"):
        monkeypatch.setattr(f"{module}.onnx_runtime_missing", lambda: "cores are offline")
    found = ks.build(int8, data=images)["gate"]
    assert (found["reference_backend"], expected["reference_backend"]) == ("tensorrt", "cpu")
    assert found["agreement"] == expected["agreement"] and "TF32" not in bench.builds[-1].config._flags


def test_progress_is_shown_and_an_interrupt_cancels_the_build(bench, path, cache):
    bench.build_seconds, steps = 3, []

    def progress(*step):
        steps.append(step)
        if step[1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ks.build(path, progress=progress)
    eventually(lambda: bench.cancelled)
    assert steps[-1][::2] == ("Timing tactics", 10) and not list(cache.glob("engines/*/*.engine"))


def test_of_several_who_want_an_engine_one_builds_it(bench, path):
    bench.build_seconds = 0.3
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: ks.build(path)["built"], range(3))) == [False, False, True]


def test_a_build_waits_for_another_process_and_outlives_its_death(bench, path, caplog):
    lock = Path(ks.build(path)["engine"]).with_name("build")
    script = (
        "import sys, kerbsight_runtime.base.cache as c\nwith c.Entry(sys.argv[1]).locked(): input('held\\n')"
    )
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(
            [sys.executable, "-c", script, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as other,
    ):
        other.stdout.readline()
        ours = pool.submit(ks.build, path, force=True)
        eventually(lambda: "waiting for another build" in caplog.text)
        assert len(bench.builds) == 1
        other.kill()
        assert ours.result()["built"]


def test_a_cache_that_cannot_be_written_is_said_before_the_build(bench, path, cache):
    cache.write_text("a file is in the way")
    with pytest.raises(ks.InputError, match="set KERBSIGHT_CACHE"):
        ks.build(path)
    assert not bench.builds


def test_the_gate_on_the_board(bench, int8, images, path):
    own = ks.build(int8, data=images)["gate"]
    assert own["outcome"] == "passed" and own["allowance"] == 20 and own["agreement"]["loss"] > 0
    against = [
        ks.build(int8, data=images, reference=x)["gate"] for x in (path, int8.with_name("source.onnx"))
    ]
    assert against[0]["agreement"] == against[1]["agreement"] != own["agreement"]
    with pytest.raises(ks.InputError, match="a reference must be FP32"):
        ks.build(path, data=images, reference=int8)


def test_an_engine_that_fails_the_gate_is_refused_until_one_passes(bench, path, images):
    bench.spoil = scaled("w4", np.array([1.03, 0.97, 1])[:, None, None])
    with pytest.raises(ks.GateError, match=r"fails the gate.*mask agreement"):
        ks.build(path, data=images, allowance=0.05)
    bench.spoil = None
    for use in (ks.Model.load, lambda path: ks.build(path, force=True)):
        with pytest.raises(ks.GateError, match="refused until kerbsight build --data passes"):
            use(path)
    ks.build(path, data=images, allowance=0.05, force=True)
    assert ks.Model.load(path).backend == "tensorrt"


def yolo_head(shape):
    """One box of the second of two classes, whatever the image."""
    boxes = np.zeros((1, 6, 20))
    boxes[0, :, 0] = 32, 32, 16, 16, 0.1, 0.9
    nodes = [node("ReduceMean", "images", "mean", keepdims=0), node("Mul", "mean zero", "nothing")]
    return graph(
        [*nodes, node("Add", "boxes nothing", "out")], {"images": shape}, "out", {"boxes": boxes, "zero": 0.0}
    )


def with_header(plan, header):
    text = json.dumps(header).encode()
    return len(text).to_bytes(4, "little", signed=True) + text + plan


def test_plans_from_trtexec_and_ultralytics(bench, tmp_path, caplog):
    profile = [(1, 3, 32, 32), (8, 3, 64, 64), (8, 3, 128, 128)]
    fixed, dynamic = yolo_head((1, 3, 64, 64)), yolo_head(("batch", 3, "height", "width"))
    (tmp_path / "a.plan").write_bytes(plan_of(fixed, VERSIONS[1]))
    header = {"author": "Ultralytics", "names": {0: "cone", 1: "dog"}}
    (tmp_path / "b.ENGINE").write_bytes(with_header(plan_of(dynamic, VERSIONS[1], profile=profile), header))
    for name, classes in (("a.plan", ["cone", "dog"]), ("b.ENGINE", None)):
        found = ks.Model.load(tmp_path / name, preset="yolov8", classes=classes)(picture(0, (128, 64)))
        assert found.class_names == ("dog",) and found.xyxy.tolist() == [[48, 16, 80, 48]]
    assert bench.plugins and not bench.builds and "accuracy is unchecked" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"ftrt", {}, "name its preset"),
        (b"ftrt", {"preset": "yolov8", "backend": "cpu"}, "only on the tensorrt back end"),
        (b"", {"preset": "yolov8"}, "holds no plan"),
        (b"\x09\0\0\0{broken!!ftrt", {"preset": "yolov8"}, "header is damaged"),
        (b"some text", {"preset": "yolov8"}, "Magic tag does not match"),
        (plan_of(segmenter(), "8.6.1"), {"preset": "segformer"}, "not compatible.*GPU that built it"),
        (plan_of(segmenter(), VERSIONS[1], format="CHW4"), {"preset": "segformer"}, "not a plain array"),
        (plan_of(segmenter(), VERSIONS[1]), {"preset": "crestereo"}, "preset crestereo does not fit"),
    ],
    ids=range(8),
)
def test_a_plan_that_cannot_be_used(bench, tmp_path, content, options, message):
    (tmp_path / "model.engine").write_bytes(content)
    with pytest.raises(ks.InputError, match=rf"model\.engine: .*{message}"):
        ks.Model.load(tmp_path / "model.engine", **options)


@pytest.fixture
def config(tmp_path, path):
    detector = exported(yolo_head((1, 3, 64, 64)), tmp_path / "detector.onnx", "yolov8", classes=["a", "b"])
    source = str(write_sequence(tmp_path / "drive", 3))
    masks = {"model": path, "walkable": [0]}
    return ks.Config(cameras=[{"source": source}], detector={"model": detector}, segmenter=masks)


def test_a_frame_is_uploaded_once_for_stereo_and_both_models_and_the_scenes_are_the_cpus(
    bench, simulated, config
):
    scenes, uploaded = [], []
    with ks.Pipeline(config) as pipeline:
        for scene in pipeline:
            scenes.append(ks.scene_to_json(scene))
            uploaded.append(simulated("uploaded_bytes"))
    assert np.diff(uploaded).tolist() == [2 * 256 * 96] * 2
    assert pipeline.report()["backends"] == {
        "stereo": "cuda",
        "detection": "tensorrt",
        "segmentation": "tensorrt",
    }
    config.stereo.backend = config.detector.backend = config.segmenter.backend = "cpu"
    assert scenes == [ks.scene_to_json(scene) for scene in ks.Pipeline(config)]


def test_the_controller_hears_stop_all_through_a_first_build(bench, config):
    controller, heard = Collector(), []

    def slow(model):
        count = len(controller.scenes)
        eventually(lambda: len(controller.scenes) >= count + 3)
        heard.extend(controller.scenes)
        return model

    bench.spoil = slow
    with ks.Pipeline(config, outputs=[controller]):
        assert len(bench.builds) == 2
    assert heard and all(x.faults == ("starting",) and (x.sectors.state == "unknown").all() for x in heard)
