from collections.abc import Callable, Sequence

import numpy as np

def remap(jobs: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]], threads: int) -> None: ...
def disparity(
    depth: np.ndarray,
    product: Sequence[float],
    doffs: float,
    highest: float,
    pixels: np.ndarray,
    valid: np.ndarray,
    confidence: np.ndarray,
    meanwhile: Callable[[], object] | None,
) -> int: ...
def bands(image: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None: ...
def shear(image: np.ndarray, offset: float, across: float, down: float, out: np.ndarray) -> None: ...
def strips(image: np.ndarray, rows: int, out: np.ndarray) -> None: ...
def slips(
    left: np.ndarray,
    right: np.ndarray,
    cells: np.ndarray,
    rows: int,
    leftward: int,
    rightward: int,
    out: np.ndarray,
) -> None: ...
