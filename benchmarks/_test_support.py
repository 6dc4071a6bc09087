"""Lets a benchmark import `bridge_rig` and the other test support in tests/."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))
