"""Small ONNX models and images for the tests of export and of the runners."""

import subprocess
import sys

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from conftest import unavailable
from kerbsight_runtime.models.metadata import Metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.models.runners import TensorSpec

FLOAT = onnx.TensorProto.FLOAT


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), output.split()[0], **attributes)


def graph(nodes, inputs, outputs, constants=None, opset=17, kind=FLOAT):
    """`inputs` maps names to shapes. Stored floats become the model's kind of float."""
    arrays = {name: np.asarray(value) for name, value in (constants or {}).items()}
    floats = helper.tensor_dtype_to_np_dtype(kind)
    body = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, kind, None) for name in outputs.split()],
        [
            numpy_helper.from_array(x.astype(floats) if x.dtype.kind == "f" else x, name)
            for name, x in arrays.items()
        ],
    )
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return onnx.shape_inference.infer_shapes(model)


def saved(model, path):
    onnx.save(model, str(path))
    return path


def segmenter(shape=(1, 3, 48, 64), loud=1.0, **options):
    """Three classes, from a depthwise, a residual and a transposed layer. `loud` scales one inner channel."""
    rng = np.random.default_rng(0)
    volume = np.array([loud] + [1] * 7)[:, None, None, None]
    constants = {
        "w1": rng.normal(0, 0.3, (8, 3, 3, 3)) * volume,
        "w2": rng.uniform(0, 0.2, (8, 1, 3, 3)) / volume,
        "w3": rng.normal(0, 0.1, (8, 8, 3, 3)),
        "b3": rng.normal(0, 0.1, 8),
        "w4": rng.normal(0, 0.5, (8, 3, 1, 1)).repeat(2, 2).repeat(2, 3),
    }
    nodes = [
        node("Conv", "image w1", "stem", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "stem", "active"),
        node("Conv", "active w2", "depthwise", pads=[1] * 4, group=8),
        node("Conv", "depthwise w3 b3", "branch", pads=[1] * 4),
        node("Add", "branch depthwise", "sum"),
        node("ConvTranspose", "sum w4", "logits", strides=[2, 2]),
    ]
    return graph(nodes, {"image": shape}, "logits", constants, **options)


def embedder():
    rng = np.random.default_rng(1)
    constants = {
        "w1": rng.normal(0, 0.3, (8, 3, 4, 4)),
        "w2": rng.normal(0, 0.1, (32, 8 * 8 * 4)),
        "b2": rng.normal(0, 0.1, 32),
        "w3": rng.normal(0, 0.3, (32, 16)),
    }
    nodes = [
        node("Conv", "images w1", "stem", strides=[4, 4]),
        node("Flatten", "stem", "flat"),
        node("Gemm", "flat w2 b2", "hidden", transB=1),
        node("MatMul", "hidden w3", "output"),
    ]
    return graph(nodes, {"images": (1, 3, 32, 16)}, "output", constants)


def stereo_network(height=48, width=96, steps=12):
    """Block matching with a soft minimum, fed 0 to 255. It finds true disparities."""
    shifts = np.zeros((steps, 6, 1, steps))
    for disparity in range(steps):
        shifts[disparity, :3, 0, -1], shifts[disparity, 3:, 0, -1 - disparity] = 1 / 3, -1 / 3
    constants = {
        "shifts": shifts,
        "window": np.full((steps, 1, 7, 7), -1 / 49),
        "steps": np.arange(float(steps)).reshape(1, steps, 1, 1),
    }
    nodes = [
        node("Concat", "left right", "pair", axis=1),
        node("Conv", "pair shifts", "difference", pads=[0, steps - 1, 0, 0]),
        node("Abs", "difference", "cost"),
        node("Conv", "cost window", "fit", pads=[3] * 4, group=steps),
        node("Softmax", "fit", "chance", axis=1),
        node("Conv", "chance steps", "disparity"),
    ]
    return graph(nodes, dict.fromkeys(("left", "right"), (1, 3, height, width)), "disparity", constants)


def picture(seed, size=(80, 60)):
    """Smooth patches of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def textured_pair(seed, disparity, size=(96, 48)):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0] + disparity, 3), np.uint8)
    wide = cv2.blur(noise, (2, 2))
    return wide[:, : size[0]].copy(), wide[:, disparity:].copy()


def picture_folder(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        cv2.imwrite(str(folder / f"{seed:04}.png"), picture(seed))
    return folder


class FixedRunner:
    """Gives set outputs, and keeps what it was fed."""

    backend = "fixed"

    def __init__(self, inputs, outputs):
        self.answers = {name: np.asarray(value) for name, value in outputs.items()}
        self.inputs = tuple(
            TensorSpec(name, shape, np.dtype(np.float32 if len(shape) == 4 else np.int64))
            for name, shape in inputs.items()
        )
        self.outputs = tuple(TensorSpec(name, x.shape, x.dtype) for name, x in self.answers.items())

    def run(self, feeds):
        self.fed = feeds
        return self.answers


def fixed_model(preset, inputs, outputs, **changes):
    return Model(FixedRunner(inputs, outputs), Metadata(preset=load_preset(preset).but(**changes)))


def assert_tensorrt_builds(path):
    """In a process of its own, since the library is large and ends badly without a GPU."""
    program = """
import sys, tensorrt_rtx as trt
builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
parser = trt.OnnxParser(network := builder.create_network(0), logger)
assert parser.parse(open(sys.argv[1], "rb").read()), parser.get_error(0).desc()
assert builder.build_serialized_network(network, builder.create_builder_config()) is not None
"""
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, timeout=300)
    if "No module named 'tensorrt_rtx'" in done.stderr:
        unavailable("tensorrt-rtx is not installed")
    assert done.returncode == 0, done.stderr
