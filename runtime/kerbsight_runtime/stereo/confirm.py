"""Where a stereo pair itself confirms a disparity that came from elsewhere.

A network answers everywhere, also on a blank wall or a covered lens, and it smooths thin things away.
"""

from __future__ import annotations

import numpy as np

from kerbsight_runtime import _confirm


def confirm(
    left: np.ndarray, right: np.ndarray, pixels: np.ndarray, *, surfaces: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """From grey views and a float32 disparity: where it is confirmed, and the views' correlation up to 255.

    With `surfaces`, smooth ones whose texture is too faint for a small window, such as asphalt, count too.
    """
    confirmed, correlation = np.empty(left.shape, np.uint8), np.empty(left.shape, np.uint8)
    _confirm.confirm(left, right, pixels, surfaces, confirmed, correlation)
    return confirmed.view(bool), correlation
