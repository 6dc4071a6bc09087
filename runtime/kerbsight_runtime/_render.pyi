import numpy as np

class World:
    def __init__(self, sky: np.ndarray, seed: int, /) -> None: ...
    def add(self, planes: np.ndarray, material: np.ndarray, /) -> None: ...
    def photograph(
        self, camera: np.ndarray, gain: float, noise: float, seed: int, bgr: np.ndarray, /
    ) -> None: ...
    def measure(
        self,
        left: np.ndarray,
        right: np.ndarray,
        nearness: np.ndarray,
        ids: np.ndarray,
        on_top: np.ndarray,
        visible: np.ndarray,
        /,
    ) -> None: ...
