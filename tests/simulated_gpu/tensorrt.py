"""A stand-in for the `tensorrt` module. It computes with ONNX Runtime, in the simulated GPU's memory.

It holds its caller to the order of calls, to buffers of the right size and alignment, and to each version's
limits. `test_tensorrt_bindings.py` checks its names and signatures against the real bindings. Names with an
underscore are its own.
"""

import ctypes
import enum
import json
import math
import time
import types
import weakref

import numpy as np
import onnx
import onnxruntime

from simulated_gpu import driver

VERSIONS = ("8.6.1", "10.3.0", "11.4.0.106")
MAGIC = b"ftrt"
KINDS = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "BOOL": "?", "UINT8": "u1", "INT64": "i8"}
HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def plan_of(graph, version, **notes):
    return MAGIC + json.dumps({"version": version, **notes}).encode() + b"\n" + graph.SerializeToString()


def device_view(address, shape, dtype):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    assert address % 256 == 0, "a tensor must be aligned to 256 bytes"
    assert driver().on_device(ctypes.c_void_p(address), ctypes.c_size_t(nbytes)), "a buffer is too small"
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype).reshape(shape)


def stand_in(version):
    """A new module. Its `_bench` holds what a test may set, and what it may look at afterwards."""
    major = int(version.split(".")[0])
    bench = types.SimpleNamespace(
        build_seconds=0, build_error=None, unsupported=None, spoil=None, capturable=True, can_run=True,
        builds=[], enqueues=0, cancelled=False, plugins=False, run_seconds=0, layer_ms={},
        extra_seconds={}, plugin_libraries=[],
    )  # fmt: skip

    def members(name, words):
        return enum.IntEnum(name, words, start=0)

    DataType = members("DataType", [kind for kind in KINDS if major > 8 or kind != "INT64"])
    BuilderFlag = members(
        "BuilderFlag", "TF32" if major > 10 else "FP16 INT8 TF32 OBEY_PRECISION_CONSTRAINTS"
    )
    NetworkDefinitionCreationFlag = members(
        "NetworkDefinitionCreationFlag",
        {8: "EXPLICIT_BATCH", 10: "EXPLICIT_BATCH STRONGLY_TYPED", 11: "STRONGLY_TYPED"}[major],
    )
    LayerType = members("LayerType", "CONVOLUTION CONSTANT IDENTITY CAST SHAPE QUANTIZE DEQUANTIZE")
    MemoryPoolType = members("MemoryPoolType", "WORKSPACE")
    TensorIOMode = members("TensorIOMode", "NONE INPUT OUTPUT")
    TensorFormat = members("TensorFormat", "LINEAR CHW4")
    TensorLocation = members("TensorLocation", "DEVICE HOST")

    class ILogger:
        Severity = members("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

        def log(self, severity, msg):
            raise NotImplementedError

    class IProgressMonitor:
        def phase_start(self, phase_name, parent_phase, num_steps): ...
        def step_complete(self, phase_name, step): ...
        def phase_finish(self, phase_name): ...

    class IProfiler:
        def report_layer_time(self, layer_name, ms): ...

    class IOutputAllocator:
        pass

    def refuse(logger, message, answer=None):
        logger.log(ILogger.Severity.VERBOSE, "chatter")
        logger.log(ILogger.Severity.ERROR, message)
        return answer

    class ITensor:
        __slots__ = ("dtype", "name")

    class ILayer:
        __slots__ = ("_output", "name", "num_outputs", "type", *(["precision"] if major < 11 else []))

        def get_output(self, index):
            return self._output

        if major < 11:

            def set_output_type(self, index, dtype):
                self._output.dtype = dtype

    class INetworkDefinition:
        __slots__ = ("_flags", "_graph", "_layers", "_parser", "num_layers")

        def get_layer(self, index):
            return self._layers[index]

    class ParserError:
        def desc(self):
            return f"No importer registered for op: {bench.unsupported}."

        def node(self):
            return self._node

    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network, network._parser = network, weakref.ref(self)

        def parse(self, model, path=None):
            network, graph = self._network, onnx.load_model_from_string(model)
            assert major > 8 or network._flags == 1, "the parser needs an explicit batch"
            if major == 8:
                onnx.checker.check_model(graph, full_check=True)
                stored = {tensor.name for tensor in graph.graph.initializer}
                assert graph.opset_import[0].version <= 17, "version 8 reads no newer opset"
                assert not any(
                    x.op_type == "DequantizeLinear" and x.input[0] in stored for x in graph.graph.node
                )
            for index, node in enumerate(graph.graph.node):
                if node.op_type == bench.unsupported:
                    self.num_errors, self._error = 1, ParserError()
                    self._error._node = index
                    return False
                network._layers.append(layer := ILayer())
                layer.name, layer.num_outputs, layer._output = node.name, 1, ITensor()
                kinds = {"Cast": "CAST", "QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE"}
                layer.type = LayerType[kinds.get(node.op_type, "CONVOLUTION")]
                layer._output.name, layer._output.dtype = node.output[0], DataType.FLOAT
            network._graph, network.num_layers = graph, len(network._layers)
            return True

        def get_error(self, index):
            return self._error

    class ITimingCache:
        def serialize(self):
            return memoryview(self._data + b"+")

    class IBuilderConfig:
        __slots__ = ("_cache", "_flags", "_workspace", "builder_optimization_level")
        __slots__ += ("progress_monitor",) * (major > 8)

        def set_memory_pool_limit(self, pool, pool_size):
            self._workspace = pool_size

        def set_flag(self, flag):
            self._flags.add(flag.name)

        def clear_flag(self, flag):
            self._flags.discard(flag.name)

        def create_timing_cache(self, serialized_timing_cache):
            cache = ITimingCache()
            cache._data = bytes(serialized_timing_cache)
            return cache

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache._data
            return not cache._data.strip(b"+")

    class Builder:
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags=0):
            network = INetworkDefinition()
            network._flags, network._graph, network._layers = flags, None, []
            return network

        def create_builder_config(self):
            config = IBuilderConfig()
            config._flags, config._cache = {"TF32"}, None
            return config

        def build_serialized_network(self, network, config):
            assert network._graph and network._parser(), "the parser owns the weights"
            typed = major > 8 and network._flags >> NetworkDefinitionCreationFlag.STRONGLY_TYPED & 1
            quantised = any(node.op_type == "DequantizeLinear" for node in network._graph.graph.node)
            if typed and config._flags & {"FP16", "INT8"}:
                return refuse(self._logger, "a strongly typed network takes no precision flags")
            if quantised and not typed and "INT8" not in config._flags:
                return refuse(
                    self._logger, "Int8 precision has been set for a layer, but int8 is not configured"
                )
            if not self._take_time(getattr(config, "progress_monitor", None)) or bench.build_error:
                return refuse(self._logger, bench.build_error or "cancelled")
            pinned = {layer.name for layer in network._layers if hasattr(layer, "precision")}
            bench.builds.append(types.SimpleNamespace(typed=bool(typed), config=config, pinned=pinned))
            graph = bench.spoil(network._graph) if bench.spoil else network._graph
            return memoryview(plan_of(graph, version))

        def _take_time(self, monitor):
            monitor = monitor or IProgressMonitor()
            monitor.phase_start("Timing tactics", None, 10)
            for step in range(10):
                time.sleep(bench.build_seconds / 10)
                if monitor.step_complete("Timing tactics", step) is False:
                    bench.cancelled = True
                    return False
            monitor.phase_finish("Timing tactics")
            return True

    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            header, _, body = bytes(serialized_engine).partition(b"\n")
            if not header.startswith(MAGIC):
                return refuse(self._logger, "Magic tag does not match")
            if (notes := json.loads(header[len(MAGIC) :]))["version"] != version:
                return refuse(self._logger, "The engine plan file is not compatible with this version")
            return ICudaEngine(body, notes, self._logger)

    class ICudaEngine:
        def __init__(self, body, notes, logger):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            self._session = onnxruntime.InferenceSession(body, options, providers=["CPUExecutionProvider"])
            graph, self._notes, self._logger = onnx.shape_inference.infer_shapes(body).graph, notes, logger
            self._layers = [node.name for node in graph.node]
            self._precision = "int8" if any(x.op_type == "DequantizeLinear" for x in graph.node) else "float"
            self._inputs = [value.name for value in self._session.get_inputs()]
            values = [value for value in graph.input if value.name in self._inputs] + graph.output[::-1]
            self._tensors = {value.name: value.type.tensor_type for value in values}

        num_io_tensors = property(lambda self: len(self._tensors))

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

        def get_tensor_shape(self, name):
            return tuple(axis.dim_value or -1 for axis in self._tensors[name].shape.dim)

        def get_tensor_profile_shape(self, name, profile_index):
            return self._notes["profile"]

        def get_tensor_dtype(self, name):
            kind = next(kind for kind, code in KINDS.items() if self._declared(name) == code)
            return DataType["INT32" if (kind, major) == ("INT64", 8) else kind]

        def get_tensor_format(self, name):
            return TensorFormat[self._notes.get("format", "LINEAR")]

        def get_tensor_location(self, name):
            return TensorLocation.DEVICE

        def create_execution_context(self):
            return IExecutionContext(self)

        def _declared(self, name):
            return onnx.helper.tensor_dtype_to_np_dtype(self._tensors[name].elem_type)

        def _dtype(self, name):
            return np.dtype(KINDS[self.get_tensor_dtype(name).name])

    class IExecutionContext:
        profiler = None

        def __init__(self, engine):
            self._engine, self._addresses, self._allocators, self._callbacks = engine, {}, {}, {}
            self._shapes = {name: engine.get_tensor_shape(name) for name in engine._tensors}

        def set_input_shape(self, name, shape):
            engine, self._shapes[name] = self._engine, tuple(shape)
            answers = engine._session.run(None, {name: np.zeros(shape, engine._declared(name))})
            names = [each.name for each in engine._session.get_outputs()]
            self._shapes |= {each: answer.shape for each, answer in zip(names, answers, strict=True)}
            return True

        def get_tensor_shape(self, name):
            return self._shapes[name]

        def set_tensor_address(self, name, memory):
            device_view(memory, self._shapes[name], self._engine._dtype(name))
            self._addresses[name] = memory
            return True

        def set_output_allocator(self, name, output_allocator):
            assert isinstance(output_allocator, IOutputAllocator)
            self._allocators[name] = weakref.ref(output_allocator)
            return True

        def execute_async_v3(self, stream_handle):
            logger, stream = self._engine._logger, ctypes.c_void_p(stream_handle)
            assert stream_handle > 2, "the default stream makes TensorRT wait for everything"
            assert self._addresses.keys() | self._allocators.keys() == self._shapes.keys(), (
                "a tensor is unbound"
            )
            assert self._callbacks or not driver().is_capturing(stream), "run once before a capture"
            bench.enqueues += 1
            if not bench.can_run:
                return refuse(logger, "an illegal memory access was encountered", False)
            if (self._allocators or not bench.capturable) and driver().cuStreamSynchronize(stream):
                return refuse(logger, "operation not permitted when stream is capturing", False)
            addresses = dict(self._addresses)  # a graph keeps those that it was captured with
            key = tuple(addresses.values())
            callback = self._callbacks.setdefault(key, HostFunction(lambda _: self._compute(addresses)))
            assert driver().cuLaunchHostFunc(stream, callback, None) == 0, "no context is current"
            if self.profiler:
                assert isinstance(self.profiler, IProfiler) and driver().cuStreamSynchronize(stream) == 0
                for name in self._engine._layers:
                    self.profiler.report_layer_time(name, bench.layer_ms.get(name, 0.01))
            return not (self._allocators and driver().cuStreamSynchronize(stream))

        def _compute(self, addresses):
            engine = self._engine
            time.sleep(bench.run_seconds + bench.extra_seconds.get(engine._precision, 0))
            feeds = {
                name: device_view(addresses[name], self._shapes[name], engine._dtype(name)).astype(
                    engine._declared(name)
                )
                for name in engine._inputs
            }
            names = [name for name in engine._tensors if name not in feeds]
            for name, answer in zip(names, engine._session.run(names, feeds), strict=True):
                if name in self._allocators:
                    allocator, size = self._allocators[name](), answer.size * engine._dtype(name).itemsize
                    if major > 8:
                        addresses[name] = allocator.reallocate_output_async(name, None, size, 256, None)
                    else:
                        addresses[name] = allocator.reallocate_output(name, None, size, 256)
                    allocator.notify_shape(name, answer.shape)
                device_view(addresses[name], answer.shape, engine._dtype(name))[...] = answer

    def init_libnvinfer_plugins(logger, namespace):
        bench.plugins = True
        return True

    class IPluginRegistry:
        def load_library(self, plugin_path):
            bench.plugin_libraries.append(plugin_path)
            return 1

    def get_plugin_registry():
        return IPluginRegistry()

    public = {
        name: value
        for name, value in locals().items()
        if name[0].isupper() or name.startswith(("init_", "get_"))
    }
    if major == 8:
        public.pop("IProgressMonitor")
    module = types.ModuleType("tensorrt")
    vars(module).update(public, __version__=version, _bench=bench)
    return module
