"""From an ONNX graph to a plan, with each layer in the precision that the graph gives it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Annotated, Any

import numpy as np
import onnx
from pydantic import Field

from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.precisions import has_int8
from kerbsight_runtime.models.preset import Record
from kerbsight_runtime.models.runners.tensorrt.library import Library, TensorRtError
from kerbsight_runtime.models.runners.tensorrt.version_8 import in_old_form, is_too_new

Progress = Callable[[str, int, int], None]  # the step, how much of it is done, and of how much
REPORT_INTERVAL_S = 0.25
CANCEL_TIMEOUT_S = 5  # TensorRT stops at its next step; version 8 cannot, and is left to run


class BuildOptions(Record):
    workspace_mb: Annotated[int, Field(ge=1, le=2**20)] | None = None  # by default, a quarter of the memory
    optimisation_level: Annotated[int, Field(ge=0, le=5)] = 3
    tf32: bool = True  # FP32 layers may multiply with a 10-bit mantissa, on tensor cores
    plugins: tuple[str, ...] = ()  # the paths of the user's plugin libraries


class Build:
    """Runs in a thread of its own, so that the caller shows progress and hears signals meanwhile."""

    def __init__(self, library: Library, name: str, options: BuildOptions, memory_bytes: int) -> None:
        self._library, self._trt, self._name, self._options = library, library.trt, name, options
        self._workspace_bytes = options.workspace_mb * 2**20 if options.workspace_mb else memory_bytes // 4
        self._phases: dict[str, tuple[int, int]] = {}  # those under way, outermost first
        self._wanted = True

    def __call__(self, graph: onnx.ModelProto, timings: bytes, progress: Progress) -> tuple[bytes, bytes]:
        """The plan, and the timing cache with what this build has measured."""
        result: Future[tuple[bytes, bytes]] = Future()

        def work() -> None:
            try:
                result.set_result(self._build(graph, timings))
            except Exception as error:
                result.set_exception(error)

        thread = threading.Thread(target=work, name="tensorrt build", daemon=True)
        thread.start()
        try:
            while not result.done():
                phases = [("Building the engine", (0, 1)), *self._phases.copy().items()]
                step, (done, total) = max(reversed(phases), key=lambda phase: phase[1][1])
                progress(step, done, total)
                wait([result], REPORT_INTERVAL_S)
        finally:
            self._wanted = False
            thread.join(CANCEL_TIMEOUT_S)
        return result.result()

    def _build(self, graph: onnx.ModelProto, timings: bytes) -> tuple[bytes, bytes]:
        trt, library = self._trt, self._library
        library.forget_errors()
        try:
            builder = trt.Builder(library.logger)
        except TypeError as error:  # how the bindings say that a factory returned null
            raise library.failure(self._name, "start its builder") from error
        flags = trt.NetworkDefinitionCreationFlag
        typed = hasattr(flags, "STRONGLY_TYPED")
        network = builder.create_network(1 << int(flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH))
        parser = trt.OnnxParser(network, library.logger)  # it holds the weights until the build ends
        parsed = in_old_form(graph) if not typed and is_too_new(graph) else graph
        serialised = parsed.SerializeToString()
        if not parser.parse(serialised):
            raise self._parse_error(parser, parsed)
        config = self._config(builder)
        if not typed:
            self._keep_precisions(graph, network, config)
        if hasattr(trt, "IProgressMonitor"):
            config.progress_monitor = monitor = self._monitor()  # noqa: F841  (it must outlive the build)
        cache = config.create_timing_cache(timings)
        if cache is None or not config.set_timing_cache(cache, False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)
        library.forget_errors()
        if (plan := builder.build_serialized_network(network, config)) is None:
            raise library.failure(self._name, "build an engine")
        measured = cache.serialize() if cache is not None else None
        return bytes(memoryview(plan)), b"" if measured is None else bytes(memoryview(measured))

    def _config(self, builder: Any) -> Any:
        config = builder.create_builder_config()
        config.set_memory_pool_limit(self._trt.MemoryPoolType.WORKSPACE, self._workspace_bytes)
        config.builder_optimization_level = self._options.optimisation_level
        if not self._options.tf32:
            config.clear_flag(self._trt.BuilderFlag.TF32)
        return config

    def _parse_error(self, parser: Any, graph: onnx.ModelProto) -> TensorRtError:
        if not parser.num_errors:
            return self._library.failure(self._name, "parse it")
        error, nodes = parser.get_error(0), graph.graph.node
        node = nodes[error.node()] if 0 <= error.node() < len(nodes) else None
        place = f"layer {node.name} ({node.op_type})" if node else "it"
        cause = " ".join(error.desc().split())
        return TensorRtError(f"{self._name}: TensorRT {self._trt.__version__} cannot parse {place}: {cause}")

    def _keep_precisions(self, graph: onnx.ModelProto, network: Any, config: Any) -> None:
        """TensorRT 8 ignores the graph's types. It would use FP16 where the export found that unsafe."""
        trt, view = self._trt, GraphView(onnx.shape_inference.infer_shapes(graph))
        if has_int8(graph):
            config.set_flag(trt.BuilderFlag.INT8)
        halves = {name for name, spec in view.specs.items() if spec.dtype == np.float16}
        if not halves:
            return
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        kinds = ("CONSTANT", "IDENTITY", "CAST", "SHAPE", "QUANTIZE", "DEQUANTIZE")
        untouched = [getattr(trt.LayerType, kind) for kind in kinds]
        # One node may become several layers, of which only one has its name. The last makes its output.
        free = {node.name for node in view.nodes if halves.intersection((*node.input, *node.output))}
        for layer in map(network.get_layer, range(network.num_layers)):
            output = layer.get_output(0) if layer.num_outputs else None
            if output is None or layer.type in untouched or layer.name in free or output.name in halves:
                continue
            if output.dtype == trt.DataType.FLOAT:
                layer.precision = trt.DataType.FLOAT
                layer.set_output_type(0, trt.DataType.FLOAT)

    def _monitor(self) -> Any:
        build, phases = self, self._phases

        class Monitor(self._trt.IProgressMonitor):  # type: ignore[name-defined]
            def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
                phases[phase_name] = 0, num_steps

            def step_complete(self, phase_name: str, step: int) -> bool:
                if phase_name in phases:
                    phases[phase_name] = step + 1, phases[phase_name][1]
                return build._wanted

            def phase_finish(self, phase_name: str) -> None:
                phases.pop(phase_name, None)

        return Monitor()
