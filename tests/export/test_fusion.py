"""Where the quantisers stand, and that placing them changes no function."""

import numpy as np
import pytest

from kerbsight_export.graph.fusion import fusions
from kerbsight_export.graph.opset import with_half_quantisers
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.precision import fp16
from kerbsight_export.precision.int8 import Quantiser, measured_tensors
from kerbsight_export.precision.placement import Placement
from kerbsight_export.precision.statistics import collect
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.models.agreement import relative_error
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.precisions import widen
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.tensorrt.version_8 import in_old_form
from kerbsight_runtime.models.unsigned import fits_unsigned
from onnx_models import assert_tensorrt_builds, graph, node, saved

FEEDS = {"x": np.random.default_rng(0).normal(size=(1, 4, 8, 8)).astype(np.float32)}


def blocks(activation):
    """A split, a residual, pooling, a channel shuffle, upsampling and a DFL, as in YOLO and ShuffleNet."""
    rng = np.random.default_rng(1)
    nodes = []
    constants = {"groups": [1, 2, 8, 8, 8], "flat": [1, 16, 8, 8], "by": [1.0, 1, 2, 2]}

    def conv(name, source, inputs, outputs):
        uneven = 2.0 ** rng.uniform(-2, 2, (outputs, 1, 1, 1))
        constants[f"{name}.w"] = rng.normal(0, inputs**-0.5, (outputs, inputs, 1, 1)) * uneven
        constants[f"{name}.b"] = rng.normal(0, 0.1, outputs)
        nodes.append(node("Conv", f"{source} {name}.w {name}.b", name))
        if activation == "SiLU":
            nodes.extend(
                [node("Sigmoid", name, f"{name}.gate"), node("Mul", f"{name} {name}.gate", f"{name}.out")]
            )
        else:
            nodes.append(node(activation, name, f"{name}.out"))

    conv("stem", "x", 4, 8)
    nodes.append(node("Split", "stem.out", "first second", axis=1))
    conv("branch", "second", 4, 4)
    nodes += [node("Add", "second branch.out", "sum"), node("Concat", "first second sum", "joined", axis=1)]
    conv("merge", "joined", 12, 8)
    nodes += [
        node("MaxPool", "merge.out", "pooled", kernel_shape=[3, 3], pads=[1] * 4),
        node("Concat", "merge.out pooled", "both", axis=1),
        node("Reshape", "both groups", "grouped"),
        node("Transpose", "grouped", "turned", perm=[0, 2, 1, 3, 4]),
        node("Reshape", "turned flat", "shuffled"),
        node("Resize", "shuffled by", "large"),
    ]
    nodes[-1].input.insert(1, "")
    conv("head", "large", 16, 4)
    nodes += [node("Softmax", "head.out", "bins", axis=1), node("Conv", "bins steps", "side")]
    nodes.append(node("ReduceMean", "side", "y", axes=[3]))
    constants["steps"] = np.arange(4.0).reshape(1, 4, 1, 1)
    return with_shapes(graph(nodes, {"x": (1, 4, 8, 8)}, "y", constants))


def quantiser_of(model):
    view = GraphView(model)
    placement = Placement(view, find_layers(view))
    statistics = measured_tensors(view, placement)
    collect(model, statistics, [FEEDS], 1)
    return Quantiser(view, placement, statistics, "min-max"), list(placement.layers)


def run(model):
    return CpuRunner(model, "test", 1).run(FEEDS)["y"]


@pytest.mark.parametrize("activation", ["SiLU", "LeakyRelu"])
def test_each_convolution_feeds_one_quantiser_and_scales_are_shared(activation, tmp_path):
    quantiser, layers = quantiser_of(model := blocks(activation))
    view = GraphView(written := fp16.with_fp16_around(quantiser.write(layers), ()))
    assert fusions(view) == dict.fromkeys(layers[:3], "int8") | {"head": "float", "side": "unfused"}
    for each in view.nodes:
        if each.op_type in ("Concat", "MaxPool", "Split", "Resize"):
            before = [view.producer[name] for name in each.input if name in view.producer]
            after = [x for name in each.output for x in view.consumers[name]]
            assert len({float(view.array(x.input[1])) for x in before + after}) == 1
    assert relative_error(run(model), run(widen(written))) < 0.06 and fits_unsigned(written)
    assert relative_error(run(widen(written)), run(in_old_form(written))) < 1e-6
    assert_tensorrt_builds(saved(written, tmp_path / "int8.onnx"))


@pytest.mark.parametrize("activation", ["SiLU", "LeakyRelu"])
def test_any_choice_of_layers_and_gains_computes_the_same(activation):
    quantiser, layers = quantiser_of(model := blocks(activation))
    assert relative_error(run(model), run(quantiser.write([], quantiser.unequalised))) < 1e-5
    assert relative_error(run(model), run(with_half_quantisers(model))) < 1e-6
    for seed in range(8):
        rng = np.random.default_rng(seed)
        chosen, equalised = (
            [x for x in each if rng.random() < 0.6] for each in (layers, quantiser.unequalised)
        )
        written = quantiser.write(chosen, equalised)
        assert relative_error(run(model), run(written)) < 0.06 and fits_unsigned(written) == bool(chosen)


def test_a_gain_for_each_channel_parts_a_convolution_from_its_quantiser():
    quantiser, layers = quantiser_of(blocks("SiLU"))
    assert fusions(GraphView(quantiser.write(layers, ["merge.out"])))["merge"] == "unfused"
