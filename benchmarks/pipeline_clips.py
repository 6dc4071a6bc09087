"""The clips that benchmarks/pipeline.py plays. Each is raw, so that both contestants must rectify."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime import sim
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.types.optics import Optics
from kerbsight_runtime.vehicle import VehicleState

KITTI = "sequences/kitti-odometry-00"
PERIOD_NS = 50_000_000
DISTORTION = (-0.05, 0.0, 0.0, 0.0, 0.0)
ROBOT_MOUNT = ks.Mount((0, 0, 0.5), math.radians(15))
STREET_SEED, STREET_FRAMES, STREET_STEP_M = 4242, 8, 0.06
DEPTH_NOISE_PX = 0.1

Views = Sequence[np.ndarray]


@dataclass
class Clip:
    rig: ks.StereoRig
    frames: Sequence[Views]  # each is a pair, or a depth camera's depth and image
    mount: ks.Mount
    vehicle: dict = field(default_factory=dict)

    def played(self, count: int) -> list[Views]:
        """So many frames, to and fro."""
        lap = [*self.frames, *self.frames[-2:0:-1]]
        return [lap[index % len(lap)] for index in range(count)]


class ClipSource(Playback):
    """No speed is reported, so a ground vehicle's motion must be found in the pictures."""

    name, period_ns = "clip", PERIOD_NS

    def __init__(self, clip: Clip, count: int) -> None:
        super().__init__(range(0, count * PERIOD_NS, PERIOD_NS))
        self.rig = clip.rig
        self.mount = clip.mount
        self._frames = clip.played(count)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return tuple(self._frames[index])

    def frame(self, index: int) -> ks.Frame:
        return ks.Frame.of_depth(*self._frames[index], 0, index) if self.rig.depth else super().frame(index)

    def state_at(self, time_ns: int) -> VehicleState:
        return VehicleState(time_ns, 0.0, 0.0)


def kitti(data: Path) -> Clip:
    pairs = _read(data / KITTI / "image_0", data / KITTI / "image_1")
    car = {"width_m": 1.8, "length_m": 4, "height_m": 2, "max_step_m": 0.15}
    return _through_a_lens(Clip(ks.StereoRig.load(data / KITTI), pairs, ks.Mount((0, 0, 1.65)), car))


def euroc(data: Path) -> Clip:
    folder = data / "sequences/euroc"
    pairs = _read(folder / "mav0/cam0/data", folder / "mav0/cam1/data")
    drone = {"kind": "drone", "width_m": 0.5, "length_m": 0.5, "height_m": 0.3}
    return Clip(ks.StereoRig.load(folder), pairs, ks.Mount((0, 0, 0), math.radians(20)), drone)


def street(size: tuple[int, int], colour: bool) -> Clip:
    rig, shots = _render(size, 0.12)
    pairs = [
        [view if colour else cv2.cvtColor(view, cv2.COLOR_BGR2GRAY) for view in (shot.left, shot.right)]
        for shot in shots
    ]
    return _through_a_lens(Clip(rig, pairs, ROBOT_MOUNT))


def depth_street(size: tuple[int, int]) -> Clip:
    """Millimetres and a colour image, as a RealSense D455 gives them."""
    rig, shots = _render(size, 0.095)
    noise = np.random.default_rng(0)
    frames = []
    for shot in shots:
        disparity = shot.disparity + noise.normal(0, DEPTH_NOISE_PX, shot.disparity.shape)
        depth_mm = 1000 * rig.focal_px * rig.baseline_m / np.maximum(disparity, 1)
        frames.append([np.where(disparity > 1, depth_mm, 0).astype(np.uint16), shot.left])
    return Clip(replace(rig, depth=True), frames, ROBOT_MOUNT)


CLIPS: dict[str, Callable[[Path], Clip]] = {
    "640x400": lambda _: street((640, 400), colour=False),
    "euroc": euroc,
    "kitti": kitti,
    "1280x720": lambda _: street((1280, 720), colour=True),
    "848x480": lambda _: street((848, 480), colour=False),
    "depth": lambda _: depth_street((848, 480)),
}


def _read(*folders: Path) -> list[Views]:
    files = zip(*(sorted(folder.iterdir()) for folder in folders), strict=True)
    return [[cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in pair] for pair in files]


def _render(size: tuple[int, int], baseline_m: float) -> tuple[ks.StereoRig, list[sim.Rendering]]:
    rig = ks.StereoRig.ideal(size, math.radians(90), baseline_m)
    world = sim.pavement(STREET_SEED)
    poses = [sim.Pose((5 + STREET_STEP_M * index, 0, 0)) for index in range(STREET_FRAMES)]
    return rig, [sim.render(world, rig, ROBOT_MOUNT, pose, seed=seed) for seed, pose in enumerate(poses)]


def _through_a_lens(clip: Clip) -> Clip:
    size = clip.rig.size
    lens = replace(clip.rig.raw.left, distortion=DISTORTION)
    maps = cv2.initInverseRectificationMap(
        lens.matrix, lens.coefficients, None, lens.matrix, size, cv2.CV_32F
    )
    frames = [
        [cv2.remap(view, *maps, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE) for view in pair]
        for pair in clip.frames
    ]
    return replace(clip, rig=replace(clip.rig, optics=Optics(size, lens, lens)), frames=frames)
