"""The stand-in against TensorRT's real bindings, and our builder on TensorRT-RTX's real parser and builder.

Each real library is loaded in a process of its own. None needs a GPU.
"""

import enum
import inspect
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import kerbsight as ks
from conftest import unavailable
from kerbsight_runtime.base.images import list_images
from onnx_models import embedder, graph, node, picture_folder, saved, segmenter, stereo_network
from simulated_gpu import TOOLS
from simulated_gpu.tensorrt import VERSIONS, stand_in

DESCRIBE = """
import json, tensorrt_bindings as trt
def describe(owner, depth):
    members = {name: getattr(owner, name) for name in dir(owner) if name[0] != "_" or name == "__init__"}
    return {
        name: describe(member, depth - 1) if isinstance(member, type) and depth else
        int(member) if hasattr(member, "__members__") and not isinstance(member, type) else
        "writable" if getattr(member, "fset", None) else str(member.__doc__)
        for name, member in members.items()
    }
print(json.dumps(describe(trt, 2) | {"version": trt.__version__}))
"""
MADE_BY_THE_USER = {"Builder", "OnnxParser", "Runtime"}


def signatures(doc):
    """The names of the arguments of each overload, and how many of them have no default."""
    for arguments in re.findall(r"^(?:\d\. )?\w+\((.*)\) ->", doc, re.MULTILINE):
        names = re.findall(r"(?:^|, )(\w+): ", arguments)
        yield names, len(names) - arguments.count(" = ")


def assert_callable_alike(ours, doc, place):
    parameters = inspect.signature(ours).parameters.values()
    names, needed = [x.name for x in parameters], sum(x.default is x.empty for x in parameters)
    assert any(real[: len(names)] == names and needed >= least for real, least in signatures(doc)), (
        place,
        doc,
    )


def assert_alike(ours, real, place):
    if issubclass(ours, enum.Enum):
        assert set(ours.__members__) <= set(real), place
        return
    for name, member in vars(ours).items():
        if name.startswith("_") and not (name == "__init__" and ours.__name__ in MADE_BY_THE_USER):
            continue
        assert name in real, f"{place}.{name}"
        if inspect.isclass(member):
            assert_alike(member, real[name], f"{place}.{name}")
        elif inspect.isfunction(member):
            assert_callable_alike(member, real[name], f"{place}.{name}")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_stand_in_has_nothing_that_the_real_bindings_lack(version):
    folder = TOOLS / f"tensorrt-{version}"
    if not (folder / "done").exists():
        unavailable("TensorRT's bindings are not installed; run .ci/gpu-tools")
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(folder)}
    real = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE], env=os.environ | paths))
    module = stand_in(version)
    assert version.startswith(real["version"])
    classes = {name: x for name, x in vars(module).items() if inspect.isclass(x)}
    assert len(classes) > 20
    for name, ours in classes.items():
        assert_alike(ours, real[name], name)
    assert_callable_alike(module.init_libnvinfer_plugins, real["init_libnvinfer_plugins"], "plugins")

    # What we set, and what we ask about in order to tell the versions apart.
    assert real["IBuilderConfig"]["builder_optimization_level"] == "writable"
    assert real["IExecutionContext"]["profiler"] == "writable"
    assert ("IProgressMonitor" in real) == ("IProgressMonitor" in classes)
    flags = module.NetworkDefinitionCreationFlag
    for name in ("EXPLICIT_BATCH", "STRONGLY_TYPED"):
        assert real["NetworkDefinitionCreationFlag"].get(name) == getattr(flags, name, None)


BUILD = """
import json, sys, tensorrt_rtx
from kerbsight_runtime.models.metadata import read_graph
from kerbsight_runtime.models.runners.tensorrt.builder import Build, BuildOptions
from kerbsight_runtime.models.runners.tensorrt.library import Library, TensorRtError
library, results = Library(tensorrt_rtx), []
for path in sys.argv[1:]:
    try:
        build = Build(library, path, BuildOptions(), 2**33)
        results.append(len(build(read_graph(path), b"", lambda *_: None)[0]))
    except TensorRtError as error:
        results.append(str(error))
print(json.dumps(results))
"""


def built_by_rtx(*paths):
    """The size of each plan, or the error."""
    done = subprocess.run([sys.executable, "-c", BUILD, *paths], capture_output=True, text=True, timeout=600)
    if "No module named 'tensorrt_rtx'" in done.stderr:
        unavailable("tensorrt-rtx is not installed; run .ci/gpu-tools")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_real_builder_takes_each_task_in_each_precision(every_export):
    sizes = built_by_rtx(*every_export)
    assert all(isinstance(size, int) and size > 1000 for size in sizes), sizes


def test_the_real_builder_takes_trained_models(data, tmp_path):
    """YOLOX-nano's INT8 file is built where its accuracy is tested."""
    (images := tmp_path / "images").mkdir()
    for image in list_images(data / "coco/images")[:32]:
        shutil.copy(image, images)
    paths = tmp_path / "twinlitenet.onnx", tmp_path / "yolox.onnx"
    ks.export(data / "models/twinlitenet.onnx", paths[0], preset="twinlitenet", threads=1)
    options = {"precision": "fp16", "calibration_data": images, "allowance": 100, "threads": 1}
    ks.export(data / "models/yolox_nano.onnx", paths[1], preset="yolox", **options)
    sizes = built_by_rtx(*paths)
    assert all(isinstance(size, int) and size > 10**6 for size in sizes), sizes


def test_the_real_builders_errors_name_the_cause(tmp_path):
    unknown = graph([node("Det", "x", "determinant")], {"x": (1, 4, 4)}, "determinant")
    too_many = graph([node("TopK", "x k", "best where")], {"x": (1, 9000)}, "best", {"k": [5000]})
    first, second = built_by_rtx(saved(unknown, tmp_path / "a.onnx"), saved(too_many, tmp_path / "b.onnx"))
    assert "cannot parse layer determinant (Det)" in first
    assert "3840" in second and "\n" not in second


@pytest.mark.gpu
def test_every_export_builds_and_reproduces_its_probes_on_this_gpu(real, every_export):
    pytest.importorskip("tensorrt")
    assert all(ks.build(path)["built"] and not ks.build(path)["built"] for path in every_export)


@pytest.fixture(scope="module")
def every_export(tmp_path_factory):
    """Their accuracy is not the point here, so the gate is wide open."""
    folder = tmp_path_factory.mktemp("exports")
    for side in ("left", "right"):
        picture_folder(folder / "pairs" / side, 32)
    sources = {
        "segformer": segmenter(),
        "osnet": embedder(),
        "crestereo": stereo_network(),
        "yolov8": detector(),
    }
    paths = []
    for preset, source in sources.items():
        data = folder / "pairs" if preset == "crestereo" else folder / "pairs/left"
        for precision in ("fp32", "fp16", "int8"):
            paths.append(folder / f"{preset}-{precision}.onnx")
            options = {"precision": precision, "calibration_data": data, "allowance": 100, "threads": 1}
            ks.export(saved(source, folder / "source.onnx"), paths[-1], preset=preset, **options)
    return paths


def detector():
    """A YOLOv8 head with 80 classes on a grid of 4 by 4."""
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[8:64:16, 8:64:16].reshape(2, -1)
    anchors = np.vstack([columns, rows, np.full((2, 16), 12), np.zeros((80, 16))])
    constants = {"w": rng.normal(0, 0.05, (84, 3, 16, 16)), "shape": [1, 84, 16], "anchors": anchors}
    nodes = [
        node("Conv", "images w", "head", strides=[16, 16]),
        node("Sigmoid", "head", "chance"),
        node("Reshape", "chance shape", "flat"),
        node("Add", "flat anchors", "output"),
    ]
    return graph(nodes, {"images": (1, 3, 64, 64)}, "output", constants)
