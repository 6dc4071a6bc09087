"""Tells when a camera gives a picture again, which a working sensor's noise rules out."""

from __future__ import annotations

from collections import deque

import numpy as np

REMEMBERED = 32  # frames; a driver's ring has fewer buffers
SAMPLED_ROWS = 12


class RepeatWatch:
    """One view's last frame, and a fingerprint of each earlier one."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._fingerprints: deque[int] = deque(maxlen=REMEMBERED)

    def __call__(self, image: np.ndarray, live: bool) -> bool:
        """Whether the image is the last one again or, from a `live` camera, an earlier one.

        A file may be looped on purpose.
        """
        previous, self._previous = self._previous, image
        step = max(len(image) // SAMPLED_ROWS, 1)
        fingerprint = hash(image[step // 2 :: step].tobytes())
        if previous is not None and fingerprint == self._fingerprints[-1]:
            # Compressed video of a still scene may change only between the sampled rows.
            return image.tobytes() == previous.tobytes()
        seen = fingerprint in self._fingerprints
        self._fingerprints.append(fingerprint)
        return seen and live
