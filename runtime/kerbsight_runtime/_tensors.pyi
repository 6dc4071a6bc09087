from collections.abc import Sequence

import numpy as np

def planes(
    image: np.ndarray,
    sources: Sequence[int],
    gains: Sequence[float],
    biases: Sequence[float],
    offset: tuple[int, int],
    fill: int,
    out: np.ndarray,
) -> None: ...
def all_finite(values: np.ndarray) -> bool: ...
def suppress(boxes: np.ndarray, ids: np.ndarray, iou: float, limit: int) -> list[int]: ...
def best_classes(
    maps: np.ndarray, across: Sequence[float], down: Sequence[float], out: np.ndarray
) -> None: ...
