"""The libraries and compiled kernels that every run needs."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from kerbsight.doctor.result import CheckResult, Request


def check(request: Request) -> Iterator[CheckResult]:
    try:
        import cv2
        import numpy as np

        from kerbsight_runtime.stereo.matcher import StereoMatcher
    except ImportError as error:
        yield CheckResult("libraries", "fail", str(error), "in the Kerbsight checkout: pip install .")
        return
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, OpenCV {cv2.__version__}"
    yield CheckResult("libraries", "ok", versions)
    path = StereoMatcher(backend="cpu").vector_path
    if path == "portable":
        yield CheckResult(
            "stereo kernel", "note", "this processor has neither AVX2 nor NEON, so stereo is slow"
        )
    else:
        yield CheckResult("stereo kernel", "ok", path)
