"""Layer sensitivity: how much accuracy each layer loses when it alone is in low precision.

Two measures count. The task's agreement knows what matters, but jumps about on a few images. The
outputs' squared error is steady, but weighs all values the same, so it counts less.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import onnx

from kerbsight_export.datasets.dataset import Sample
from kerbsight_export.metrics.agreement import AGREEMENTS_BY_LAYER
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.models.agreement import feeds_for, relative_error
from kerbsight_runtime.models.model import Model, NotFiniteError
from kerbsight_runtime.models.runners import Tensors
from kerbsight_runtime.models.runners.cpu import CpuRunner

# A heavy model gets fewer images and trials. The budget is work, not time, so that results repeat.
MULTIPLY_ADDS = 2e12
MIN_IMAGES, MAX_IMAGES = 4, 8
MIN_TRIALS, MAX_TRIALS = 32, 160
FIRST_RUNS = 8
OUTPUT_ERROR_WEIGHT = 0.2
HOPELESS = 100.0  # the loss of a graph whose outputs can't be decoded

Write = Callable[[Collection[str]], onnx.ModelProto]  # the graph with these layers in low precision


class LayerSensitivity:
    """`work` has the multiply-adds of each layer to try."""

    def __init__(
        self,
        reference: Model,
        samples: Sequence[Sample],
        threads: int | None,
        work: Mapping[str, int],
    ) -> None:
        self._model = reference.but(nms_iou=None)
        self._agreement = AGREEMENTS_BY_LAYER[reference.task]
        self._names = list(work)
        self._threads = threads
        runs = MULTIPLY_ADDS / max(sum(work.values()), 1)
        self._inputs = [
            each.images() for each in samples[: int(np.clip(runs / len(work), MIN_IMAGES, MAX_IMAGES))]
        ]
        self._trials = int(np.clip(runs / len(self._inputs), MIN_TRIALS, MAX_TRIALS))
        self._expected = [reference.run(feeds_for(reference, images)) for images in self._inputs]

    def by_layer(self, write: Write, progress: Progress) -> dict[str, float]:
        """With too many layers to try each, runs of them are, and the worst run is halved again and again."""
        names = self._names
        size = 1 if len(names) <= self._trials else math.ceil(len(names) / FIRST_RUNS)
        first = [tuple(names[start : start + size]) for start in range(0, len(names), size)]
        measured = {run: self._measure(write(run)) for run in tracked(first, "Trying layers", progress)}
        weights = 1 / np.maximum(np.percentile(list(measured.values()), 75, axis=0), 1e-12)
        weights[1] *= OUTPUT_ERROR_WEIGHT
        sensitivity = {run: float(weights @ values) for run, values in measured.items()}
        for _ in tracked(range((self._trials - len(first)) // 2), "Ranking layers", progress):
            worst = max(
                (run for run in sensitivity if len(run) > 1), key=sensitivity.__getitem__, default=None
            )
            if worst:
                del sensitivity[worst]
                for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :]):
                    sensitivity[half] = float(weights @ self._measure(write(half)))
        return {name: value / len(run) for run, value in sensitivity.items() for name in run}

    def _measure(self, graph: onnx.ModelProto) -> np.ndarray:
        runner = CpuRunner(graph, "a trial", self._threads)
        records = []
        errors = []
        for images, expected in zip(self._inputs, self._expected, strict=True):
            outputs = runner.run(feeds_for(self._model, images))
            errors += [min(relative_error(expected[x], outputs[x]), 1) ** 2 for x in self._model.output_names]
            try:
                records.append(
                    self._agreement.measure(self._result(expected, images), self._result(outputs, images))
                )
            except (NotFiniteError, InputError):
                return np.array([HOPELESS, 1])
        loss = np.nan_to_num(self._agreement.loss(records, np.ones((1, len(records))))[0])
        return np.array([loss, np.mean(errors)])

    def _result(self, outputs: Tensors, images: Sequence[np.ndarray]) -> object:
        if self._model.task == "raw":
            return [outputs[name] for name in self._model.output_names]
        return self._model.decode(outputs, self._model.prepare(*images)[1], images)
