"""Each layer's time, from the back ends' own profilers. They slow a run, so this is apart."""

from __future__ import annotations

import json
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerbsight_runtime.base.board import usable_cores

if TYPE_CHECKING:
    import onnx

    from kerbsight_runtime.models.runners import Tensors
    from kerbsight_runtime.models.runners.tensorrt.runner import TensorRtRunner

WARM_UP, RUNS = 2, 11
SUFFIX = "_kernel_time"

Timed = tuple[str, str, float]  # a layer's name, its operator and its milliseconds


def medians(runs: Sequence[Sequence[Timed]]) -> list[Timed]:
    """In the order in which they ran. A layer that is called twice in a run counts twice."""
    times_ms: dict[tuple[str, str], list[float]] = {}
    for number, run in enumerate(runs[WARM_UP:]):
        for name, operator, ms in run:
            times_ms.setdefault((name, operator), [0] * (len(runs) - WARM_UP))[number] += ms
    return [(*key, statistics.median(each)) for key, each in times_ms.items()]


def graph_layers(
    graph: onnx.ModelProto, name: str, backend: str, threads: int | None, feeds: Tensors, exported: bool
) -> list[Timed]:
    """The layers are those that are left after the library's own fusions."""
    from kerbsight_runtime.models.precisions import widen
    from kerbsight_runtime.models.runners.cpu import CpuRunner, runs_in_integers
    from kerbsight_runtime.models.runners.cpu_int8 import Int8Runner
    from kerbsight_runtime.models.runners.ort_cuda import CudaProviderRunner

    if backend == "cpu" and runs_in_integers(graph):
        integers, runs = Int8Runner(graph, name, threads or usable_cores(), timed=True), []
        for _ in range(WARM_UP + RUNS):
            integers.run(feeds)
            runs.append(integers.layer_times())
        return medians(runs)
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch) / "trace"
        runner = (
            CudaProviderRunner(graph, name, threads, trace)
            if backend == "cuda"
            else CpuRunner(widen(graph) if exported else graph, name, threads, trace)
        )
        for _ in range(WARM_UP + RUNS):
            runner.run(feeds)
        events = json.loads(Path(runner.session.end_profiling()).read_bytes(), strict=False)
    # A layer that it has rewritten for its blocked layout is named after its output.
    makers = {f"{out}_nchwc": node.name for node in graph.graph.node for out in node.output if node.name}
    return [(makers.get(layer, layer), op, ms) for layer, op, ms in medians(list(_runs(events)))]


def tensorrt_layers(runner: TensorRtRunner, feeds: Tensors) -> list[Timed]:
    """TensorRT names a fused layer after its parts, and tells no operator."""
    runner.run(feeds)
    return medians([[(name, "", ms) for name, ms in run] for run in runner.layer_times(WARM_UP + RUNS)])


def _runs(events: Sequence[dict[str, Any]]) -> Iterator[list[Timed]]:
    """Events are written as they end, so a loop or branch comes after the nodes that it contains."""
    nodes: list[dict[str, Any]] = []
    for event in events:
        if event["name"] == "model_run":
            yield [(x["name"].removesuffix(SUFFIX), x["args"]["op_name"], x["dur"] / 1000) for x in nodes]
            nodes = []
        elif event["cat"] == "Node" and event["name"].endswith(SUFFIX):
            while (
                event["args"]["op_name"] in ("Loop", "If", "Scan")
                and nodes
                and nodes[-1]["ts"] >= event["ts"]
            ):
                nodes.pop()
            nodes.append(event)
