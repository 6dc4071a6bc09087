from collections.abc import Sequence

import numpy as np

class Tracks:
    def __init__(self, tuning: Sequence[float]) -> None: ...
    def advance(
        self,
        elapsed_s: float,
        warp: Sequence[float] | None,
        boxes: np.ndarray,
        scores: np.ndarray,
        kinds: np.ndarray,
    ) -> int: ...
    def odds(self, out: np.ndarray) -> None: ...
    def settle(
        self, odds: np.ndarray, rows: np.ndarray, columns: np.ndarray, next_id: int, ids: np.ndarray
    ) -> int: ...
    def hidden(self, ids: np.ndarray, boxes: np.ndarray) -> int: ...
