"""INT8 layers rewritten for a CPU's integer kernels.

The file holds TensorRT's form, which ONNX Runtime would compute in float. Here both factors become unsigned
around 128: AVX2 without VNNI adds unsigned-by-signed products in 16 bits, which saturate, but widens
unsigned ones first. The sums stay in 32 bits, so the result is that of the file's own graph.
"""

from __future__ import annotations

import numpy as np
import onnx

from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute

MIDDLE = 128


def with_integer_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """Depthwise and transposed convolutions have no quick integer kernel, and multiply the rounded values."""
    if not any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        return model
    view = GraphView(model)
    writer, unsigned = GraphWriter(view), {}
    for node in view.nodes:
        factors = [_pair(view, name) for name in node.input[:2]] if _has_kernel(node) else [None, None]
        data, weights = factors
        if (
            not data
            or not weights
            or view.array(data.input[1]).size != 1
            or not _is_stored(view, node, weights)
        ):
            writer.copy(node)
            continue
        middle = writer.constant(f"{node.name}/middle", np.uint8(MIDDLE))
        if data.output[0] not in unsigned:
            unsigned[data.output[0]] = _write_codes(writer, data)
        _write_layer(writer, node, unsigned[data.output[0]], middle, view.array(data.input[1]), weights)
    return writer.finish()


def _has_kernel(node: onnx.NodeProto) -> bool:
    usual = {"group": 1, "alpha": 1, "beta": 1, "transA": 0}
    return node.op_type in ("Conv", "Gemm", "MatMul") and all(
        attribute(node, k, v) == v for k, v in usual.items()
    )


def _pair(view: GraphView, name: str) -> onnx.NodeProto | None:
    """The QuantizeLinear, if the tensor comes from a symmetric INT8 pair with stored numbers."""
    last = view.producer.get(name)
    first = view.producer.get(last.input[0]) if last and last.op_type == "DequantizeLinear" else None
    if not last or not first or first.op_type != "QuantizeLinear" or first.input[1:] != last.input[1:]:
        return None
    if len(first.input) < 3 or not all(name in view.constants for name in first.input[1:]):
        return None
    zero = view.array(first.input[2])
    return first if zero.dtype == np.int8 and not zero.any() else None


def _out_axis(node: onnx.NodeProto) -> int:
    return 0 if node.op_type == "Conv" or attribute(node, "transB") else 1


def _is_stored(view: GraphView, node: onnx.NodeProto, weights: onnx.NodeProto) -> bool:
    """Whether the weights and bias are constants, with one scale or one for each output channel."""
    if not all(name in view.constants for name in (weights.input[0], *node.input[2:])):
        return False
    fits = node.op_type == "Conv" or len(view.constants[weights.input[0]].dims) == 2
    return fits and (
        view.array(weights.input[1]).size == 1 or attribute(weights, "axis", 1) == _out_axis(node)
    )


def _write_codes(writer: GraphWriter, quantise: onnx.NodeProto) -> str:
    """Quantise a tensor. In a feature map, a gain and a shift of the channels go into the same pass."""
    view, name, scale = writer.view, quantise.input[0], writer.view.array(quantise.input[1])
    unshifted, shift = _by_channel(view, name, "Add")
    source, gain = _by_channel(view, unshifted, "Mul")
    zero = np.array(MIDDLE)
    if gain is not None and (gain > 0).all():
        steps = np.zeros_like(gain) if shift is None else shift / scale
        if np.abs(steps).max() < MIDDLE and np.allclose(steps, np.round(steps), atol=1e-3):
            name, scale, zero = source, scale / gain, MIDDLE + np.round(steps)
    numbers = [writer.constant(f"{name}/step", scale), writer.constant(f"{name}/zero", zero.astype(np.uint8))]
    return writer.add("QuantizeLinear", [name, *numbers], f"{name}/uint8")


def _by_channel(view: GraphView, name: str, op: str) -> tuple[str, np.ndarray | None]:
    """If the tensor is a map with a number for each channel applied by `op`: the map, and the numbers."""
    node = view.producer.get(name)
    if node and node.op_type == op and node.input[1] in view.constants and node.input[0] in view.specs:
        numbers, shape = view.array(node.input[1]), view.specs[node.input[0]].shape
        if len(shape) > 2 and numbers.shape == (shape[1], *[1] * (len(shape) - 2)):
            return node.input[0], numbers.ravel()
    return name, None


def _write_layer(
    writer: GraphWriter,
    node: onnx.NodeProto,
    data: str,
    middle: str,
    data_scale: np.ndarray,
    weights: onnx.NodeProto,
) -> None:
    view, name, is_conv = writer.view, node.name, node.op_type == "Conv"
    values, scales = (
        np.moveaxis(view.array(weights.input[0]), _out_axis(node), 0),
        view.array(weights.input[1]),
    )
    steps = np.round(values / scales.reshape(-1, *[1] * (values.ndim - 1)))
    codes = (np.clip(steps, -128, 127) + MIDDLE).astype(np.uint8)
    factors = [data, writer.constant(f"{name}/codes", codes if is_conv else codes.T), middle, middle]
    sums = writer.add("ConvInteger" if is_conv else "MatMulInteger", factors, f"{name}/sums")
    if is_conv:
        writer.nodes[-1].attribute.extend(node.attribute)
    by_channel = [-1] + [1] * (values.ndim - 2)
    scale = writer.constant(f"{name}/scale", (scales * data_scale).reshape(by_channel))
    floats = writer.add("Cast", [sums], f"{name}/float", to=onnx.TensorProto.FLOAT)
    if len(node.input) < 3:
        writer.add("Mul", [floats, scale], f"{name}/scaled", node.output[0])
        return
    bias = (
        writer.constant(f"{name}/bias", view.array(node.input[2]).reshape(by_channel))
        if is_conv
        else node.input[2]
    )
    writer.add(
        "Add", [writer.add("Mul", [floats, scale], f"{name}/scaled"), bias], f"{name}/biased", node.output[0]
    )
