"""Runs one engine, on buffers that are allocated once, a stream of its own and a CUDA graph."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.driver import CudaError
from kerbsight_runtime.cuda.gpu import Gpu, Memory, the_gpu
from kerbsight_runtime.cuda.stream import Graph, Stream
from kerbsight_runtime.cuda.transfer import to_host
from kerbsight_runtime.models.cuda_preprocess import preprocess
from kerbsight_runtime.models.preprocess import Placement, Preprocessor
from kerbsight_runtime.models.runners import Tensors, TensorSpec, checked_feeds
from kerbsight_runtime.models.runners.tensorrt.library import Library, TensorRtError

DTYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "INT8": np.int8,
    "UINT8": np.uint8,
    "INT32": np.int32,
    "INT64": np.int64,
    "BOOL": np.bool_,
}


class TensorRtRunner:
    """`declared` are the ONNX file's inputs and outputs. An engine may reorder them, and narrow integers."""

    backend = "tensorrt"

    def __init__(self, library: Library, plan: bytes, name: str, declared: Sequence[TensorSpec] = ()) -> None:
        self._library, self._trt, self._name = library, library.trt, name
        self.stream = Stream(the_gpu())
        self._buffers: dict[str, DeviceArray] = {}
        self._open_ended: dict[str, Any] = {}  # the allocators of outputs whose size depends on the data
        with self.stream:
            self._load(plan)
            self._bind(declared)
            self._enqueue()  # TensorRT finishes its set-up in the first run, so that one can't be captured
            self.stream.wait()
            self.graph = None if self._open_ended else self._captured()

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        arrays = checked_feeds(feeds, self.inputs, self._name)
        for name, array in arrays.items():
            if array.dtype != self._buffers[name].dtype:
                arrays[name] = to_host(array)
        with self.stream as stream:
            for name, array in arrays.items():
                stream.put(self._buffers[name], array)
            return self._infer()

    def run_images(self, recipe: Preprocessor, images: Sequence[AnyArray]) -> tuple[Tensors, Placement]:
        with self.stream as stream:
            placement = preprocess(stream, recipe, images, self._buffers)
            return self._infer(), placement

    def queue(self) -> None:
        """One run on the inputs that the buffers hold."""
        if self.graph:
            self.stream.replay(self.graph)
        else:
            self._enqueue()

    def layer_times(self, runs: int) -> list[list[tuple[str, float]]]:
        """Each run's layers with their milliseconds. A profiler can't be taken off, so this comes last."""
        times: list[list[tuple[str, float]]] = []

        class Profiler(self._trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                times[-1].append((layer_name, ms))

        with self.stream as stream:
            self._context.profiler = self._profiler = Profiler()
            for _ in range(runs):
                times.append([])
                self._enqueue()  # a graph's layers are not reported
                stream.wait()
        return times

    def _infer(self) -> Tensors:
        self.queue()
        if self._open_ended:
            self.stream.wait()
        arrays = self._buffers | {name: each.array() for name, each in self._open_ended.items()}
        fetched = [(spec, self.stream.fetch(arrays[spec.name])) for spec in self.outputs]
        self.stream.wait()
        return {spec.name: array.astype(spec.dtype, copy=False) for spec, array in fetched}

    def _load(self, plan: bytes) -> None:
        library = self._library
        library.forget_errors()
        self._runtime = self._trt.Runtime(library.logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise library.failure(self._name, "load the engine")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise library.failure(self._name, "make an execution context")

    def _bind(self, declared: Sequence[TensorSpec]) -> None:
        engine = self._engine
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        fed = [name for name in names if engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT]
        for name in fed:
            self._fix_shape(name)
        specs = {name: self._spec(name) for name in names}
        for name, spec in specs.items():
            if -1 in spec.shape:
                self._open_ended[name] = allocator = _allocator(self._trt, self.stream.gpu, spec.dtype)
                bound = self._context.set_output_allocator(name, allocator)
            else:
                self._buffers[name] = buffer = self.stream.empty(spec.shape, spec.dtype)
                bound = self._context.set_tensor_address(name, buffer.address)
            if not bound:
                raise self._library.failure(self._name, f"bind {name}")
        for name in fed:
            self.stream.put(self._buffers[name], np.zeros(specs[name].shape, specs[name].dtype))
        if declared and (names_declared := {spec.name for spec in declared}) != set(names):
            raise TensorRtError(f"{self._name}: the engine has tensors {names}, not {sorted(names_declared)}")
        ordered = [replace(specs[each.name], dtype=each.dtype) for each in declared or specs.values()]
        self.inputs = tuple(spec for spec in ordered if spec.name in fed)
        self.outputs = tuple(spec for spec in ordered if spec.name not in fed)

    def _fix_shape(self, name: str) -> None:
        """An open input gets its smallest batch, and on the other axes the size it was optimised for."""
        if -1 in tuple(self._engine.get_tensor_shape(name)):
            smallest, best, _ = map(tuple, self._engine.get_tensor_profile_shape(name, 0))
            if not self._context.set_input_shape(name, (smallest[0], *best[1:])):
                raise self._library.failure(self._name, f"set the shape of {name}")

    def _spec(self, name: str) -> TensorSpec:
        engine, trt = self._engine, self._trt
        kind, linear = (
            engine.get_tensor_dtype(name).name,
            engine.get_tensor_format(name) == trt.TensorFormat.LINEAR,
        )
        if kind not in DTYPES or not linear or engine.get_tensor_location(name) != trt.TensorLocation.DEVICE:
            raise InputError(
                f"{self._name}: tensor {name} ({kind}) is not a plain array in the GPU's memory; "
                "build the engine with linear FP32 or FP16 inputs and outputs"
            )
        return TensorSpec(name, tuple(self._context.get_tensor_shape(name)), np.dtype(DTYPES[kind]))

    def _enqueue(self) -> None:
        self.stream.begin("compute")
        if not self._context.execute_async_v3(self.stream.handle):
            raise self._library.failure(self._name, "run the engine")

    def _captured(self) -> Graph | None:
        """An engine with loops, branches or sizes that depend on the data can't be captured."""
        try:
            return self.stream.capture(self._enqueue)
        except (CudaError, TensorRtError) as error:
            logging.getLogger("kerbsight").info("%s: runs without a CUDA graph: %s", self._name, error)
            return None


def _allocator(trt: Any, gpu: Gpu, dtype: np.dtype) -> Any:
    """Grows to the largest size that TensorRT has asked for. CUDA aligns every block enough for it."""

    class Allocator(trt.IOutputAllocator):
        memory: Memory = gpu.memory(1)
        shape: tuple[int, ...] = ()

        def reallocate_output(self, tensor_name: str, memory: Any, size: int, alignment: int) -> int:
            if size > self.memory.nbytes:
                self.memory = gpu.memory(size)
            return self.memory.address

        def reallocate_output_async(
            self, name: str, memory: Any, size: int, alignment: int, stream: Any
        ) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = tuple(shape)

        def array(self) -> DeviceArray:
            return DeviceArray.packed(self.memory.address, self.shape, dtype, self.memory)

    return Allocator()
