from collections.abc import Callable, Sequence

import numpy as np

CONFIRMED: float
PLANE_PX: float
MOUNT_SHARE: float

class Scan:
    noise_px: float
    entry_m: float
    def free_at(self, points: np.ndarray) -> np.ndarray: ...

def scan(
    disparity: np.ndarray,
    valid: np.ndarray,
    noise: np.ndarray | None,
    mask: np.ndarray | None,
    left: np.ndarray,
    right: np.ndarray | None,
    lens: Sequence[float],
    pose: Sequence[float],
    vehicle: Sequence[float],
    meanwhile: Callable[[], object] | None,
) -> Scan: ...
def plane(
    disparity: np.ndarray,
    valid: np.ndarray,
    lens: Sequence[float],
    down: Sequence[float],
    tilt: float,
    height: float,
) -> list[float] | None: ...

class LocalMap:
    hazards: np.ndarray
    def __init__(self, vehicle: Sequence[float], reach: float, cameras: int) -> None: ...
    def move(self, step: Sequence[float], doubt: float, slip: float) -> None: ...
    def anchored(self, scan: Scan) -> bool: ...
    def update(
        self, scans: Sequence[Scan | None], trusted: Sequence[bool], now: float, allowance: float
    ) -> None: ...
    def read(self, blind: np.ndarray, urgent: float) -> np.ndarray: ...
