"""Device arrays as another library would make them, and exported models, for the tests of the GPU paths."""

import sys

import numpy as np
import onnx

from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream
from kerbsight_runtime.models.metadata import Metadata, store_metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.models.probes import with_probes
from kerbsight_runtime.models.runners.cpu import CpuRunner
from onnx_models import graph, node, picture, saved, textured_pair
from simulated_gpu.tensorrt import stand_in


class Foreign:
    """`view(array)` on the GPU, with the strides that NumPy gives it, known only by the interface."""

    def __init__(self, array, view=lambda whole: whole):
        array = np.ascontiguousarray(array)
        with Stream(the_gpu()) as stream:
            self._memory = stream.resident(array)
        self.values = part = view(array)
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": part.shape,
            "typestr": part.dtype.str,
            "data": (self._memory.address + part.ctypes.data - array.ctypes.data, False),
            "strides": None if part.flags.c_contiguous else part.strides,
        }


def use_stand_in(monkeypatch, version):
    """Puts a stand-in in the place of TensorRT, and returns its controls."""
    monkeypatch.setitem(sys.modules, "tensorrt", module := stand_in(version))
    return module._bench


def exported(model, path, preset="segformer", precision="fp32", **changes):
    """The graph with the metadata and probes that an export gives it."""
    metadata = Metadata(preset=load_preset(preset).but(**changes), precision=precision)
    reference = Model(CpuRunner(model, "test", 1), metadata)
    images = [textured_pair(seed, 4) if reference.image_count == 2 else [picture(seed)] for seed in (1, 2)]
    store_metadata(model, with_probes(metadata, reference, reference, images))
    return saved(model, path)


def two_outputs():
    """Whole numbers and floats, in and out."""
    nodes = [node("Mul", "x two", "doubled"), node("Add", "counts one", "more")]
    model = graph(
        nodes, {"x": (1, 2, 3, 4), "counts": (1, 2)}, "doubled more", {"two": 2.0, "one": np.int64(1)}
    )
    for value in (model.graph.input[1], model.graph.output[1]):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.INT64, (1, 2)))
    return model


def positives():
    """The length of its output depends on the data."""
    nodes = [
        node("Greater", "x zero", "above"),
        node("NonZero", "above", "where"),
        node("Cast", "where", "places", to=onnx.TensorProto.FLOAT),
    ]
    return graph(nodes, {"x": (200,)}, "places", {"zero": 0.0})


def assert_same_disparity(ours, theirs):
    for name in ("pixels", "valid", "confidence", "noise"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
        assert np.asarray(getattr(ours, name)).dtype == np.asarray(getattr(theirs, name)).dtype
