"""The benchmarks are too long for the tests, which would not notice a name that moved from under one."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_every_benchmark_imports():
    pytest.importorskip("torch")
    names = ", ".join(sorted(path.stem for path in BENCHMARKS.glob("*.py")))
    done = subprocess.run([sys.executable, "-c", f"import {names}"], cwd=BENCHMARKS, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
