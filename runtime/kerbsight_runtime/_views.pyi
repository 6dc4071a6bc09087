import numpy as np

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
