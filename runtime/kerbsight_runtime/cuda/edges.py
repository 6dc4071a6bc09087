"""The matcher's edge network on the GPU, as one graph. `stereo.edges` is the algorithm."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kerbsight_runtime.cuda.arrays import DeviceArray
from kerbsight_runtime.cuda.stream import Stream, blocks
from kerbsight_runtime.stereo.edges import WIDTHS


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


class EdgeNetwork:
    """Fills the matcher's buffers `across` and `down` from its `colours`."""

    def __init__(
        self, stream: Stream, kernels: Any, buffers: Mapping[str, DeviceArray], numbers: np.ndarray
    ) -> None:
        self._stream, self._memory = stream, [stream.resident(numbers)]
        self._weights = self._memory[0].address
        self._launches: list[tuple[str, _Planes, _Layer]] = []

        finest = self._planes(WIDTHS[0] + 3, *buffers["across"].shape)  # the finest maps also see the inputs
        inputs = finest.part(WIDTHS[0], 3)
        self._add("inputs", inputs, inputs, 512, colours=buffers["colours"].address)
        scales = [self._convolve(inputs, finest.part(0, WIDTHS[0]))]
        for width in WIDTHS[1:]:
            size = blocks(scales[-1].rows, 2), blocks(scales[-1].cols, 2)
            pooled = self._add("pool", scales[-1], self._planes(scales[-1].channels, *size), 0)
            first = self._convolve(pooled, self._planes(width, *size))
            scales.append(self._convolve(first, self._planes(width, *size)))
        maps = None
        for scale in (*scales[:0:-1], finest):
            out = self._planes(2, scale.rows, scale.cols)
            maps = self._add("gather", scale, out, 2 + 2 * scale.channels, coarser=maps and maps.address)
        self._weights = buffers["by_step"].address
        for index, name in enumerate(("across", "down")):
            self._add(
                "weights", out.part(index, 1), _Planes(buffers[name].address, 1, out.rows, out.cols), 256
            )

        def queue() -> None:
            for name, planes, layer in self._launches:
                stream.launch(
                    kernels[f"edge_{name}"], (blocks(planes.cols), planes.rows, planes.channels), layer
                )

        self.graph = stream.capture(queue)

    def _planes(self, channels: int, rows: int, cols: int) -> _Planes:
        self._memory.append(self._stream.empty((channels, rows, cols), np.int16))
        return _Planes(self._memory[-1].address, channels, rows, cols)

    def _convolve(self, source: _Planes, out: _Planes) -> _Planes:
        return self._add("convolve", source, out, out.channels * (1 + 9 * source.channels))

    def _add(self, kernel: str, source: _Planes, out: _Planes, weights: int, **more: int | None) -> _Planes:
        """Each layer takes the next so many numbers."""
        sizes = {"in_cols": source.cols, "in_rows": source.rows, "cols": out.cols, "rows": out.rows}
        layer = _Layer(source.address, out.address, self._weights, inputs=source.channels, **sizes, **more)
        self._launches.append((kernel, out, layer))
        self._weights += 2 * weights
        return out
