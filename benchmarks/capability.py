"""What `kerbsight init` says of a rig, beside the truth and a run: `python benchmarks/capability.py`."""

from __future__ import annotations

import contextlib
import io
import json
import math
import tempfile
from pathlib import Path
from statistics import median

import cv2
import numpy as np

import kerbsight as ks
from kerbsight.cli import run_command
from kerbsight_runtime import sim

FIRST_SEED, RIGS = 6000, 24
FRAMES, STEP_M = 20, 0.1
SIZES = ((640, 400), (848, 480))
NOISES_GREY = (2, 6)


def write_drive(folder: Path, seed: int) -> ks.Mount:
    """A drive over empty paving or asphalt, with a random rig."""
    random = np.random.default_rng(seed)
    size = SIZES[random.integers(len(SIZES))]
    rig = ks.StereoRig.ideal(size, math.radians(random.uniform(75, 95)), random.uniform(0.05, 0.12))
    angles_rad = np.radians(random.uniform((0, -3), (22, 3))).tolist()
    mount = ks.Mount((0.3, 0.0, random.uniform(0.3, 1)), *angles_rad)
    ground = sim.ground(material=sim.solids.ASPHALT) if seed // 2 % 2 else sim.ground()
    world = sim.World([ground], sim.OVERCAST_SKY, seed)
    sensor = sim.Sensor(noise_grey=NOISES_GREY[seed % 2])
    for index in range(FRAMES):
        shot = sim.render(world, rig, mount, sim.Pose((index * STEP_M, 0, 0)), sensor, index)
        for name, view in (("left", shot.left), ("right", shot.right)):
            (folder / name).mkdir(exist_ok=True)
            cv2.imwrite(str(folder / name / f"{index:03}.bmp"), view)
    keys = {key: getattr(rig, key) for key in ("size", "focal_px", "centre_px", "baseline_m")}
    (folder / "rig.yaml").write_text(json.dumps({"version": 1, **keys}))
    return mount


def errors(seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        true = write_drive(Path(name), seed)
        out = f"{name}/robot.yaml"
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(io.StringIO()):
            run_command(["init", "--source", name, "--setback-m", "0.1", "--out", out, "--yes", "--json"])
        free_m = median(scene.free_m for scene in ks.Pipeline.from_file(out))
    report = json.loads(text.getvalue())
    mount, said_m = report["mount"], report["capability"]["free_m"]
    print(f"seed {seed}: init says {said_m:.1f} m, and the run has {free_m:.1f} m", flush=True)
    return [
        100 * (mount["position_m"][2] - true.position_m[2]),
        mount["pitch_down_deg"] - math.degrees(true.pitch_down_rad),
        mount["roll_deg"] - math.degrees(true.roll_rad),
        100 * (said_m / max(free_m, STEP_M) - 1),
    ]


def main() -> None:
    cv2.setNumThreads(1)
    found = np.array([errors(seed) for seed in range(FIRST_SEED, FIRST_SEED + RIGS)])
    for name, column in zip(("height, cm", "pitch, °", "roll, °", "free way, %"), found.T, strict=True):
        print(f"{name:<12} median {np.median(column):+.1f}, from {column.min():+.1f} to {column.max():+.1f}")


if __name__ == "__main__":
    main()
