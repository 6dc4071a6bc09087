from collections.abc import Callable

import numpy as np

def vector_paths() -> list[str]: ...

class Matcher:
    def __init__(
        self, path: str, max_disparity: int, threads: int, tuning: bytes, network: np.ndarray
    ) -> None: ...
    def match(
        self,
        left: np.ndarray,
        right: np.ndarray,
        across: np.ndarray,
        down: np.ndarray,
        from_edges: bool,
        pixels: np.ndarray,
        valid: np.ndarray,
        confidence: np.ndarray,
        noise: np.ndarray,
        meanwhile: Callable[[], object] | None,
    ) -> None: ...
