from collections.abc import Sequence

import numpy as np

def survey(
    disparity: np.ndarray,
    valid: np.ndarray,
    to_body: Sequence[float],
    position: Sequence[float],
    focal: float,
    baseline: float,
    doffs: float,
    step: float,
    slope: float,
    height: float,
    reach: float,
    flying: bool,
    nearest: np.ndarray,
    findings: np.ndarray,
) -> None: ...
