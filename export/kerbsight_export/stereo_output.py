"""Which of a stereo network's outputs is its answer. Many give one for each stage, the coarsest first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kerbsight_export.calibration_data import spread, stereo_examples
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.model import Model, NotFiniteError

MAX_PAIRS = 4
MAX_ERROR_PX = 10  # of one pixel, so that a few wild ones do not decide


def errors_by_output(model: Model, dataset: Dataset | None) -> dict[str, float]:
    """The mean error in pixels of each output that reads as disparity, on labelled or built-in pairs."""
    labelled = [sample for sample in dataset.samples if sample.truth] if dataset else []
    pairs = [sample.read() for sample in spread(labelled, MAX_PAIRS)] or stereo_examples()
    inferred = [model.infer(*images) for images, _ in pairs]
    errors = {}
    for spec in model.runner.outputs:
        try:
            found = [model.but(outputs=[spec.name]).decode(*each).pixels for each in inferred]
        except (InputError, NotFiniteError):
            continue
        errors[spec.name] = _mean_error_px(found, [truth for _, truth in pairs])
    return errors


def _mean_error_px(found: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float:
    errors = [np.abs(pixels - truth)[np.isfinite(truth)] for pixels, truth in zip(found, truths, strict=True)]
    return float(np.minimum(np.concatenate(errors), MAX_ERROR_PX).mean())
