"""The search for the fewest repairs that a low precision needs."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from kerbsight_export.calibration_data import spread
from kerbsight_export.datasets.dataset import Sample
from kerbsight_export.gate import for_comparison
from kerbsight_export.metrics.agreement import Agreement
from kerbsight_export.precision.repairs import Repair
from kerbsight_export.precision.sensitivity import HOPELESS, LayerSensitivity, Write
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.models.agreement import answer
from kerbsight_runtime.models.model import Model, NotFiniteError
from kerbsight_runtime.models.runners.cpu import CpuRunner

MAX_IMAGES = 32
# Shares of the allowance. The rest is room for unseen images and for the verdict's interval.
TARGET, TIGHT_TARGET = 0.5, 0.7
# The cheap repairs get a verdict up to these, as few images measure roughly, and labels may pass what
# agreement would not.
WORTH_A_VERDICT = {False: 1.5, True: 3}
GLANCE = 8  # images that are enough to see that a graph is far off
FAR_OFF = 3

Repairs = tuple[Repair, ...]


@dataclass
class Search:
    """Measures graphs against FP32 on a few of the working images."""

    reference: Model
    samples: Sequence[Sample]
    agreement: Agreement
    allowance: float
    threads: int | None
    progress: Progress
    labelled: bool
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

    def without_labels(self) -> Search:
        other = copy.copy(self)
        other.labelled = False
        return other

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
            if len(records) >= GLANCE and loss > FAR_OFF * self.allowance:
                break
        return loss

    def sensitivity(self, work: Mapping[str, int], write: Write) -> dict[str, float]:
        """By layer. `work` has each one's multiply-adds."""
        return LayerSensitivity(self.reference, self.samples, self.threads, work).by_layer(
            write, self.progress
        )

    def choices(
        self, write: Callable[[Repairs], onnx.ModelProto], rank: Callable[[], list[Repair]]
    ) -> Iterator[tuple[Repairs, float]]:
        """Sets of repairs for the gate to judge, each safer than the last, and the loss without any.

        The first is the fewest that reach the target, or that labels may pass. `rank` gives all repairs,
        best first, and is slow.
        """

        @functools.cache
        def loss(repairs: Repairs) -> float:
            return self.loss(write(repairs), f"Trying {len(repairs)} repairs")

        worth_a_verdict = WORTH_A_VERDICT[self.labelled] * self.allowance
        if plain := loss(()) <= (worth_a_verdict if self.labelled else self.target):
            yield (), loss(())
        ranked = tuple(rank())
        cheap = _cheap(ranked)
        if plain:
            first = cheap
        elif loss(cheap) <= self.target:
            first = _shortest(cheap, lambda repairs: loss(repairs) <= self.target)
        elif loss(cheap) <= worth_a_verdict:
            first = cheap
        elif loss(ranked) <= TIGHT_TARGET * self.allowance:
            first = _shortest(ranked, lambda repairs: loss(repairs) <= TIGHT_TARGET * self.allowance)
        else:
            first = ranked
        safer = [cheap, ranked[: 2 * max(len(first), len(cheap), 1)], ranked]
        for repairs in dict.fromkeys([first, *(each for each in safer if len(each) > len(first))]):
            if repairs or not plain:
                yield repairs, loss(())


def _cheap(ranked: Repairs) -> Repairs:
    """The repairs in their order, without those that would overdraw what is cheap."""
    kept, spare = [], 1.0
    for repair in ranked:
        if repair.cost <= spare:
            kept.append(repair)
            spare -= repair.cost
    return tuple(kept)


def _shortest(repairs: Repairs, passes: Callable[[Repairs], bool]) -> Repairs:
    """The shortest start of the repairs that passes, given that all of them do. Most models need few."""
    too_few, enough = 0, 1
    while enough < len(repairs) and not passes(repairs[:enough]):
        too_few, enough = enough, min(2 * enough, len(repairs))
    while enough - too_few > max(1, enough // 8):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if passes(repairs[:middle]) else (middle, enough)
    return repairs[:enough]
