import numpy as np

def confirm(
    left: np.ndarray,
    right: np.ndarray,
    disparity: np.ndarray,
    with_surfaces: bool,
    confirmed: np.ndarray,
    correlation: np.ndarray,
) -> None: ...
