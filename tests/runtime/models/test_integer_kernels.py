import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from kerbsight_runtime.models.integer_kernels import with_integer_kernels
from kerbsight_runtime.models.runners import open_runner
from onnx_models import graph, node

LAYERS = [
    ("Conv", (1, 64, 9, 7), (8, 64, 3, 3), 0, {"pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2]}),
    ("Conv", (1, 64, 5, 5), (8, 64, 1, 1), 0, {}),
    ("Conv", (1, 16, 4, 5, 5), (8, 16, 3, 3, 3), 0, {"pads": [1] * 6}),
    ("Gemm", (3, 64), (8, 64), 0, {"transB": 1}),
    ("Gemm", (3, 64), (64, 8), 1, {}),
    ("MatMul", (2, 3, 64), (64, 8), 1, {}),
]


@pytest.mark.parametrize(("op", "shape", "weight_shape", "axis", "attributes"), LAYERS)
def test_the_largest_products_are_exact(op, shape, weight_shape, axis, attributes):
    """Pairs of 127 x 127 overflow the 16 bits that AVX2's unsigned-by-signed instruction adds in."""
    rng = np.random.default_rng(0)
    scales = 2.0 ** -np.arange(8)
    steps = rng.choice([127, 127, 127, -127, 3], weight_shape)
    constants = {
        "w": np.moveaxis(np.moveaxis(steps, axis, -1) * scales, -1, axis),
        "b": np.arange(8.0),
        "ws": scales,
        "wz": np.zeros(8, np.int8),
        "s": 0.5,
        "z": np.int8(0),
    }
    nodes = [
        node("QuantizeLinear", "x s z", "xq"),
        node("DequantizeLinear", "xq s z", "xd"),
        node("QuantizeLinear", "w ws wz", "wq", axis=axis),
        node("DequantizeLinear", "wq ws wz", "wd", axis=axis),
        node(op, "xd wd" if op == "MatMul" else "xd wd b", "y", **attributes),
    ]
    model = graph(nodes, {"x": shape}, "y", constants, opset=19)
    operators = {each.op_type for each in with_integer_kernels(model).graph.node}
    assert op not in operators and operators & {"ConvInteger", "MatMulInteger"}
    feeds = {"x": rng.choice([63.5, 63.5, 99, -99, 1.3], shape).astype(np.float32)}
    expected = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_array_equal(open_runner(model, "layer", "cpu").run(feeds)["y"], expected)
