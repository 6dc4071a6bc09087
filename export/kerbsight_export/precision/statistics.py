"""A float model's activations on the calibration data, in a size that does not grow with the data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from kerbsight_runtime.models.runners import Tensors
from kerbsight_runtime.models.runners.cpu import CpuRunner

# Magnitudes are counted in bins of an eighth of an octave, read off a float's top bits.
_FIRST_BIN = (127 - 20) * 8
BINS = 40 * 8
EDGES = ((np.arange(BINS + 1, dtype=np.int32) + _FIRST_BIN) << 20).view(np.float32).astype(np.float64)
CENTRES = np.sqrt(EDGES[:-1] * EDGES[1:])
MAX_COUNTED = 2**17  # values of one tensor in one image


class Statistics:
    """One tensor's values, channel by channel."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.zeros(channels), np.zeros(channels)  # the range, which takes in zero
        self.counts = np.zeros((channels, BINS), np.float32)
        self._sum = np.zeros(channels)
        self._images = 0

    @classmethod
    def joined(cls, parts: Sequence[Statistics]) -> Statistics:
        """The channels of several tensors, in one row."""
        whole = cls(0)
        for name in ("low", "high", "counts", "_sum"):
            setattr(whole, name, np.concatenate([getattr(part, name) for part in parts]))
        whole._images = parts[0]._images
        return whole

    def copy(self) -> Statistics:
        return self.joined([self])

    @property
    def peak(self) -> np.ndarray:
        return np.maximum(self.high, -self.low)

    @property
    def mean(self) -> np.ndarray:
        return self._sum / self._images

    @property
    def variance(self) -> np.ndarray:
        square = self.counts @ CENTRES**2 / self.counts.sum(axis=1)
        return np.maximum(square - self.mean**2, square / 100)

    def add(self, values: np.ndarray) -> None:
        """`values` has a row for each channel."""
        self.low = np.minimum(self.low, values.min(axis=1))
        self.high = np.maximum(self.high, values.max(axis=1))
        self._sum += values.mean(axis=1)
        step = min(values.size // MAX_COUNTED, values.shape[1] // 64) | 1
        bins = np.abs(values[:, self._images % step :: step]).view(np.int32) >> 20
        np.clip(bins, _FIRST_BIN, _FIRST_BIN + BINS - 1, out=bins)
        bins += np.arange(len(values), dtype=np.int32)[:, None] * BINS - _FIRST_BIN
        self.counts += np.bincount(bins.ravel(), minlength=self.counts.size).reshape(self.counts.shape)
        self._images += 1


def activations(
    model: onnx.ModelProto, names: Iterable[str], inputs: Iterable[Tensors], threads: int | None
) -> Iterator[Tensors]:
    """For each input, the values of the named float tensors, among others."""
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    known = {value.name for value in (*model.graph.input, *model.graph.output)}
    for name in sorted(set(names) - known):
        tapped.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    runner = CpuRunner(tapped, "the float model", threads)
    for feeds in inputs:
        yield {**feeds, **runner.run(feeds)}


def collect(
    model: onnx.ModelProto,
    tensors: Mapping[tuple[str, int], Statistics],
    inputs: Iterable[Tensors],
    threads: int | None,
) -> None:
    """Add these inputs to the statistics, whose keys are a tensor's name and its channel axis."""
    for values in activations(model, (name for name, _ in tensors), inputs, threads):
        for (name, axis), statistics in tensors.items():
            statistics.add(np.moveaxis(values[name], axis, 0).reshape(values[name].shape[axis], -1))
