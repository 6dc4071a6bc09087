"""The source `sim`: a drive down a rendered pavement."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import Pose, Sensor, pavement, render
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.vehicle import Mount, VehicleState

RIG = StereoRig.ideal((640, 400), math.radians(90), 0.12)
MOUNTS = {"ground": Mount((0.0, 0.0, 0.5), math.radians(15)), "drone": Mount()}
ALTITUDE_M = {"ground": 0.0, "drone": 2.0}
ROUTE_M = 55.0
MIN_PACE_MPS = 0.01  # a slower vehicle's run ends when this one's would


class SimOptions(BaseModel, extra="forbid"):
    seed: int = Field(0, ge=0, lt=2**31)
    fps: float = Field(10, ge=1, le=240)
    speed_mps: float = Field(1.2, ge=0, le=30)


class SimSource(Playback):
    """Renders through the user's rig and mount where they are given, and reports its own motion."""

    def __init__(self, request: SourceRequest) -> None:
        if request.address.partition("?")[0].lower().rstrip(":/") != "sim":
            raise InputError(f"{request.address}: expected sim, or options as in sim?seed=1&fps=30")
        self._options = options_of(request.address, SimOptions)
        self._altitude_m = ALTITUDE_M[request.vehicle.kind]
        self._mount = request.mount or MOUNTS[request.vehicle.kind]
        self._world = pavement(self._options.seed)
        self.name = request.address
        self.mount: Mount | None = self._mount
        self.rig = replace(request.rig(None), optics=None) if request.calibration else RIG
        self.period_ns = round(NS_PER_S / self._options.fps)
        duration_ns = round(ROUTE_M / max(self._options.speed_mps, MIN_PACE_MPS) * NS_PER_S)
        super().__init__(range(0, duration_ns, self.period_ns))

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        travelled_m = self._options.speed_mps * index * self.period_ns / NS_PER_S
        pose = Pose((travelled_m, 0.0, self._altitude_m))
        rendering = render(self._world, self.rig, self._mount, pose, Sensor(), index)
        return rendering.left, rendering.right

    def state_at(self, time_ns: int) -> VehicleState:
        return VehicleState(time_ns, 0.0, 0.0, (self._options.speed_mps, 0.0, 0.0), 0.0)
