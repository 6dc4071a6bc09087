"""A model's preprocessing as one kernel, which writes straight into the engine's input."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray, Image
from kerbsight_runtime.cuda.compiler import Program, kernel_files
from kerbsight_runtime.cuda.stream import Stream, blocks
from kerbsight_runtime.models.preprocess import VIEWS, Placement, Preprocessor, place, size_of

PROGRAM = Program(kernel_files(__file__, "preprocess.cu"))
EDGE = -1


class _Feed(ctypes.Structure):
    _fields_ = (
        ("views", Image * 2),
        ("tensor", ctypes.c_void_p),
        *((name, ctypes.c_int * 2) for name in ("size", "network", "resized", "offset")),
        ("gain", ctypes.c_float * 3),
        ("bias", ctypes.c_float * 3),
        *(
            (name, ctypes.c_int)
            for name in ("fill", "channels", "rgb", "channels_last", "is_mask", "is_float", "item_bytes")
        ),
    )


def preprocess(
    stream: Stream, recipe: Preprocessor, images: Sequence[AnyArray], tensors: Mapping[str, DeviceArray]
) -> Placement:
    """Queue what `recipe(images)` does on the CPU. `images` are 8-bit grey or BGR, and of one size."""
    form = recipe.form
    views = [stream.resident(image).image() for image in images]
    placement = place((views[0].width, views[0].height), recipe.size, form)
    for name, role in recipe.roles.items():
        tensor = tensors[name]
        is_mask = role == "mask"
        if role == "size":
            stream.put(tensor, np.array([recipe.size]))
            continue
        chosen = tuple(views[view] for view in VIEWS.get(role, (0,)))
        size = recipe.size if is_mask else size_of(tensor.shape, form)
        job = _Feed(
            chosen,
            tensor.address,
            size,
            placement.network,
            placement.resized,
            placement.offset,
            tuple(recipe.gain),
            tuple(recipe.bias),
            fill=EDGE if form.fill == "edge" else form.fill,
            channels=form.channels,
            rgb=form.colour == "rgb",
            channels_last=form.layout == "nhwc",
            is_mask=is_mask,
            is_float=tensor.dtype.kind == "f",
            item_bytes=tensor.dtype.itemsize,
        )
        stream.launch(stream.gpu.kernels(PROGRAM)["preprocess"], (blocks(size[0]), size[1], len(chosen)), job)
    return placement
