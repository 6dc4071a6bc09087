"""INT8 in x86's integers, against ONNX's own reference."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.runners import open_bare
from kerbsight_runtime.models.unsigned import fits_unsigned, lowest_values
from onnx_models import graph, node

on_x86 = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86")
# The operator, its input's and weights' shapes, their axis of outputs, and its attributes.
LAYERS = [
    ("Conv", (1, 64, 9, 7), (8, 64, 3, 3), 0, {"pads": [1, 0, 1, 2], "strides": [2, 1]}),
    ("Conv", (1, 64, 5, 5), (8, 64, 1, 1), 0, {}),
    ("Conv", (1, 8, 5, 5), (8, 1, 3, 3), 0, {"group": 8, "pads": [1] * 4}),
    ("Conv", (1, 16, 4, 5, 5), (8, 16, 3, 3, 3), 0, {"pads": [1] * 6}),
    ("ConvTranspose", (1, 16, 5, 5), (16, 8, 2, 2), 1, {"strides": [2, 2]}),
    ("Gemm", (3, 64), (8, 64), 0, {"transB": 1}),
    ("MatMul", (2, 3, 64), (64, 8), 1, {}),
]


def layer(op, shape, weight_shape, axis, attributes, activation, largest):
    codes = np.random.default_rng(0).choice([largest] * 3 + [-largest, 3], weight_shape).astype(np.int8)
    constants = {
        "w": codes,
        "ws": 2.0 ** -np.arange(8),
        "wz": np.zeros(8, np.int8),
        "s": 0.5,
        "z": np.int8(0),
    }
    nodes = [
        node(activation, "x", "active"),
        node("QuantizeLinear", "active s z", "xq"),
        node("DequantizeLinear", "xq s z", "xd"),
        node("DequantizeLinear", "w ws wz", "wd", axis=axis),
        node(op, "xd wd", "y", **attributes),
    ]
    return graph(nodes, {"x": shape}, "y", constants, opset=19)


def check_the_largest_products():
    for op, shape, weight_shape, axis, attributes in LAYERS:
        for activation, largest in (("Relu", 127), ("Identity", 127 if "group" in attributes else 64)):
            model = layer(op, shape, weight_shape, axis, attributes, activation, largest)
            feeds = {"x": np.random.default_rng(1).choice([63.5, 63.5, 99, -99, 1.3], shape).astype("f4")}
            runner = open_bare(model, "layer", "cpu", 1)
            assert type(runner).__name__ == "Int8Runner"
            expected = ReferenceEvaluator(model).run(None, feeds)[0]
            np.testing.assert_allclose(
                runner.run(feeds)["y"], expected, 1e-5, 1e-2, err_msg=f"{op} {activation}"
            )


@on_x86
@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_the_largest_products_are_exact(instructions):
    """Without VNNI, two products of 255 x 127 overflow the 16 bits that they are added in."""
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions, "PYTHONPATH": paths}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_weights_that_could_overflow_are_multiplied_in_float():
    model = layer(*LAYERS[0], "Identity", 127)
    assert not fits_unsigned(model) and type(open_bare(model, "layer", "cpu")).__name__ == "CpuRunner"


def test_no_tensor_goes_below_its_lowest_value():
    nodes = [
        node("Sigmoid", "x", "gate"),
        node("Mul", "x gate", "silu"),
        node("HardSwish", "x", "hard"),
        node("Add", "silu hard", "sum"),
        node("Mul", "sum three", "gained"),
        node("Mul", "sum minus", "turned"),
        node("Concat", "gate silu", "joined", axis=0),
        node("Mul", "hard gate", "gated"),
    ]
    names = "gate silu hard sum gained turned joined gated"
    model = graph(nodes, {"x": (2001,)}, names, {"three": 3.0, "minus": -1.0})
    values = ReferenceEvaluator(model).run(None, {"x": np.linspace(-10, 10, 2001, dtype="f4")})
    floors, found = lowest_values(GraphView(model)), dict(zip(names.split(), values, strict=True))
    assert floors.keys() == found.keys() - {"turned"}
    assert all(floor <= found[name].min() + 1e-6 for name, floor in floors.items())
    assert floors["silu"] == pytest.approx(found["silu"].min(), abs=1e-3)


if __name__ == "__main__":
    check_the_largest_products()
