"""The matcher's edge network on the GPU. `stereo.pyramid` is the algorithm."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kerbsight_runtime.cuda.arrays import DeviceArray
from kerbsight_runtime.cuda.stream import Stream, blocks
from kerbsight_runtime.stereo.pyramid import Shape

TABLES = 512  # numbers before the layers'


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("source", "out", "weights", "coarser", "colours")),
        *((name, ctypes.c_int) for name in ("inputs", "in_cols", "in_rows", "cols", "rows")),
    )


class _Planes(NamedTuple):
    address: int
    channels: int
    rows: int
    cols: int

    def part(self, first: int, count: int) -> _Planes:
        return _Planes(self.address + 2 * first * self.rows * self.cols, count, self.rows, self.cols)


class Network:
    """The network's planes, and the launches that lead from its `inputs` to its `maps`."""

    def __init__(self, stream: Stream, shape: Shape, numbers: np.ndarray, cells: tuple[int, int]) -> None:
        self._stream = stream
        self._memory = [stream.resident(numbers)]
        self._tables = self._memory[0].address
        self._weights = self._tables + 2 * TABLES
        self._launches: list[tuple[str, _Planes, _Layer]] = []

        finest = self._planes(shape.widths[0] + shape.inputs, *cells)  # the finest maps also see the inputs
        self._inputs = finest.part(shape.widths[0], shape.inputs)
        scales = [self._convolve(self._inputs, finest.part(0, shape.widths[0]))]
        for width in shape.widths[1:]:
            size = blocks(scales[-1].rows, 2), blocks(scales[-1].cols, 2)
            pooled = self._add("pool", scales[-1], self._planes(scales[-1].channels, *size), 0)
            first = self._convolve(pooled, self._planes(width, *size))
            scales.append(self._convolve(first, self._planes(width, *size)))
        coarser = None
        for scale in (*scales[:0:-1], finest):
            self._maps = self._planes(shape.maps, scale.rows, scale.cols)
            self._add("gather", scale, self._maps, shape.maps * (1 + scale.channels), coarser=coarser)
            coarser = self._maps.address

    def weigh(self, buffers: Mapping[str, DeviceArray]) -> None:
        """Read the matcher's `colours` first, and fill its `across` and `down` last."""
        self._weights = self._tables
        self._add("inputs", self._inputs, self._inputs, TABLES, colours=buffers["colours"].address)
        self._launches.insert(0, self._launches.pop())
        self._weights = buffers["by_step"].address
        for index, name in enumerate(("across", "down")):
            edges = self._maps.part(index, 1)
            self._add("weights", edges, edges._replace(address=buffers[name].address), 256)

    def queue(self, kernels: Any) -> None:
        for name, planes, layer in self._launches:
            grid = blocks(planes.cols), planes.rows, planes.channels
            self._stream.launch(kernels[f"edge_{name}"], grid, layer)

    def _planes(self, channels: int, rows: int, cols: int) -> _Planes:
        self._memory.append(self._stream.empty((channels, rows, cols), np.int16))
        return _Planes(self._memory[-1].address, channels, rows, cols)

    def _convolve(self, source: _Planes, out: _Planes) -> _Planes:
        return self._add("convolve", source, out, out.channels * (1 + 9 * source.channels))

    def _add(self, kernel: str, source: _Planes, out: _Planes, weights: int, **more: int | None) -> _Planes:
        """Add a layer, which takes the next `weights` numbers."""
        sizes = {"in_cols": source.cols, "in_rows": source.rows, "cols": out.cols, "rows": out.rows}
        layer = _Layer(source.address, out.address, self._weights, inputs=source.channels, **sizes, **more)
        self._launches.append((kernel, out, layer))
        self._weights += 2 * weights
        return out
