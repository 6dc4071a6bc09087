"""Counts the Arm instructions that the matcher runs for one KITTI pair: python benchmarks/stereo_neon.py

It needs aarch64-linux-gnu-g++ and qemu-aarch64. A count is no time, but it needs no Arm processor.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import _test_support  # noqa: F401
import neon
from kerbsight_export.datasets.stereo import read_kitti


def instructions(command: list[str | Path], job: bytes, log: Path) -> int:
    """qemu lists each block of code once, and its address whenever it runs."""
    tracing = ["qemu-aarch64", "-d", "in_asm,exec,nochain", "-D", str(log)]
    subprocess.run([*tracing, *command], input=job, stdout=subprocess.DEVNULL, check=True)
    lengths: dict[int, int] = {}
    runs: Counter[int] = Counter()
    block = None
    with log.open() as lines:
        for line in lines:
            if line.startswith("Trace"):
                runs[int(line.split("/")[1], 16)] += 1
                block = None
            elif line.startswith("0x"):
                address = int(line.partition(":")[0], 16)
                block = address if block is None else block
                lengths[block] = (address - block) // 4 + 1
    return sum(lengths[address] * count for address, count in runs.items())


def main() -> None:
    (left, right), _ = read_kitti(Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015-check").samples[0].read()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        driver = neon.build(folder, "aarch64-linux-gnu-g++")
        count = instructions([driver, "neon", "1"], neon.job(left, right, 128), folder / "log")
    print(f"{count / 1e6:.0f} million instructions, {count / left[..., 0].size:.0f} for each pixel")


if __name__ == "__main__":
    main()
