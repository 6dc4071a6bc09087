"""Builds the matcher's NEON path as a program for qemu, and writes its input."""

import subprocess
from pathlib import Path

import numpy as np

from kerbsight_runtime.stereo.smoothing import numbers_for
from kerbsight_runtime.stereo.tuning import TUNING

KERNELS = Path(__file__).parents[1] / "runtime/kernels/stereo"


def build(folder, compiler):
    sources = [KERNELS / f"{name}.cpp" for name in ("matcher", "speckles", "path_portable", "path_neon")]
    flags = ["-std=c++17", "-pthread", "-O3", "-ffp-contract=off", "-static", f"-I{KERNELS}"]
    driver = Path(__file__).with_name("neon_driver.cpp")
    subprocess.run([compiler, *flags, "-o", folder / "driver", driver, *sources], check=True)
    return folder / "driver"


def job(left, right, max_disparity, smoothing="learned", weights=None):
    tables, network = numbers_for(smoothing)
    head = np.int32(
        [*np.atleast_3d(left).shape, max_disparity, weights[0].size if weights else 0, network.size]
    )
    arrays = (network, *(weights or tables), left, right)
    return head.tobytes() + TUNING.pack() + b"".join(array.tobytes() for array in arrays)
