"""As near to FP32 as an FP16 or INT8 file can be brought without its source."""

from __future__ import annotations

import onnx

from kerbsight_export.precision import fp16
from kerbsight_runtime.models.graphs import GraphView, GraphWriter


def as_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """No activation is rounded any more. The weights keep the rounding that they were stored with."""
    view = GraphView(fp16.widen(model) if fp16.has_half(model) else model)
    writer = GraphWriter(view)
    for node in view.nodes:
        maker = view.producer.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if maker and maker.op_type == "QuantizeLinear":
            writer.add("Identity", maker.input[:1], f"{node.name}/exact", node.output[0])
        else:
            writer.copy(node)
    return writer.finish()
