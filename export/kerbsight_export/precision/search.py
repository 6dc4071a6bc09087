"""The search for the fewest layers that must stay in float."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from kerbsight_export.calibration_data import spread
from kerbsight_export.datasets.dataset import Sample
from kerbsight_export.gate import for_comparison
from kerbsight_export.metrics.agreement import Agreement
from kerbsight_export.precision.sensitivity import HOPELESS, LayerSensitivity, Write
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.models.agreement import answer
from kerbsight_runtime.models.model import Model, NotFiniteError
from kerbsight_runtime.models.runners.cpu import CpuRunner

MAX_IMAGES = 32
# Shares of the allowance. The rest is room for unseen images and for the verdict's interval.
TARGET, TIGHT_TARGET = 0.5, 0.7
GLANCE = 8  # images that are enough to see that a graph is far off
FAR_OFF = 2  # times the target


@dataclass
class Search:
    """Measures graphs against FP32 on a few of the working images."""

    reference: Model
    samples: Sequence[Sample]
    agreement: Agreement
    allowance: float
    threads: int | None
    progress: Progress
    _expected: list[object] = field(init=False)

    def __post_init__(self) -> None:
        samples = spread(self.samples, MAX_IMAGES)
        # In this order, the first few of them come from all over the data.
        self.samples = [samples[i] for i in sorted(range(len(samples)), key=lambda i: i * 0.618 % 1)]
        self.reference = for_comparison(self.reference, self.agreement)
        self._expected = [
            answer(self.reference, x.images()) for x in tracked(self.samples, "Running FP32", self.progress)
        ]

    @property
    def target(self) -> float:
        return TARGET * self.allowance

    def loss(self, graph: onnx.ModelProto, step: str) -> float:
        """Points lost. It stops early once the graph is far off."""
        model = Model(CpuRunner(graph, "a trial", self.threads), self.reference.metadata)
        pairs = list(zip(self.samples, self._expected, strict=True))
        records, loss = [], 0.0
        for sample, expected in tracked(pairs, step, self.progress):
            inputs = sample.images()
            try:
                records.append(self.agreement.measure(expected, answer(model, inputs)))
            except (NotFiniteError, InputError):
                return HOPELESS
            loss = float(np.nan_to_num(self.agreement.loss(records, np.ones((1, len(records))))[0]))
            if len(records) >= GLANCE and loss > FAR_OFF * self.target:
                break
        return loss

    def fewest_in_float(
        self, write: Write, work: Mapping[str, int], spare_work: tuple[float, float]
    ) -> list[str]:
        """The layers to keep in float, worst first. If no choice reaches the target, the safest that fits.

        `work` has each layer's multiply-adds. The first of `spare_work` is how many of them may stay in float
        for the sake of a wide margin, and the second is how many may at all.
        """
        measure = LayerSensitivity(
            self.reference, self.samples, self.agreement, self.threads, sum(work.values())
        )
        sensitivity, total = measure.by_layer(list(work), write, self.progress), max(sum(work.values()), 1)
        ranked = sorted(work, key=lambda name: -sensitivity[name] / (work[name] / total + 1 / len(work)))

        @functools.cache
        def loss(kept: tuple[str, ...]) -> float:
            return self.loss(write(set(work) - set(kept)), f"Trying {len(kept)} layers in float")

        cheap, dear = (_within(ranked, work, limit) for limit in spare_work)
        choices = [
            (cheap, self.target),
            (cheap, TIGHT_TARGET * self.allowance),
            (dear, TIGHT_TARGET * self.allowance),
        ]
        for layers, target in choices:
            if loss(layers) <= target:
                return list(_shortest(layers, lambda kept, target=target: loss(kept) <= target))  # type: ignore[misc]
        return list(dear)


def _within(ranked: Sequence[str], work: Mapping[str, int], spare: float) -> tuple[str, ...]:
    """The layers in their order, without those that would overdraw the spare multiply-adds."""
    kept = []
    for name in ranked:
        if work[name] <= spare:
            kept.append(name)
            spare -= work[name]
    return tuple(kept)


def _shortest(layers: tuple[str, ...], passes: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """The shortest start of the layers that passes, given that all of them do. Most models need few."""
    too_few, enough = 0, 1
    while enough < len(layers) and not passes(layers[:enough]):
        too_few, enough = enough, min(2 * enough, len(layers))
    while enough - too_few > max(1, enough // 8):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if passes(layers[:middle]) else (middle, enough)
    return layers[:enough]
